use proptest::prelude::*;

use super::*;
use crate::message::tests::properties::{seeded, soup};

fn evaluate(source: &str) -> Result<Value, String> {
    let body = json!({"n": 250, "s": "250", "yes": true, "nil": null, "list": [1, 2], "map": {"b": 1, "a": "x"}});
    let headers = [JSON, "authorization: Bearer SECRET", "x-a: 1", "x-a: 2"];
    let request = request(
        "POST https://api.test/p/7?q[a]=1",
        &headers,
        body.to_string(),
    );
    let scope = scope(&tool("class: irreversible"), request);
    let response = reply(201, &["x-id: 9"], r#"{"items":[{"ref":"KEY"},{}]}"#);
    let expr = Expr::new(source);
    let variables = [
        "body", "query", "path", "headers", "method", "agent", "assumed", "now", "op", "response",
    ];
    expr.check(&variables, &["id"])
        .map_err(|fault| format!("load: {fault}"))?;
    Ok(expr.value(&scope, &extra(Some(&response)))?)
}

#[test]
fn expressions_have_what_the_reference_promises() {
    for source in [
        "body.n / 100 == 2 && body.n == 250.0 && int(body.s) == body.n && double(query.q.a) < 1.5",
        "path.id == '7' && method == 'POST' && agent == '' && !has(assumed.x)",
        "headers['x-a'] == '1, 2' && headers[?'x-b'] != 'x' && 'x-a' in headers && !('x-b' in headers)",
        "body.nil == null && body.s != null && body.?gone == null && body.?s == '250'",
        "body.?gone.orValue('') == '' && body.?map.a.hasValue() && body.?gone.or(body.?s).value() == '250'",
        "body.list == [1, 2] && body.map == {'a': 'x', 'b': 1} && 2 in body.list && 'x' in [1, 'x']",
        "size(body.map) == 2 && body.map.a == 'x' && body[body.map.a == 'x' ? 'n' : 's'] == 250",
        "body.list.all(body, body > 0) && body.list.exists_one(n, n == 2) && type(body.s) == string",
        "response.status == 201 && response.headers['x-id'] == '9' && response.text.contains('KEY')",
        "response.body.items.filter(t, t.?ref == op.key).size() == 1 && !op.resent",
        "int(op.first_sent) == 1799999940 && string(now - duration('5m')) == '2027-01-15T07:55:00Z'",
        "timestamp(1700000000) < timestamp('2027-01-01T00:00:00+01:00')",
        "' A,b '.trim().lowerAscii().split(',').join('-').replace('a', 'c').substring(1) == '-b'",
        "body.s.matches('^[0-9]+$') && !matches(body.s, 'x') && body.s.matches(body.s) && '%d'.format([1]) == '1'",
        "[[2], [1, 2]].flatten().distinct().sort().slice(0, 1) == [1]",
        "json.decode(json.encode(body.map)).b == 1 && string(base64.decode(base64.encode(bytes('é')))) == 'é'",
        "cel.bind(n, body.n, math.least(n, 3) == 3 && math.greatest(n, 3) == n)",
    ] {
        assert_eq!(evaluate(source), Ok(json!(true)), "{source}");
    }
    assert_eq!(
        evaluate("[body.?gone, now, duration('1.5s'), b'a']"),
        Ok(json!([null, "2027-01-15T08:00:00Z", 1.5, "YQ=="]))
    );
    assert_eq!(
        evaluate("body.map").unwrap().to_string(),
        r#"{"a":"x","b":1}"#
    );
}

#[test]
fn a_loop_takes_the_keys_of_a_map_in_order() {
    assert_eq!(
        evaluate("body.map(name, name)"),
        Ok(json!(["list", "map", "n", "nil", "s", "yes"]))
    );
    assert_eq!(
        evaluate("{5: 0, 3: 0, 10: 0, 1: 0, 4: 0}.filter(n, n > 1)"),
        Ok(json!([3, 4, 5, 10]))
    );
    assert_eq!(evaluate("[2, 1].map(n, n)"), Ok(json!([2, 1])));
    // Only the keys are passed on, so a loop with a second variable would get the wrong values.
    let pairs = evaluate("body.all(name, value, true)").unwrap_err();
    assert!(pairs.starts_with("load: "), "{pairs}");
}

#[test]
fn comparing_across_types_is_an_error() {
    for source in [
        "body.s == 250",
        "body.s != 250",
        "body.n == '250'",
        "body.yes == 'true'",
        "body.s > 100",
        "body.s in [250]",
        "body.n in ['250']",
        "body.n in {'250': 1}",
        "body.s in {250: 1}",
        "body.?s == 250",
        "body.list == '1'",
        "body.list == ['1', '2']",
        "body.map == {'a': 'x', 'b': '1'}",
        "body.list.exists(n, n == '1')",
    ] {
        assert!(
            evaluate(source)
                .unwrap_err()
                .contains("could not be evaluated"),
            "{source}"
        );
    }
}

#[test]
fn unknown_names_are_found_at_load() {
    for source in [
        "bdy.n",
        "body.s.startswith('2')",
        "sizeof(body)",
        "base64.decod('')",
        "path.name",
        "op.id",
        "response.code",
        "headers['X-A']",
        "body.list.all(a, b > 0)",
        "body.list.all(a, true) && a",
        "body.s.matches('(')",
        "Item{a: 1}",
        "",
    ] {
        assert!(
            evaluate(source).unwrap_err().starts_with("load: "),
            "{source}"
        );
    }
}

#[test]
fn an_error_quotes_no_value() {
    for source in [
        "int(H)",
        "H + 1",
        "H < 1",
        "H == 1",
        "timestamp(H)",
        "json.decode(H)",
        "{'a': 1}[H]",
        "[1][H]",
    ] {
        let error = evaluate(&source.replace('H', "headers.authorization")).unwrap_err();
        assert!(!error.contains("SECRET"), "{error}");
    }
}

#[test]
fn expressions_are_bounded() {
    assert_eq!(
        evaluate(&format!("{}1{}", "-(".repeat(14), ")".repeat(14))),
        Ok(json!(1))
    );
    assert_eq!(evaluate(&["1"; 32].join("+")), Ok(json!(32)));
    assert_eq!(evaluate(&["true"; 500].join("&&")), Ok(json!(true)));
    assert_eq!(
        evaluate(&format!(
            "{}true{}",
            "[1].all(a, ".repeat(12),
            ")".repeat(12)
        )),
        Ok(json!(true))
    );
    for source in [
        "(".repeat(2000),
        ["1"; 2000].join("+"),
        format!("body{}", ".a".repeat(2000)),
        "!".repeat(5000),
    ] {
        assert!(evaluate(&source).unwrap_err().starts_with("load: "));
    }
    let endless = "cel.bind(l, lists.range(2000), l.all(a, l.all(b, true)))";
    assert!(evaluate(endless).unwrap_err().contains("budget"));
}

#[test]
fn a_refusal_names_the_rule_and_the_field() {
    let policies = tool(
        "class: irreversible, deny: {when: body.n > 5, message: too many}, approval: {when: body.n > 2}, \
        schema: {required: [to], properties: {to: {items: {format: email}}, big: {maximum: 9}}}",
    );
    let guard = |body| policies.tools()[0].guard(&scope(&policies, post(body)), now());
    assert_eq!(guard(json!({"to": [], "n": 1})), Ok(()));
    assert_eq!(
        guard(json!({})).unwrap_err(),
        "schema: body: \"to\" is a required property"
    );
    assert_eq!(
        guard(json!({"to": ["SECRET"]})).unwrap_err(),
        "schema: body.to.0: the value is not a \"email\""
    );
    assert_eq!(
        guard(json!({"to": [], "n": 6})).unwrap_err(),
        "too many (deny rule `body.n > 5`)"
    );
    assert!(
        guard(json!({"to": []}))
            .unwrap_err()
            .contains("there is no field `n`")
    );
    let huge = request(
        "POST https://api.test/p/7",
        &[],
        r#"{"to":[],"n":1,"big":123456789012345678901234567890}"#,
    );
    assert!(
        policies.tools()[0]
            .guard(&scope(&policies, huge), now())
            .unwrap_err()
            .contains("body.big")
    );
    let approval = |n| {
        policies.tools()[0]
            .needs_approval(&scope(&policies, post(json!({"n": n}))), now())
            .ok()
    };
    assert_eq!(
        [json!(2), json!(3), json!("3")].map(approval),
        [Some(false), Some(true), None]
    );
}

#[test]
fn a_missing_business_key_names_nothing() {
    let policies = tool("class: irreversible, dedupe: {by: [path.id, 'body.?order']}");
    let values = |body: &str| {
        let scope = scope(&policies, request("POST https://api.test/p/7", &[], body));
        scope.tool().dedupe.values(&scope, now())
    };
    assert_eq!(values(r#"{"order":1}"#), Some(vec![json!("7"), json!(1)]));
    assert_eq!(
        ["{}", r#"{"order":""}"#, "text"].map(values),
        [None, None, None]
    );
    assert_ne!(
        values(r#"{"order":100000000000000000000001}"#),
        values(r#"{"order":100000000000000000000002}"#)
    );
}

#[test]
fn fields_are_removed_and_replaced() {
    let mut body = json!({"cards": [{"n": 1}, {"n": 2}, 3], "a.b": 4});
    Field::parse("body.cards[*].n")
        .unwrap()
        .edit(&mut body, |value| *value = json!("x"));
    assert_eq!(Field::parse("/a.b").unwrap().remove(&mut body), [json!(4)]);
    assert_eq!(body, json!({"cards": [{"n": "x"}, {"n": "x"}, 3]}));
    assert_eq!(
        Field::parse("headers['X-Key']").unwrap().to_string(),
        "headers.x-key"
    );
    assert_eq!(
        Field::parse("query.a[b]").unwrap(),
        Field::Query("a[b]".into())
    );
    assert!(Field::parse("ssn").is_err());
}

const PIECES: &[&str] = &[
    "body",
    ".n",
    ".?s",
    ".list",
    "[0]",
    "[?'a']",
    "now",
    "1",
    "-",
    "'é'",
    "null",
    " == ",
    " in ",
    " + ",
    " / ",
    " || ",
    "!",
    "(",
    ")",
    "[",
    "]",
    ",",
    "int(",
    "has(",
    ".map(x, x",
    ".substring(",
    "9223372036854775807",
    " ? ",
    " : ",
];

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn any_expression_gives_one_result_and_no_panic(source in soup(PIECES, 7)) {
        let result = evaluate(&source);
        prop_assert_ne!(&result, &Err("load: the expression could not be compiled".into()));
        prop_assert_eq!(result.is_ok(), evaluate(&source).is_ok());
    }
}
