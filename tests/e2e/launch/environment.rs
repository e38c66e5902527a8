//! What the agent finds in its environment, what it is warned of, and what `doctor` concludes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;

use super::{Agent, Machine, POLICY, WAIT, variables};
use crate::support::{ca_pem, finish, sha256, within};

#[tokio::test]
async fn the_agent_gets_its_own_identity_and_none_of_the_operators_secrets() {
    let machine = Machine::new();
    let mut command = machine.script(&["--agent", "billing agent"], "env");
    command
        .env("ONCEWARD_AGENT_TOKEN", "own/token")
        .env("KEPT", "yes");
    for name in [
        "ONCEWARD_TOKEN",
        "ONCEWARD_CONSOLE_URL",
        "ONCEWARD_ANYTHING",
    ] {
        command.env(name, "http://hunter2.test");
    }
    let output = finish(command).await;
    let admin_token = fs::read_to_string(machine.state.join("admin.token")).unwrap();
    assert!(!output.ok().contains("hunter2") && !output.stdout.contains(admin_token.trim()));

    let env = variables(&output.stdout);
    assert_eq!(env["KEPT"], "yes");
    assert!(env["https_proxy"].starts_with("http://billing%20agent:own%2Ftoken@127.0.0.1:"));
    for name in ["HTTPS_PROXY", "http_proxy", "HTTP_PROXY"] {
        assert_eq!(env[name], env["https_proxy"]);
    }
    assert!(
        !env.contains_key("NO_PROXY"),
        "local providers are protected too"
    );
}

