//! The key that the provider sees.

use super::*;
use crate::support::{Gate, Step};

const SDK_KEYS: [&str; 3] = [
    "6f1c2f0e-52b7-4c59-9d0a-7a3a1f6a0001",
    "6f1c2f0e-52b7-4c59-9d0a-7a3a1f6a0002",
    "stripe-node-retry-6f1c2f0e-52b7-4c59-9d0a-7a3a1f6a0003",
];

fn keyed(w: &World, key: &str) -> Call {
    w.write().header("idempotency-key", key)
}

#[tokio::test]
async fn a_key_that_an_sdk_minted_is_not_a_choice() {
    let w = World::new(&[KEYED]).await;
    keyed(&w, SDK_KEYS[0]).send().await.assert(201, "executed");
    for key in &SDK_KEYS[1..] {
        keyed(&w, key)
            .send()
            .await
            .assert(422, "reconciled")
            .says(ALREADY);
    }
    // The same key again is the SDK's own retry, which wants the answer.
    keyed(&w, SDK_KEYS[0])
        .send()
        .await
        .assert(201, "reconciled");
    assert_eq!(w.keys(), SDK_KEYS[..1]);
}

#[tokio::test]
async fn a_rerun_continues_an_unknown_under_its_first_key() {
    let w = World::new(&[KEYED]).await;
    w.provider.script([Step::lose_reply()]);
    keyed(&w, SDK_KEYS[0]).send().await.assert(504, "unknown");
    assert_eq!(keyed(&w, SDK_KEYS[1]).send().await.json()["id"], "obj_1");
    keyed(&w, SDK_KEYS[1])
        .send()
        .await
        .assert(201, "reconciled");
    assert_eq!(w.keys(), [SDK_KEYS[0]; 2]);
}

#[tokio::test]
async fn listing_the_key_in_connection_does_not_remove_it() {
    let w = World::new(&[KEYED]).await;
    w.provider.script([Step::lose_reply()]);
    let call = || keyed(&w, "refund-1").header("connection", "keep-alive, Idempotency-KEY");
    call().send().await.assert(504, "unknown");
    assert_eq!(call().send().await.json()["id"], "obj_1");
    assert_eq!(w.keys(), ["refund-1"; 2]);
}

#[tokio::test]
async fn a_key_need_not_be_ascii() {
    let w = World::new(&[KEYED]).await;
    keyed(&w, "café-1").send().await.assert(201, "executed");
    keyed(&w, "café-1").send().await.assert(201, "reconciled");
    w.assert_sent(1, 1);
    let sent = &w.provider.writes()[0].headers["idempotency-key"];
    assert_eq!(sent.as_bytes(), "café-1".as_bytes());
}

#[tokio::test]
async fn keys_that_the_caller_chose_are_forwarded_and_name_operations() {
    let w = World::new(&[KEYED]).await;
    keyed(&w, "refund-1").send().await.assert(201, "executed");
    keyed(&w, "refund-2").send().await.assert(201, "executed");
    keyed(&w, "refund-1")
        .send()
        .await
        .assert(201, "reconciled")
        .says("obj_1");
    let changed = keyed(&w, "refund-1")
        .json(json!({"order": "o1", "amount": 6}))
        .send()
        .await;
    assert!(
        !changed
            .assert(403, "blocked")
            .says("amount")
            .text()
            .contains("obj_1")
    );
    assert_eq!(w.keys(), ["refund-1", "refund-2"]);
}

#[tokio::test]
async fn a_policy_can_trust_every_key() {
    let place = "idempotency: {header: Idempotency-Key, ttl: 24h, caller_keys: trust}";
    let w = World::new(&["class: idempotent", place]).await;
    for key in SDK_KEYS {
        keyed(&w, key).send().await.assert(201, "executed");
    }
    assert_eq!(w.keys(), SDK_KEYS);
}

#[tokio::test]
async fn a_derived_key_belongs_to_one_tool_and_one_account() {
    let other = tool("acme.refund", "method: POST, path: /refunds", &[KEYED]);
    let w = World::with(&policy_of("", &[things(&[KEYED]), other]), &[]).await;
    w.named("order-1").send().await.assert(201, "executed");
    w.named("order-1")
        .bearer("sk_second_account")
        .send()
        .await
        .assert(201, "executed");
    let refund = w
        .proxy
        .post("https://api.test/refunds")
        .bearer("sk_first_account")
        .json("{}");
    refund
        .header("onceward-key", "order-1")
        .send()
        .await
        .assert(201, "executed");

    let keys: std::collections::HashSet<_> = w.keys().into_iter().collect();
    assert_eq!(keys.len(), 3);
    for key in keys {
        assert_eq!(uuid::Uuid::parse_str(&key).unwrap().get_version_num(), 4);
    }
}

