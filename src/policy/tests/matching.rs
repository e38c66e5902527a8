use std::sync::LazyLock;

use proptest::prelude::*;

use super::*;
use crate::message::Outgoing;
use crate::message::tests::gzip;
use crate::message::tests::properties::{seeded, soup};

/// The tool's name, `none` or `blocked`.
fn outcome(policies: &Policies, request: &Request) -> String {
    match select(policies, request) {
        Selection::Tool(matched) => matched.tool.name.to_string(),
        Selection::None => "none".into(),
        Selection::Blocked { .. } => "blocked".into(),
    }
}

fn is_stopped(policies: &Policies, request: Request) -> bool {
    outcome(policies, &request) == "blocked"
        || policies.tools()[0]
            .guard(&scope(policies, request), now())
            .is_err()
}

#[test]
fn the_first_tool_that_fits_decides() {
    let policies = load(&file(&[
        "name: when, match: {host: api.test, path: /a, when: \"query.?x == '1'\"}, class: irreversible",
        "name: exact, match: {host: api.test, method: [POST, put], path: [/a, /b]}, class: irreversible",
        "name: port, match: {host: ['api.test:8443', '[::1]', '*.eu.test']}, class: irreversible",
        "name: rest, match: {host: api.test, path: '/a/{*rest}'}, class: irreversible",
        "name: reads, match: {host: api.test}, class: read-only",
    ]));
    for (line, expected) in [
        ("POST https://api.test/a?x=1", "when"),
        ("POST https://api.test/a", "exact"),
        ("PUT https://api.test:8443/b", "exact"),
        ("DELETE https://api.test:8443/b", "port"),
        ("POST https://[0:0::1]:9/", "port"),
        ("POST https://a.b.eu.test/", "port"),
        ("POST https://eu.test/", "none"),
        ("POST https://xeu.test/", "none"),
        ("DELETE https://api.test/a", "rest"),
        ("POST https://api.test/a/b/c", "rest"),
        ("GET https://api.test/a", "reads"),
        ("POST https://api.test/ab", "none"),
    ] {
        assert_eq!(
            outcome(&policies, &request(line, &[], "")),
            expected,
            "{line}"
        );
    }
    assert!(policies.names(&request("GET https://a.eu.test/", &[], "").target));
    assert!(!policies.names(&request("GET https://eu.test/", &[], "").target));
}

#[test]
fn captures_are_decoded_and_secret_ones_not_shown() {
    let policies = load(&file(&[
        "name: t, match: {host: api.test, path: '/A/{sid}.json/x{name}:go/{*rest}'}, class: irreversible, credential: path.sid",
    ]));
    let scope = scope(
        &policies,
        request(
            "POST https://api.test/a/S1.JSON/xa%2Fb%3Ago/c/d%20e",
            &[],
            "",
        ),
    );
    assert_eq!(
        ["sid", "name", "rest"].map(|name| scope.capture(name).unwrap()),
        ["S1", "a/b", "c/d e"]
    );
    assert_eq!(scope.shown_path(), "/A/{sid}.json/xa/b:go/c/d%20e");
}

#[test]
fn a_thousand_tools_make_no_more_candidates_than_one() {
    let tools: Vec<_> = (0..1000)
        .map(|n| {
            format!(
                "name: t{n}, match: {{host: api.test, path: '/{n}/{{id}}'}}, class: irreversible"
            )
        })
        .collect();
    let policies = load(&file(&tools.iter().map(String::as_str).collect::<Vec<_>>()));
    let request = request("POST https://api.test/999/x", &[], "");
    assert_eq!(
        policies
            .candidates(&request.target, &request.head)
            .iter()
            .count(),
        1
    );
    assert_eq!(outcome(&policies, &request), "t999");
}

