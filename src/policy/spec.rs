//! A policy file as it is written. The comments on these fields are what editors show.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::amend::{AMENDED, REMOVABLE};
use super::{Case, Class, Failure, KeyFormat, Means, Repeat};

/// The JSON Schema of a policy file.
pub fn json_schema() -> Value {
    let settings = schemars::generate::SchemaSettings::draft07().with_transform(
        schemars::transform::RecursiveTransform(|schema: &mut schemars::Schema| {
            schema.remove("format");
            // An empty field is a load error, although the types say that it may be null.
            for (keyword, null) in [("type", json!("null")), ("anyOf", json!({"type": "null"}))] {
                if let Some(Value::Array(choices)) = schema.get_mut(keyword) {
                    choices.retain(|choice| *choice != null);
                }
            }
        }),
    );
    let mut schema = settings
        .into_generator()
        .into_root_schema_for::<File>()
        .to_value();
    // An entry that amends a pack's tool gives only what it changes.
    let definitions = &mut schema["definitions"];
    for section in AMENDED {
        definitions[section]["required"] = json!([]);
    }
    definitions["Tool"]["required"] = json!(["name"]);
    for name in REMOVABLE {
        let field = &mut definitions["Tool"]["properties"][name];
        let description = field["description"].clone();
        *field = json!({"description": description, "anyOf": [field.take(), {"const": "none"}]});
    }
    schema
}

