//! The operator's commands, and the demonstration.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use super::{APPROVER, Rig};
use crate::support::{Client, Step, command, finish, within};

#[tokio::test]
async fn approve_deny_and_resolve_take_a_prefix_and_exit_by_cause() {
    let rig = Rig::start().await;
    let (good, bad) = (
        rig.pending(json!({"n": 1})).await,
        rig.pending(json!({"n": 2})).await,
    );
    let unknown = rig.unknown(json!({})).await;
    let code = async |args: &[&str]| rig.proxy.cli(args).await.code.unwrap();
    assert_eq!(code(&["approve", &good]).await, 4);
    assert_eq!(code(&["show", &good, "--exit-code"]).await, 11);
    assert_eq!(code(&["show", &"0".repeat(24)]).await, 3);
    assert_eq!(code(&["show", "../status"]).await, 3);
    assert_eq!(code(&["resolve", &unknown]).await, 2);
    assert_eq!(
        code(&["resolve", &unknown, "--landed", "--not-landed"]).await,
        2
    );

    let decide = async |args: &[&str]| {
        rig.proxy
            .cli(&[args, &["--token", APPROVER]].concat())
            .await
    };
    let approved = decide(&["approve", &good[..8].to_uppercase(), "--json"]).await;
    assert_eq!(approved.json()["approver"], "ops");
    assert_eq!(decide(&["deny", &good]).await.code, Some(5));
    let denied = decide(&["deny", &bad, "--reason", "too much"]).await;
    assert!(denied.ok().contains("denied"));
    decide(&["resolve", &unknown, "--not-landed"]).await.ok();

    let again = async |path, body| rig.call(path, body).send().await;
    again("/refunds", json!({"n": 1}))
        .await
        .assert(201, "executed");
    let refusal = again("/refunds", json!({"n": 2})).await;
    refusal.assert(403, "blocked").says("too much");
    again("/emails", json!({})).await.assert(201, "executed");
    assert_eq!(code(&["show", &good, "--exit-code"]).await, 0);
    assert_eq!(code(&["show", &bad, "--exit-code"]).await, 10);
}

#[tokio::test]
async fn a_call_that_is_not_all_shown_is_approved_only_knowingly() {
    let rig = Rig::start().await;
    let decide = async |args: &[&str]| {
        rig.proxy
            .cli(&[args, &["--token", APPROVER]].concat())
            .await
    };
    let long = "x".repeat((1 << 20) + 1);
    for body in [
        json!({"note": long}).to_string(),
        json!({&long: 1}).to_string(),
        json!({"a": long[100..], "b": long[..200], "amount": 90000}).to_string(),
        json!([long[100..], long[..200], 90000]).to_string(),
        "\0binary".to_owned(),
    ] {
        let call = rig.proxy.post("http://api.test/refunds").json(&body);
        let held = call.send().await;
        let id = held.assert(422, "pending_approval").id();
        let shown = rig.proxy.cli(&["show", id]).await;
        assert!(shown.ok().contains("is NOT shown"));
        let refused = decide(&["approve", id]).await;
        assert_eq!(refused.code, Some(5));
        assert!(refused.stderr.contains("--unseen"), "{refused:?}");
        assert_eq!(rig.proxy.proof(id).await["status"], "pending_approval");
        decide(&["approve", id, "--unseen"]).await.ok();
        assert_eq!(rig.proxy.proof(id).await["status"], "approved");
    }
    let whole = rig
        .pending(json!({"note": long[100..], "password": "hunter2"}))
        .await;
    decide(&["approve", &whole]).await.ok();
    decide(&["deny", &rig.pending(json!([long])).await])
        .await
        .ok();
}

#[tokio::test]
async fn the_proxy_is_found_by_its_state_and_not_through_http_proxy() {
    let mut rig = Rig::start().await;
    let state = rig.proxy.setup.state();
    let ls = |rig: &Rig| {
        let mut ls = command(&["ls", "--json", "--state", state.to_str().unwrap()]);
        let proxy = format!("http://{}", rig.provider.addr);
        ls.env("HTTP_PROXY", &proxy).env("http_proxy", &proxy);
        finish(ls)
    };
    assert_eq!(ls(&rig).await.json(), json!([]));
    assert!(rig.provider.reads().is_empty());
    rig.proxy.kill();
    assert!(ls(&rig).await.failed().contains("no proxy is running"));
}

