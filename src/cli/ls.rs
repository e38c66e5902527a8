//! `onceward ls`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::BoolishValueParser;

use super::operator::print::{self, Table};
use super::operator::{self, Api, Connection, refusal};
use crate::admin::{Listing, PAGE_LIMIT, Search, reading};
use crate::operation::{Id, Proof, Status};

#[derive(clap::Args)]
pub struct Args {
    /// Only this workflow: all of its steps, in order, and how many landed
    #[arg(long, env = "ONCEWARD_LS_WORKFLOW")]
    workflow: Option<String>,
    /// Only this agent
    #[arg(long, env = "ONCEWARD_LS_AGENT")]
    agent: Option<String>,
    /// Only this tool
    #[arg(long, env = "ONCEWARD_LS_TOOL")]
    tool: Option<String>,
    /// Only this status, such as pending_approval or unknown
    #[arg(long, env = "ONCEWARD_LS_STATUS")]
    status: Option<Status>,
    /// Only this key: the caller's, or the one sent to the provider
    #[arg(long, env = "ONCEWARD_LS_KEY")]
    key: Option<String>,
    /// Only what began since a time (RFC 3339), or within a span such as 15m
    #[arg(long, env = "ONCEWARD_LS_SINCE", value_name = "WHEN")]
    since: Option<String>,
    /// Only what began before a time, or more than a span ago
    #[arg(long, env = "ONCEWARD_LS_UNTIL", value_name = "WHEN")]
    until: Option<String>,
    /// Only what is older than this execution: the next page
    #[arg(long, env = "ONCEWARD_LS_BEFORE", value_name = "ID")]
    before: Option<String>,
    /// How many of the newest to print [default: 50]
    #[arg(long, short = 'n', env = "ONCEWARD_LS_LIMIT", value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// Print every match
    #[arg(long, env = "ONCEWARD_LS_ALL", value_parser = BoolishValueParser::new())]
    #[arg(conflicts_with_all = ["limit", "follow"])]
    all: bool,
    /// Go on printing records as they appear and change
    #[arg(long, short, env = "ONCEWARD_LS_FOLLOW", value_parser = BoolishValueParser::new())]
    follow: bool,
    /// Print an array of proofs, newest first; with --follow, one proof a line
    #[arg(long, env = "ONCEWARD_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let whole = args.all || args.workflow.is_some();
    let limit = (args.limit).map_or(if whole { usize::MAX } else { 50 }, NonZeroUsize::get);
    let mut search = Search {
        workflow: args.workflow.unwrap_or_default(),
        agent: args.agent.unwrap_or_default(),
        tool: args.tool.unwrap_or_default(),
        status: args.status.map(|it| it.to_string()).unwrap_or_default(),
        key: args.key.unwrap_or_default(),
        since: args.since.unwrap_or_default(),
        until: args.until.unwrap_or_default(),
        ..Search::default()
    };
    args.connection.run(async |api| {
        if let Some(before) = args.before {
            let id = match before.parse::<Id>() {
                Ok(id) => id,
                Err(_) => (api.get::<Proof>(&operator::execution(&before)).await?).execution_id,
            };
            search.before = id.to_string();
        }
        match args.follow {
            true => follow(api, &search, limit, args.json).await?,
            false => list(api, &search, limit, args.json).await?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn page(
    api: &Api,
    search: &Search,
    after: Option<Id>,
    size: usize,
) -> anyhow::Result<Listing> {
    let search = Search {
        before: after.map_or_else(|| search.before.clone(), |id| id.to_string()),
        limit: Some(size.min(PAGE_LIMIT)),
        ..search.clone()
    };
    api.get(&format!("/v1/executions?{}", search.query())).await
}

/// Prints a page at a time, so that `--all` needs little memory. Only a workflow is gathered first.
async fn list(api: &Api, search: &Search, limit: usize, json: bool) -> anyhow::Result<()> {
    let (mut table, mut steps) = (Table::default(), Vec::new());
    let (mut count, mut next) = (0, None);
    loop {
        let listing = page(api, search, next, limit - count).await?;
        if json {
            let mut out = io::stdout().lock();
            for (at, proof) in listing.executions.iter().enumerate() {
                let lead = if count + at == 0 { "[" } else { "," };
                write!(out, "{lead}\n{}", serde_json::to_string(proof)?)?;
            }
        } else if search.workflow.is_empty() {
            table.print(&mut anstream::stdout().lock(), &listing.executions)?;
        } else {
            steps.extend_from_slice(&listing.executions);
        }
        (count, next) = (count + listing.executions.len(), listing.next);
        if next.is_none() || count >= limit {
            break;
        }
    }
    if json {
        writeln!(io::stdout(), "{}", if count == 0 { "[]" } else { "\n]" })?;
    } else if count == 0 {
        eprintln!("No executions match.");
    } else if !steps.is_empty() {
        steps.reverse();
        print_workflow(&mut table, &steps)?;
    }
    if let Some(next) = next {
        eprintln!("There are more: add --before {next}, or --all.");
    }
    Ok(())
}

fn print_workflow(table: &mut Table, steps: &[Proof]) -> io::Result<()> {
    let mut out = anstream::stdout().lock();
    table.print(&mut out, steps)?;
    let parts: Vec<_> = (reading::progress(steps).into_iter())
        .filter(|(_, count, _)| *count > 0)
        .map(|(tone, count, words)| format!("{0}{count} {words}{0:#}", print::colour(tone)))
        .collect();
    writeln!(out, "\n{}.", parts.join(", "))
}

async fn follow(api: &Api, search: &Search, limit: usize, json: bool) -> anyhow::Result<()> {
    let first = page(api, search, None, PAGE_LIMIT).await?;
    let mut follower = Follower {
        seen: (first.executions.iter())
            .map(|proof| (proof.execution_id, proof.status))
            .collect(),
        floor: first.next,
    };
    let mut news = first.executions;
    news.truncate(limit);
    let (mut table, mut cut_off) = (Table::default(), false);
    loop {
        news.sort_by_key(|proof| proof.execution_id);
        if json {
            for proof in &news {
                writeln!(io::stdout(), "{}", serde_json::to_string(proof)?)?;
            }
        } else {
            table.print(&mut anstream::stdout().lock(), &news)?;
        }
        news.clear();
        tokio::time::sleep(Duration::from_millis(500)).await;
        // The proxy may be restarting, so only a refusal ends the watch.
        match follower.poll(api, search, &mut news).await {
            Ok(()) => cut_off = false,
            Err(error) if refusal(&error).is_some_and(|it| it.is_client_error()) => {
                return Err(error);
            }
            Err(_) if cut_off => {}
            Err(error) => {
                eprintln!("Still trying: {error:#}");
                cut_off = true;
            }
        }
    }
}

struct Follower {
    seen: BTreeMap<Id, Status>,
    /// What is older than this and unseen is history, not news.
    floor: Option<Id>,
}

impl Follower {
    /// Adds the records that are new, or whose status has changed.
    async fn poll(
        &mut self,
        api: &Api,
        search: &Search,
        news: &mut Vec<Proof>,
    ) -> anyhow::Result<()> {
        let mut open: BTreeMap<_, _> = self.seen.clone();
        open.retain(|_, status| !reading::is_finished(*status));
        let mut next = None;
        loop {
            let (listing, known) = (page(api, search, next, 200).await?, news.len());
            for proof in listing.executions {
                open.remove(&proof.execution_id);
                self.notice(proof, news);
            }
            next = listing.next;
            if next.is_none() || news.len() == known {
                break;
            }
            if news.len() >= REMEMBERED / 2 {
                eprintln!("Records arrive faster than they are listed: some are skipped.");
                break;
            }
        }
        // These have left the newest pages, or the filter, but may have changed.
        for id in open.into_keys().rev().take(50) {
            match api.get(&operator::execution(&id.to_string())).await {
                Ok(proof) => self.notice(proof, news),
                Err(error) if refusal(&error).is_some_and(|it| it == 404) => {
                    self.seen.remove(&id);
                }
                Err(error) => return Err(error),
            }
        }
        while self.seen.len() > REMEMBERED {
            self.seen.pop_first();
            self.floor = self.seen.keys().next().copied();
        }
        Ok(())
    }

    fn notice(&mut self, proof: Proof, news: &mut Vec<Proof>) {
        let id = proof.execution_id;
        if Some(id) >= self.floor && self.seen.insert(id, proof.status) != Some(proof.status) {
            news.push(proof);
        }
    }
}

const REMEMBERED: usize = 10_000;
