//! `onceward init`: drafts a policy from what an API says about itself.

mod draft;
mod listing;
mod mcp;
mod openapi;
mod route;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use url::Url;

use super::streams;
use crate::policy::Policies;
use draft::Draft;

#[derive(clap::Args)]
pub struct Args {
    /// An OpenAPI file (JSON or YAML), a saved MCP tool list, `-` for standard input, or the URL of an MCP server
    #[arg(env = "ONCEWARD_SOURCE", hide_env_values = true)]
    source: String,
    /// Where the agent calls the API or the MCP server, if the source does not say or says otherwise
    #[arg(long, env = "ONCEWARD_URL", hide_env_values = true, value_parser = web_url)]
    url: Option<Url>,
    /// What the tools' names begin with [default: from the API's title or host]
    #[arg(long, env = "ONCEWARD_PREFIX")]
    prefix: Option<String>,
    /// Write to this new file instead of standard output
    #[arg(long, short, env = "ONCEWARD_OUTPUT", value_name = "FILE")]
    output: Option<PathBuf>,
    /// Believe an MCP server that calls a tool read-only
    #[arg(long, env = "ONCEWARD_TRUST_HINTS", value_parser = clap::builder::BoolishValueParser::new())]
    trust_hints: bool,
    #[command(flatten)]
    connection: listing::Connection,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let draft = match web_url(&args.source) {
        Ok(server) => {
            let tools = listing::fetch(&server, args.connection)?;
            mcp::draft(
                tools,
                args.url.as_ref().unwrap_or(&server),
                args.trust_hints,
            )?
        }
        Err(_) => from_file(&args).with_context(|| streams::name(args.source.as_ref()))?,
    };
    let text = draft.render(args.prefix.as_deref());
    if let Err(errors) = Policies::parse("draft", &text) {
        bail!("this source cannot be written as a policy:\n{errors}");
    }
    let Some(path) = &args.output else {
        return streams::finish(io::stdout().write_all(text.as_bytes()), ExitCode::SUCCESS);
    };
    File::create_new(path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot create {}", path.display()))?;
    eprintln!("Wrote {}. Read it before you use it.", path.display());
    Ok(ExitCode::SUCCESS)
}

fn from_file(args: &Args) -> anyhow::Result<Draft> {
    #[derive(Deserialize)]
    #[serde(expecting = "an OpenAPI document or an MCP tool list")]
    struct Kind {
        #[serde(alias = "swagger")]
        openapi: Option<IgnoredAny>,
        #[serde(alias = "result")]
        tools: Option<IgnoredAny>,
    }

    let text = streams::read(Path::new(&args.source), MAX_INPUT)?;
    ensure!(!text.trim().is_empty(), "it is empty");
    let tools = if text.trim_start().starts_with('[') {
        parse(&text)?
    } else {
        match parse::<Kind>(&text)? {
            Kind {
                openapi: Some(_), ..
            } => return openapi::draft(&parse(&text)?, args.url.as_ref()),
            Kind { tools: Some(_), .. } => parse::<mcp::Saved>(&text)?.into_tools()?,
            _ => bail!(
                "expected an OpenAPI document (with `openapi` or `swagger`) or an MCP tool list (with `tools`)"
            ),
        }
    };
    let url = args
        .url
        .as_ref()
        .context("a tool list does not say where its server is: add --url https://HOST/PATH")?;
    mcp::draft(tools, url, args.trust_hints)
}

/// YAML readers refuse some valid JSON, such as escaped surrogate pairs.
fn parse<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    match text.trim_start().starts_with(['{', '[']) {
        true => Ok(serde_json::from_str(text)?),
        false => Ok(serde_yaml::from_str(text)?),
    }
}

fn web_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("expected a URL that begins with https:// or http://")
}

/// Several times the largest public specifications.
const MAX_INPUT: usize = 64 << 20;