#[test]
fn no_respelling_slips_past_a_guard() {
    let policies = load(&file(&[
        "name: t, match: {host: api.test, method: POST, path: /v1/pay}, class: irreversible, \
        deny: {when: 'has(body.amount) && int(body.amount) > 100'}",
    ]));
    let (url, big) = ("POST https://api.test/v1/pay", r#"{"amount":999}"#);
    assert!(!is_stopped(
        &policies,
        request(url, &[JSON], r#"{"amount":9}"#)
    ));
    assert!(!is_stopped(
        &policies,
        request("POST https://api.test/v1/pay?expand=x", &[FORM], "amount=9")
    ));
    for line in [
        "post https://API.Test.:8443/V1/Pay",
        "POST https://api.test//v1/x/%2e%2e/%70ay/",
        "POST https://api.test/v1%2fpay",
        "POST https://api.test/v1\\pay",
        "POST https://api.test/v1/x/..;/pay;a=b",
        "GET https://api.test/v1/pay?%5Fmethod=post",
    ] {
        assert!(is_stopped(&policies, request(line, &[JSON], big)), "{line}");
    }
    for header in [
        "x-http-method-override: POST",
        "x-http-method: post",
        "x-method-override: GET, POST",
    ] {
        assert!(
            is_stopped(
                &policies,
                request("PUT https://api.test/v1/pay", &[header], big)
            ),
            "{header}"
        );
    }
    let utf16: Vec<u8> = big.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for (headers, body) in [
        (&["content-type: text/plain"][..], big.as_bytes()),
        (&[FORM], b"\xEF\xBB\xBF {\"\\u0061mount\":\"999\"}"),
        (&[JSON, "content-encoding: gzip"], &gzip(big.as_bytes())),
        (&[JSON, "content-encoding: unheard-of"], b"{}"),
        (&[JSON], br#"{"amount":1,"amount":999}"#),
        (&[JSON], br#"{"amount":999,"x":NaN}"#),
        (&[JSON], br#"{"amount":99999999999999999999999}"#),
        (&[JSON], br#"[{"amount":999}]"#),
        (&[FORM], &utf16),
        (&[FORM], b"amount=1&amount=999"),
        (&[FORM], b"%61mount=999"),
        (&[FORM], br#"{"x":"&amount=999&"}"#),
        (&[], b"amount=999"),
    ] {
        assert!(
            is_stopped(&policies, request(url, headers, body)),
            "{}",
            body.escape_ascii()
        );
    }
    assert!(is_stopped(
        &policies,
        request("POST https://api.test/v1/pay?amount=999", &[], "")
    ));
}

#[test]
fn a_tool_without_guards_takes_what_a_guard_could_not_read() {
    let policies = tool("class: irreversible");
    for (header, body) in [
        (FORM, r#"{"url":"/?a=1&b=2"}"#),
        (JSON, r#"{"a":"\ud83d"}"#),
        (FORM, "a=%FF"),
    ] {
        assert_eq!(
            outcome(
                &policies,
                &request("POST https://api.test/p/a%2Fb", &[header], body)
            ),
            "t"
        );
    }
}

#[test]
fn a_second_reading_cannot_weaken_a_write() {
    let policies = load(&file(&[
        "name: search, match: {host: api.test, method: POST, path: '/search/{q}'}, class: read-only",
        "name: pay, match: {host: api.test, path: /pay}, class: irreversible",
    ]));
    assert_eq!(
        outcome(
            &policies,
            &request("POST https://api.test/search/..%2Fpay", &[], "")
        ),
        "blocked"
    );
    assert_eq!(
        outcome(
            &policies,
            &request("POST https://api.test/search/a%2Fb", &[], "")
        ),
        "search"
    );
}

#[test]
fn a_method_in_the_body_reaches_the_tool_that_could_stop_it() {
    let policies = load(&file(&[
        "name: edit, match: {host: api.test, method: POST, path: /both}, class: irreversible",
        "name: drop, match: {host: api.test, method: DELETE, path: [/one, /both]}, class: irreversible, deny: {when: 'true'}",
        "name: some, match: {host: api.test, path: /some, when: has(query.x)}, class: irreversible, deny: {when: 'true'}",
        "name: free, match: {host: api.test, method: DELETE, path: /free}, class: irreversible",
    ]));
    let seen = |path: &str, headers: &[&str], body: &[u8]| {
        let line = format!("POST https://api.test/{path}");
        outcome(&policies, &request(&line, headers, body))
    };
    let multipart = "content-type: multipart/form-data; boundary=X";
    let part = "--X\r\nContent-Disposition: form-data; name=_method\r\n\r\nDELETE\r\n--X--";
    for (headers, body) in [
        (&[FORM][..], &b"%5Fmethod=delete"[..]),
        (&[FORM], b"_method=put&_method=delete&a=%FF"),
        (&[FORM], br#"{"a":"&_method=DELETE&"}"#),
        (&[FORM, "content-encoding: gzip"], &gzip(b"_method=DELETE")),
        (&[], b"_method=DELETE"),
        (&[JSON], br#"{"_method":"DELETE"}"#),
        (&[multipart], part.as_bytes()),
    ] {
        let outcomes = ["one", "both"].map(|path| seen(path, headers, body));
        assert_eq!(outcomes, ["drop", "blocked"], "{}", body.escape_ascii());
    }
    let unreadable = ["one", "both", "some"].map(|path| seen(path, &[JSON], b"[NaN]"));
    assert_eq!(unreadable, ["blocked", "blocked", "none"]);
    for body in [&b"a=_method"[..], b"a=%FF", b"_method=POST", b""] {
        let outcomes = ["one", "both"].map(|path| seen(path, &[FORM], body));
        assert_eq!(outcomes, ["none", "edit"], "{}", body.escape_ascii());
    }
    let is_read = |line, label| {
        let request = request(line, &[label], "");
        let candidates = policies.candidates(&request.target, &request.head);
        !candidates.is_empty()
    };
    assert!(is_read("POST https://api.test/one", FORM));
    assert!(!is_read(
        "POST https://api.test/one",
        "content-type: image/png"
    ));
    assert!(!is_read("PUT https://api.test/one", FORM));
    assert!(!is_read("POST https://api.test/free", FORM));
}

#[test]
fn a_guard_is_not_shown_one_request_while_the_provider_acts_on_another() {
    for (rule, honest, other) in [
        (
            "method == 'DELETE'",
            ("7", FORM, ""),
            ("7", FORM, "_method=DELETE"),
        ),
        (
            "method == 'DELETE'",
            ("7", FORM, ""),
            ("7", "x-http-method: DELETE", ""),
        ),
        (
            "path.id == 'live'",
            ("test", FORM, ""),
            ("live;x", FORM, ""),
        ),
        (
            "headers['x-mode'] != 'test'",
            ("7", "connection: close", ""),
            ("7", "connection: close, X-Mode", ""),
        ),
    ] {
        let policies = tool(&format!("class: irreversible, deny: {{when: \"{rule}\"}}"));
        let stopped = [honest, other].map(|(id, header, body)| {
            let line = format!("POST https://api.test/p/{id}");
            is_stopped(&policies, request(&line, &["x-mode: test", header], body))
        });
        assert_eq!(stopped, [false, true], "{rule}");
    }
}

#[test]
fn where_unmatched_requests_are_blocked_so_are_unmatched_readings() {
    let tools = file(&[
        "name: reads, match: {host: api.test, path: '/files/{*name}'}, class: read-only",
        "name: note, match: {host: api.test, method: [POST, PATCH], path: '/notes/{id}'}, class: irreversible",
    ]);
    let policies = load(&(tools + "unmatched: block"));
    for (method, path, body, expected) in [
        ("DELETE", "files/a?_method=GET", "", "blocked"),
        ("GET", "files/a?_method=DELETE", "", "blocked"),
        ("POST", "notes/1", "_method=DELETE", "blocked"),
        ("GET", "files/..%2Fadmin", "", "blocked"),
        ("GET", "admin/..%2Ffiles", "", "blocked"),
        ("POST", "notes/1", "_method=PATCH", "note"),
        ("POST", "notes/group%2Fproject", "", "note"),
        ("GET", "files/a/..%2Fb", "", "reads"),
    ] {
        let line = format!("{method} https://api.test/{path}");
        assert_eq!(
            outcome(&policies, &request(&line, &[FORM], body)),
            expected,
            "{line} {body}"
        );
    }
}

#[test]
fn mcp_calls_match_by_their_body() {
    let policies = load(&file(&[
        "name: send, match: {host: api.test, mcp_tool: send}, class: idempotent, idempotency: {body: /key, ttl: 1h}",
        "name: reads, match: {host: api.test, mcp_tool: ['get_*', '*_list']}, class: read-only",
    ]));
    let call =
        |name| json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name}});
    let list = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"});
    for (body, expected) in [
        (call("send"), "send"),
        (call("get_x"), "reads"),
        (call("x_list"), "reads"),
        (call("sender"), "none"),
        (list.clone(), "none"),
        (json!([list, call("get_x")]), "none"),
        (json!([list, call("send")]), "blocked"),
        (
            json!({"method": "ping", "Method": "tools/call", "params": {"name": "send"}}),
            "blocked",
        ),
        (
            json!({"method": "tools/call", "params": {"name": "get_x", "NAME": "send"}}),
            "blocked",
        ),
        (
            json!({"method": "tools/call", "params": ["send"]}),
            "blocked",
        ),
    ] {
        assert_eq!(outcome(&policies, &post(body.clone())), expected, "{body}");
    }
    let is_session = |request: Request| {
        policies
            .candidates(&request.target, &request.head)
            .is_mcp_session(&request)
    };
    assert!(is_session(post(list)) && !is_session(post(call("sender"))));
    assert_eq!(
        keyed(&policies, call("send")).unwrap()["params"]["arguments"],
        json!({"key": "KEY"})
    );
}

fn keyed(policies: &Policies, body: Value) -> Option<Value> {
    let scope = scope(policies, post(body));
    let mut outgoing = Outgoing::from(&**scope.request());
    scope
        .tool()
        .idempotency
        .as_ref()
        .unwrap()
        .place(&scope, "KEY", &mut outgoing)
        .ok()?;
    serde_json::from_slice(outgoing.finish().body()).ok()
}

fn graphql() -> Policies {
    load(&file(&[
        "name: pay, match: {host: api.test, graphql: pay}, class: irreversible, deny: {when: 'body.variables.input.?amount.orValue(0) > 100'}",
        "name: create, match: {host: api.test, graphql: create}, class: idempotent, idempotency: {body: /variables/input/id, ttl: 1h}",
        "name: rename, match: {host: api.test, graphql: rename}, class: idempotent",
        "name: get, match: {host: api.test, graphql: [get, create]}, class: read-only",
    ]))
}

#[test]
fn graphql_matches_the_root_field_that_runs() {
    let policies = graphql();
    for (query, expected) in [
        ("mutation { x: create { id } __typename }", "create"),
        ("mutation { create: other }", "none"),
        (
            "mutation { ... on Mutation { ...F } } fragment F on Mutation { create }",
            "create",
        ),
        ("query Chosen { get } mutation Other { pay }", "get"),
        ("query Other { get } mutation Chosen { pay }", "pay"),
        ("query A { get } mutation B { pay }", "blocked"),
        ("{ create }", "get"),
        ("{ other { pay } }", "none"),
        ("mutation { other # comment\r pay }", "blocked"),
        ("mutation { a: pay b: pay }", "blocked"),
        ("mutation { a: create b: create }", "create"),
        ("mutation { rename create }", "create"),
        ("mutation { a: rename b: rename }", "rename"),
        ("mutation { rename other }", "none"),
        ("mutation { pay(", "blocked"),
        ("mutation { create(x: \"\\ud83d\\ude00\") }", "create"),
        ("mutation { other(", "none"),
    ] {
        assert_eq!(
            outcome(
                &policies,
                &post(json!({"query": query, "operationName": "Chosen"}))
            ),
            expected,
            "{query}"
        );
    }
    for body in [
        json!([{"query": "{ get }"}, {"query": "mutation { create }"}]),
        json!({"extensions": {"persistedQuery": {}}}),
        json!({"query": "{ get }", "Query": "mutation { pay }"}),
        json!({"query": "mutation($v: I) { pay(input: $v) }", "Variables": {"v": {}}}),
    ] {
        assert_eq!(outcome(&policies, &post(body.clone())), "blocked", "{body}");
    }
    let in_url = "https://api.test/?query=mutation%7Bpay%7D";
    assert_eq!(
        outcome(&policies, &request(&format!("GET {in_url}"), &[], "")),
        "pay"
    );
    assert_eq!(
        outcome(
            &policies,
            &request(&format!("POST {in_url}"), &[JSON], r#"{"query":"{get}"}"#)
        ),
        "blocked"
    );
    assert_eq!(
        outcome(
            &policies,
            &request(
                "POST https://api.test/",
                &["content-type: application/graphql"],
                "mutation{pay}"
            )
        ),
        "pay"
    );
}

#[test]
fn graphql_guards_and_keys_follow_the_arguments() {
    let policies = graphql();
    let body = |query, variables| json!({"query": query, "variables": variables});
    let decoy = json!({"input": {"amount": 1}, "v": {"amount": 999}, "n": 999});
    assert!(!is_stopped(
        &policies,
        post(body(
            "mutation($input: I) { pay(input: $input) }",
            decoy.clone()
        ))
    ));
    for query in [
        "mutation { pay(input: {amount: 999}) }",
        "mutation($v: I) { pay(input: $v) }",
        "mutation($n: Int) { pay(input: {amount: $n}) }",
        "mutation($d: I = {amount: 999}) { pay(input: $d) }",
    ] {
        assert!(
            is_stopped(&policies, post(body(query, decoy.clone()))),
            "{query}"
        );
        assert!(
            is_stopped(&policies, post(body(query, decoy.to_string().into()))),
            "{query}"
        );
    }
    let sent = keyed(
        &policies,
        body("mutation($v: I) { create(input: $v) }", json!({"v": {}})),
    );
    assert_eq!(sent.unwrap()["variables"], json!({"v": {"id": "KEY"}}));
    for query in [
        "mutation { create(input: {}) }",
        "mutation($d: I = {a: 1}) { create(input: $d) }",
        "mutation($v: I) { a: create(input: $v) b: create(input: $v) }",
    ] {
        assert_eq!(
            keyed(&policies, body(query, json!({"v": {}}))),
            None,
            "{query}"
        );
    }
}

#[test]
fn the_messages_of_a_batch_share_one_limit_on_their_expansion() {
    let query = format!("{{ get(x: [{}]) }}", "$v ".repeat(40));
    let message = json!({"query": query, "variables": {"v": "x".repeat(1 << 20)}});
    let batch = |count| outcome(&graphql(), &post(json!(vec![&message; count])));
    assert_eq!([1, 2].map(batch), ["none", "blocked"]);
}

/// Comparing each variable with each argument would take minutes.
#[test]
fn a_field_with_very_many_variables_is_read() {
    let arguments: String = (0..45_000).map(|n| format!("a{n}: $v{n} ")).collect();
    let variables = Value::from_iter((0..200_000).map(|n| (format!("v{n}"), n)));
    let body = json!({"query": format!("{{ get({arguments}) }}"), "variables": variables});
    let scope = scope(&graphql(), post(body));
    let seen = &scope.body().unwrap()["variables"];
    assert_eq!([&seen["a7"], &seen["v7"]], [&json!(7), &Value::Null]);
}

const ROUTES: [&str; 6] = [
    "/a/b",
    "/a/{x}.b",
    "/{x}/a",
    "/a{x}",
    "/a/{*rest}",
    "/{x}/{y}/b",
];

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn the_index_finds_the_tools_whose_patterns_fit(path in soup(&["/", "/a", "/b", "a", "A", ".b", ".B", "%61", "/.."], 5)) {
        static POLICIES: LazyLock<Policies> = LazyLock::new(|| {
            let tools = ROUTES.map(|route| format!("name: '{route}', match: {{host: api.test, path: '{route}'}}, class: irreversible"));
            load(&file(&tools.each_ref().map(String::as_str)))
        });
        let request = request(&format!("POST https://api.test/{path}"), &[], "");
        let candidates = POLICIES.candidates(&request.target, &request.head);
        let found: Vec<_> = candidates.iter().map(|tool| &*tool.name).collect();
        let fits = |route: &&str| matcher::Route::parse(route).unwrap().capture(request.path()).is_some();
        prop_assert_eq!(found, ROUTES.into_iter().filter(fits).collect::<Vec<_>>());
    }
}
