//! Pieces that several pages show.

use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::admin::Search;
use crate::admin::reading::{self, Tone, clip};
use crate::operation::{Proof, Status, Time};

/// The style that carries a tone's colour.
pub(super) fn class(tone: impl Into<Tone>) -> &'static str {
    match tone.into() {
        Tone::Landed => "landed",
        Tone::Saved => "saved",
        Tone::Waiting => "waiting",
        Tone::Doubt => "doubt",
        Tone::Stopped => "stopped",
        Tone::Plain => "plain",
    }
}

pub(super) fn badge(status: Status) -> Markup {
    html! { span.badge.(class(status)) { (words(status.as_str())) } }
}

pub(super) fn words(name: &str) -> String {
    name.replace('_', " ")
}

/// With its thousands set apart.
pub(super) fn number(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

pub(super) fn ago(proof: &Proof, now: Time) -> Markup {
    let (at, age) = (&proof.created_at, now.since(proof.execution_id.created()));
    html! { time datetime=(at) title=(at) { (reading::age(age)) " ago" } }
}

pub(super) fn record_path(proof: &Proof) -> String {
    format!("/executions/{}", proof.execution_id)
}

/// The list of executions, with the filters that `set` gives.
pub(super) fn search_path(set: impl FnOnce(&mut Search)) -> String {
    let mut search = Search::default();
    set(&mut search);
    format!("/executions?{}", search.query())
}

pub(super) fn workflow_link(name: &str) -> Markup {
    let path = utf8_percent_encode(name, NON_ALPHANUMERIC);
    html! { a href={ "/workflows/" (path) } { (clip(name, 60)) } }
}

pub(super) fn agent_link(name: &str) -> Markup {
    html! { a href=(search_path(|it| it.agent = name.into())) { (clip(name, 60)) } }
}

pub(super) fn pairs(pairs: &[(impl AsRef<str>, String)]) -> Markup {
    html! {
        dl.pairs {
            @for (name, value) in pairs {
                div { dt { (name.as_ref()) } dd { (value) } }
            }
        }
    }
}

pub(super) fn empty(title: &str, text: Markup) -> Markup {
    html! { div.empty { h2 { (title) } p { (text) } } }
}

/// A row for each execution.
pub(super) fn table<'a>(proofs: impl IntoIterator<Item = &'a Proof>, now: Time) -> Markup {
    html! {
        table.records {
            thead { tr {
                @for name in ["Status", "Call", "Agent", "Workflow", "Began", "Execution"] {
                    th scope="col" { (name) }
                }
            } }
            tbody {
                @for proof in proofs {
                    tr {
                        td.status { (badge(proof.status)) }
                        td.call {
                            a href=(record_path(proof)) { (proof.tool) }
                            code { (reading::gist(proof, 100)) }
                        }
                        td.who { @if let Some(agent) = &proof.agent_id { (agent_link(agent)) } }
                        td.who { @if let Some(name) = &proof.workflow { (workflow_link(name)) } }
                        td.when { (ago(proof, now)) }
                        td.id { code { (reading::short_id(proof.execution_id)) } }
                    }
                }
            }
        }
    }
}
