//! `onceward resolve`.

use std::process::ExitCode;

use clap::builder::BoolishValueParser;

use super::operator::Decision;

#[derive(clap::Args)]
pub struct Args {
    /// It took effect, so a repeat is told that it already executed
    #[arg(long, env = "ONCEWARD_LANDED", value_parser = BoolishValueParser::new())]
    landed: bool,
    /// It took no effect, so the agent may send it again
    #[arg(long, env = "ONCEWARD_NOT_LANDED", value_parser = BoolishValueParser::new())]
    not_landed: bool,
    #[command(flatten)]
    decision: Decision,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.landed == args.not_landed {
        eprintln!("error: say what you found at the provider: either --landed or --not-landed");
        return Ok(ExitCode::from(2));
    }
    args.decision.make("resolve", Some(("landed", args.landed)))
}
