//! Proof that this machine's clients go through the proxy.
//!
//! Each client calls a loopback port of its own, for which a throwaway proxy has a tool that refuses
//! everything. So a line in the proxy's log shows interception, and bytes at the port itself
//! show a way around. Nothing leaves the machine.

use std::fmt::Write;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use futures_util::{StreamExt, stream};
use serde::Serialize;
use tokio::io::AsyncReadExt;

use super::agent::forget_settings;
use super::variables::NO_PROXY;
use super::{Environment, Identity, Lease, Surroundings};
use crate::state::State;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Runtime {
    Curl,
    Wget,
    Git,
    Python,
    Node,
    Java,
}

#[derive(Serialize)]
pub struct Check {
    pub runtime: Runtime,
    pub client: &'static str,
    pub result: Finding,
    /// The client's last words, where it failed.
    pub detail: Option<String>,
    pub remedy: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Finding {
    Intercepted,
    /// It connected directly. This is the silent one.
    Bypassed,
    /// It reached neither the proxy's tool nor the port.
    Failed,
}

impl Runtime {
    fn clients(self) -> &'static [&'static str] {
        match self {
            Self::Curl => &["curl"],
            Self::Wget => &["wget"],
            Self::Git => &["git"],
            Self::Python => &[
                "urllib.request",
                "http.client",
                "requests",
                "urllib3",
                "httpx",
                "aiohttp",
                "httplib2",
                "stripe",
                "openai",
                "anthropic",
                "slack_sdk",
                "github",
                "twilio",
                "boto3",
            ],
            Self::Node => &[
                "fetch",
                "https",
                "https.Agent",
                "axios",
                "undici",
                "got",
                "node-fetch",
                "stripe",
                "octokit",
                "openai",
                "@anthropic-ai/sdk",
            ],
            Self::Java => &["HttpURLConnection"],
        }
    }

    fn command(self, environment: &Environment, client: &str, url: &str, dir: &Path) -> Command {
        let java = dir.join(JAVA_FILE).to_string_lossy().into_owned();
        let words: &[&str] = match self {
            Self::Curl => &["curl", "--silent", "--show-error", url],
            Self::Wget => &[
                "wget",
                "--tries=1",
                "--no-verbose",
                "--output-document=-",
                url,
            ],
            Self::Git => &["git", "ls-remote", url],
            Self::Python => &[
                "python3",
                "-c",
                include_str!("probes/probe.py"),
                client,
                url,
            ],
            Self::Node => &[
                "node",
                "--input-type=module",
                "-e",
                include_str!("probes/probe.mjs"),
                client,
                url,
            ],
            Self::Java => &["java", &java, url],
        };
        let mut command = environment.command(words[0]);
        command.args(&words[1..]).env("GIT_TERMINAL_PROMPT", "0");
        // An exemption for `localhost` would say nothing about a provider's host.
        for name in NO_PROXY {
            command.env_remove(name);
        }
        command
    }

    fn remedy(self, finding: Finding) -> Option<&'static str> {
        use Finding::*;
        Some(match (self, finding) {
            (_, Intercepted) => return None,
            (Self::Java, _) => {
                "Java reads none of the variables. Start it with -Dhttps.proxyHost, \
                 -Dhttps.proxyPort and -Dhttp.nonProxyHosts=, and import ca.pem with keytool."
            }
            (Self::Curl, _) => "Remove `proxy`, `noproxy` and `cacert` from ~/.curlrc.",
            (Self::Wget, _) => "Remove the proxy and `ca_certificate` settings from ~/.wgetrc.",
            (Self::Git, _) => "Unset `http.proxy` and `http.sslCAInfo` with `git config`.",
            (Self::Python, Bypassed) => {
                "The shim did not load: start Python without -I, -E or -S, and keep PYTHONPATH. \
                 Or give the client the proxy in $HTTPS_PROXY."
            }
            (Self::Node, Bypassed) => {
                "The shim did not load: use Node 20 or later, and keep NODE_OPTIONS. \
                 Or give the client the proxy in $HTTPS_PROXY."
            }
            (Self::Python | Self::Node, Failed) => {
                "If that is about a certificate, give the client the bundle in $SSL_CERT_FILE. \
                 Otherwise check that the library works without Onceward."
            }
        })
    }
}

struct Probe {
    runtime: Runtime,
    client: &'static str,
    port: TcpListener,
}

