use std::sync::Arc;
use std::time::SystemTime;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::message::tests::properties::seeded;
use crate::message::{Request, Scheme, Target};
use crate::policy::{Caller, Policies, Scope, Selection};
use crate::state::Secret;

const POLICY: &str = "
version: 1
tools:
  - name: pay
    match: {host: api.test, method: POST, path: /pay}
    class: idempotent
    idempotency: {header: Idempotency-Key, ttl: 24h}
    dedupe: {by: [body.order], ignore: [body.sent_at]}
    redact: [body.note]
    credential: [body.login]
";

fn call(query: &str, headers: &[(&str, &str)], body: &str) -> Call {
    thread_local!(static POLICIES: Policies = Policies::parse("policy", POLICY).unwrap());
    let mut builder = http::Request::post(format!("/pay{query}"));
    for (name, value) in headers {
        builder = builder.header(*name, *value);
    }
    let (head, ()) = builder
        .header("content-type", "application/json")
        .body(())
        .unwrap()
        .into_parts();
    let target = Target::new(Scheme::Https, &"api.test".parse().unwrap()).unwrap();
    let request = Request::new(target, head, body.to_owned().into());
    let selection = POLICIES.with(|policies| {
        policies
            .candidates(&request.target, &request.head)
            .select(&request, &Caller::default())
    });
    let Selection::Tool(matched) = selection else {
        panic!("{selection:?}")
    };
    let scope = Scope::new(Arc::new(request), matched, Caller::default());
    let keyring = Keyring::new(&Secret::new(&"s".repeat(32)).unwrap());
    Call::of(&scope, None, &keyring, SystemTime::UNIX_EPOCH)
}

const BEARER: (&str, &str) = ("authorization", "Bearer sk_live_123456789");

