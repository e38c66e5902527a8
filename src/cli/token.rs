//! `onceward token`: a new token, and the policy lines that recognise it. Nothing is stored.

use std::process::ExitCode;

use anstream::println;
use serde_json::json;

use crate::policy::token_sha256;
use crate::state::random_token;

#[derive(clap::Args)]
pub struct Args {
    /// The approver's name, or the agent's id
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,
    /// Print the result as JSON
    #[arg(long, env = "ONCEWARD_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Hex needs no escaping in a header, a shell or a proxy URL.
    let token = format!("ow_{}", random_token());
    let digest = token_sha256(&token);
    // A JSON string is a YAML string, whatever the name holds.
    let name = json!(args.name);
    let approver = format!("{{name: {name}, token_sha256: \"{digest}\"}}");
    let agent = format!("{{id: {name}, token_sha256: \"{digest}\", tools: [\"*\"]}}");
    if args.json {
        let made = json!({"name": name, "token": token, "token_sha256": digest, "approver": approver, "agent": agent});
        println!("{made:#}");
    } else {
        println!("{token}\n");
        println!(
            "The token is shown only this once. Add one of these to the policy, never both:\n"
        );
        println!("approvers:\n  - {approver}\n\nagents:\n  - {agent}");
    }
    Ok(ExitCode::SUCCESS)
}
