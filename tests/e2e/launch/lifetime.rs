//! When the shared proxy comes and goes, and how signals and exit codes pass.

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::{Agent, Machine, POLICY, WAIT};
use crate::support::{Gate, Setup, Step, finish};

#[tokio::test]
async fn a_write_is_logged_and_remembered_by_the_next_run() {
    let machine = Machine::new();
    for outcome in ["executed", "reconciled"] {
        let agent = machine.agent().await;
        let answer = agent.order("a").send().await;
        answer.assert(if outcome == "executed" { 201 } else { 422 }, outcome);
        agent.end().await;
        assert_eq!(
            machine.running(),
            None,
            "the last `run` waits for the proxy"
        );
        machine.logged(outcome).await;
    }
    assert_eq!(machine.provider.effects(), 1);
}

#[tokio::test]
async fn the_exit_code_passes_on() {
    let machine = Machine::new();
    let output = machine.run(&[], "echo out; echo err >&2; exit 7").await;
    assert_eq!((output.code, &*output.stdout), (Some(7), "out\n"));
    assert!(output.stderr.contains("err\n"));

    for (program, code) in [("./missing", 127), ("./policy.yaml", 126)] {
        let output = finish(machine.command(&["run", program, "--flag"])).await;
        assert_eq!(output.code, Some(code));
        assert!(output.stderr.contains(program));
    }
}

#[tokio::test]
async fn signals_reach_the_agent_and_its_death_is_ours() {
    let machine = Machine::new();
    let script = r#"for s in INT QUIT USR1 HUP; do trap "echo $s" $s; done; echo started
        while kill -0 $PPID; do sleep 0.05; done"#;
    let mut agent = Agent::start(machine.script(&[], script), machine.path("log")).await;
    for (signal, name) in [
        (Signal::INT, "INT"),
        (Signal::QUIT, "QUIT"),
        (Signal::USR1, "USR1"),
        (Signal::HUP, "HUP"),
    ] {
        kill_process(agent.pid, signal).unwrap();
        assert_eq!(agent.line().await.unwrap(), name);
    }
    kill_process(agent.pid, Signal::TERM).unwrap();
    assert_eq!(agent.ended().await.signal(), Some(Signal::TERM.as_raw()));
    machine.proxy_gone().await;
}

#[tokio::test]
async fn the_first_run_may_end_in_any_way_without_cutting_off_the_others() {
    for signal in [None, Some(Signal::INT), Some(Signal::KILL)] {
        let machine = Machine::new();
        let mut first = machine.agent().await;
        let second = machine.agent().await;
        first.order("a").send().await.assert(201, "executed");
        match signal {
            Some(signal) => kill_process_group(first.pid, signal).unwrap(),
            None => first.tell_to_end().await,
        }
        first.ended().await;
        assert_eq!(first.line().await, None, "nothing holds its output open");

        second.order("a").send().await.assert(422, "reconciled");
        second.order("b").send().await.assert(201, "executed");
        kill_process_group(second.pid, Signal::KILL).unwrap();
        machine.proxy_gone().await;
        assert_eq!(machine.provider.effects(), 2);
    }
}

#[tokio::test]
async fn the_proxy_keeps_only_those_descriptors_of_the_first_run_that_its_settings_name() {
    let machine = Machine::new();
    fs::write(machine.path("secret"), "s".repeat(32)).unwrap();
    let mut shell = Command::new("sh");
    let run = machine.command(&[]);
    shell.current_dir(machine.folder.path());
    for (name, value) in run.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    // The agent speaks through a further descriptor, which it must still inherit.
    let script = r#"exec "$BIN" run --secret-file /dev/fd/8 -- sh -c "$0" 7>&1 8<secret"#;
    shell.args(["-c", script, &format!("exec >&7; {WAIT}")]);
    let mut first = Agent::start(shell, machine.path("log")).await;
    let second = machine.agent().await;
    first.tell_to_end().await;
    assert_eq!(first.line().await, None, "nothing holds its output open");
    second.order("a").send().await.assert(201, "executed");
    second.end().await;
}

#[tokio::test]
async fn runs_that_start_together_share_one_proxy() {
    let machine = Machine::new();
    let agents = join_all((0..6).map(|_| machine.agent())).await;
    assert!(
        agents
            .iter()
            .all(|agent| agent.proxy() == agents[0].proxy())
    );
    join_all(agents.into_iter().map(Agent::end)).await;
    machine.proxy_gone().await;
}

#[tokio::test]
async fn runs_that_come_and_go_always_find_a_proxy() {
    let machine = Machine::new();
    let worker = async |worker: usize| {
        for turn in 0..5 {
            let agent = machine.agent().await;
            agent
                .order(&format!("{worker}-{turn}"))
                .send()
                .await
                .assert(201, "executed");
            agent.end().await;
        }
    };
    join_all((0..3).map(worker)).await;
    assert_eq!(machine.provider.effects(), 15);
}

