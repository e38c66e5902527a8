//! `onceward demo`.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::operator::print::{self, BOLD, DIM};
use super::streams;
use crate::admin::reading::Tone;
use crate::demo::{self, Provider, Scene, Stage};
use crate::operation::Proof;
use crate::server::{Address, Server, Settings, Storage};
use crate::{execution, state, upstream};

#[derive(clap::Args)]
pub struct Args {
    /// Afterwards, leave the console open on the records, with two calls that need a decision
    #[arg(long, env = "ONCEWARD_DEMO_CONSOLE", value_parser = BoolishValueParser::new())]
    console: bool,
    /// Where the console listens
    #[arg(long, env = "ONCEWARD_DEMO_ADMIN", value_name = "ADDR", default_value_t = ANY_PORT)]
    admin: SocketAddr,
    /// Print the scenes and the proof as one line of JSON
    #[arg(long, env = "ONCEWARD_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
}

const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    streams::finish(play(&args, folder.path()), ExitCode::SUCCESS)
}

#[tokio::main(flavor = "current_thread")]
async fn play(args: &Args, folder: &Path) -> anyhow::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let (provider, token) = (Provider::start().await?, state::random_token());
    let server = Server::start(settings(folder, args.admin, &provider, &token)?).await?;
    let stage = Stage {
        provider: &provider,
        proxy: server
            .running
            .listen
            .context("the proxy is not listening")?,
        admin: crate::admin::reachable(server.running.admin),
        token: &token,
    };
    let scenes = stage.play().await?;
    let journal = server.engine.journal();
    let last = scenes.last().and_then(|scene| scene.execution_id);
    let record = journal.get(last.context("no execution was named")?).await?;
    let proof = Proof::of(&record.context("the record is missing")?, journal.now());

    let url = format!("http://{}", stage.admin);
    if args.console {
        stage.leave_work().await?;
    }
    let mut out = anstream::stdout();
    if args.json {
        let console = args.console.then(|| json!({"url": url, "token": token}));
        writeln!(
            out,
            "{}",
            json!({"scenes": scenes, "proof": proof, "console": console})
        )?;
    } else {
        narrate(&mut out, &scenes, &proof)?;
        match args.console {
            true => writeln!(
                out,
                "\nTwo more calls need a decision at {BOLD}{url}{BOLD:#}\nSign in with the token \
                 {token}\nCtrl-C ends the demonstration and deletes its records."
            )?,
            false => writeln!(
                out,
                "\nTo see this in a browser, run `onceward demo --console`."
            )?,
        }
    }
    if args.console {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
    server.stop(Duration::from_secs(2)).await;
    Ok(())
}

/// Nothing is taken from the environment, so that the demonstration touches no real journal.
fn settings(
    folder: &Path,
    admin: SocketAddr,
    provider: &Provider,
    token: &str,
) -> anyhow::Result<Settings> {
    let policies = folder.join("policy.yaml");
    std::fs::write(&policies, demo::policy(token))?;
    let route = format!("{}={}", demo::HOST, provider.address).parse()?;
    let address = |wanted| Address {
        wanted,
        flexible: false,
    };
    Ok(Settings {
        listen: Some(address(ANY_PORT)),
        admin: address(admin),
        transparent: None,
        storage: Storage {
            state: Some(folder.join("state")),
            postgres: None,
            secret_file: None,
            retention: Duration::from_secs(24 * 3600),
        },
        ca_dir: None,
        export_dir: None,
        policies: Some(policies),
        upstream: upstream::Settings {
            connect_to: vec![route],
            ..Default::default()
        },
        limits: execution::Limits {
            body: 64 << 10,
            answer: 64 << 10,
            buffered: 16 << 20,
        },
        connections: 64,
        notify: None,
        console_url: None,
        summary: Default::default(),
    })
}

fn narrate(out: &mut impl Write, scenes: &[Scene], proof: &Proof) -> io::Result<()> {
    for (at, scene) in scenes.iter().enumerate() {
        writeln!(out, "{BOLD}{}. {}{BOLD:#}", at + 1, scene.title)?;
        for (who, line) in &scene.lines {
            writeln!(out, "   {DIM}{who:<8}{DIM:#}  {line}")?;
        }
        let (style, plural) = match scene.effects {
            1 => (print::colour(Tone::Landed).bold(), ""),
            _ => (print::colour(Tone::Doubt), "s"),
        };
        let (count, thing) = (scene.effects, scene.thing);
        writeln!(
            out,
            "   {style}The provider made {count} {thing}{plural}.{style:#}\n"
        )?;
    }
    writeln!(
        out,
        "{BOLD}The proof of that last call{BOLD:#}, as `onceward show` prints it:\n"
    )?;
    print::proof(out, proof)
}
