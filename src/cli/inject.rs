//! `onceward inject`.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use serde_json::{Map, Value};

use super::streams;
use crate::inject::manifest::Manifests;
use crate::inject::{self, Journal, Settings, capture};
use crate::launch;

#[derive(clap::Args)]
pub struct Args {
    /// Manifests as YAML or JSON, or `-` for standard input
    #[arg(required_unless_present = "capture_this_pod")]
    file: Option<PathBuf>,
    /// Print JSON; several documents become a List
    #[arg(long, env = "ONCEWARD_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
    #[command(flatten)]
    sidecar: Sidecar,
    /// What the `onceward-capture` init container runs
    #[arg(
        long,
        env = "ONCEWARD_CAPTURE_THIS_POD",
        hide = true,
        conflicts_with = "file"
    )]
    capture_this_pod: bool,
}

/// The flags that `inject` and `webhook` share.
#[derive(clap::Args)]
pub struct Sidecar {
    /// The sidecar's image
    #[arg(long, env = "ONCEWARD_IMAGE", default_value = concat!("onceward:", env!("CARGO_PKG_VERSION")))]
    image: String,
    /// When the kubelet pulls that image
    #[arg(long, env = "ONCEWARD_IMAGE_PULL_POLICY", default_value = "IfNotPresent", value_name = "POLICY", value_parser = ["IfNotPresent", "Always", "Never"])]
    image_pull_policy: String,
    /// A Secret in the pod's namespace for pulling that image
    #[arg(
        long,
        env = "ONCEWARD_IMAGE_PULL_SECRET",
        value_name = "NAME",
        value_delimiter = ','
    )]
    image_pull_secret: Vec<String>,
    /// The sidecar's requests and limits
    #[arg(long, env = "ONCEWARD_RESOURCES", value_name = "JSON", default_value = RESOURCES, value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    resources: Map<String, Value>,
    /// For pods without `onceward/journal`: pvc:NAME, postgres:SECRET or ephemeral
    #[arg(long, env = "ONCEWARD_DEFAULT_JOURNAL", value_name = "JOURNAL")]
    default_journal: Option<Journal>,
    /// For pods without `onceward/policies`: a ConfigMap in the pod's namespace
    #[arg(long, env = "ONCEWARD_DEFAULT_POLICIES", value_name = "NAME")]
    default_policies: Option<String>,
    /// The cluster gives pods an IPv6 address first, or only
    #[arg(long, env = "ONCEWARD_IPV6", value_parser = clap::builder::BoolishValueParser::new())]
    ipv6: bool,
}

impl From<Sidecar> for Settings {
    fn from(flags: Sidecar) -> Self {
        Self {
            image: flags.image,
            pull_policy: flags.image_pull_policy,
            pull_secrets: flags.image_pull_secret,
            resources: flags.resources,
            journal: flags.default_journal,
            policies: flags.default_policies,
            ipv6: flags.ipv6,
            variables,
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Some(file) = args.file else {
        // The kubelet sets this in every container. Run on a machine, the rules would cut it off.
        let api = env::var("KUBERNETES_SERVICE_HOST").context("this is not a pod")?;
        capture::install(
            api.parse()
                .context("KUBERNETES_SERVICE_HOST is not an address")?,
        )?;
        return Ok(ExitCode::SUCCESS);
    };
    let manifests = streams::read(&file, MAX_INPUT)
        .and_then(|source| Manifests::inject(&source, &args.sidecar.into()))
        .with_context(|| streams::name(&file))?;
    for warning in &manifests.warnings {
        eprintln!("warning: {warning}");
    }
    let output = if args.json {
        manifests.to_json()
    } else {
        manifests.to_yaml()?
    };
    streams::finish(io::stdout().write_all(output.as_bytes()), ExitCode::SUCCESS)
}

fn variables(
    route: &inject::Route<'_>,
    existing: &dyn Fn(&str) -> Option<String>,
) -> Vec<(String, String)> {
    let route = launch::Route {
        proxy_url: route.proxy_url.to_owned(),
        dir: route.dir.into(),
        no_proxy: route.no_proxy.iter().map(|&host| host.to_owned()).collect(),
    };
    launch::variables(&route, existing)
}

/// The limit leaves room for the bodies that `serve` may buffer by default.
const RESOURCES: &str = r#"{"requests":{"cpu":"25m","memory":"64Mi"},"limits":{"memory":"512Mi"}}"#;
const MAX_INPUT: usize = 32 << 20;
