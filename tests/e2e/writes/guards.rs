//! What is refused before any effect, however it is spelt.

use super::*;
use crate::support::Step;

const DENY: &str = r#"deny: [{when: "body.amount > 100", message: over the limit}]"#;

#[tokio::test]
async fn a_schema_and_a_deny_rule_name_what_is_wrong() {
    let schema = "schema: {type: object, required: [order], properties: {order: {type: string}}}";
    let w = World::new(&[IRREVERSIBLE, schema, DENY]).await;
    for (body, named) in [
        (json!({"amount": 1}), "order"),
        (json!({"order": 1, "amount": 1}), "order"),
        (json!({"order": "o", "amount": 101}), "over the limit"),
        (json!({"order": "o", "amount": "101"}), "amount"),
        (json!({"order": "o"}), "amount"),
    ] {
        let answer = w.post(body).send().await;
        answer.assert(403, "blocked").says(NOT_EXECUTED).says(named);
        assert_eq!(answer.header("retry-after"), None);
        assert_eq!(
            w.proxy.proof(answer.id()).await["final_outcome"],
            "not_executed"
        );
    }
    w.write().send().await.assert(201, "executed");
    w.assert_sent(1, 1);
}

#[tokio::test]
async fn no_respelling_slips_past_a_guard() {
    let w = World::new(&[IRREVERSIBLE, DENY]).await;
    let large = r#"{"amount": 500}"#;
    let urls = [
        "https://API.test/things",
        "http://api.test./things",
        "http://api.test:80/things",
        "https://api.test/things/",
        "https://api.test//things",
        "https://api.test/a/../things",
        "https://api.test/./things",
        "https://api.test/a/%2e%2e/things",
        "https://api.test/%74hings",
        "https://api.test/things?",
    ];
    let calls = urls
        .map(|url| w.proxy.post(url).json(large))
        .into_iter()
        .chain([
            w.post(r#"{"amount": 1, "amount": 500}"#),
            w.post(r#"{"amount": 500, "amount": 1}"#),
            w.post(r#"{"\u0061mount": 5e2}"#),
            w.post(format!("\u{feff}{large}")),
            w.post(large).header("content-type", "text/plain"),
            w.write()
                .header("content-encoding", "gzip")
                .body(gzip(large.as_bytes())),
            w.post(large).h2(),
        ]);
    for (n, call) in calls.enumerate() {
        let answer = call.send().await;
        assert_eq!(answer.outcome(), "blocked", "call {n}: {answer:?}");
    }
    assert_eq!(
        w.write().header("host", "other.test").send().await.status,
        403
    );
    w.assert_sent(0, 0);
}

#[tokio::test]
async fn a_method_in_a_form_does_not_slip_past_a_guard() {
    let never = "deny: [{when: 'true', message: nothing is deleted}]";
    let delete = tool(
        "delete",
        "method: DELETE, path: /things",
        &[IRREVERSIBLE, never],
    );
    let w = World::with(&policy_of("", &[delete]), &[]).await;
    let post = |form| w.proxy.post(URL).form(form);
    let hidden = post("a=1&_method=delete").send().await;
    hidden.assert(403, "blocked").says("nothing is deleted");
    post("a=1").send().await.assert(201, "");
    assert_eq!(w.provider.writes()[0].body, "a=1");
    w.assert_sent(1, 1);
}

#[tokio::test]
async fn listed_agents_are_held_to_their_tools() {
    let agents = format!(
        "agents:\n  - {{id: billing, token_sha256: {}, tools: ['acme.*']}}\n  - {{id: docs, token_sha256: {}, tools: [wiki.edit]}}",
        sha256("billing-token"),
        sha256("docs-token"),
    );
    let w = World::with(&policy_of(&agents, &[things(&[IRREVERSIBLE])]), &[]).await;
    let with = |credentials: &str| {
        w.named("k")
            .header("proxy-authorization", &basic(credentials))
    };
    let answer = with("billing:billing-token").send().await;
    assert_eq!(
        w.proxy.proof(answer.assert(201, "executed").id()).await["agent_id"],
        "billing"
    );
    assert_eq!(w.provider.writes()[0].header("proxy-authorization"), None);

    for outsider in [
        w.named("k"),
        w.named("k").header("onceward-agent", "billing"),
        with("billing:wrong"),
        with("billing:docs-token"),
        with("docs:docs-token"),
        with("docs:docs-token").header("onceward-agent", "billing"),
    ] {
        let answer = outsider.send().await;
        assert!(!answer.assert(403, "blocked").text().contains("obj_1"));
    }
    w.assert_sent(1, 1);
}

#[tokio::test]
async fn unmatched_traffic_can_be_blocked() {
    let w = World::with(
        &policy_of("unmatched: block", &[things(&[IRREVERSIBLE])]),
        &[],
    )
    .await;
    for url in ["https://api.test/other", "http://api.test/other"] {
        w.proxy
            .post(url)
            .send()
            .await
            .assert(403, "blocked")
            .says("unmatched");
    }
    let disguised = w
        .proxy
        .call("DELETE", URL)
        .header("x-http-method-override", "POST");
    disguised
        .send()
        .await
        .assert(403, "blocked")
        .says("unmatched");
    w.write().send().await.assert(201, "executed");
    w.assert_sent(1, 1);
}

#[tokio::test]
async fn a_condition_selects_the_tool_and_blocks_when_it_fails() {
    let live = tool(
        "live",
        "method: POST, path: /things, when: 'body.live'",
        &[IRREVERSIBLE],
    );
    let w = World::with(&policy_of("", &[live]), &[]).await;
    w.post(json!({"live": true}))
        .send()
        .await
        .assert(201, "executed");
    w.post(json!({"live": false})).send().await.assert(201, "");
    w.post("{}").send().await.assert(403, "blocked");
    assert_eq!(w.provider.writes()[1].json(), json!({"live": false}));
}

#[tokio::test]
async fn a_graphql_mutation_is_matched_by_its_root_field() {
    let create = tool(
        "create",
        "method: POST, path: /things, graphql: create",
        &[IRREVERSIBLE],
    );
    let w = World::with(&policy_of("", &[create]), &[]).await;
    let ask = |query: &str| w.post(json!({"query": query}));
    for query in [
        "mutation { create(n: 1) { id } }",
        "mutation Named { other: create(n: 2) { id } }",
        "mutation { ...f } fragment f on Mutation { create(n: 3) { id } }",
    ] {
        w.provider.script([Step::lose_reply()]);
        ask(query).send().await.assert(504, "unknown");
        ask(query).send().await.assert(504, "unknown");
    }
    ask("query { list { create } }")
        .send()
        .await
        .assert(201, "");
    let batch = json!([{"query": "{ list }"}, {"query": "mutation { create(n: 4) { id } }"}]);
    w.post(batch).send().await.assert(403, "blocked");
    w.assert_sent(4, 4);
}
