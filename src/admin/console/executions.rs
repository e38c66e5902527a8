//! Lists of executions: by search, and by workflow.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Redirect, Response};
use http::StatusCode;
use maud::{Markup, html};

use super::layout::{Failure, Frame, Page, Tab};
use super::parts;
use super::session::Viewer;
use crate::admin::desk::is_id_prefix;
use crate::admin::{Listing, PAGE_LIMIT, Problem, Search, reading};
use crate::operation::Status;
use crate::telemetry::Printable;

pub(super) async fn page(
    viewer: Viewer,
    search: Result<Query<Search>, QueryRejection>,
) -> Result<Response, Failure> {
    let Query(search) = search.map_err(|error| Problem::invalid(error.body_text()))?;
    let listed = viewer.admin.list(&search).await;
    // One field takes a key or an id, since people paste whichever they have.
    if listed.as_ref().is_ok_and(|it| it.executions.is_empty())
        && is_id_prefix(search.key.trim())
        && let Ok(record) = viewer.admin.record(search.key.trim()).await
    {
        return Ok(Redirect::to(&format!("/executions/{}", record.id)).into_response());
    }
    let filtered = !search.query().is_empty();
    let content = html! {
        div.heading { h1 { "Executions" } }
        (filters(&viewer, &search, filtered))
        @match &listed {
            Err(problem) => p.banner.doubt role="alert" { (problem.message) },
            Ok(listing) if !listing.executions.is_empty() => {
                (parts::table(&listing.executions, viewer.admin.engine.journal().now()))
                (pager(&search, listing))
            },
            Ok(_) if filtered => (parts::empty("Nothing matches", html! {
                "Names and keys must match exactly. " a href="/executions" { "Clear the filters" } "."
            })),
            Ok(_) => (parts::empty("No executions yet", html! {
                "Start an agent with " code { "onceward run -- COMMAND" }
                ". Each call that matches a tool is listed here."
            })),
        }
    };
    let frame = Frame {
        title: "Executions",
        tab: Tab::Executions,
        refresh: None,
    };
    let status = listed.map_or_else(|problem| problem.status, |_| StatusCode::OK);
    Ok((status, viewer.page(frame, content).await?).into_response())
}

fn filters(viewer: &Viewer, search: &Search, filtered: bool) -> Markup {
    let field = |label: &str, name: &str, value: &str, hint: &str| {
        html! {
            label {
                (label)
                input name=(name) value=(value) placeholder=(hint) list=[(name == "tool").then_some("tools")]
                    autocomplete="off" autocapitalize="off" spellcheck="false";
            }
        }
    };
    html! {
        form.filters.card role="search" action="/executions" {
            (field("Key or execution id", "key", &search.key, ""))
            (field("Tool", "tool", &search.tool, ""))
            (field("Agent", "agent", &search.agent, ""))
            (field("Workflow", "workflow", &search.workflow, ""))
            label {
                "Status"
                select name="status" {
                    option value="" { "any" }
                    @for status in Status::ALL {
                        option value=(status) selected[search.status.parse() == Ok(status)] {
                            (parts::words(status.as_str()))
                        }
                    }
                }
            }
            (field("Since", "since", &search.since, "2h, or UTC date"))
            (field("Until", "until", &search.until, "now"))
            div.buttons {
                button.primary { "Search" }
                @if filtered { a.button href="/executions" { "Clear" } }
            }
            datalist #tools {
                @for tool in viewer.admin.engine.policies().tools() { option value=(tool.name) {} }
            }
        }
    }
}

fn pager(search: &Search, listing: &Listing) -> Markup {
    let from = |before| {
        parts::search_path(|it| {
            *it = Search {
                before,
                ..search.clone()
            }
        })
    };
    html! {
        nav.pager aria-label="Pages" {
            @if !search.before.is_empty() { a.button href=(from(String::new())) { "Newest" } }
            @if let Some(next) = listing.next { a.button rel="next" href=(from(next.to_string())) { "Older" } }
        }
    }
}

pub(super) async fn workflow(viewer: Viewer, Path(name): Path<String>) -> Page {
    let search = Search {
        workflow: name.clone(),
        limit: Some(PAGE_LIMIT),
        ..Search::default()
    };
    let listing = viewer.admin.list(&search).await?;
    let steps = &listing.executions;
    let content = html! {
        div.heading {
            h1 { "Workflow " code { (Printable(&name)) } }
            p.quiet { "Its steps, in order. Repeat only those that took no effect and have not landed since." }
        }
        div #steps data-live {
            @if listing.next.is_some() {
                p.banner.waiting {
                    "Only the newest " (parts::number(PAGE_LIMIT as u64)) " steps are shown and counted. "
                    a href=(parts::search_path(|it| it.workflow = name.clone())) { "List them all" }
                }
            }
            @if steps.is_empty() {
                (parts::empty("No steps", html! {
                    "No call that is still on record named this workflow in "
                    code { "Onceward-Workflow" } "."
                }))
            } @else {
                ul.figures {
                    @for (tone, count, words) in reading::progress(steps) {
                        @if count > 0 || tone != reading::Tone::Plain {
                            li.card.(parts::class(tone)).nothing[count == 0] { b { (count) } " " (words) }
                        }
                    }
                }
                (parts::table(steps.iter().rev(), viewer.admin.engine.journal().now()))
            }
        }
    };
    let frame = Frame {
        title: &reading::clip(&name, 60),
        tab: Tab::Executions,
        refresh: Some(5),
    };
    viewer.page(frame, content).await
}
