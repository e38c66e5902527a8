//! `onceward env`.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::Value;

use super::streams;
use crate::launch::{Environment, Identity, Surroundings, warnings};
use crate::state::State;
use crate::tls::Authority;

#[derive(clap::Args)]
pub struct Args {
    /// The proxy's state folder [default: the user's own]
    #[arg(long, env = "ONCEWARD_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    /// Where the proxy will listen, if it is not running yet
    #[arg(long, env = "ONCEWARD_LISTEN", value_name = "ADDR", default_value_t = super::serve::LISTEN)]
    listen: SocketAddr,
    #[command(flatten)]
    identity: Identity,
    /// The syntax to print; `sh` also suits bash and zsh
    #[arg(long, env = "ONCEWARD_SHELL", default_value = "sh")]
    shell: Shell,
    /// Print JSON
    #[arg(long, env = "ONCEWARD_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shell {
    Sh,
    Fish,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let state = State::open(args.state)?;
    let running = state.running();
    let listening = running.as_ref().and_then(|running| running.listen);
    if listening.is_none() {
        Authority::open(&state)?;
    }
    let surroundings = Surroundings::read(&state, args.listen);
    let address = listening.unwrap_or(args.listen);
    let Environment(variables) =
        Environment::prepare(&state, address, &args.identity, &surroundings)?;

    let settings = running.map(|running| running.settings).unwrap_or_default();
    if listening.is_none() {
        eprintln!("warning: no proxy is running, so calls will fail until `onceward serve` is");
    }
    if matches!(surroundings, Surroundings::Upstream(_)) && !settings.contains_key("upstream-proxy")
    {
        eprintln!(
            "warning: this replaces HTTPS_PROXY: give its URL to `serve` as --upstream-proxy"
        );
    }
    warnings::print(settings.get("policies").map(AsRef::as_ref));

    let text = match args.json {
        true => format!("{:#}\n", Value::from_iter(variables)),
        false => args.shell.script(&variables)?,
    };
    streams::finish(io::stdout().write_all(text.as_bytes()), ExitCode::SUCCESS)
}

impl Shell {
    fn script(self, variables: &[(String, String)]) -> anyhow::Result<String> {
        let mut script = String::new();
        for (name, value) in variables {
            script += &match self {
                Self::Sh => format!("export {name}={}\n", shlex::try_quote(value)?),
                Self::Fish => {
                    let value = value.replace('\\', r"\\").replace('\'', r"\'");
                    format!("set -gx {name} '{value}';\n")
                }
            };
        }
        script += match self {
            Self::Sh => "unset ONCEWARD_TOKEN\n",
            Self::Fish => "set -e ONCEWARD_TOKEN; true\n",
        };
        Ok(script)
    }
}