#[tokio::test]
async fn a_lost_journal_derives_the_same_key_from_the_same_secret() {
    let provider = Provider::start();
    for _ in 0..2 {
        let setup = Setup::new(&policy(&[KEYED])).args(&["--secret-file", "secret"]);
        std::fs::write(setup.path("secret"), sha256("shared")).unwrap();
        let proxy = setup.map("api.test", provider.addr).start().await;
        let call = proxy
            .post(URL)
            .json("{}")
            .header("idempotency-key", SDK_KEYS[0]);
        call.header("onceward-key", "k")
            .send()
            .await
            .assert(201, "executed");
    }
    assert_eq!((provider.writes().len(), provider.effects()), (2, 1));
    assert_ne!(
        provider.writes()[0].header("idempotency-key"),
        Some(SDK_KEYS[0])
    );
}

#[tokio::test]
async fn the_key_changes_after_a_rejection_and_after_nothing_else() {
    let w = World::new(&[KEYED]).await;
    w.provider.script([
        Step::refuse(402),
        Step::refuse(429),
        Step::refuse(500),
        Step::ok(),
    ]);
    for status in [402, 429, 504, 201] {
        assert_eq!(w.named("k").send().await.status, status);
    }
    let keys = w.keys();
    assert_ne!(keys[0], keys[1]);
    assert_eq!([&keys[2], &keys[3]], [&keys[1]; 2]);
}

#[tokio::test]
async fn a_key_in_use_is_waited_for() {
    let retry = "retry: {attempts: 10, backoff: {initial: 200ms, max: 1s}}";
    let w = World::new(&[KEYED, retry, "timeout: 1s"]).await;
    let gate = Gate::default();
    w.provider.script([Step::ok().hold_effect(&gate)]);
    let pending = w.write().begin().await;
    w.provider.received(2).await;
    gate.open();
    pending.answer().await.assert(201, "executed");
    assert_eq!(w.provider.effects(), 1);
    assert!(w.keys().iter().all(|key| *key == w.keys()[0]));
}

#[tokio::test]
async fn a_key_in_the_body_leaves_the_other_bytes_alone() {
    let place = "idempotency: {body: /nonce, ttl: 1h, set: {/enforce: true}}";
    let w = World::new(&["class: idempotent", place, RETRY]).await;
    w.provider.script([Step::lose_request()]);
    let answer = w
        .post(r#"{"z": 1.50,  "a": 18446744073709551617}"#)
        .send()
        .await;
    answer.assert(201, "executed");
    let writes = w.provider.writes();
    assert_eq!(writes[0].body, writes[1].body);
    let sent = String::from_utf8_lossy(&writes[0].body);
    assert!(
        sent.contains(r#""z": 1.50,  "a": 18446744073709551617"#),
        "{sent}"
    );
    assert_eq!(writes[0].json()["enforce"], true);
    assert_eq!(
        writes[0].json()["nonce"],
        w.proxy.proof(answer.id()).await["idempotency_key"]
    );
}

#[tokio::test]
async fn a_call_whose_key_has_no_place_is_irreversible() {
    let w = World::new(&[
        "class: idempotent",
        "idempotency: {body: /nonce, ttl: 1h}",
        RETRY,
    ])
    .await;
    w.provider.script([Step::lose_reply()]);
    let call = w
        .write()
        .header("content-type", "text/plain")
        .body("no fields here");
    let answer = call.send().await;
    assert_eq!(
        w.proxy.proof(answer.assert(504, "unknown").id()).await["class"],
        "irreversible"
    );
    call.send().await.assert(504, "unknown");
    w.assert_sent(1, 1);
}

const SHORT_LIVED: &str = "class: idempotent\nidempotency: {header: Idempotency-Key, ttl: 1s}";

#[tokio::test]
async fn past_its_ttl_a_key_is_not_sent_again_whatever_is_reloaded() {
    let w = World::new(&[SHORT_LIVED]).await;
    w.provider.script([Step::lose_reply()]);
    w.write().send().await.assert(504, "unknown");
    w.reload(&policy(&[KEYED, RETRY])).await;
    let_pass(1100).await;
    w.write().send().await.assert(504, "unknown");
    w.assert_sent(1, 1);
}

#[tokio::test]
async fn past_its_ttl_a_keyed_write_is_looked_up() {
    let mut w = World::new(&[SHORT_LIVED, LOOKUP]).await;
    let gate = Gate::default();
    w.provider.script([Step::lose_reply().hold_reply(&gate)]);
    let _first = w.write().begin().await;
    w.provider.received(1).await;
    w.proxy.restart().await;
    let_pass(1100).await;
    w.write()
        .send()
        .await
        .assert(201, "reconciled")
        .says("obj_1");
    w.assert_sent(1, 1);
}
