//! `onceward completions`.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use super::streams;

#[derive(clap::Args)]
pub struct Args {
    /// The shell to print them for
    shell: Shell,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // The generator panics if it cannot write, so it is given memory.
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut super::Cli::command(),
        "onceward",
        &mut script,
    );
    streams::finish(io::stdout().write_all(&script), ExitCode::SUCCESS)
}
