//! `onceward run`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Command, FromArgMatches};

use super::serve;
use crate::launch::{Environment, Identity, Lease, Surroundings, child, keeper, warnings};
use crate::state::State;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    proxy: ProxyFlags,
    /// Be the process that keeps the shared proxy. What follows `--` are its flags
    #[arg(long, hide = true)]
    keeper: bool,
    /// The agent, and its arguments
    #[arg(
        value_name = "CMD",
        required_unless_present = "keeper",
        trailing_var_arg = true
    )]
    command: Vec<OsString>,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let state = State::open(args.proxy.values.storage.state.clone())?;
    if args.keeper {
        return keeper::keep(&state, &args.command).map(|()| ExitCode::SUCCESS);
    }
    let (program, arguments) = args.command.split_first().context("name a command")?;
    let proxy = &mut args.proxy;
    ensure!(
        !proxy.values.admin_only,
        "an agent needs the proxy: drop --admin-only"
    );

    let mut keeper = Lease::keeper(&state, &proxy.typed)?;
    let surroundings = Surroundings::read(&state, proxy.values.listen);
    let parent = &mut proxy.values.upstream.upstream_proxy;
    if let (Surroundings::Upstream(url), None) = (&surroundings, &parent) {
        // In a variable, because every user can read a command line.
        keeper.env("ONCEWARD_UPSTREAM_PROXY", url);
        *parent = Some(url.clone());
        proxy.given.push("upstream-proxy".into());
    }
    let lease = Lease::acquire(&state, keeper, |line| drop(io::stderr().write_all(line)))?;
    let policies = lease.running.settings.get("policies");
    if lease.joined {
        let nested = matches!(surroundings, Surroundings::Ours(_));
        proxy.agrees_with(&lease, nested)?;
        let log = if lease.is_kept() {
            ""
        } else {
            "; calls are in its log"
        };
        let policies = policies.map_or("the bundled packs", String::as_str);
        eprintln!(
            "using the proxy on {}, with {policies}{log}",
            lease.address()?
        );
    }
    warnings::print(policies.map(AsRef::as_ref));

    let environment =
        Environment::prepare(&state, lease.address()?, &args.identity, &surroundings)?;
    let mut command = environment.command(program);
    command.args(arguments);
    Ok(child::supervise(command, lease)?)
}

/// The flags of `serve`, with what it takes to pass them on and to compare them.
struct ProxyFlags {
    values: serve::Args,
    /// Those on the command line. The others reach the proxy in the environment.
    typed: Vec<OsString>,
    /// The names of those that were not left to their default.
    given: Vec<String>,
}

impl ProxyFlags {
    /// Refuses a running proxy that would treat the agent otherwise than we were asked to.
    fn agrees_with(&self, lease: &Lease, nested: bool) -> anyhow::Result<()> {
        let (wanted, actual) = (self.values.settings(), &lease.running.settings);
        // Whoever starts `serve` chooses the policies for all. Another `run` chose only its own.
        let implied = (lease.is_kept() && !nested).then_some("policies");
        for flag in self.given.iter().map(String::as_str).chain(implied) {
            if wanted.get(flag) == actual.get(flag) {
                continue;
            }
            let difference = match (flag, actual.get(flag)) {
                ("upstream-proxy", _) => {
                    "does not go through this --upstream-proxy or HTTPS_PROXY".into()
                }
                (_, None) => format!("has no --{flag}"),
                ("journal" | "notify-url", _) => format!("has another --{flag}"),
                (_, Some(value)) => format!("has --{flag} {value}"),
            };
            bail!(
                "the proxy that owns this state folder (process {}) {difference}: give both the \
                 same, stop it, or pass another --state (which is another journal)",
                lease.running.pid
            );
        }
        Ok(())
    }
}

impl FromArgMatches for ProxyFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let (mut typed, mut given) = (Vec::new(), Vec::new());
        for flag in <Self as clap::Args>::augment_args(Command::new("serve")).get_arguments() {
            let (id, name) = (flag.get_id().as_str(), flag.get_long().unwrap_or_default());
            let source = matches
                .value_source(id)
                .unwrap_or(ValueSource::DefaultValue);
            if source != ValueSource::DefaultValue {
                given.push(name.to_owned());
            }
            if source == ValueSource::CommandLine && flag.get_action().takes_values() {
                for value in matches.get_raw(id).into_iter().flatten() {
                    typed.push(OsString::from_iter([format!("--{name}=").as_ref(), value]));
                }
            }
        }
        let values = serve::Args::from_arg_matches(matches)?;
        Ok(Self {
            values,
            typed,
            given,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl clap::Args for ProxyFlags {
    fn augment_args(command: Command) -> Command {
        serve::Args::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        serve::Args::augment_args_for_update(command)
    }
}
