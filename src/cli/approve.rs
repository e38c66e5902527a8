//! `onceward approve`.

use std::process::ExitCode;

use clap::builder::BoolishValueParser;

use super::operator::Decision;

#[derive(clap::Args)]
pub struct Args {
    /// Approve it although part of it is not shown, being too large to store or not text
    #[arg(long, env = "ONCEWARD_APPROVE_UNSEEN", value_parser = BoolishValueParser::new())]
    unseen: bool,
    #[command(flatten)]
    decision: Decision,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.decision
        .make("approve", args.unseen.then_some(("unseen", true)))
}
