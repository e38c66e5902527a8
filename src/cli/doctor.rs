//! `onceward doctor`.

use std::path::PathBuf;
use std::process::ExitCode;

use anstream::println;
use anyhow::ensure;
use clap::ValueEnum;
use serde_json::json;

use crate::launch::doctor::{Check, Finding, Runtime, examine};
use crate::launch::warnings;
use crate::policy::Policies;

#[derive(clap::Args)]
pub struct Args {
    /// The runtimes that must pass [default: all that are installed; Java is only reported]
    #[arg(env = "ONCEWARD_RUNTIMES", value_delimiter = ',', ignore_case = true)]
    runtimes: Vec<Runtime>,
    /// The policies whose hosts NO_PROXY must not exempt [default: the bundled packs]
    #[arg(long, env = "ONCEWARD_POLICIES", value_name = "PATH")]
    policies: Option<PathBuf>,
    /// Print JSON
    #[arg(long, env = "ONCEWARD_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let exemption = warnings::exemption(&Policies::load(args.policies.as_deref())?);
    let named = &args.runtimes;
    let all = Runtime::value_variants().iter().copied();
    let runtimes: Vec<_> = all
        .filter(|runtime| named.is_empty() || named.contains(runtime))
        .collect();
    let checks = examine(&runtimes)?;
    for &runtime in named {
        let found = checks.iter().any(|check| check.runtime == runtime);
        ensure!(found, "{} is not on PATH", name(runtime));
    }
    ensure!(!checks.is_empty(), "found no runtime to check on PATH");

    // Java is on many machines whose agents do not use it, and `run` cannot set it up.
    let counts = |check: &&Check| check.runtime != Runtime::Java || !named.is_empty();
    let passes = |check: &Check| check.result == Finding::Intercepted;
    let ok = exemption.is_none() && checks.iter().filter(counts).all(passes);
    if args.json {
        println!(
            "{:#}",
            json!({"ok": ok, "checks": checks, "no_proxy": exemption})
        );
    } else {
        checks.iter().for_each(print);
        if let Some(exemption) = exemption {
            println!("{:<12} {exemption}", "BYPASSED");
        }
    }
    Ok(if ok {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn print(check: &Check) {
    let result = match check.result {
        Finding::Intercepted => "intercepted",
        Finding::Bypassed => "BYPASSED",
        Finding::Failed => "FAILED",
    };
    println!("{result:<12} {:<7} {}", name(check.runtime), check.client);
    for note in check.detail.as_deref().into_iter().chain(check.remedy) {
        println!("{:<12} {note}", "");
    }
}

fn name(runtime: Runtime) -> String {
    format!("{runtime:?}").to_lowercase()
}
