//! `onceward serve`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use clap::ValueEnum;
use clap::builder::BoolishValueParser;
use humantime::parse_duration;
use tokio::signal::unix::{SignalKind, signal};

use super::flags::{StorageArgs, UpstreamArgs};
use crate::server::{Address, Server, Settings};
use crate::{admin, execution, telemetry};

#[derive(Clone, clap::Args)]
pub struct Args {
    /// Where agents reach the proxy
    #[arg(long, env = "ONCEWARD_LISTEN", value_name = "ADDR", default_value_t = LISTEN)]
    pub listen: SocketAddr,
    /// Where the probes, metrics, API and console are served
    #[arg(long, env = "ONCEWARD_ADMIN", value_name = "ADDR", default_value_t = ADMIN)]
    pub admin: SocketAddr,
    /// A policy file or folder [default: the bundled packs]
    #[arg(long, env = "ONCEWARD_POLICIES", value_name = "PATH")]
    pub policies: Option<PathBuf>,
    /// Also accept traffic that the firewall redirects here
    #[arg(long, env = "ONCEWARD_TRANSPARENT", value_name = "ADDR")]
    pub transparent: Option<SocketAddr>,
    /// Serve only the admin listener, for the operators of a shared journal
    #[arg(long, env = "ONCEWARD_ADMIN_ONLY", value_parser = BoolishValueParser::new(), conflicts_with = "transparent")]
    pub admin_only: bool,

    #[command(flatten)]
    pub storage: StorageArgs,
    /// How long a finished record is kept, beyond its window and its key's life
    #[arg(long, env = "ONCEWARD_RETENTION", value_name = "TIME", default_value = "7d", value_parser = parse_duration, help_heading = "Storage")]
    pub retention: Duration,
    /// Where the CA is kept [default: the state folder]
    #[arg(
        long,
        env = "ONCEWARD_CA_DIR",
        value_name = "DIR",
        help_heading = "Storage"
    )]
    pub ca_dir: Option<PathBuf>,
    /// Write the trust bundle and the shims here before becoming ready
    #[arg(
        long,
        env = "ONCEWARD_EXPORT_DIR",
        value_name = "DIR",
        help_heading = "Storage"
    )]
    pub export_dir: Option<PathBuf>,

    #[command(flatten)]
    pub upstream: UpstreamArgs,

    /// The largest body of a matched request
    #[arg(
        long,
        env = "ONCEWARD_MAX_BODY",
        value_name = "SIZE",
        default_value = "16MiB",
        help_heading = "Limits"
    )]
    pub max_body: ByteSize,
    /// The largest answer that is stored for replay
    #[arg(
        long,
        env = "ONCEWARD_MAX_ANSWER",
        value_name = "SIZE",
        default_value = "1MiB",
        help_heading = "Limits"
    )]
    pub max_answer: ByteSize,
    /// The most that matched calls may hold in memory at once
    #[arg(
        long,
        env = "ONCEWARD_MAX_BUFFERED",
        value_name = "SIZE",
        default_value = "256MiB",
        help_heading = "Limits"
    )]
    pub max_buffered: ByteSize,
    /// The most connections from agents at once
    #[arg(
        long,
        env = "ONCEWARD_MAX_CONNECTIONS",
        value_name = "N",
        default_value = "16384",
        help_heading = "Limits"
    )]
    pub max_connections: NonZeroUsize,
    /// Threads that serve traffic [default: one a core, up to four]
    #[arg(
        long,
        env = "ONCEWARD_THREADS",
        value_name = "N",
        help_heading = "Limits"
    )]
    pub threads: Option<NonZeroUsize>,
    /// How long a shutdown waits for writes in flight
    #[arg(long, env = "ONCEWARD_GRACE", value_name = "TIME", default_value = "30s", value_parser = parse_duration, help_heading = "Limits")]
    pub grace: Duration,
    /// How long to go on serving after SIGTERM, before that wait
    #[arg(long, env = "ONCEWARD_LINGER", value_name = "TIME", default_value = "0s", value_parser = parse_duration, help_heading = "Limits")]
    pub linger: Duration,

    /// How the log is written
    #[arg(
        long,
        env = "ONCEWARD_LOG_FORMAT",
        default_value = "text",
        ignore_case = true,
        help_heading = "Operators"
    )]
    pub log_format: LogFormat,
    /// Append the log here [default: standard error]
    #[arg(
        long,
        env = "ONCEWARD_LOG_FILE",
        value_name = "FILE",
        help_heading = "Operators"
    )]
    pub log_file: Option<PathBuf>,
    /// A webhook that is told of pending approvals, and of unknowns that need a person
    #[arg(
        long,
        env = "ONCEWARD_NOTIFY_URL",
        value_name = "URL",
        hide_env_values = true,
        help_heading = "Operators"
    )]
    pub notify_url: Option<String>,
    /// What the webhook expects
    #[arg(
        long,
        env = "ONCEWARD_NOTIFY_FORMAT",
        default_value = "json",
        ignore_case = true,
        help_heading = "Operators"
    )]
    pub notify_format: NotifyFormat,
    /// Where people reach the console, for the links in notifications
    #[arg(
        long,
        env = "ONCEWARD_CONSOLE_URL",
        value_name = "URL",
        help_heading = "Operators"
    )]
    pub console_url: Option<String>,

    /// For `run`: say on standard output when ready, and stop when standard input closes
    #[arg(long, hide = true)]
    pub supervised: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum NotifyFormat {
    Json,
    Slack,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let logging = telemetry::Logging {
        json: args.log_format == LogFormat::Json,
        file: args.log_file.clone(),
    };
    let settings = args.server()?;
    let _log = telemetry::init(logging)?;
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4));
    let mut builder = match args.threads.map_or(cores, NonZeroUsize::get) {
        1 => tokio::runtime::Builder::new_current_thread(),
        threads => {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            builder.worker_threads(threads);
            builder
        }
    };
    let runtime = builder.enable_all().build()?;
    let served = runtime.block_on(serve(&args, settings));
    // A lookup of a name, or the read of standard input, may never return.
    runtime.shutdown_background();
    served.map(|()| ExitCode::SUCCESS)
}

