//! What this process has seen: calls by tool, observed calls, unmatched traffic and its policies.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::SystemTime;

use maud::{Markup, html};

use super::chart;
use super::layout::{Frame, Page, Tab};
use super::parts::{self, number, search_path};
use super::session::Viewer;
use crate::admin::Search;
use crate::admin::reading::clip;
use crate::operation::{DecisionKind, Proof, Status};
use crate::policy::Tool;
use crate::telemetry::{self, Brief, ToolStats};

pub(super) async fn page(viewer: Viewer) -> Page {
    let stats = telemetry::stats();
    let mut tools: Vec<_> = stats.tools.iter().map(|(name, it)| (&**name, it)).collect();
    tools.retain(|(_, tool)| tool.calls.total() > 0);
    tools.sort_by_key(|(name, tool)| (Reverse(tool.calls.total()), *name));
    let search = Search {
        status: Status::Observed.to_string(),
        limit: Some(OBSERVED),
        ..Search::default()
    };
    let observed = viewer.admin.list(&search).await;
    let content = html! {
        div.heading {
            h1 { "Insights" }
            p.quiet { "What this proxy has handled since it started. For longer, and across replicas, scrape " code { "/metrics" } "." }
        }
        div #traffic data-live { (traffic(&tools)) }
        section.card #observed data-live {
            h2 { "What observe mode would have done" }
            @match &observed {
                Ok(listing) => (rehearsals(&listing.executions)),
                Err(problem) => p.banner.doubt { (problem.message) },
            }
        }
        section.card #unmatched data-live {
            h2 { "Traffic that no tool matched" }
            (unmatched())
        }
        section.card #policies data-live {
            h2 { "Policies in force" }
            (policies(&viewer))
        }
        section.card {
            h2 { "Public key" }
            p.quiet { "Give this to whoever checks signed proofs with " code { "onceward verify" } "." }
            p { code { (viewer.admin.signer.public_key()) } }
        }
    };
    let frame = Frame {
        title: "Insights",
        tab: Tab::Insights,
        refresh: Some(10),
    };
    viewer.page(frame, content).await
}

fn traffic(tools: &[(&str, &ToolStats)]) -> Markup {
    let all: Vec<_> = tools.iter().map(|(_, tool)| *tool).collect();
    let Some(busiest) = all.first() else {
        return parts::empty(
            "No calls yet",
            html! { "Charts appear once a call has matched a tool." },
        );
    };
    let sum = |part: fn(&ToolStats) -> u64| all.iter().map(|tool| part(tool)).sum::<u64>();
    let figures = [
        ("calls", "", sum(|it| it.calls.total())),
        ("duplicates stopped", "saved", sum(|it| it.duplicates)),
        ("retries", "", sum(|it| it.retries)),
        (
            "found by a lookup",
            "saved",
            sum(|it| it.lookups.of("found")),
        ),
        (
            "answered as unknown",
            "doubt",
            sum(|it| it.calls.of("unknown")),
        ),
    ];
    html! {
        ul.figures {
            @for (label, tone, count) in figures {
                li.card.(tone).nothing[count == 0] { b { (number(count)) } " " (label) }
            }
        }
        section.card {
            h2 { "Calls in the last hour" }
            (chart::last_hour(&all, telemetry::minute_of(SystemTime::now())))
        }
        section.card {
            h2 { "By tool" }
            p.quiet { "Times are the median and the 99th percentile, estimated from buckets. Added time includes backoff and holds." }
            (grid(&["Tool", "#Calls", "Outcomes", "#Retries", "#Duplicates stopped", "Provider time", "Added time"], html! {
                @for (name, tool) in tools {
                    tr {
                        td { (tool_link(name)) }
                        td.number { (number(tool.calls.total())) }
                        td.outcomes { (chart::calls(&tool.calls, busiest.calls.total())) }
                        td.number { (number(tool.retries)) }
                        td.number { (number(tool.duplicates)) }
                        td.latency { (chart::latency(&tool.provider)) }
                        td.latency { (chart::latency(&tool.added)) }
                    }
                }
            }))
        }
    }
}

