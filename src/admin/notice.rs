//! The bodies of notifications.

use std::fmt::Write;

use serde_json::{Value, json};

use super::reading::{self, clip, shorten};
use crate::operation::{Proof, Status};

/// The same on each try, so that a receiver can drop a repeat.
pub(super) fn event_id(proof: &Proof) -> String {
    format!("{}-{}", proof.execution_id, proof.status)
}

pub(super) fn plain(proof: &Proof, link: &str) -> Value {
    json!({
        "event": proof.status,
        "event_id": event_id(proof),
        "execution_id": proof.execution_id,
        "summary": summary(proof),
        "url": link,
        "proof": proof,
    })
}

/// Whatever an agent or a provider wrote goes in a `plain_text` block, where Slack makes no
/// mentions, links or formatting.
pub(super) fn slack(proof: &Proof, link: &str) -> Value {
    let mut facts = format!("{}\n", clip(&proof.request, 300));
    let who = [("Agent", &proof.agent_id), ("Workflow", &proof.workflow)];
    for (name, value) in who {
        if let Some(value) = value {
            let _ = writeln!(facts, "{name}: {}", clip(value, 100));
        }
    }
    if let Some(reply) = reading::last_reply(proof) {
        let _ = writeln!(facts, "Last attempt: {}", shorten(&reply, 300));
    }
    let fields: Vec<_> = reading::fields(&proof.params).collect();
    let mut params = String::new();
    for (name, value) in fields.iter().take(FIELDS) {
        let _ = writeln!(params, "{}: {}", shorten(name, 60), shorten(value, 160));
    }
    if fields.len() > FIELDS {
        let _ = write!(params, "… and {} more", fields.len() - FIELDS);
    }
    let title = format!(
        "*{}*\n<{}|Open execution {}>",
        escape(&summary(proof)),
        escape(link),
        proof.execution_id
    );
    let mut blocks = vec![json!({"type": "section", "text": {"type": "mrkdwn", "text": title}})];
    for text in [facts, params, reading::advice(proof)] {
        // Slack refuses an empty text, and one of more than 3,000 characters.
        if !text.is_empty() {
            let text = shorten(&escape(text.trim_end()), 3000);
            let text = json!({"type": "plain_text", "text": text, "emoji": false});
            blocks.push(json!({"type": "section", "text": text}));
        }
    }
    json!({"text": title, "blocks": blocks, "unfurl_links": false, "unfurl_media": false})
}

fn summary(proof: &Proof) -> String {
    match proof.status {
        Status::PendingApproval => format!("{} is waiting for approval", proof.tool),
        _ => format!("{} may have executed, and needs checking", proof.tool),
    }
}

fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}

const FIELDS: usize = 12;