async fn serve(args: &Args, settings: Settings) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let server = Server::start(settings).await?;
    let (running, tools) = (&server.running, server.engine.policies().tools().len());
    let proxy = running
        .listen
        .map(|listen| format!("proxy on {listen}, "))
        .unwrap_or_default();
    let state = server.state.root().display();
    tracing::info!(
        "ready: {proxy}console on http://{}, {tools} tools, state in {state}",
        running.admin
    );
    let orphaned = async {
        writeln!(io::stdout(), "ready")?;
        tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await?
    };
    tokio::select! {
        _ = terminate.recv() => tokio::time::sleep(args.linger).await,
        _ = interrupt.recv() => {}
        _ = orphaned, if args.supervised => {}
    }
    tracing::info!("stopping, once the writes in flight have finished");
    tokio::select! {
        () = server.stop(args.grace) => {}
        _ = interrupt.recv() => tracing::warn!("stopping now: a write that has no answer is recorded as unknown"),
    }
    Ok(())
}

impl Args {
    pub fn server(&self) -> anyhow::Result<Settings> {
        let bytes = |size: ByteSize| usize::try_from(size.as_u64()).unwrap_or(usize::MAX);
        let address = |wanted, default| Address {
            wanted,
            flexible: self.supervised && wanted == default,
        };
        let slack = self.notify_format == NotifyFormat::Slack;
        Ok(Settings {
            listen: (!self.admin_only).then(|| address(self.listen, LISTEN)),
            admin: address(self.admin, ADMIN),
            transparent: self.transparent,
            storage: self.storage.storage(self.retention)?,
            ca_dir: self.ca_dir.clone(),
            export_dir: self.export_dir.clone(),
            policies: self.policies.clone(),
            upstream: self.upstream.settings()?,
            limits: execution::Limits {
                body: bytes(self.max_body),
                answer: bytes(self.max_answer),
                buffered: bytes(self.max_buffered),
            },
            connections: self.max_connections.get(),
            notify: self
                .notify_url
                .clone()
                .map(|url| admin::Notify { url, slack }),
            console_url: self.console_url.clone(),
            summary: self.settings(),
        })
    }

    /// The flags that shape what a proxy does, by name, so that two invocations can be compared.
    /// Those that are not given and have no default are left out.
    pub fn settings(&self) -> BTreeMap<String, String> {
        // Not through symlinks, which a deployment swaps.
        let path = |path: &PathBuf| {
            std::path::absolute(path)
                .unwrap_or_else(|_| path.clone())
                .display()
                .to_string()
        };
        let digest = |secret: &String| blake3::hash(secret.as_bytes()).to_hex()[..16].to_owned();
        let list = |items: Vec<String>| Some(items.join(",")).filter(|list| !list.is_empty());
        let upstream = &self.upstream;
        let flags = [
            ("policies", self.policies.as_ref().map(path)),
            (
                "upstream-ca",
                list(upstream.upstream_ca.iter().map(path).collect()),
            ),
            (
                "upstream-proxy",
                upstream.upstream_proxy.as_ref().map(digest),
            ),
            ("connect-to", list(upstream.connect_to.clone())),
            ("journal", self.storage.journal.as_ref().map(digest)),
            ("secret-file", self.storage.secret_file.as_ref().map(path)),
            ("ca-dir", self.ca_dir.as_ref().map(path)),
            ("notify-url", self.notify_url.as_ref().map(digest)),
            (
                "retention",
                Some(humantime::format_duration(self.retention).to_string()),
            ),
            ("max-body", Some(self.max_body.to_string())),
            ("max-answer", Some(self.max_answer.to_string())),
            ("max-buffered", Some(self.max_buffered.to_string())),
            ("max-connections", Some(self.max_connections.to_string())),
        ];
        flags
            .into_iter()
            .filter_map(|(flag, value)| Some((flag.to_owned(), value?)))
            .collect()
    }
}

pub const LISTEN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7470));
pub const ADMIN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7471));
