//! `onceward show`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Context;
use bytes::Bytes;
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use http::Method;
use serde_json::{Value, json};

use super::operator::{self, Connection, print};
use super::streams;
use crate::admin::signing::PublicKey;
use crate::operation::{FinalOutcome, Proof, Status};

#[derive(clap::Args)]
pub struct Args {
    /// The execution's id, or its first digits
    #[arg(required_unless_present = "public_key", value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// Print the proof as JSON
    #[arg(long, env = "ONCEWARD_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
    /// Print the proof of a finished record with a signature, for `onceward verify`
    #[arg(long, env = "ONCEWARD_SHOW_SIGNED", value_parser = BoolishValueParser::new())]
    signed: bool,
    /// Print the key that verifies signed proofs
    #[arg(long, env = "ONCEWARD_SHOW_PUBLIC_KEY", value_parser = BoolishValueParser::new())]
    #[arg(conflicts_with = "id")]
    public_key: bool,
    /// Exit with 0 if it took effect, 10 if it did not, and 11 if it may have or may yet
    #[arg(long, env = "ONCEWARD_SHOW_EXIT_CODE", value_parser = BoolishValueParser::new())]
    #[arg(conflicts_with = "signed")]
    exit_code: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.connection.run(async |api| {
        let mut out = anstream::stdout();
        let Some(id) = &args.id else {
            let status: Value = api.get("/v1/status").await?;
            let key = status["public_key"].as_str().context("no key was given")?;
            match args.json {
                true => print::json(&mut out, &json!({"public_key": key}))?,
                false => writeln!(out, "{}", key.parse::<PublicKey>()?)?,
            }
            return Ok(ExitCode::SUCCESS);
        };
        let path = operator::execution(id);
        if args.signed {
            let path = path + "/signed";
            let document = api.send(Method::GET, &path, Bytes::new()).await?;
            // The signed bytes must not pass through anything that strips or colours.
            std::io::stdout().write_all(&document)?;
            return Ok(ExitCode::SUCCESS);
        }
        let proof: Proof = api.get(&path).await?;
        let written = match args.json {
            true => print::json(&mut std::io::stdout(), &proof),
            false => print::proof(&mut out, &proof),
        };
        let code = match (proof.status, proof.final_outcome) {
            _ if !args.exit_code => 0,
            (Status::PendingApproval | Status::Approved | Status::Interim, _) => 11,
            (_, FinalOutcome::Succeeded | FinalOutcome::AlreadySucceeded) => 0,
            (_, FinalOutcome::NotExecuted) => 10,
            (_, FinalOutcome::Unknown) => 11,
        };
        streams::finish(written, code.into())
    })
}
