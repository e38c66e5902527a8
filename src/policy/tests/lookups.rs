use std::sync::LazyLock;

use proptest::prelude::*;

use super::*;
use crate::message::Outgoing;
use crate::message::tests::properties::{seeded, soup, text};

fn checkable(reconcile: &str) -> Policies {
    tool(&format!(
        "class: write-once-checkable, reconcile: {{{reconcile}}}"
    ))
}

fn ask(scope: &Scope) -> Result<http::Request<bytes::Bytes>, EvalError> {
    scope
        .tool()
        .reconcile
        .as_ref()
        .unwrap()
        .probe
        .request(scope, &extra(None))
}

/// The page, in a few words.
fn read(scope: &Scope, reply: Reply) -> String {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    match scope.tool().reconcile.as_ref().unwrap().read(
        scope,
        &extra(Some(&reply)),
        &ask(scope).unwrap(),
    ) {
        Page::Found(Some(answer)) => format!("{} {}", answer.status.as_u16(), text(&answer.bytes)),
        Page::Found(None) => "found".into(),
        Page::Next(next) => format!("next {}{}", next.uri(), text(next.body())),
        Page::End => "end".into(),
        Page::Inconclusive(_) => "inconclusive".into(),
    }
}

#[test]
fn responses_mean_what_the_rules_and_defaults_say() {
    let policies = tool(
        "class: irreversible, responses: [\
        {when: 'response.status == 403 && has(response.body.reset)', means: rate-limit, wait: 'timestamp(response.body.reset)'}, \
        {when: \"response.body.?error == 'declined'\", means: rejected, final: true, retry: false}]",
    );
    let scope = scope(&policies, post(json!({})));
    let judge = |reply: Reply, keyed| scope.tool().judge(&scope, &extra(Some(&reply)), keyed);
    for (status, body, keyed, means) in [
        (201, "", false, Means::Applied),
        (303, "", false, Means::Applied),
        (307, "", false, Means::Rejected),
        (403, "<html>", false, Means::Rejected),
        (408, "", false, Means::Unknown),
        (409, "", false, Means::Rejected),
        (409, "", true, Means::Unknown),
        (503, "", false, Means::Unknown),
        (200, r#"{"error":"decl"#, false, Means::Unknown),
        (400, r#"{"error":5}"#, false, Means::Unknown),
        (429, r#"{"error":5}"#, false, Means::RateLimit),
    ] {
        assert_eq!(
            judge(reply(status, &[], body), keyed).means,
            means,
            "{status} {body}"
        );
    }
    let declined = judge(reply(200, &[], r#"{"error":"declined"}"#), true);
    assert_eq!(
        declined,
        Judgement {
            means: Means::Rejected,
            wait: None,
            retry: false,
            is_final: true
        }
    );
    assert_eq!(
        judge(
            reply(403, &["retry-after: 3"], r#"{"reset":1800000009}"#),
            false
        )
        .wait,
        Some(Duration::from_secs(9))
    );
    for (value, millis) in [
        ("2", Some(2000)),
        ("0.493", Some(493)),
        ("Fri, 15 Jan 2027 08:00:02 GMT", Some(2000)),
        ("Fri, 15 Jan 2027 07:00:00 GMT", None),
        ("-3", None),
        ("soon", None),
        ("NaN", None),
        ("1e30", Some(units::MAX_DURATION.as_millis())),
    ] {
        let wait = judge(reply(429, &[&format!("retry-after: {value}")], ""), false).wait;
        assert_eq!(wait.map(|wait| wait.as_millis()), millis, "{value}");
    }
    assert!(scope.tool().reads_response_body());
    assert!(
        !tool("class: irreversible, responses: {when: response.status == 1, means: unknown}")
            .tools()[0]
            .reads_response_body()
    );
}

#[test]
fn keys_have_the_shape_asked_for() {
    assert_eq!(
        KeyFormat::Uuid.render([0; 16]),
        "00000000-0000-4000-8000-000000000000"
    );
    assert_eq!(
        KeyFormat::Base36.render([255; 16]),
        "f5lxx1zz5pnorynqglhzmsp33"
    );
    let policies = tool(
        "class: idempotent, idempotency: {body: /nonce, ttl: 1m, set: {/enforce: true}, when: '!has(body.skip)'}",
    );
    let keyed = |body| {
        let scope = scope(&policies, post(body));
        let mut outgoing = Outgoing::from(&**scope.request());
        let placed = scope
            .tool()
            .idempotency
            .as_ref()
            .unwrap()
            .place(&scope, "KEY", &mut outgoing);
        placed.ok().map(|()| outgoing.finish().into_body())
    };
    assert_eq!(
        keyed(json!({"nonce": 5})).unwrap(),
        r#"{"nonce":"KEY","enforce":true}"#
    );
    assert_eq!(
        [json!({"enforce": false}), json!({"skip": 1})].map(keyed),
        [None, None]
    );
}

#[test]
fn a_mark_never_overwrites() {
    for (mark, body, expected) in [
        ("body: /ref", json!({}), Some(json!({"ref": "KEY"}))),
        ("body: /ref", json!({"ref": "mine"}), None),
        (
            "body: /t, append: ' [${op.key}]'",
            json!({"t": "hi"}),
            Some(json!({"t": "hi [KEY]"})),
        ),
        (
            "body: /t, append: ' [${op.key}]'",
            json!({"t": null}),
            Some(json!({"t": "[KEY]"})),
        ),
        ("body: /t, append: ' [${op.key}]'", json!({"t": 1}), None),
        (
            "body: /m, value: {id: '${op.key}', n: '${1}'}",
            json!({}),
            Some(json!({"m": {"id": "KEY", "n": 1}})),
        ),
        (
            "body: /tags/-",
            json!({"tags": ["a"]}),
            Some(json!({"tags": ["a", "KEY"]})),
        ),
        ("body: /ref, when: body.ok", json!({}), None),
    ] {
        let scope = scope(
            &checkable(&format!(
                "mark: {{{mark}}}, get: '/${{op.key}}', found: 'true'"
            )),
            post(body),
        );
        let mut outgoing = Outgoing::from(&**scope.request());
        let placed = scope
            .tool()
            .reconcile
            .as_ref()
            .unwrap()
            .mark
            .as_ref()
            .unwrap()
            .place(&scope, "KEY", &mut outgoing);
        assert_eq!(
            placed
                .ok()
                .map(|()| serde_json::from_slice(outgoing.finish().body()).unwrap()),
            expected,
            "{mark}"
        );
    }
}

#[test]
fn a_lookup_has_the_calls_credentials_and_nothing_of_the_write() {
    let policies = tool(
        "class: idempotent, idempotency: {header: Request-Id, ttl: 1h}, credential: query.org, reconcile: \
        {get: '/p/${path.id}?a=${body.?gone}&q=in:sent ${body.q}', headers: {x-t: 't ${body.q}', x-no: '${body.?gone}'}, found: 'true'}",
    );
    let headers = [
        FORM,
        "authorization: Bearer t",
        "api-version: 3",
        "request-id: 1",
        "if-match: x",
        "x-http-method-override: PUT",
    ];
    let asked = ask(&scope(
        &policies,
        request(
            "POST https://api.test/p/a%2Fb?key=k&org=o&dry=1",
            &headers,
            "q=x%26y",
        ),
    ))
    .unwrap();
    assert_eq!(
        (asked.method().as_str(), asked.uri().to_string().as_str()),
        ("GET", "/p/a%2Fb?q=in:sent%20x%26y&key=k&org=o")
    );
    assert_eq!(
        *asked.headers(),
        header_map(&[
            "authorization: Bearer t",
            "api-version: 3",
            "cache-control: no-cache",
            "x-t: t x&y"
        ])
    );
}

#[test]
fn only_a_page_that_was_understood_counts_towards_absent() {
    let paged = |next: &str| {
        let found = "response.body.?items.orValue([]).filter(t, t.?ref == op.key)";
        let fields = format!(
            "mark: {{body: /ref}}, get: '/l?after=0&n=9', found: '{found}', status: 201, {next}"
        );
        scope(&checkable(&fields), post(json!({})))
    };
    let link = |url| {
        format!(
            "link: <https://api.test/first>; rel=\"prev\", <{url}>; title=\"x\"; rel=\"last next\""
        )
    };
    let cursor = "next: {query: after, value: 'response.body.?cursor'}";
    let while_more =
        "next: {query: after, value: 'response.body.?cursor', while: response.body.more}";
    for (next, reply, expected) in [
        (
            "",
            reply(200, &[], r#"{"items":[{},{"ref":"KEY"}]}"#),
            r#"201 {"ref":"KEY"}"#,
        ),
        (
            "answer: '{\"id\": item.ref}'",
            reply(200, &[], r#"{"items":[{"ref":"KEY"}]}"#),
            r#"201 {"id":"KEY"}"#,
        ),
        (
            "answer: item.gone",
            reply(200, &[], r#"{"items":[{"ref":"KEY"}]}"#),
            "found",
        ),
        ("", reply(200, &[], "{}"), "inconclusive"),
        ("next: none", reply(200, &[], "{}"), "end"),
        (
            "next: none",
            reply(200, &[&link("/2")], "{}"),
            "inconclusive",
        ),
        ("next: none", reply(404, &[], "{}"), "inconclusive"),
        (
            "next: none",
            reply(200, &[], "<html>Sign in</html>"),
            "inconclusive",
        ),
        (
            "next: none",
            reply(200, &[], r#"{"items":["#),
            "inconclusive",
        ),
        (
            "next: none",
            reply(200, &[], r#"{"errors":[{}]}"#),
            "inconclusive",
        ),
        ("next: link", reply(200, &[], "{}"), "end"),
        (
            "next: link",
            reply(200, &[&link("https://API.test:443/l?p=2,3")], "{}"),
            "next /l?p=2,3",
        ),
        (
            "next: link",
            reply(200, &[&link("?p=2")], "{}"),
            "next /l?p=2",
        ),
        (
            "next: link",
            reply(200, &[&link("//other.test/l")], "{}"),
            "inconclusive",
        ),
        (
            "next: link",
            reply(200, &[&link("http://api.test/l")], "{}"),
            "inconclusive",
        ),
        (
            "next: link",
            reply(200, &[&link("/l?after=0&n=9")], "{}"),
            "inconclusive",
        ),
        (
            cursor,
            reply(200, &[], r#"{"cursor":"a&b"}"#),
            "next /l?n=9&after=a%26b",
        ),
        (cursor, reply(200, &[], r#"{"cursor":""}"#), "end"),
        (
            while_more,
            reply(200, &[], r#"{"more":false,"cursor":"a"}"#),
            "end",
        ),
        (
            while_more,
            reply(200, &[], r#"{"more":true}"#),
            "inconclusive",
        ),
        (while_more, reply(200, &[], "{}"), "inconclusive"),
        (
            "next: {url: response.body.next}",
            reply(200, &[], r#"{"next":"/l/2"}"#),
            "next /l/2",
        ),
    ] {
        assert_eq!(
            read(&paged(next), reply.clone()),
            expected,
            "{next} {reply:?}"
        );
    }
    let by_id = scope(
        &checkable("get: /x, found: response.status == 200, next: none"),
        post(json!({})),
    );
    assert_eq!(
        [200, 404, 403].map(|status| read(&by_id, reply(status, &[], "{}"))),
        ["found", "end", "inconclusive"]
    );
    let whole = scope(&checkable("get: /x, found: response.body"), post(json!({})));
    assert_eq!(read(&whole, reply(200, &[], "")), "inconclusive");
}

#[test]
fn an_mcp_tool_is_judged_and_looked_up_in_json_rpc() {
    let policies = load(&file(&[
        "name: t, match: {host: api.test, mcp_tool: send}, class: write-once-checkable, reconcile: \
        {call: {tool: find, arguments: {to: '${body.to}'}}, found: response.body.result.items, next: {body: /at, value: 'response.body.result.?at'}}",
    ]));
    let params =
        json!({"name": "send", "arguments": {"to": 5}, "_meta": {"progressToken": 1, "v": 2}});
    let call = json!({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params});
    let scope = scope(
        &policies,
        request(
            "POST https://api.test/mcp",
            &[
                "mcp-method: tools/call",
                "mcp-name: send",
                "mcp-param-to: 5",
            ],
            call.to_string(),
        ),
    );
    for (status, message, means) in [
        (200, json!({"id": 7, "result": {}}), Means::Applied),
        (
            200,
            json!({"id": 7, "result": {"isError": true}}),
            Means::Unknown,
        ),
        (
            200,
            json!({"id": 7, "result": {"resultType": "input_required"}}),
            Means::Interim,
        ),
        (
            200,
            json!({"id": 7, "error": {"code": -32602}}),
            Means::Rejected,
        ),
        (
            400,
            json!({"id": 7, "error": {"code": -32603}}),
            Means::Unknown,
        ),
        (200, json!({"id": 8, "result": {}}), Means::Unknown),
        (401, json!({}), Means::Rejected),
    ] {
        assert_eq!(
            scope
                .tool()
                .judge(&scope, &extra(Some(&reply(status, &[], &message))), false)
                .means,
            means,
            "{message}"
        );
    }
    let asked = ask(&scope).unwrap();
    assert!(asked.headers()["mcp-name"] == "find" && !asked.headers().contains_key("mcp-param-to"));
    let sent: Value = serde_json::from_slice(asked.body()).unwrap();
    assert_eq!(
        sent["params"],
        json!({"name": "find", "arguments": {"to": 5}, "_meta": {"v": 2}})
    );
    let stream = |result| {
        let events = format!(
            "data: {}\n\ndata: {}\n\n",
            json!({"method": "notifications/progress"}),
            json!({"id": "x", "result": result})
        );
        read(
            &scope,
            reply(200, &["content-type: text/event-stream"], events),
        )
    };
    let answer: Value = serde_json::from_str(&stream(json!({"items": [{"a": 1}]}))[4..]).unwrap();
    assert_eq!(
        (&answer["id"], &answer["result"]["structuredContent"]),
        (&json!(7), &json!({"a": 1}))
    );
    assert!(stream(json!({"items": [], "at": 2})).contains(r#""arguments":{"to":5,"at":2}"#));
    assert_eq!(stream(json!({"items": []})), "end");
    assert_eq!(
        stream(json!({"items": [], "isError": true})),
        "inconclusive"
    );
}

#[test]
fn an_unmet_precondition_shows_just_what_it_read() {
    let policies = tool(
        "class: irreversible, redact: body.pin, preconditions: \
        {get: /x, expect: 'response.body.state == body.state && body.pin != headers.authorization && response.body.pin != null', message: moved}",
    );
    let scope = scope(&policies, post(json!({"state": "open", "pin": "1234"})));
    let check = |reply: Reply| scope.tool().preconditions[0].check(&scope, &extra(Some(&reply)));
    let unmet = check(reply(
        200,
        &[],
        r#"{"state":"closed","other":1,"pin":"1234"}"#,
    ))
    .unwrap()
    .unwrap();
    assert_eq!(unmet.message, "moved");
    assert_eq!(
        unmet.found,
        json!({"response.body.state": "closed", "response.body.pin": "[redacted]", "body.state": "open", "body.pin": "[redacted]"})
    );
    assert!(check(reply(500, &[], r#"{"state":"closed"}"#)).is_err());
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_value_stays_data_in_every_place(value in prop_oneof![text(), soup(&["/", ".", "?", "&", "#", "%", "=", "\"", "${", " ", "+", "\\"], 5)]) {
        static POLICIES: LazyLock<Policies> = LazyLock::new(|| {
            checkable("post: {path: '/a/${body.v}/b?q=${body.v}&z=1', json: {t: '$${x} ${body.v}'}}, found: 'true'")
        });
        let Ok(asked) = ask(&scope(&POLICIES, post(json!({"v": value})))) else {
            prop_assert!(value.is_empty() || value.split(['/', '\\']).any(|step| step == "." || step == ".."));
            return Ok(());
        };
        let seen = request(&format!("POST https://api.test{}", asked.uri()), &[], asked.body());
        let captures = matcher::Route::parse("/a/{v}/b").unwrap().capture(seen.path());
        prop_assert_eq!(captures, Some(vec![("v".to_owned(), value.clone())]));
        prop_assert_eq!(seen.nested_query(), Some(json!({"q": value, "z": "1"})));
        prop_assert_eq!(seen.content().unwrap().data(), Some(&json!({"t": format!("${{x}} {value}")})));
    }

    #[test]
    fn any_template_parses_or_is_refused(source in soup(&["${", "$", "{", "}", "'", "\"", "\\", "é", "?", "&", "a", "/"], 10)) {
        let parsed = template::Url::parse(&format!("/p{source}"), &mut |source| Ok(Expr::new(source)));
        prop_assert!(parsed.is_ok() || source.contains('{'), "{source}");
    }
}

#[test]
fn a_key_that_is_not_ascii_is_sent_again_byte_for_byte() {
    let policies = tool("class: idempotent, idempotency: {header: Key, ttl: 1h}");
    let sent: [&[u8]; 4] = [
        b"caf\xE9",
        b"caf\xE8",
        "café".as_bytes(),
        "\u{FFFD}caf%E9".as_bytes(),
    ];
    for bytes in sent {
        let mut request = post(json!({}));
        let header = http::HeaderValue::from_bytes(bytes).unwrap();
        request.head.headers.insert("key", header);
        let (first, repeat) = (scope(&policies, request), scope(&policies, post(json!({}))));
        let idempotency = first.tool().idempotency.as_ref().unwrap();
        let key = idempotency.sent(&first).unwrap();
        let mut outgoing = Outgoing::from(&**repeat.request());
        idempotency.place(&repeat, &key, &mut outgoing).unwrap();
        assert_eq!(outgoing.finish().headers()["key"].as_bytes(), bytes);
    }
}

#[test]
fn graphql_variables_mean_the_same_as_text() {
    let policies = load(&file(&[
        "name: t, match: {host: api.test, graphql: pay}, class: irreversible",
    ]));
    let variables = json!({"v": {"$serde_json::private::RawValue": "1"}, "w": 2});
    for given in [variables.clone(), variables.to_string().into()] {
        let body = json!({"query": "mutation { pay { a(v: $v, w: $w) } }", "variables": given});
        let scope = scope(&policies, post(body));
        assert_eq!(scope.body().unwrap()["variables"], variables);
    }
}
