//! The groups of flags that several commands take, so that a variable means the same to each.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};

use crate::server::Storage;
use crate::upstream;

#[derive(Clone, clap::Args)]
pub struct StorageArgs {
    /// The folder of the journal, the CA and the secrets [default: ~/.local/state/onceward]
    #[arg(
        long,
        env = "ONCEWARD_STATE",
        value_name = "DIR",
        help_heading = "Storage"
    )]
    pub state: Option<PathBuf>,
    /// Keep the journal in PostgreSQL, shared between replicas
    #[arg(
        long,
        env = "ONCEWARD_JOURNAL",
        value_name = "postgres://…",
        hide_env_values = true,
        help_heading = "Storage"
    )]
    pub journal: Option<String>,
    /// The installation secret, which every replica must share [default: the state folder's]
    #[arg(
        long,
        env = "ONCEWARD_SECRET_FILE",
        value_name = "FILE",
        help_heading = "Storage"
    )]
    pub secret_file: Option<PathBuf>,
}

impl StorageArgs {
    pub fn storage(&self, retention: Duration) -> anyhow::Result<Storage> {
        if let Some(url) = &self.journal {
            let schemes = ["postgres://", "postgresql://"];
            ensure!(
                schemes.iter().any(|it| url.starts_with(it)),
                "--journal takes a URL that starts with postgres://"
            );
            ensure!(
                self.secret_file.is_some(),
                "--journal needs --secret-file, with one secret for all replicas"
            );
        }
        Ok(Storage {
            state: self.state.clone(),
            postgres: self.journal.clone(),
            secret_file: self.secret_file.clone(),
            retention,
        })
    }
}

#[derive(Clone, clap::Args)]
pub struct UpstreamArgs {
    /// Further roots to trust, in PEM
    #[arg(
        long,
        env = "ONCEWARD_UPSTREAM_CA",
        value_name = "FILE",
        value_delimiter = ',',
        help_heading = "Upstream"
    )]
    pub upstream_ca: Vec<PathBuf>,
    /// The proxy that all traffic leaves through
    #[arg(
        long,
        env = "ONCEWARD_UPSTREAM_PROXY",
        value_name = "URL",
        hide_env_values = true,
        help_heading = "Upstream"
    )]
    pub upstream_proxy: Option<String>,
    /// Dial ADDR for HOST, whatever DNS says
    #[arg(
        long,
        env = "ONCEWARD_CONNECT_TO",
        value_name = "HOST[:PORT]=ADDR[:PORT]",
        value_delimiter = ',',
        help_heading = "Upstream"
    )]
    pub connect_to: Vec<String>,
}

impl UpstreamArgs {
    pub fn settings(&self) -> anyhow::Result<upstream::Settings> {
        // Parsed here, since clap would repeat a bad value, password and all.
        let parent = self.upstream_proxy.iter().find(|url| !url.is_empty());
        let parent = parent.map(|url| url.parse()).transpose();
        let connect_to: Result<_, _> = self.connect_to.iter().map(|pair| pair.parse()).collect();
        Ok(upstream::Settings {
            extra_roots: self.upstream_ca.clone(),
            parent: parent.context("--upstream-proxy")?,
            connect_to: connect_to.context("--connect-to")?,
            own: Vec::new(),
        })
    }
}
