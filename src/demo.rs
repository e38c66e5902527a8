//! The demonstration: a naive agent, a provider that loses replies, and a real proxy between them.
//! Every count that it reports is the provider's own.

mod client;
mod provider;

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use self::client::{Client, Heard};
pub use self::provider::{HOST, Provider};
use crate::operation::Id;
use crate::policy::token_sha256;

/// The demonstration's policies, in which `token` is the only approver's.
pub fn policy(token: &str) -> String {
    include_str!("demo/policy.yaml").replace("DIGEST", &token_sha256(token))
}

#[derive(Serialize)]
pub struct Scene {
    pub title: &'static str,
    /// Who, and what they did or heard.
    pub lines: Vec<(&'static str, String)>,
    /// What the provider made, such as `charge`.
    pub thing: &'static str,
    pub effects: usize,
    pub execution_id: Option<Id>,
}

pub struct Stage<'a> {
    pub provider: &'a Provider,
    pub proxy: SocketAddr,
    pub admin: SocketAddr,
    /// The approver's.
    pub token: &'a str,
}

impl Stage<'_> {
    /// Fails if the proxy lets any write take effect twice, or not at all.
    pub async fn play(&self) -> anyhow::Result<Vec<Scene>> {
        let charge = |order| json!({"order": order, "amount": 4200, "currency": "eur"});
        let (direct, proxied) = (Client::Direct(self.provider.address), self.agent());

        let title = "Without Onceward: the reply is lost, and the agent tries again";
        let mut unprotected = self.take(title, "charge", &direct, charge("A-1041"));
        self.provider.lose_next_reply();
        unprotected.send().await?;
        unprotected.send().await?;

        let title = "With Onceward: the same agent, the same fault";
        let mut keyed = self.take(title, "charge", &proxied, charge("A-1042"));
        self.provider.lose_next_reply();
        keyed.send().await?;
        keyed.send().await?;

        let title = "A large refund waits for a person";
        let refund = json!({"order": "A-0977", "amount": 90000, "currency": "eur"});
        let mut approved = self.take(title, "refund", &proxied, refund);
        let id = approved.send().await?.execution.context("no record")?;
        let reason = json!({"reason": "the parcel never arrived"});
        let path = format!("/v1/executions/{id}/approve");
        let approver = Client::Operator(self.admin, self.token);
        let answer = approver.post(&path, &reason).await?;
        ensure!(answer.status.is_success(), "the approval was refused");
        approved.say("operator", format!("onceward approve {id}"));
        approved.send().await?;

        let title = "A provider with no idempotency keys is asked before anything is sent again";
        let ticket = json!({"order": "A-1042", "title": "Gift wrap this order"});
        let mut reconciled = self.take(title, "ticket", &proxied, ticket);
        self.provider.lose_next_reply();
        reconciled.send().await?;

        let scenes = [unprotected, keyed, approved, reconciled].map(|take| take.scene);
        let effects = scenes.each_ref().map(|scene| scene.effects);
        ensure!(
            effects == [2, 1, 1, 1],
            "the provider counted {effects:?} effects"
        );
        Ok(scenes.into())
    }

    /// Leaves a pending approval and an unknown outcome, for someone to decide in the console.
    pub async fn leave_work(&self) -> anyhow::Result<()> {
        let refund = json!({
            "order": "A-1013", "amount": 125000, "currency": "eur", "reason": "damaged in transit",
        });
        self.agent().post("/refunds", &refund).await?;
        self.provider.lose_next_reply();
        let email = json!({"to": "customer@example.com", "subject": "Your refund is on its way"});
        self.agent().post("/emails", &email).await?;
        Ok(())
    }

    fn agent(&self) -> Client<'static> {
        Client::Proxied(self.proxy)
    }

    fn take<'a>(
        &'a self,
        title: &'static str,
        thing: &'static str,
        client: &'a Client<'a>,
        body: Value,
    ) -> Take<'a> {
        let scene = Scene {
            title,
            lines: Vec::new(),
            thing,
            effects: 0,
            execution_id: None,
        };
        Take {
            provider: self.provider,
            client,
            body,
            scene,
        }
    }
}

/// A scene that is being played: one request, sent as often as the agent sees fit.
struct Take<'a> {
    provider: &'a Provider,
    client: &'a Client<'a>,
    body: Value,
    scene: Scene,
}

impl Take<'_> {
    async fn send(&mut self) -> anyhow::Result<Heard> {
        let path = format!("/{}s", self.scene.thing);
        let line = match self.scene.lines.is_empty() {
            true => format!("POST {path} {}", self.body),
            false => "sends the same request again".to_owned(),
        };
        self.say("agent", line);
        let before = self.provider.effects();
        let heard = self.client.post(&path, &self.body).await;
        self.scene.effects += self.provider.effects() - before;
        for line in self.provider.take_diary() {
            self.say("provider", line);
        }
        let heard = match (heard, self.client) {
            (Err(_), Client::Direct(_)) => Heard::nothing(),
            (heard, _) => heard?,
        };
        self.say("agent", format!("hears {}", heard.summary));
        self.scene.execution_id = heard.execution;
        Ok(heard)
    }

    fn say(&mut self, who: &'static str, line: String) {
        self.scene.lines.push((who, line));
    }
}