#[tokio::test]
async fn a_workflow_lists_its_steps_in_order() {
    let rig = Rig::start().await;
    rig.provider
        .script([Step::ok(), Step::refuse(400), Step::lose_reply()]);
    for step in 0..4 {
        let call = rig.call("/emails", json!({"step": step}));
        call.header("onceward-workflow", "batch 7&8").send().await;
    }
    rig.charge(1).await;
    let listed = rig.proxy.cli(&["ls", "--workflow", "batch 7&8"]).await;
    let lines: Vec<_> = listed.ok().lines().collect();
    assert!(lines[2].ends_with("POST /emails step=1"), "{listed:?}");
    let column = lines[0].find("STATUS").unwrap();
    let statuses = lines[1..5]
        .iter()
        .map(|line| line[column..].split(' ').next().unwrap());
    assert_eq!(
        Vec::from_iter(statuses),
        ["executed", "failed", "unknown", "executed"]
    );
    assert_eq!(
        lines[5..],
        ["", "2 landed, 1 may have landed, 1 took no effect."]
    );

    let first = rig.proxy.cli(&["ls", "--json", "--limit", "2"]).await;
    let last = first.json()[1]["execution_id"].as_str().unwrap().to_owned();
    assert!(first.stderr.contains(&format!("--before {last}")));
    let rest = rig
        .proxy
        .cli(&["ls", "--json", "--before", &last[..8]])
        .await;
    assert_eq!(rest.json().as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn show_prints_a_timeline_in_which_the_agents_text_is_only_text() {
    let rig = Rig::start().await;
    rig.provider.script([Step::lose_reply()]);
    let body = json!({"title": "a\u{1b}[2J\r\nb\u{202e}\u{9b}"});
    let answer = rig.call("/tickets", body.clone()).send().await;
    let shown = rig.proxy.cli(&["show", answer.id()]).await;
    assert!(
        shown.ok().contains(r"a\u{1b}[2J\r\nb\u{202e}\u{9b}"),
        "{shown:?}"
    );
    let steps = ["committed", "attempt 1: outcome unknown", "lookup: found"];
    assert!(steps.map(|step| shown.ok().find(step).unwrap()).is_sorted());
    assert!(!shown.ok().contains('\u{1b}'));
    let exact = rig.proxy.cli(&["show", answer.id(), "--json"]).await;
    assert_eq!(exact.json()["params"], body);
}

/// A command whose output is read as it comes. Dropping it kills it.
struct Talking(Child, Lines<BufReader<ChildStdout>>);

impl Talking {
    fn start(args: &[&str]) -> Self {
        let mut command = Command::from(command(args));
        command.stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    async fn next(&mut self) -> Value {
        let line = within("a line", self.1.next_line()).await;
        serde_json::from_str(&line.unwrap().unwrap()).unwrap()
    }
}

#[tokio::test]
async fn following_prints_new_records_and_changes() {
    let rig = Rig::start().await;
    let first = rig.pending(json!({"n": 1})).await;
    let state = rig.proxy.setup.state();
    let state = state.to_str().unwrap();
    let filter = "--status=pending_approval";
    let mut ls = Talking::start(&["ls", "--follow", "--json", filter, "--state", state]);
    let mut expect = async |id: &str, status: &str| {
        let proof = ls.next().await;
        assert_eq!([&proof["execution_id"], &proof["status"]], [id, status]);
    };
    expect(&first, "pending_approval").await;
    rig.charge(1).await;
    expect(&rig.pending(json!({"n": 2})).await, "pending_approval").await;
    rig.order(&first, "approve").bearer(APPROVER).send().await;
    expect(&first, "approved").await;
}

#[tokio::test]
async fn a_signed_proof_verifies_only_unchanged_and_under_its_own_key() {
    let (mut rig, stranger) = (Rig::start().await, Rig::start().await);
    let body = json!({"order": 7, "note": "a \"b\" é", "share": 0.1});
    let answer = rig.call("/charges", body).send().await;
    let signed = rig.proxy.cli(&["show", answer.id(), "--signed"]).await;
    let unfinished = rig.unknown(json!({})).await;
    let refused = rig.proxy.cli(&["show", &unfinished, "--signed"]).await;
    assert!(refused.failed().contains("only a finished record"));
    rig.proxy.restart().await;
    let key = rig.proxy.cli(&["show", "--public-key"]).await.stdout;
    let other = stranger.proxy.cli(&["show", "--public-key"]).await.stdout;
    rig.proxy.kill();

    fs::write(rig.proxy.setup.path("key"), format!("\u{feff}{key}\r\n")).unwrap();
    let verify = async |text: &str, key: &str| {
        fs::write(rig.proxy.setup.path("proof"), text).unwrap();
        rig.proxy
            .cli(&["verify", "proof", "--public-key", key])
            .await
    };
    let text = signed.ok();
    let resaved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for same in [text, &resaved, &signed.json().to_string()] {
        assert!(verify(same, "key").await.ok().starts_with("Verified"));
    }
    assert!(verify(text, &other).await.failed().contains("NOT verified"));
    for (from, to) in [
        (r#""order": 7"#, r#""order": 8"#),
        (r#""order": 7"#, r#""order": 8, "order": 7"#),
        (r#""share": 0.1"#, r#""share": 0.10000000000000000001"#),
        (r#"a \"b"#, r#"a\"b"#),
        (r#""signature""#, r#""note": "all fine", "signature""#),
    ] {
        assert!(text.contains(from));
        let changed = verify(&text.replace(from, to), &key).await;
        assert!(changed.failed().contains("NOT verified"), "{to}");
    }
    let keyless = rig.proxy.cli(&["verify", "proof"]).await;
    assert!(keyless.failed().contains("--public-key"));
}

#[tokio::test]
async fn a_reader_that_has_left_changes_no_exit_code() {
    let rig = Rig::start().await;
    let id = rig.unknown(json!({})).await;
    for (args, code) in [
        (&["show", &id, "--exit-code"][..], 11),
        (&["ls"], 0),
        (&["env"], 0),
        (&["test"], 0),
        (&["explain", "https://api.test/"], 0),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = Command::from(command(args));
        command.env("ONCEWARD_STATE", rig.proxy.setup.state());
        command.stdout(writer).stderr(Stdio::null());
        let status = within("the command", command.status()).await;
        assert_eq!(status.unwrap().code(), Some(code), "{args:?}");
    }
}

#[tokio::test]
async fn help_shows_no_secret_from_the_environment() {
    for verb in ["serve", "run", "env", "explain", "init", "approve"] {
        let mut help = command(&[verb, "--help"]);
        for name in "TOKEN AGENT_TOKEN HEADER DATA JOURNAL UPSTREAM_PROXY NOTIFY_URL URL".split(' ')
        {
            help.env(format!("ONCEWARD_{name}"), "hunter2");
        }
        assert!(!finish(help).await.ok().contains("hunter2"), "{verb}");
    }
}

#[tokio::test]
async fn completions_know_the_verbs() {
    for shell in ["bash", "zsh", "fish"] {
        let script = finish(command(&["completions", shell])).await;
        assert!(script.ok().contains("not-landed"));
    }
}

#[tokio::test]
async fn the_demo_shows_a_duplicate_and_then_none() {
    let played = finish(command(&["demo"])).await;
    let made = played
        .ok()
        .lines()
        .filter_map(|line| line.split_once("The provider made "));
    let made = Vec::from_iter(made.map(|(_, what)| what));
    assert_eq!(made, ["2 charges.", "1 charge.", "1 refund.", "1 ticket."]);
    assert!(played.ok().contains("lookup: found"));
}

#[tokio::test]
async fn the_demo_can_leave_its_console_open() {
    let mut demo = Talking::start(&["demo", "--console", "--json"]);
    let console = &demo.next().await["console"];
    let page = Client::direct().call("GET", &format!("{}/", console["url"].as_str().unwrap()));
    let page = page.bearer(console["token"].as_str().unwrap()).send().await;
    page.assert(200, "").says("Approve").says("It landed");
    let pid = rustix::process::Pid::from_raw(demo.0.id().unwrap().cast_signed()).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::INT).unwrap();
    assert!(within("the end", demo.0.wait()).await.unwrap().success());
}
