//! The environment of an agent on this machine: who it is, what it gets, and what it must not.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::files::install_under;
use super::variables::{Route, variables};
use crate::state::{self, State};
use crate::tls::CA_FILE;

#[derive(clap::Args, Default)]
pub struct Identity {
    /// The agent's id, for the records and for `agents` in the policies
    #[arg(long, env = "ONCEWARD_AGENT", value_name = "ID")]
    agent: Option<String>,
    /// The agent's own token. Prefer the variable: other users can read a command line
    #[arg(
        long,
        env = "ONCEWARD_AGENT_TOKEN",
        hide_env_values = true,
        value_name = "TOKEN"
    )]
    agent_token: Option<String>,
}

impl Identity {
    /// The part of a proxy URL before the host.
    fn user_info(&self) -> Option<String> {
        const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
        let [id, token] = [&self.agent, &self.agent_token]
            .map(|text| state::trim(text.as_deref().unwrap_or_default()));
        if id.is_empty() && token.is_empty() {
            return None;
        }
        // Python's urllib sends no credentials at all unless both parts are there.
        let token = if token.is_empty() { "-" } else { token };
        let [id, token] = [id, token].map(|text| utf8_percent_encode(text, RESERVED));
        Some(format!("{id}:{token}@"))
    }
}

/// The proxy that this process's own environment names.
pub enum Surroundings {
    Direct,
    /// Someone else's, through which ours must go too.
    Upstream(String),
    /// Our own, as `run` or `env` left it, with the user information in its URL.
    Ours(String),
}

impl Surroundings {
    /// `planned` is where the proxy of `state` would listen, if it had to be started.
    pub fn read(state: &State, planned: SocketAddr) -> Self {
        let named = ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]
            .iter()
            .find_map(|name| env::var(name).ok().filter(|url| !url.trim().is_empty()));
        let Some(named) = named else {
            return Self::Direct;
        };
        let named = match named.trim() {
            url if url.contains("://") => url.to_owned(),
            address => format!("http://{address}"),
        };
        let Some(url) = Url::parse(&named).ok().filter(is_local) else {
            return Self::Upstream(named);
        };
        // If `run` or `env` named that proxy, the bundle tells whose it is, even once it is gone.
        let port = url.port().unwrap_or_default();
        let is_ours = match env::var(PROXY_MARK) == Ok(port.to_string()) {
            true => env::var_os("SSL_CERT_FILE")
                .is_some_and(|file| Path::new(&file).starts_with(state.path(FILES))),
            false => planned.port() == port,
        };
        let listening = state.running().and_then(|running| running.listen);
        match is_ours || listening.is_some_and(|address| address.port() == port) {
            true => {
                Self::Ours(url[url::Position::BeforeUsername..url::Position::BeforeHost].into())
            }
            false => Self::Upstream(named),
        }
    }
}

fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// The variables to set for an agent. The files that they name exist.
pub struct Environment(pub Vec<(String, String)>);

impl Environment {
    pub fn prepare(
        state: &State,
        mut proxy: SocketAddr,
        identity: &Identity,
        surroundings: &Surroundings,
    ) -> anyhow::Result<Self> {
        let root = state.root().to_str().filter(|root| !root.contains(':'));
        let root = root.context(
            "PYTHONPATH cannot name a folder whose path has a colon or is not UTF-8: \
             pass another with --state",
        )?;
        ensure!(
            proxy.port() != 0,
            "no proxy is running, so its port is not known"
        );
        if proxy.ip().is_unspecified() {
            proxy.set_ip(match proxy {
                SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
            });
        }
        let user_info = match (identity.user_info(), surroundings) {
            (Some(given), _) => given,
            (None, Surroundings::Ours(inherited)) => inherited.clone(),
            (None, _) => String::new(),
        };
        let ca_dir = state
            .running()
            .and_then(|mut running| running.settings.remove("ca-dir"));
        let ca = Path::new(ca_dir.as_deref().unwrap_or(root)).join(CA_FILE);
        let ca =
            fs::read_to_string(&ca).with_context(|| format!("cannot read {}", ca.display()))?;
        let route = Route {
            proxy_url: format!("http://{user_info}{proxy}"),
            dir: install_under(&state.path(FILES), &ca)?,
            no_proxy: Vec::new(),
        };
        let mut all = variables(&route, |name| env::var(name).ok());
        // With these, a `run` inside the agent joins this proxy.
        all.push(("ONCEWARD_STATE".into(), root.into()));
        all.push((PROXY_MARK.into(), proxy.port().to_string()));
        Ok(Self(all))
    }

    /// A command with this environment, and without the operator's settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        forget_settings(&mut command);
        command.envs(self.0.iter().cloned());
        command
    }
}

/// Any `ONCEWARD_*` variable may hold a token, or a password inside a URL.
pub fn forget_settings(command: &mut Command) {
    for (name, _) in env::vars_os() {
        if is_setting(&name) {
            command.env_remove(name);
        }
    }
}

pub fn is_setting(variable: &OsStr) -> bool {
    variable.as_encoded_bytes().starts_with(b"ONCEWARD_")
}

const FILES: &str = "agent";
const PROXY_MARK: &str = "ONCEWARD_PROXY_PORT";