/// Checks each client of `runtimes` that is installed, as seen from the current folder.
pub fn examine(runtimes: &[Runtime]) -> anyhow::Result<Vec<Check>> {
    let mut probes = Vec::new();
    let mut policy = String::from("version: 1\ntools:\n");
    for &runtime in runtimes {
        for &client in runtime.clients() {
            let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            port.set_nonblocking(true)?;
            let number = port.local_addr()?.port();
            writeln!(
                policy,
                "- {{name: {}, match: {{host: 'localhost:{number}', method: [GET, POST]}}, \
                 class: irreversible, deny: [{{when: 'true', message: only a check}}]}}",
                tool(number)
            )?;
            probes.push(Probe {
                runtime,
                client,
                port,
            });
        }
    }

    let dir = tempfile::tempdir()?;
    let state = State::open(Some(dir.path().into()))?;
    fs::write(state.path("policy.yaml"), policy)?;
    fs::write(state.path(JAVA_FILE), include_str!("probes/Probe.java"))?;
    let mut keeper = Lease::keeper(
        &state,
        &["--listen=127.0.0.1:0".into(), "--admin=127.0.0.1:0".into()],
    )?;
    forget_settings(&mut keeper);
    keeper.env("ONCEWARD_POLICIES", state.path("policy.yaml"));
    let (lines, log) = mpsc::channel();
    let log = move || log.try_iter().collect::<String>();
    let keep = move |line: &[u8]| drop(lines.send(String::from_utf8_lossy(line).into_owned()));
    let lease = Lease::acquire(&state, keeper, keep).inspect_err(|_| eprint!("{}", log()))?;
    let environment = Environment::prepare(
        &state,
        lease.address()?,
        &Identity::default(),
        &Surroundings::Direct,
    )?;

    let attempts = stream::iter(probes).map(|probe| probe.attempt(&environment, state.root()));
    let attempts = attempts.buffered(thread::available_parallelism()?.get().min(8));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let attempts: Vec<_> = runtime.block_on(attempts.collect());
    lease.release();

    let log = log();
    let attempts = attempts.into_iter().filter_map(Result::transpose);
    attempts
        .map(|attempt| {
            let (mut check, port) = attempt?;
            if log.contains(&tool(port)) {
                (check.result, check.detail) = (Finding::Intercepted, None);
            }
            check.remedy = check.runtime.remedy(check.result);
            Ok(check)
        })
        .collect()
}

impl Probe {
    /// What the client and the port can tell, without the proxy's word. `None`: not installed.
    async fn attempt(
        self,
        environment: &Environment,
        dir: &Path,
    ) -> anyhow::Result<Option<(Check, u16)>> {
        let Self {
            runtime,
            client,
            port,
        } = self;
        let number = port.local_addr()?.port();
        let port = tokio::net::TcpListener::from_std(port)?;
        let command = runtime.command(
            environment,
            client,
            &format!("https://localhost:{number}"),
            dir,
        );
        let mut command = tokio::process::Command::from(command);
        command.stdin(Stdio::null()).kill_on_drop(true);

        let (result, detail) = tokio::select! {
            biased;
            () = spoken_to(&port) => (Finding::Bypassed, None),
            output = command.output() => match output {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                Err(error) => (Finding::Failed, Some(error.to_string())),
                Ok(output) if matches!(runtime, Runtime::Python | Runtime::Node)
                    && output.status.code() == Some(NOT_INSTALLED) => return Ok(None),
                Ok(output) => {
                    let text = String::from_utf8_lossy(&output.stderr);
                    (Finding::Failed, text.trim().lines().last().map(str::to_owned))
                }
            },
            () = tokio::time::sleep(PATIENCE) => (Finding::Failed, Some("it did not finish".into())),
        };
        Ok(Some((
            Check {
                runtime,
                client,
                result,
                detail,
                remedy: None,
            },
            number,
        )))
    }
}

/// A connection alone proves nothing: the proxy dials ahead for a client that is slow to speak.
async fn spoken_to(port: &tokio::net::TcpListener) {
    loop {
        if let Ok((mut stream, _)) = port.accept().await
            && stream.read_u8().await.is_ok()
        {
            return;
        }
    }
}

fn tool(port: u16) -> String {
    format!("doctor.port{port:05}")
}

const JAVA_FILE: &str = "Probe.java";
const NOT_INSTALLED: i32 = 3;
const PATIENCE: Duration = Duration::from_secs(60);
