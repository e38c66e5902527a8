//! "Needs you": pending approvals and unknown outcomes.

use maud::{Markup, html};

use super::decide;
use super::layout::{Frame, Page, Tab};
use super::parts;
use super::session::Viewer;
use crate::admin::Search;
use crate::admin::reading::{self, clip, shorten};
use crate::operation::{Proof, Status, Time};

pub(super) async fn page(viewer: Viewer) -> Page {
    let (mut proofs, mut cut) = (Vec::new(), Vec::new());
    for status in [Status::PendingApproval, Status::Unknown] {
        let search = Search {
            status: status.to_string(),
            limit: Some(CARDS),
            ..Search::default()
        };
        let listing = viewer.admin.list(&search).await?;
        proofs.extend(listing.executions.into_iter().rev());
        cut.extend(listing.next.map(|_| status));
    }
    let now = viewer.admin.engine.journal().now();
    let content = html! {
        div.heading {
            h1 { "Needs you" }
            p.quiet { "Calls that wait for approval, and calls whose outcome nobody knows. This page updates by itself." }
        }
        div #more data-live {
            @for status in &cut {
                p.banner.plain {
                    "Only the newest " (CARDS) " are shown of those marked " (parts::badge(*status)) ". "
                    a href=(parts::search_path(|it| it.status = status.to_string())) { "List them all" }
                }
            }
        }
        div #queue data-whole[cut.is_empty()] aria-live="polite" aria-relevant="additions" {
            @for proof in &proofs { (card(&viewer, proof, now)) }
        }
        div #calm data-live {
            @if proofs.is_empty() {
                (parts::empty("Nothing needs you", html! {
                    "No call is waiting, and every outcome is known. "
                    a href="/executions" { "See what has run" } "."
                }))
            }
        }
    };
    let frame = Frame {
        title: "Needs you",
        tab: Tab::Inbox,
        refresh: Some(2),
    };
    viewer.page(frame, content).await
}

fn card(viewer: &Viewer, proof: &Proof, now: Time) -> Markup {
    let (id, path) = (
        format!("{}-{}", proof.status, proof.execution_id),
        parts::record_path(proof),
    );
    let fields: Vec<_> = reading::fields(&proof.params).collect();
    let brief = |(name, value): &(String, String)| (shorten(name, 60), shorten(value, 240));
    let shown: Vec<_> = fields.iter().take(FIELDS).map(brief).collect();
    let pending = proof.status == Status::PendingApproval;
    let expires = proof.approval_expires_at.as_deref().filter(|_| pending);
    let request = clip(&proof.request, 240);
    // Nobody should approve what they have seen only part of.
    let whole = shown == fields && !request.ends_with('…');
    html! {
        article.card.item.(parts::class(proof.status)) id=(id) {
            header {
                (parts::badge(proof.status))
                h2 { a href=(path) { (proof.tool) } }
                span.quiet id={ "age-" (id) } data-live {
                    (parts::ago(proof, now))
                    @if let Some(ends) = expires {
                        " · expires in " (reading::age(reading::time(ends).since(now)))
                    }
                }
            }
            p.origin {
                code { (request) }
                @if let Some(agent) = &proof.agent_id { span { "from " (parts::agent_link(agent)) } }
                @if let Some(name) = &proof.workflow { span { "in " (parts::workflow_link(name)) } }
            }
            div.columns {
                div {
                    h3 { "The agent sent" }
                    @if shown.is_empty() { p.quiet { "No parameters." } } @else { (parts::pairs(&shown)) }
                    @if !whole { p { a href=(path) { "There is more: see the whole call" } } }
                }
                div id={ "said-" (id) } data-live {
                    @if let Some(reply) = reading::last_reply(proof) {
                        h3 { "What came back" }
                        p { code { (shorten(&reply, 400)) } }
                    }
                    @if let Some(key) = &proof.idempotency_key {
                        h3 { "Its key at the provider" }
                        p { code { (clip(key, 255)) } }
                    }
                    h3 { "What to do" }
                    p { (reading::advice(proof)) }
                }
            }
            div id={ "form-" (id) } data-live {
                @if whole || !pending {
                    (decide::form(viewer, proof))
                } @else {
                    p.decide { a.button href=(path) { "Read it all, then decide" } }
                }
            }
        }
    }
}

/// Of each status.
const CARDS: usize = 25;
const FIELDS: usize = 12;
