use proptest::prelude::*;
use proptest::sample::{Index, select as one_of};

use super::*;
use crate::message::tests::properties::seeded;

#[track_caller]
fn fault(text: &str) -> LoadError {
    Policies::parse("p.yaml", text).unwrap_err().0.remove(0)
}

/// The YAML examples in the reference.
fn examples() -> Vec<String> {
    let page =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/policies.md")).unwrap();
    let blocks = page.split("```yaml\n").skip(1);
    blocks
        .map(|block| block.split("```").next().unwrap().to_owned())
        .collect()
}

#[test]
fn the_packs_pass_the_checks_that_start_up_skips() {
    let (mut names, mut cases) = (Vec::new(), 0);
    for (name, text) in packs() {
        let pack = Policies::parse(name, text).unwrap_or_else(|errors| panic!("{errors}"));
        names.extend(pack.tools().iter().map(|tool| tool.name.clone()));
        cases += pack.cases().len();
    }
    let bundled = Policies::load(None).unwrap();
    assert_eq!(
        bundled
            .tools()
            .iter()
            .map(|tool| tool.name.clone())
            .collect::<Vec<_>>(),
        names
    );
    assert_eq!(bundled.cases().len(), cases);
    assert_eq!(load("version: 1\nuse: all").tools().len(), names.len());
}

#[test]
fn the_examples_and_packs_load_and_satisfy_the_editors_schema() {
    let schema = jsonschema::validator_for(&json_schema()).unwrap();
    examples().iter().for_each(|text| drop(load(text)));
    for text in examples()
        .iter()
        .map(String::as_str)
        .chain(packs().into_iter().map(|(_, text)| text))
    {
        let tree = yaml::read("p.yaml", text).unwrap();
        schema
            .validate(&tree)
            .unwrap_or_else(|error| panic!("{}: {error}", error.instance_path()));
    }
    let tool = |fields| schema.is_valid(&json!({"version": 1, "tools": [fields]}));
    assert!(tool(json!({"name": "a", "retry": "none"})));
    assert!(!tool(json!({"name": "a", "retry": null})));
    assert!(!tool(json!({"name": "a", "retry": {"atempts": 2}})));
}

#[test]
fn the_reference_names_every_field() {
    let page =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/policies.md")).unwrap();
    let words: Vec<_> = page
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .collect();
    let schema = json_schema();
    for section in schema["definitions"]
        .as_object()
        .unwrap()
        .values()
        .chain([&schema])
    {
        for field in section["properties"]
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.keys())
        {
            assert!(words.contains(&field.as_str()), "{field}");
        }
    }
}

#[test]
fn defaults_are_filled_in() {
    assert!(tool("class: irreversible").tools()[0].retry.is_none());
    let policies =
        tool("class: approval-bound, retry: {}, rate_limit: {rate: 100/min}, max_body: 40MiB");
    let tool = &policies.tools()[0];
    let (retry, limit) = (
        tool.retry.as_ref().unwrap(),
        tool.rate_limit.as_ref().unwrap(),
    );
    assert_eq!(
        (
            retry.attempts,
            retry.failures.len(),
            retry.initial.as_millis(),
            retry.max.as_secs()
        ),
        (4, 4, 200, 5)
    );
    assert_eq!((limit.period.as_millis(), limit.burst.get()), (600, 100));
    assert_eq!(tool.approval.as_ref().unwrap().expires.as_secs(), 3600);
    assert_eq!(tool.max_body, Some(40 << 20));
    assert_eq!(units::duration("5M").unwrap().as_secs(), 300);
}

