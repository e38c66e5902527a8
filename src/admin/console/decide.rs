//! The form that approves, denies and resolves.

use axum::Form;
use axum::extract::Path;
use axum::response::{IntoResponse, Redirect, Response};
use http::HeaderMap;
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::Failure;
use super::parts::record_path;
use super::session::{self, Viewer};
use crate::admin::desk::REASON_LIMIT;
use crate::admin::{Problem, reading};
use crate::operation::{Order, Proof, Status};

/// The status that allows an order, the order's name in the form, and its button.
const CHOICES: [(Status, Order, &str, &str); 4] = [
    (
        Status::PendingApproval,
        Order::Approve,
        "approve",
        "Approve",
    ),
    (Status::PendingApproval, Order::Deny, "deny", "Deny"),
    (Status::Unknown, Order::Landed, "landed", "It landed"),
    (
        Status::Unknown,
        Order::NotLanded,
        "not-landed",
        "It did not land",
    ),
];

/// Nothing, for a record that needs no decision.
pub(super) fn form(viewer: &Viewer, proof: &Proof) -> Markup {
    let choices = Vec::from_iter(CHOICES.iter().filter(|it| it.0 == proof.status));
    let Some((_, first, ..)) = choices.first() else {
        return html! {};
    };
    if (viewer.operator.may(*first, &viewer.admin.engine.policies())).is_err() {
        return html! {
            p.decide.quiet { span { "To decide this, " a href="/sign-in" { "sign in" } " with an approver’s token." } }
        };
    }
    let open = proof.attempts.iter().any(|it| it.result.is_none());
    let unseen = *first == Order::Approve && reading::is_partial(proof);
    html! {
        form.decide method="post" action=(record_path(proof)) {
            // Enter in a field presses a form's first button, and must not decide anything.
            button disabled hidden {}
            input type="hidden" name="key";
            input name="reason" maxlength=(REASON_LIMIT) autocomplete="off"
                aria-label="Reason" placeholder="Reason, for the record";
            noscript {
                input type="password" name="token" aria-label="Token" placeholder="Your token" required;
            }
            @if unseen {
                label.unseen {
                    input type="checkbox" name="unseen" value="true" required;
                    "I approve the part that is not shown too"
                }
            }
            @for (_, order, value, label) in choices {
                @let barred = open && *order == Order::NotLanded;
                button.primary[*order == Order::Approve] name="order" value=(value) disabled[barred]
                    formnovalidate[unseen && *order == Order::Deny]
                    title=[barred.then_some("An attempt is still open, and may yet land")] { (label) }
            }
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Submission {
    order: String,
    reason: String,
    key: String,
    token: String,
    unseen: bool,
}

pub(super) async fn submit(
    viewer: Viewer,
    id: Path<String>,
    headers: HeaderMap,
    form: Form<Submission>,
) -> Result<Response, Failure> {
    session::same_origin(&headers)?;
    if !viewer.confirms(&form.key, &form.token) {
        let note = "Nothing was decided. Sign in again in this browser, then decide.";
        return Ok(session::refusal(
            &format!("/executions/{}", *id),
            Some(note),
        ));
    }
    let choice = CHOICES.iter().find(|choice| choice.2 == form.order);
    let (_, order, ..) = choice.ok_or_else(|| Problem::invalid("no decision was chosen"))?;
    let decided = (viewer.admin).decide(&viewer.operator, &id, *order, &form.reason, form.unseen);
    let id = decided.await?.id;
    Ok(Redirect::to(&format!("/executions/{id}")).into_response())
}