fn rehearsals(proofs: &[Proof]) -> Markup {
    let mut groups = BTreeMap::new();
    for proof in proofs {
        let decision = proof
            .decisions
            .iter()
            .find(|it| it.decision == DecisionKind::Observed);
        let would = decision
            .and_then(|it| it.reason.as_deref())
            .unwrap_or_default();
        // The particulars come last: a reason after a colon, or the id of the earlier execution.
        let gist = would.split(':').next().unwrap_or(would);
        let gist = gist.split_inclusive(" execution").next().unwrap_or(gist);
        let gist = gist
            .replace("of execution", "of another")
            .replace("the unknown", "an unknown");
        groups.entry((&proof.tool, gist)).or_insert((0, proof)).0 += 1;
    }
    html! {
        @if groups.is_empty() {
            p.quiet {
                "Nothing has been observed. Under " code { "mode: observe" }
                ", calls pass unchanged and what Onceward would have done is listed here."
            }
        } @else {
            p.quiet { "Of the latest " (proofs.len()) " observed calls." }
            (grid(&["Tool", "The call", "#Calls", "Latest"], html! {
                @for ((tool, gist), (count, latest)) in groups {
                    tr {
                        td { (tool_link(tool)) }
                        td { (clip(&gist, 120)) }
                        td.number { (number(count)) }
                        td { a href=(parts::record_path(latest)) { code { (latest.execution_id) } } }
                    }
                }
            }))
        }
    }
}

fn unmatched() -> Markup {
    let hosts = telemetry::unmatched_hosts();
    html! {
        @if hosts.is_empty() {
            p.quiet { "None has passed through." }
        } @else {
            p.quiet {
                "It passed unchanged, so these writes are not protected. HTTPS to a host that no tool "
                "names is tunnelled unread. Parts of a path that might be secret are shown as " code { "{id}" } "."
            }
            (grid(&["Host", "#Reads", "#Tunnels", "#Writes", "Kinds of write"], html! {
                @for (name, host) in hosts {
                    @let shapes = BTreeMap::from_iter(&host.shapes);
                    tr {
                        td { code { (clip(&name, 80)) } }
                        @for count in [host.reads, host.tunnels, host.writes] { td.number { (number(count)) } }
                        td { @for (shape, count) in shapes {
                            div { code { (shape) } span.quiet { " × " (number(*count)) } }
                        } }
                    }
                }
            }))
        }
    }
}

fn policies(viewer: &Viewer) -> Markup {
    let engine = &viewer.admin.engine;
    let policies = engine.policies();
    html! {
        @if let Some(error) = engine.reload_error() {
            div.banner.waiting {
                b { "The last reload was refused, so the policies below are the earlier ones." }
                pre { (error) }
            }
        }
        p.quiet {
            (policies.tools().len()) " tools. "
            @if policies.blocks_unmatched() { "Unmatched traffic is blocked. " } @else { "Unmatched traffic passes. " }
            @if !policies.has_approvers() { "No approvers are listed, so admin.token resolves unknown outcomes." }
        }
        (grid(&["Tool", "Class", "Protection"], html! {
            @for tool in policies.tools() {
                tr {
                    td { (tool_link(&tool.name)) }
                    td.whole { (tool.class.as_str()) }
                    td { @for note in protection(tool) { span.badge.plain { (note) } " " } }
                }
            }
        }))
    }
}

fn protection(tool: &Tool) -> impl Iterator<Item = String> {
    let flag = |is: bool, note: &str| is.then(|| note.to_owned());
    let notes = [
        flag(tool.observe, "observed only"),
        (tool.idempotency.as_ref()).map(|key| format!("key for {}", Brief(key.ttl))),
        flag(tool.reconcile.is_some(), "lookup"),
        (tool.retry.as_ref()).map(|retry| format!("{} attempts", retry.attempts)),
        flag(!tool.dedupe.by.is_empty(), "business key"),
        flag(tool.approval.is_some(), "approval"),
        flag(!tool.preconditions.is_empty(), "preconditions"),
        flag(tool.rate_limit.is_some(), "rate limit"),
    ];
    notes.into_iter().flatten()
}

fn tool_link(name: &str) -> Markup {
    html! { a.whole href=(search_path(|it| it.tool = name.into())) { (name) } }
}

/// A table that scrolls by itself on a narrow screen. `#` before a heading marks a column of numbers.
fn grid(headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll tabindex="0" {
            table {
                thead { tr { @for name in headings {
                    th.number[name.starts_with('#')] scope="col" { (name.trim_start_matches('#')) }
                } } }
                tbody { (rows) }
            }
        }
    }
}

const OBSERVED: usize = 500;