#[test]
fn a_fault_has_its_line_and_a_remedy() {
    let head =
        "version: 1\ntools:\n  - name: a\n    match: {host: api.test}\n    class: irreversible\n";
    for (tail, line, words) in [
        (
            "    retry:\n      atempts: 2",
            7,
            "did you mean `attempts`?",
        ),
        ("    retry:", 6, "it has no value"),
        ("    retry: {attempts: 0}", 6, "a whole number"),
        ("    timeout: 5", 6, "`5` is not a duration"),
        ("    class: read-only", 6, "`class` is given twice"),
        (
            "    deny:\n      - when: ! has(body.x)",
            7,
            "put the value in quotes",
        ),
        (
            "    deny:\n      - when: !has(body.x)",
            7,
            "put the value in quotes",
        ),
        (
            "    deny:\n      - when: 'true'\n      - when: bdy.x",
            8,
            "did you mean `body`?",
        ),
        ("    deny:\n      when: body.x ==", 7, "does not parse"),
        (
            "    schema:\n      properties:\n        a: {maxLenght: 3}",
            8,
            "did you mean `maxLength`?",
        ),
        (
            "    schema:\n      type: text",
            7,
            "not a valid JSON Schema",
        ),
        (
            "    schema: {$ref: 'https://api.test/schema.json'}",
            6,
            "refers only to itself",
        ),
        ("    redact: body.ssn\u{A0}", 6, "no-break"),
        ("\u{A0}   timeout: 5s", 6, "no-break"),
        ("```", 6, "code fence"),
        (&"[".repeat(100_000), 6, "too deep"),
        (
            "    deny: {when: 'true', message: one, two three}",
            6,
            "holds a comma",
        ),
        ("\ttimeout: 5s", 6, "not tabs"),
        (
            "  - name: a\n    match: {host: other.test}\n    class: read-only",
            6,
            "also defined in p.yaml",
        ),
        (
            "  - name: b\n    match: {host: API.test.}\n    class: irreversible",
            7,
            "can never match",
        ),
        (
            "  - name: b\n    match: {host: api.test, method: POST, path: /x}\n    class: irreversible\n    deny: {when: 'true'}",
            7,
            "can never match",
        ),
        (
            "  - name: stripe.refund\n    retry: {}",
            6,
            "name the pack in `use`",
        ),
        ("use: [strpe]", 6, "did you mean `stripe`?"),
        ("agents:", 6, "it has no value"),
        (
            "cases:\n  - {name: a, request: {url: /x}, expect: {tool: a}}",
            7,
            "not a URL",
        ),
        (
            "cases:\n  - {name: a, request: {url: 'https://a.test'}, expect: {means: applied}}",
            7,
            "needs a `response`",
        ),
    ] {
        let fault = fault(&format!("{head}{tail}\n"));
        assert!(
            fault.to_string().contains(words) && fault.line == Some(line),
            "{tail}: {fault}"
        );
    }
    assert!(fault("# nothing\n").message.contains("empty"));
    assert!(
        fault("version: 1\n---\nversion: 1\n")
            .message
            .contains("several")
    );
    assert!(fault("version: 2").message.contains("version 1 only"));
}

#[test]
fn unsafe_combinations_do_not_load() {
    let key = "idempotency: {header: K, ttl: 1h}";
    let lookup = "reconcile: {get: /x, found: response.body.items}";
    let checkable = |fields| format!("class: write-once-checkable, reconcile: {{{fields}}}");
    for (fields, field) in [
        ("class: read-only, approval: {}".into(), "approval"),
        ("class: read-only, dedupe: {}".into(), "dedupe"),
        (format!("class: read-only, {lookup}"), "reconcile"),
        (format!("class: irreversible, {key}"), "idempotency"),
        (format!("class: irreversible, {lookup}"), "reconcile"),
        (format!("class: idempotent, {lookup}"), "reconcile"),
        (
            format!("class: write-once-checkable, {key}, {lookup}"),
            "idempotency",
        ),
        ("class: write-once-checkable".into(), "class"),
        (
            "class: idempotent, idempotency: {header: K}".into(),
            "idempotency",
        ),
        (
            "class: idempotent, idempotency: {header: Onceward-Key, ttl: 1h}".into(),
            "idempotency.header",
        ),
        (
            "class: approval-bound, approval: {when: 'true'}".into(),
            "approval.when",
        ),
        (
            "class: irreversible, dedupe: {mail: query.raw}".into(),
            "dedupe.mail",
        ),
        (
            "class: irreversible, dedupe: {by: now}".into(),
            "dedupe.by[0]",
        ),
        (
            "class: irreversible, deny: {when: response.status == 1}".into(),
            "deny[0].when",
        ),
        (
            "class: irreversible, preconditions: {expect: response.status == 1}".into(),
            "preconditions[0].expect",
        ),
        (
            "class: irreversible, responses: {when: 'true', means: applied, final: true}".into(),
            "responses[0].final",
        ),
        (
            checkable("get: /x, found: 'true', absent_after: 1s"),
            "reconcile.absent_after",
        ),
        (checkable("get: '/x/${op.key}', found: 'true'"), "reconcile"),
        (
            checkable("get: /x, found: 'true', mark: {body: /a}"),
            "reconcile.found",
        ),
        (
            checkable("get: '/${op.key}', found: 'true', mark: {body: /a, append: hi}"),
            "reconcile.mark",
        ),
        (
            checkable(
                "get: '/${op.key}', found: 'true', mark: {body: /a, value: '${op.key}${now}'}",
            ),
            "reconcile.mark.value",
        ),
        (
            checkable("get: 'https://other.test/x', found: 'true'"),
            "reconcile.get",
        ),
        (checkable("get: '/x/{id}', found: 'true'"), "reconcile.get"),
        (
            checkable("call: {tool: x}, found: 'true'"),
            "reconcile.call",
        ),
    ] {
        let fault = fault(&file(&[&format!(
            "name: t, match: {{host: api.test}}, {fields}"
        )]));
        assert_eq!(
            fault.field,
            Some(format!("tools[0].{field}")),
            "{fields}: {fault}"
        );
    }
    assert!(
        fault("version: 1\ntools: [{name: t, match: {host: a.test}, class: approval-bound}]")
            .remedy
            .contains("approvers")
    );
    let both = file(&[]).replace(
        "tools:",
        &format!("agents: [{{id: a, token_sha256: {DIGEST}, tools: []}}]"),
    );
    assert!(fault(&both).message.contains("same token"));
}