/// An Onceward policy file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Onceward policy")]
pub(super) struct File {
    /// The version of this format.
    #[schemars(extend("const" = 1))]
    pub version: u32,
    /// Bundled packs to load, by name, or `all`.
    #[serde(default, rename = "use")]
    #[schemars(with = "OneOrList")]
    pub packs: Vec<String>,
    /// What happens to a request that no tool matches. The default is `allow`.
    pub unmatched: Option<Unmatched>,
    /// `observe` changes and blocks nothing, and records what would have happened.
    pub mode: Option<Mode>,
    /// Who may approve, deny and resolve.
    #[serde(default)]
    pub approvers: Vec<Approver>,
    /// Once listed, only these agents may use any tool.
    pub agents: Option<Vec<Agent>>,
    /// The first tool that matches a request decides.
    #[serde(default)]
    #[schemars(with = "Vec<Tool>")]
    pub tools: Vec<Value>,
    /// Examples for `onceward test`.
    #[serde(default)]
    #[schemars(with = "Vec<Case>")]
    pub cases: Vec<Value>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum OneOrList {
    One(String),
    List(Vec<String>),
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Unmatched {
    Allow,
    Block,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Mode {
    Enforce,
    Observe,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Approver {
    /// The name that goes on record.
    pub name: String,
    /// From `onceward token NAME`.
    pub token_sha256: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Agent {
    /// The name that the agent gives, and that goes on record.
    pub id: String,
    /// From `onceward token NAME`.
    pub token_sha256: String,
    /// Names of the tools that it may use, with `*` for any run of characters.
    #[schemars(with = "OneOrList")]
    pub tools: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Tool {
    /// Unique. The name of a used pack's tool amends that tool.
    pub name: String,
    /// For people: the proxy does not read it.
    #[serde(rename = "description")]
    pub _description: Option<String>,
    /// Which requests are calls of this tool.
    #[serde(rename = "match")]
    pub matcher: Match,
    /// What may be done after an attempt whose outcome is unknown.
    pub class: Class,
    /// `observe` changes and blocks nothing, and records what would have happened.
    pub mode: Option<Mode>,
    /// Where the provider takes an idempotency key.
    pub idempotency: Option<Idempotency>,
    /// When two requests are one operation.
    pub dedupe: Option<Dedupe>,
    /// Without this, a call makes one attempt.
    pub retry: Option<Retry>,
    /// How long to wait for an attempt that may be repeated, such as `5s`.
    pub timeout: Option<String>,
    /// The caller has an answer within this time, such as `20s`.
    pub deadline: Option<String>,
    /// The largest request body, such as `40MiB`, in place of `--max-body`.
    pub max_body: Option<String>,
    /// How fast attempts may leave.
    pub rate_limit: Option<RateLimit>,
    /// Holds calls until an approver decides.
    pub approval: Option<Approval>,
    /// A JSON Schema that the body must satisfy.
    pub schema: Option<Value>,
    /// Rules that block a call.
    #[serde(default)]
    pub deny: Vec<Deny>,
    /// What must hold just before the call is sent.
    #[serde(default)]
    pub preconditions: Vec<Precondition>,
    /// How to ask the provider whether a write landed.
    pub reconcile: Option<Reconcile>,
    /// What the provider's responses mean, where their status misleads.
    #[serde(default)]
    pub responses: Vec<Response>,
    /// The status of the proxy's own answers, for clients that retry any other.
    pub refusal_status: Option<u16>,
    /// Further fields that select the account: `body.a.b`, `query.a`, `headers.a` or `path.a`.
    #[serde(default)]
    #[schemars(with = "OneOrList")]
    pub credential: Vec<String>,
    /// Further fields to keep out of the record: `body.a.b`, `query.a`, `headers.a` or `path.a`.
    #[serde(default)]
    #[schemars(with = "OneOrList")]
    pub redact: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "match")]
pub(super) struct Match {
    /// `api.example.com` or `*.example.com`, on any port unless `:port` follows.
    #[schemars(with = "OneOrList")]
    pub host: Vec<String>,
    /// By default GET, HEAD and OPTIONS for a read-only tool, and all others for a write.
    #[schemars(with = "Option<OneOrList>")]
    pub method: Option<Vec<String>>,
    /// With `{name}` for a segment or part of one, and `{*rest}` for all that follows.
    #[schemars(with = "Option<OneOrList>")]
    pub path: Option<Vec<String>>,
    /// A CEL condition. If it fails, the call is blocked.
    pub when: Option<String>,
    /// The name in an MCP `tools/call`, with `*` for any run of characters.
    #[schemars(with = "Option<OneOrList>")]
    pub mcp_tool: Option<Vec<String>>,
    /// A GraphQL root field, with `*` for any run of characters.
    #[schemars(with = "Option<OneOrList>")]
    pub graphql: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "idempotency")]
pub(super) struct Idempotency {
    /// The header that takes the key.
    pub header: Option<String>,
    /// A JSON pointer to the body field that takes the key.
    pub body: Option<String>,
    /// How long the provider promises to remember a key, such as `24h`.
    pub ttl: String,
    /// The shape of the keys that the proxy makes.
    pub format: Option<KeyFormat>,
    /// Values to write beside the key, by JSON pointer.
    #[serde(default)]
    pub set: Map<String, Value>,
    /// `trust` takes every key that a caller sends as chosen, even a UUID.
    pub caller_keys: Option<CallerKeys>,
    /// A CEL condition. Unless it holds, the call has no key and is irreversible.
    pub when: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum CallerKeys {
    Auto,
    Trust,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "dedupe")]
pub(super) struct Dedupe {
    /// CEL expressions whose values name the operation, such as `body.order_id`.
    #[serde(default)]
    #[schemars(with = "OneOrList")]
    pub by: Vec<String>,
    /// Fields that may differ between repeats: `body.a.b`, `query.a` or `headers.a`.
    #[serde(default)]
    #[schemars(with = "OneOrList")]
    pub ignore: Vec<String>,
    /// Body fields that hold a mail, which is compared without its date, id and MIME boundaries.
    #[serde(default)]
    #[schemars(with = "OneOrList")]
    pub mail: Vec<String>,
    /// A CEL expression for the account, where credentials rotate.
    pub account: Option<String>,
    /// How long after its answer a repeat is the same operation. `0s` lets every call repeat.
    pub window: Option<String>,
    /// What a repeat inside the window gets.
    pub repeat: Option<Repeat>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "retry")]
pub(super) struct Retry {
    /// Counts the first. The default is 4.
    pub attempts: Option<NonZeroU32>,
    /// Which failures to retry, where the class allows. The default is all.
    pub failures: Option<Vec<Failure>>,
    /// Exponential, with full jitter.
    pub backoff: Option<Backoff>,
    /// Whether to wait as `Retry-After` asks. The default is true.
    pub retry_after: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Backoff {
    /// The default is `200ms`.
    pub initial: Option<String>,
    /// The default is `5s`.
    pub max: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "rate_limit")]
pub(super) struct RateLimit {
    /// Such as `25/s`, `100/min` or `5/10s`.
    pub rate: String,
    /// How many may leave at once. The default is the count in `rate`.
    pub burst: Option<NonZeroU32>,
    /// A CEL expression. Each of its values has a limit of its own.
    pub by: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "approval")]
pub(super) struct Approval {
    /// A CEL condition. Without it, every call needs approval.
    pub when: Option<String>,
    /// How long a call waits for a decision before it is answered. The default is `3s`.
    pub hold: Option<String>,
    /// How long a request or a decision stands. The default is `1h`.
    pub expires: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Deny {
    /// A CEL condition. If it holds or fails, the call is blocked.
    pub when: String,
    /// What the agent is told.
    pub message: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Precondition {
    /// A path and query on the tool's host, with `${…}` for CEL.
    pub get: Option<String>,
    /// A read made by POST.
    pub post: Option<Post>,
    /// A read made by an MCP tool.
    pub call: Option<Call>,
    /// Headers to add to the read, or to replace.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// A CEL condition. If it is false, the agent is told to plan again.
    pub expect: String,
    /// What the agent is told.
    pub message: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Post {
    /// A path and query on the tool's host, with `${…}` for CEL.
    pub path: String,
    /// The body, with `${…}` in its strings.
    pub json: Value,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Call {
    /// A tool of the same MCP server.
    pub tool: String,
    /// With `${…}` in their strings.
    #[serde(default)]
    pub arguments: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "reconcile")]
pub(super) struct Reconcile {
    /// Where to write the operation's key, so that the lookup can find it.
    pub mark: Option<Mark>,
    /// A path and query on the tool's host, with `${…}` for CEL.
    pub get: Option<String>,
    /// A lookup made by POST.
    pub post: Option<Post>,
    /// A lookup made by an MCP tool.
    pub call: Option<Call>,
    /// Headers to add to the lookup, or to replace.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// How to reach the next page.
    #[schemars(with = "Option<Next>")]
    pub next: Option<Value>,
    /// A CEL expression: the list of items that are this operation's, or a condition.
    pub found: String,
    /// How long the provider may take to list a write. Without it, a lookup proves presence only.
    pub absent_after: Option<String>,
    /// The status of the answer built from what was found. The default is 200.
    pub status: Option<u16>,
    /// A CEL expression for that answer's body. The default is `item`, the first item found.
    pub answer: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Mark {
    /// A JSON pointer to the body field. End it with `/-` to add to a list.
    pub body: String,
    /// Text to add to the end of that field, with `${op.key}` in it.
    pub append: Option<String>,
    /// A value to write in place of the bare key, with `${op.key}` in it.
    pub value: Option<Value>,
    /// A CEL condition. Unless it holds, the call has no mark and is irreversible.
    pub when: Option<String>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum Next {
    Named(Paging),
    Cursor(Cursor),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Paging {
    /// Follow the `Link` header.
    Link,
    /// One response holds everything.
    None,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Cursor {
    /// The query parameter that takes `value`.
    pub query: Option<String>,
    /// A JSON pointer to the field of the lookup's body or arguments that takes `value`.
    pub body: Option<String>,
    /// A CEL expression for the cursor.
    pub value: Option<String>,
    /// A CEL expression for the next page's whole URL or path.
    pub url: Option<String>,
    /// A CEL condition for there being more. By default, that the cursor is not null or empty.
    #[serde(rename = "while")]
    pub more: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Response {
    /// A CEL condition. If it fails, the outcome is unknown.
    pub when: String,
    /// What such a response says of the attempt.
    pub means: Means,
    /// A CEL expression for how long to wait: seconds, a duration or a timestamp.
    pub wait: Option<String>,
    /// False if sending again cannot change this response.
    pub retry: Option<bool>,
    /// True if this rejection also settles earlier attempts.
    #[serde(default, rename = "final")]
    pub is_final: bool,
}
