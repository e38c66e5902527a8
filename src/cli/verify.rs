//! `onceward verify`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::builder::BoolishValueParser;

use super::operator::print;
use super::streams;
use crate::admin::reading::Tone;
use crate::admin::signing::{PublicKey, Statement};
use crate::telemetry::Printable;

#[derive(clap::Args)]
pub struct Args {
    /// What `onceward show ID --signed` wrote, or - for standard input
    file: PathBuf,
    /// The signer's public key, or a file that holds it. Get it from the operator, who runs
    /// `onceward show --public-key`, and not from whoever sent the proof
    #[arg(
        long,
        visible_alias = "key",
        env = "ONCEWARD_PUBLIC_KEY",
        value_name = "KEY"
    )]
    public_key: String,
    /// Print the verified statement as JSON
    #[arg(long, env = "ONCEWARD_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let key: PublicKey = (args.public_key.parse())
        .or_else(|error| fs::read_to_string(&args.public_key).or(Err(error))?.parse())?;
    let statement = streams::read(&args.file, LIMIT)
        .and_then(|text| key.verify(&text))
        .with_context(|| format!("{} is NOT verified", streams::name(&args.file)))?;
    let written = match args.json {
        true => print::json(&mut io::stdout(), &statement),
        false => report(&statement, &key),
    };
    streams::finish(written, ExitCode::SUCCESS)
}

fn report(statement: &Statement, key: &PublicKey) -> io::Result<()> {
    let mut out = anstream::stdout();
    let (good, at) = (print::colour(Tone::Landed), Printable(&statement.signed_at));
    writeln!(out, "{good}Verified{good:#}: signed at {at} by {key}\n")?;
    print::proof(&mut out, &statement.proof)?;
    writeln!(
        out,
        "\nThis shows that a holder of that installation's secret signed this record, and that it \
         has not\nchanged since. It is the proxy's account, not the provider's, and says nothing of \
         other calls."
    )
}

const LIMIT: usize = 64 << 20;