#[test]
fn a_mistaken_match_does_not_load() {
    for matcher in [
        "host: 'https://api.test'",
        "host: '*'",
        "host: 'a.*.test'",
        "host: api.test/v1",
        "host: []",
        "host: 'a.test:99999'",
        "host: a.test, method: PSOT",
        "host: a.test, path: v1",
        "host: a.test, path: '/v1/*'",
        "host: a.test, path: '/v1/:id'",
        "host: a.test, path: '/v1?x=1'",
        "host: a.test, path: '/{*a}/b'",
        "host: a.test, path: '/{a}/{a}'",
        "host: a.test, path: '/{a}.{b}'",
        "host: a.test, mcp_tool: “send”",
        "host: a.test, graphql: 'mutation x'",
    ] {
        let fault = fault(&file(&[&format!(
            "name: t, match: {{{matcher}}}, class: irreversible"
        )]));
        assert!(
            fault.field.unwrap().starts_with("tools[0].match."),
            "{matcher}"
        );
    }
}

#[test]
fn an_amendment_changes_only_what_it_gives() {
    let mut tool = json!({
        "idempotency": {"header": "K", "ttl": "24h"}, "retry": {"attempts": 4, "backoff": {"max": "9s"}},
        "responses": [{"when": "a"}], "timeout": "5s", "dedupe": {"by": ["a"]},
    });
    amend::amend(
        &mut tool,
        json!({
            "idempotency": {"body": "/k"}, "retry": {"backoff": {"initial": "1s"}}, "responses": {"when": "b"},
            "timeout": "none", "dedupe": {"by": ["b"]},
        }),
    );
    amend::drop_removed(&mut tool);
    assert_eq!(
        tool,
        json!({
            "idempotency": {"body": "/k", "ttl": "24h"}, "retry": {"attempts": 4, "backoff": {"initial": "1s", "max": "9s"}},
            "responses": [{"when": "b"}, {"when": "a"}], "dedupe": {"by": ["b"]},
        })
    );
}

#[test]
fn every_packs_tool_can_be_amended_and_keeps_its_place() {
    let before = Policies::load(None).unwrap();
    let entries: Vec<_> = before
        .tools()
        .iter()
        .rev()
        .map(|tool| format!("name: {}, deadline: 7s", tool.name))
        .collect();
    let after = load(&(file(&entries.iter().map(String::as_str).collect::<Vec<_>>()) + "use: all"));
    assert_eq!(before.tools().len(), after.tools().len());
    for (before, after) in before.tools().iter().zip(after.tools()) {
        assert_eq!(
            (&before.name, before.class, Some(Duration::from_secs(7))),
            (&after.name, after.class, after.deadline)
        );
    }
}

#[test]
fn agents_and_approvers_are_known_by_their_tokens() {
    assert_eq!(
        tool("class: read-only")
            .agent(Some("anyone"), None)
            .map(|agent| agent.is_none()),
        Ok(true)
    );
    let agents = format!(
        "agents: [{{id: billing, token_sha256: {}, tools: ['acme.*']}}]",
        token_sha256("b").to_uppercase()
    );
    let policies = load(&file(&[]).replace("tools:", &agents));
    let agent = policies.agent(None, Some("b")).unwrap().unwrap();
    assert!(
        agent.id == "billing"
            && agent.may_use("acme.charge")
            && !agent.may_use("stripe.acme.charge")
    );
    assert_eq!(
        policies.agent(Some("billing"), None).err(),
        Some(Unauthorized::NoToken)
    );
    assert_eq!(
        policies.agent(Some("billing"), Some("a")).err(),
        Some(Unauthorized::UnknownToken)
    );
    assert_eq!(
        policies.agent(Some("other"), Some("b")).err(),
        Some(Unauthorized::OtherAgent)
    );
    assert_eq!(
        (policies.approver("a"), policies.approver("b")),
        (Some("ops"), None)
    );
    assert!(load("version: 1\nagents: []").agent(None, None).is_err());
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_damaged_file_loads_or_is_explained(
        text in one_of(examples().into_iter().filter(|text| !text.contains("use:")).collect::<Vec<_>>()),
        at in any::<Index>(),
        length in 0..6usize,
        piece in one_of(&["", "{", "}", "[", "\"", "'", ": ", "\n", "! ", "*a", "&a ", "${", "é", "~", "<<: ", "0"][..]),
    ) {
        let start = at.index(text.len());
        let damaged = format!("{}{piece}{}", &text[..start], &text[text.len().min(start + length)..]);
        for error in Policies::parse("p.yaml", &damaged).err().into_iter().flat_map(|errors| errors.0) {
            prop_assert!(error.line.is_some() && !error.remedy.is_empty(), "{error}");
        }
    }
}