#[tokio::test]
async fn the_bundle_keeps_the_roots_that_were_in_use() {
    let machine = Machine::new();
    fs::create_dir(machine.path("empty")).unwrap();
    let mut command = machine.script(&[], r#"cat "$REQUESTS_CA_BUNDLE""#);
    command
        .env("SSL_CERT_FILE", "empty/none.pem")
        .env("SSL_CERT_DIR", "empty");
    command.env("NODE_EXTRA_CA_CERTS", "providers.pem");
    let bundle = finish(command).await.ok().to_owned();
    assert!(bundle.contains(&ca_pem()));
    assert!(bundle.contains(&fs::read_to_string(machine.state.join("ca.pem")).unwrap()));
    assert!(
        bundle.matches("BEGIN").count() > 50,
        "public roots stand in for the machine's"
    );
}

#[tokio::test]
async fn a_byte_order_mark_hides_no_root() {
    let machine = Machine::new();
    machine.run(&[], "true").await.ok();
    let ours = fs::read_to_string(machine.state.join("ca.pem")).unwrap();
    let resaved = |pem: &str| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    fs::write(machine.state.join("ca.pem"), resaved(&ours)).unwrap();
    fs::write(machine.path("providers.pem"), resaved(&ca_pem())).unwrap();
    let mut command = machine.script(&[], r#"cat "$SSL_CERT_FILE""#);
    command.env("CURL_CA_BUNDLE", "providers.pem");
    let bundle = finish(command).await;
    assert!(bundle.ok().contains(&ours) && bundle.ok().contains(&ca_pem()));
}

#[tokio::test]
async fn wget_keeps_its_settings_and_trusts_the_bundle_here_and_in_an_export() {
    let machine = Machine::new();
    fs::write(machine.path("system"), "tries = 3\n").unwrap();
    let script = r#"echo "$SSL_CERT_FILE"; cat "$SYSTEM_WGETRC""#;
    let mut command = machine.script(&["--export-dir", "export"], script);
    command.env("SYSTEM_WGETRC", "system");
    let output = finish(command).await;
    let (bundle, here) = output.ok().split_once('\n').unwrap();
    let export = fs::canonicalize(machine.path("export")).unwrap();
    let exported = fs::read_to_string(export.join("wgetrc")).unwrap();
    for (settings, bundle) in [
        (here, bundle.into()),
        (&exported, export.join("ca-bundle.pem")),
    ] {
        assert!(settings.starts_with("tries = 3\n"), "{settings}");
        let trust = format!("\nca_certificate = {}\n", bundle.display());
        assert!(settings.ends_with(&trust), "{settings}");
    }
}

#[tokio::test]
async fn an_existing_proxy_becomes_the_upstream_with_its_credentials_out_of_sight() {
    let machine = Machine::new();
    let parent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut command = machine.script(&[], WAIT);
    command.env(
        "HTTPS_PROXY",
        format!("me:hunter2@{}", parent.local_addr().unwrap()),
    );
    command.env_remove("ONCEWARD_CONNECT_TO");
    let agent = Agent::start(command, machine.path("log")).await;
    assert!(!format!("{:?}", agent.env).contains("hunter2"));
    if cfg!(target_os = "linux") {
        let pid = &machine.running().unwrap()["pid"];
        let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap();
        assert!(line.contains("serve") && !line.contains("hunter2"));
    }

    let hear = async {
        let (stream, _) = within("the parent to be called", parent.accept())
            .await
            .unwrap();
        let (mut lines, mut head) = (BufReader::new(stream).lines(), String::new());
        while let Some(line) = lines
            .next_line()
            .await
            .unwrap()
            .filter(|line| !line.is_empty())
        {
            head += &line;
        }
        drop(parent);
        head
    };
    let order = agent.order("a");
    let (answer, head) = tokio::join!(order.send(), hear);
    answer.assert(502, "failed");
    assert!(head.starts_with("CONNECT api.test:443") && head.contains("Basic bWU6aHVudGVyMg=="));
    agent.end().await;
}

#[tokio::test]
async fn a_nested_run_joins_its_own_proxy_and_changes_nothing() {
    let machine = Machine::new();
    let output = machine
        .run(&["--agent", "outer"], r#"env; "$BIN" run -- env > inner"#)
        .await;
    let outer = variables(output.ok());
    let inner = variables(&fs::read_to_string(machine.path("inner")).unwrap());
    for name in [
        "https_proxy",
        "SSL_CERT_FILE",
        "SYSTEM_WGETRC",
        "PYTHONPATH",
        "NODE_OPTIONS",
    ] {
        assert_eq!(inner[name], outer[name]);
    }
}

#[tokio::test]
async fn a_proxy_of_ours_that_is_gone_does_not_become_the_upstream() {
    let machine = Machine::new();
    let stale = variables(machine.run(&[], "env").await.ok());
    let mut command = machine.script(&[], WAIT);
    command.envs(stale);
    let agent = Agent::start(command, machine.path("log")).await;
    assert_eq!(
        machine.running().unwrap()["settings"].get("upstream-proxy"),
        None
    );
    agent.order("a").send().await.assert(201, "executed");
    agent.end().await;
}

#[tokio::test]
async fn run_warns_of_what_would_defeat_the_policies() {
    let machine = Machine::new();
    let warnings = async |no_proxy: &str| {
        let mut command = machine.script(&[], "true");
        command.env("no_proxy", no_proxy);
        let output = finish(command).await;
        assert_eq!(output.ok(), "");
        output
            .stderr
            .lines()
            .filter(|line| line.starts_with("warning"))
            .collect::<String>()
    };
    assert_eq!(warnings("localhost,i.test").await, "");
    assert!(
        warnings("localhost, .TEST")
            .await
            .contains("NO_PROXY exempts api.test")
    );

    let approvers = format!(
        "approvers: [{{name: ops, token_sha256: '{}'}}]",
        sha256("token")
    );
    fs::write(machine.path("policy.yaml"), format!("{POLICY}{approvers}")).unwrap();
    assert!(warnings("").await.contains("the agent can rewrite"));
}

#[tokio::test]
async fn env_gives_a_shell_what_run_gives_an_agent() {
    let machine = Machine::new();
    let agent = machine.agent().await;
    let printed = finish(machine.command(&["env"])).await;
    let mut shell = Command::new("sh");
    shell
        .args(["-c", r#"eval "$0"; env"#, printed.ok()])
        .env("ONCEWARD_TOKEN", "hunter2");
    let shell = variables(finish(shell).await.ok());
    assert!(!shell.contains_key("ONCEWARD_TOKEN"));

    let json = finish(machine.command(&["env", "--json"])).await.json();
    assert!(json["NODE_OPTIONS"].is_string());
    for (name, value) in json.as_object().unwrap() {
        assert_eq!(
            (value.as_str().unwrap(), &shell[name]),
            (&*agent.env[name], &agent.env[name])
        );
    }
    agent.end().await;
}

#[tokio::test]
async fn env_before_serve_says_that_nothing_is_running() {
    let machine = Machine::new();
    let output =
        finish(machine.command(&["env", "--listen", "0.0.0.0:7470", "--shell", "fish"])).await;
    assert!(
        output
            .ok()
            .contains("set -gx https_proxy 'http://127.0.0.1:7470';")
    );
    assert!(output.stdout.contains(r"it\'s my state"));
    assert!(output.stderr.contains("no proxy is running"));
}

/// Real clients pass in `tests/clients`. These two stand for the ways to fail.
#[tokio::test]
async fn doctor_tells_a_bypass_from_a_failure_and_says_how_to_mend_each() {
    let machine = Machine::new();
    let direct = r#"exec "$BIN" ls --token none --admin "127.0.0.1:${3##*:}""#;
    for (name, script) in [
        ("curl", direct),
        ("git", "echo 'bad certificate' >&2; exit 1"),
    ] {
        fs::write(machine.path(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(machine.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let doctor = async |args: &[&str]| {
        let mut command = machine.command(&[&["doctor"], args].concat());
        command
            .env("PATH", machine.folder.path())
            .env("NO_PROXY", "api.test");
        finish(command).await
    };
    let output = doctor(&["--json"]).await;
    assert_eq!(output.code, Some(1));
    let report: serde_json::Value = serde_json::from_str(&output.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap();
    let found: Vec<_> = checks
        .iter()
        .map(|check| json!([check["client"], check["result"], check["detail"]]))
        .collect();
    assert_eq!(
        found,
        [
            json!(["curl", "bypassed", null]),
            json!(["git", "failed", "bad certificate"])
        ]
    );
    assert!(checks.iter().all(|check| check["remedy"].is_string()));
    assert!(report["no_proxy"].as_str().unwrap().contains("api.test"));
    assert!(
        doctor(&["node"])
            .await
            .failed()
            .contains("node is not on PATH")
    );
}
