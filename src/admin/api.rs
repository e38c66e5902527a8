//! The admin API, which `openapi.yaml` describes.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use axum::routing::{any, get, post};
use axum::{Json, Router};
use bytes::Bytes;
use http::header;
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::Operator;
use super::{Admin, Listing, Problem, Search};
use crate::operation::{Order, Proof, Record};

pub(super) fn routes() -> Router<Arc<Admin>> {
    let unknown = async || Problem::not_found("there is no such path: see /v1/openapi.json");
    Router::new()
        .route("/v1/executions", get(list))
        .route("/v1/executions/{id}", get(show))
        .route("/v1/executions/{id}/signed", get(signed))
        .route("/v1/executions/{id}/approve", post(approve))
        .route("/v1/executions/{id}/deny", post(deny))
        .route("/v1/executions/{id}/resolve", post(resolve))
        .route("/v1/status", get(status))
        .route("/v1/openapi.json", get(openapi))
        .route("/v1/{*rest}", any(unknown))
}

type Shared = State<Arc<Admin>>;
type Answer<T> = Result<Json<T>, Problem>;

async fn list(
    admin: Shared,
    _: Operator,
    search: Result<Query<Search>, QueryRejection>,
) -> Answer<Listing> {
    let search = search.map_err(|error| Problem::invalid(error.body_text()))?;
    admin.list(&search).await.map(Json)
}

async fn show(admin: Shared, _: Operator, id: Path<String>) -> Answer<Proof> {
    Ok(Json(admin.proof(&admin.record(&id).await?)))
}

async fn signed(
    admin: Shared,
    _: Operator,
    id: Path<String>,
) -> Result<impl IntoResponse, Problem> {
    let document = admin.export(&admin.record(&id).await?)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], document))
}

impl Admin {
    /// The signed proof of a finished record.
    pub(super) fn export(&self, record: &Record) -> Result<String, Problem> {
        let proof = self.proof(record);
        if !super::reading::is_finished(proof.status) {
            return Err(Problem::conflict(format!(
                "execution {} is {}: only a finished record is signed",
                record.id, proof.status
            )));
        }
        let now = self.engine.journal().now();
        self.signer.sign(proof, now).map_err(Problem::internal)
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Decision {
    reason: Option<String>,
    landed: Option<bool>,
    #[serde(default)]
    unseen: bool,
}

async fn approve(admin: Shared, by: Operator, id: Path<String>, body: Bytes) -> Answer<Proof> {
    decide(&admin, &by, &id, Some(Order::Approve), &body).await
}

async fn deny(admin: Shared, by: Operator, id: Path<String>, body: Bytes) -> Answer<Proof> {
    decide(&admin, &by, &id, Some(Order::Deny), &body).await
}

async fn resolve(admin: Shared, by: Operator, id: Path<String>, body: Bytes) -> Answer<Proof> {
    decide(&admin, &by, &id, None, &body).await
}

/// Without an `order`, the body says how the record is resolved.
async fn decide(
    admin: &Admin,
    by: &Operator,
    id: &str,
    order: Option<Order>,
    body: &[u8],
) -> Answer<Proof> {
    by.may(order.unwrap_or(Order::Landed), &admin.engine.policies())?;
    let decision = match body.trim_ascii() {
        [] => Decision::default(),
        json => serde_json::from_slice(json)
            .map_err(|error| Problem::invalid(format!("the body is not a decision: {error}")))?,
    };
    let order = match (order, decision.landed) {
        (Some(order), None) => order,
        (None, Some(true)) => Order::Landed,
        (None, Some(false)) => Order::NotLanded,
        (Some(_), Some(_)) => return Err(Problem::invalid("`landed` is only for resolve")),
        (None, None) => {
            let message = r#"say what happened: {"landed": true} or {"landed": false}"#;
            return Err(Problem::invalid(message));
        }
    };
    if decision.unseen && order != Order::Approve {
        return Err(Problem::invalid("`unseen` is only for approve"));
    }
    let reason = decision.reason.unwrap_or_default();
    let record = admin
        .decide(by, id, order, &reason, decision.unseen)
        .await?;
    Ok(Json(admin.proof(&record)))
}

async fn status(admin: Shared, operator: Operator) -> Json<Value> {
    let policies = admin.engine.policies();
    let tools = policies.tools().iter().map(
        |tool| json!({"name": tool.name, "class": tool.class.as_str(), "observe": tool.observe}),
    );
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "operator": operator.name(),
        "journal_error": admin.engine.journal().health().err().map(|error| error.to_string()),
        "reload_error": admin.engine.reload_error(),
        "tools": tools.collect::<Vec<_>>(),
        "public_key": admin.signer.public_key().to_string(),
    }))
}

async fn openapi() -> Answer<Value> {
    let document = serde_yaml::from_str(include_str!("openapi.yaml"));
    document.map(Json).map_err(Problem::internal)
}