/// Stored records are found by these, and providers know these keys. If this fails, the change
/// would make every earlier operation new: it needs a new journal format and a migration.
#[test]
fn the_digests_and_keys_of_format_1_never_change() {
    let named = call(
        "?b=2&a=1",
        &[BEARER, ("stripe-account", "acct_1")],
        r#"{"order":7,"sent_at":1}"#,
    );
    let minted = ("idempotency-key", "6f1c2a9e-0b57-4d0e-9c11-2f4b8d7a3e65");
    let inferred = call("", &[BEARER, minted], r#"{"x":[1.5,null,true,{"é":"y"}]}"#);
    let keys = |call: &Call| Vec::from_iter(call.keys.all().map(|key| hex::encode(&key.0[..4])));
    assert_eq!(keys(&named), ["b363c444", "c2ebc01f", "1e695a3f"]);
    assert_eq!(
        named.key.key(1).unwrap().0,
        "7e2e4171-2331-4256-a046-10f1284ae105"
    );
    assert_eq!(keys(&inferred), ["720f9fa1", "f928692a", "28a6f0df"]);
}

#[test]
fn a_signature_that_changes_does_not_change_the_account_or_open_its_answers() {
    let signed = |id: &str, signature: &str| {
        let header =
            format!("AWS4-HMAC-SHA256 Credential={id}/20270102/eu/sqs, Signature={signature}");
        let token = uuid::Builder::from_random_bytes(rand::random())
            .into_uuid()
            .to_string();
        call(
            "",
            &[("authorization", &header)],
            &json!({"ClientToken": token}).to_string(),
        )
    };
    let (first, again, other) = (
        signed("AKIA1", "aa"),
        signed("AKIA1", "bb"),
        signed("AKIA2", "aa"),
    );
    assert_eq!(first.keys.identity, again.keys.identity);
    assert_ne!(first.identity.credential, again.identity.credential);
    assert_ne!(first.keys.identity, other.keys.identity);
}

#[test]
fn only_cookies_that_may_name_the_caller_select_the_account() {
    let account = |cookies| {
        call("", &[BEARER, ("cookie", cookies)], "{}")
            .identity
            .account
    };
    let incidental = "__cf_bm=a; AWSALB=b;atlassian.xsrf.token=c";
    assert_eq!(
        account(incidental),
        call("", &[BEARER], "{}").identity.account
    );
    assert_eq!(account("sid=1; _cfuvid=a; b=2"), account("sid=1; b=2"));
    assert_ne!(account("__cf_bm=a; sid=1"), account("__cf_bm=a; sid=2"));
}

#[test]
fn the_order_of_a_credentials_members_does_not_change_the_account() {
    let account = |login| {
        call("", &[], &format!(r#"{{"login":{login}}}"#))
            .identity
            .account
    };
    assert_eq!(account(r#"{"a":1,"b":2}"#), account(r#"{"b":2,"a":1}"#));
    assert_ne!(account(r#"{"a":1,"b":2}"#), account(r#"{"a":2,"b":1}"#));
}

#[test]
fn a_key_for_an_mcp_server_or_a_proxy_selects_the_account() {
    let account = |name, value| call("", &[(name, value)], "{}").identity.account;
    for name in ["x-mcp-api-key", "x-proxy-token"] {
        assert_ne!(account(name, "one"), account(name, "other"));
    }
    for name in ["mcp-session-id", "mcp-param-key", "proxy-authorization"] {
        assert_eq!(account(name, "one"), account(name, "other"));
    }
}

/// Reading the parent's name, or the body, once for each field would take minutes.
#[test]
fn very_many_fields_are_read() {
    let fields = Value::from_iter((0..100_000).map(|n| (n.to_string(), "12345678")));
    let parent = "a_".repeat(1 << 19);
    let body = json!({"card": {"number": "1"}, parent: fields});
    let params = call("", &[], &body.to_string()).subject.params;
    assert!(params.starts_with(r#"{"card":{"number":"[redacted]"}"#));

    let spelt = |bits: u32| -> String {
        let letters = "clientrequesttoken".chars().enumerate();
        letters
            .map(|(at, c)| {
                if bits >> at & 1 == 1 {
                    c.to_ascii_uppercase()
                } else {
                    c
                }
            })
            .collect()
    };
    let token = "6f1c2a9e-0b57-4d0e-9c11-2f4b8d7a3e65";
    let body = Value::from_iter((0..100_000).map(|bits| (spelt(bits), token)));
    let signed = call("", &[("authorization", "AWS4-HMAC")], &body.to_string());
    assert_eq!(signed.basis, Basis::Content);
}

#[test]
fn secrets_are_hidden_by_name_by_shape_and_wherever_they_are_quoted() {
    let body = json!({
        "amount": 5, "note": "a private remark", "card": {"number": "1", "cvc": 123},
        "memo": "sk_live_123456789 or a private remark", "reference": "4242 4242 4242 4242",
        "cc": 4242424242424242_u64,
    });
    let subject = call(
        "?access_token=abc&page=2&cc=4242424242424242",
        &[BEARER],
        &body.to_string(),
    )
    .subject;
    assert_eq!(
        &*subject.request,
        "POST https://api.test/pay?access_token=[redacted]&page=2&cc=[redacted]"
    );
    let hidden = "[redacted]";
    let expected = json!({
        "amount": 5, "note": hidden, "card": {"number": hidden, "cvc": hidden},
        "memo": "[redacted] or [redacted]", "reference": hidden, "cc": hidden,
    });
    assert_eq!(
        serde_json::from_str::<Value>(&subject.params).unwrap(),
        expected
    );
}

#[test]
fn a_secret_is_hidden_in_a_querys_name_and_when_another_is_part_of_it() {
    let body = json!({"password": "sk_live_123456789-more", "memo": "sk_live_123456789-more"});
    let subject = call("?sk_live_123456789", &[BEARER], &body.to_string()).subject;
    assert_eq!(&*subject.request, "POST https://api.test/pay?[redacted]=");
    assert_eq!(
        &*subject.params,
        r#"{"password":"[redacted]","memo":"[redacted]"}"#
    );
}

#[test]
fn no_name_hides_the_parameters_from_their_reader() {
    for value in ["1", "not JSON"] {
        let body = json!({"amount": 900, "x": {"$serde_json::private::RawValue": value}});
        let params = call("", &[], &body.to_string()).subject.params;
        assert_eq!(
            serde_json::from_str::<Value>(&params).unwrap(),
            json!({"amount": 900, "x": {" $serde_json::private::RawValue": value}})
        );
    }
}

#[test]
fn large_parameters_are_cut_and_stay_json() {
    let body = json!({"text": "é".repeat(50_000), "rows": vec![json!({"a": "b".repeat(100)}); 5000], "last": 1});
    let params = call("", &[], &body.to_string()).subject.params;
    assert!(params.len() < 20 << 10, "{}", params.len());
    assert!(
        serde_json::from_str::<Value>(&params).unwrap()["text"]
            .as_str()
            .unwrap()
            .ends_with("more bytes]")
    );
}

/// Small alphabets, so that near misses such as `["ab"]` and `["a","b"]` do come up.
fn values() -> impl Strategy<Value = Value> {
    let text = prop::sample::select(vec!["", "a", "b", "ab", "1", "\0"]).prop_map(String::from);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (0..2).prop_map(Value::from),
        text.clone().prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 8, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((text.clone(), inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

fn reversed(value: &Value) -> Value {
    match value {
        Value::Object(map) => map
            .iter()
            .rev()
            .map(|(name, value)| (name.clone(), reversed(value)))
            .collect(),
        Value::Array(items) => items.iter().map(reversed).collect(),
        other => other.clone(),
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn two_bodies_are_one_operation_exactly_when_they_are_equal(a in values(), b in values()) {
        let identity = |body: String| call("", &[BEARER], &body).keys.identity;
        let first = identity(json!({"x": a}).to_string());
        prop_assert_eq!(first, identity(format!("{:#}", json!({"sent_at": b, "x": reversed(&a)}))));
        prop_assert_eq!(first == identity(json!({"x": b}).to_string()), a == b);
    }
}
