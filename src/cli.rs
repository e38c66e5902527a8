//! The command line: one file a command.

mod approve;
mod check;
mod completions;
mod demo;
mod deny;
mod doctor;
mod env;
mod explain;
mod flags;
mod init;
mod inject;
mod journal;
mod ls;
mod operator;
mod resolve;
mod run;
mod schema;
mod serve;
mod show;
mod streams;
mod test;
mod token;
mod verify;
mod webhook;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Makes an unchanged agent's writes take effect at most once, and keeps the proof.
#[derive(Parser)]
#[command(name = "onceward", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy
    Serve(serve::Args),
    /// Run an agent behind the proxy
    Run(run::Args),
    /// Print the agent's environment for a shell
    Env(env::Args),
    /// Prove that this machine's runtimes go through the proxy
    Doctor(doctor::Args),
    /// Call a faulty provider without and with the proxy
    Demo(demo::Args),
    /// Validate policies
    Check(check::Args),
    /// Show what a request would match, and what would happen on each failure
    Explain(explain::Args),
    /// Run the cases in policy files
    Test(test::Args),
    /// Print the JSON Schema of policy files
    Schema(schema::Args),
    /// Draft a policy from an OpenAPI file or an MCP server's tools
    Init(init::Args),
    /// List executions
    Ls(ls::Args),
    /// Show the proof of one execution
    Show(show::Args),
    /// Approve a pending call
    Approve(approve::Args),
    /// Deny a pending call
    Deny(deny::Args),
    /// Settle an unknown outcome
    Resolve(resolve::Args),
    /// Check a signed proof offline
    Verify(verify::Args),
    /// Make a token for an agent or an approver
    Token(token::Args),
    /// Export or import a journal
    Journal(journal::Args),
    /// Add the sidecar to Kubernetes manifests
    Inject(inject::Args),
    /// Serve the Kubernetes admission webhook
    Webhook(webhook::Args),
    /// Print shell completions
    Completions(completions::Args),
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Run(args) => run::run(args),
        Command::Env(args) => env::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Check(args) => check::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Test(args) => test::run(args),
        Command::Schema(args) => schema::run(args),
        Command::Init(args) => init::run(args),
        Command::Ls(args) => ls::run(args),
        Command::Show(args) => show::run(args),
        Command::Approve(args) => approve::run(args),
        Command::Deny(args) => deny::run(args),
        Command::Resolve(args) => resolve::run(args),
        Command::Verify(args) => verify::run(args),
        Command::Token(args) => token::run(args),
        Command::Journal(args) => journal::run(args),
        Command::Inject(args) => inject::run(args),
        Command::Webhook(args) => webhook::run(args),
        Command::Completions(args) => completions::run(args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