#[tokio::test]
async fn a_write_outlives_its_agent_and_the_next_run_gets_its_answer() {
    let (machine, gate) = (Machine::new(), Gate::default());
    machine.provider.script([Step::ok().hold_reply(&gate)]);
    let mut first = machine.agent().await;
    let pending = first.order("a").begin().await;
    machine.provider.received(1).await;
    pending.hang_up();
    first.tell_to_end().await;
    machine.logged("stopping").await;

    let release = async {
        machine.logged("waiting for the previous proxy").await;
        assert_eq!(first.child.try_wait().unwrap(), None);
        gate.open();
    };
    let (second, ()) = tokio::join!(machine.agent(), release);
    assert!(first.ended().await.success());
    second.order("a").send().await.assert(201, "reconciled");
    second.end().await;
    assert_eq!(machine.provider.effects(), 1);
}

#[tokio::test]
async fn a_killed_proxy_is_reported_and_the_next_run_starts_another() {
    let machine = Machine::new();
    let first = machine.agent().await;
    let pid = machine.running().unwrap()["pid"].as_i64().unwrap();
    kill_process(
        Pid::from_raw(pid.try_into().unwrap()).unwrap(),
        Signal::KILL,
    )
    .unwrap();
    machine.logged("the proxy has stopped").await;

    let second = machine.agent().await;
    second.order("a").send().await.assert(201, "executed");
    second.end().await;
    first.end().await;
}

#[tokio::test]
async fn run_attaches_to_serve_and_leaves_it_running() {
    let mut machine = Machine::new();
    let proxy = Setup::new(POLICY)
        .map("api.test", machine.provider.addr)
        .start()
        .await;
    machine.state = proxy.setup.state();
    let refused = machine.run(&[], "echo ran").await;
    assert!(refused.failed().contains("has --policies"), "{refused:?}");

    let mut command = machine.script(&[], WAIT);
    command
        .env_remove("ONCEWARD_POLICIES")
        .env_remove("ONCEWARD_UPSTREAM_CA");
    let agent = Agent::start(command, machine.path("log")).await;
    assert_eq!(agent.proxy(), proxy.addr);
    agent.order("a").send().await.assert(201, "executed");
    agent.end().await;
    machine.logged("policy.yaml").await;
    proxy
        .post("https://api.test/orders")
        .send()
        .await
        .assert(201, "executed");
}

#[tokio::test]
async fn run_never_joins_a_proxy_with_other_settings() {
    let machine = Machine::new();
    let agent = machine.agent().await;
    fs::write(machine.path("other.yaml"), POLICY).unwrap();
    let mut bundled = machine.script(&[], "echo ran");
    bundled.env_remove("ONCEWARD_POLICIES");
    let mut chained = machine.script(&[], "echo ran");
    chained.env(
        "HTTPS_PROXY",
        format!("http://me:hunter2@{}", machine.provider.addr),
    );
    for (command, words) in [
        (
            machine.script(&["--policies", "other.yaml"], "echo ran"),
            "--policies",
        ),
        (
            machine.script(&["--max-body", "1KiB"], "echo ran"),
            "--max-body",
        ),
        (bundled, "--policies"),
        (chained, "HTTPS_PROXY"),
    ] {
        let output = finish(command).await;
        assert!(output.failed().contains(words), "{output:?}");
        assert!(output.stdout.is_empty() && !output.stderr.contains("hunter2"));
    }
    assert_eq!(
        machine
            .run(&["--policies", "./policy.yaml"], "echo ran")
            .await
            .ok(),
        "ran\n"
    );
    agent.end().await;
}

#[tokio::test]
async fn joining_a_proxy_whose_policies_are_broken_is_not_silent() {
    let machine = Machine::new();
    let agent = machine.agent().await;
    fs::write(
        machine.path("policy.yaml"),
        POLICY.replace("class", "klass"),
    )
    .unwrap();
    let output = machine.run(&[], "true").await;
    assert!(output.stderr.contains("no longer load"), "{output:?}");
    agent.end().await;
}

#[tokio::test]
async fn a_proxy_that_cannot_start_says_why_and_the_agent_does_not_run() {
    let machine = Machine::new();
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = busy.local_addr().unwrap().to_string();
    fs::write(machine.path("bad.yaml"), POLICY.replace("class", "klass")).unwrap();
    for (flags, words) in [
        (["--policies", "bad.yaml"], "klass"),
        (["--listen", &busy], &busy),
    ] {
        let output = machine.run(&flags, "echo ran").await;
        assert!(output.failed().contains(words), "{output:?}");
        assert_eq!(output.stdout, "");
    }
}

#[tokio::test]
async fn a_busy_default_port_does_not_stop_run() {
    // If these fail, the ports are busy already.
    let _busy = ["127.0.0.1:7470", "127.0.0.1:7471"].map(TcpListener::bind);
    let machine = Machine::new();
    let mut command = machine.script(&[], WAIT);
    command
        .env_remove("ONCEWARD_LISTEN")
        .env_remove("ONCEWARD_ADMIN");
    let agent = Agent::start(command, machine.path("log")).await;
    agent.order("a").send().await.assert(201, "executed");
    agent.end().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_state_folder_may_be_deeper_than_a_socket_path_allows() {
    let mut machine = Machine::new();
    machine.state.push("deep".repeat(40));
    let (first, second) = (machine.agent().await, machine.agent().await);
    first.end().await;
    second.order("a").send().await.assert(201, "executed");
    second.end().await;
}
