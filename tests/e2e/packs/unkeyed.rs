//! Packs with neither key nor lookup: a write goes out once, unchanged.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use serde_json::json;

use super::Stage;
use crate::support::{Provider, Setup, Step, reply};

async fn sends_once(url: &str) -> Stage {
    let stage = Stage::start(url.split('/').nth(2).unwrap(), |_, _| reply(200, "{}")).await;
    let body = r#"{ "text": "Hello" }"#;
    let call = stage.proxy.post(url).json(body);
    stage.lose_reply();
    call.send()
        .await
        .assert(504, "unknown")
        .says("MAY HAVE executed");
    call.bearer("refreshed").send().await.assert(504, "unknown");
    let [only] = &stage.seen()[..] else {
        panic!("{url}: {:?}", stage.seen())
    };
    assert_eq!(only.body, body);
    assert!(url.ends_with(only.uri.path()));
    stage
}

#[tokio::test]
async fn a_lost_reply_stops_the_rerun_even_under_a_new_token() {
    for url in [
        "https://api.dublin.ie1.twilio.com/2010-04-01/Accounts/AC1/Messages.json",
        "https://api.sendgrid.com/v3/mail/send",
        "https://api.digitalocean.com/v2/droplets",
        "https://api.notion.com/v1/pages",
        "https://acme.atlassian.net/rest/api/3/issue",
        "https://gmail.googleapis.com/gmail/v1/users/me/messages/send",
    ] {
        sends_once(url).await;
    }
}

#[tokio::test]
async fn a_webhooks_address_is_not_kept() {
    let secret = "wEbH00kSeCrEt0123456789";
    for base in [
        "https://hooks.slack.com/services/T1/B1",
        "https://discord.com/api/v10/webhooks/1",
    ] {
        sends_once(&format!("{base}/{secret}"))
            .await
            .keeps_no(secret)
            .await;
    }
}

#[tokio::test]
async fn gmail_knows_a_mail_that_was_built_again() {
    let stage = Stage::start("gmail.googleapis.com", |_, _| reply(200, "{}")).await;
    let send = async |run: u32, text: &str| {
        let mail = format!(
            "To: a@example.com\nDate: {run} Jan 2027\nMessage-ID: <{run}@host>\n\
             Content-Type: multipart/mixed; boundary=\"=={run}==\"\n\n\
             --=={run}==\n\n{text}\n--=={run}==--\n"
        );
        let url = "https://gmail.googleapis.com/gmail/v1/users/me/messages/send";
        let body = json!({"raw": BASE64_URL_SAFE.encode(mail)});
        stage.proxy.post(url).bearer("t").json(body).send().await
    };
    send(1, "Hello").await.assert(200, "executed");
    send(2, "Hello").await.says("ALREADY EXECUTED");
    stage.lose_reply();
    send(3, "Goodbye").await.assert(504, "unknown");
    send(4, "Goodbye").await.assert(504, "unknown");
    assert_eq!(stage.seen().len(), 2);
}

/// Such a record has the digests of one that was stored before its tool had `dedupe.mail`.
#[tokio::test]
async fn an_unknown_mail_is_still_held_once_its_tool_compares_mails() {
    let provider = Provider::start();
    let policy = "version: 1\nuse: gmail\n";
    let by_bytes = format!("{policy}tools: [{{name: gmail.send, dedupe: {{mail: []}}}}]");
    let setup = Setup::new(&by_bytes).map("gmail.googleapis.com", provider.addr);
    let mut proxy = setup.start().await;
    let url = "https://gmail.googleapis.com/gmail/v1/users/me/messages/send";
    let body = json!({"raw": BASE64_URL_SAFE.encode("To: a\nDate: 1 Jan 2027\n\nHello")});
    provider.script([Step::lose_reply()]);
    let first = proxy.post(url).json(&body).send().await;
    proxy.write_policy(policy);
    proxy.restart().await;
    let again = proxy.post(url).json(&body).send().await;
    assert_eq!(again.assert(504, "unknown").id(), first.id());
    assert_eq!(provider.writes().len(), 1);
}

#[tokio::test]
async fn the_cookie_that_a_first_answer_set_does_not_hide_a_repeat() {
    let stage = Stage::start("api.notion.com", |_, _| reply(200, "{}")).await;
    let call = stage.proxy.post("https://api.notion.com/v1/pages");
    let call = call.bearer("t").json("{}");
    call.send().await.assert(200, "executed");
    let again = call.header("cookie", "__cf_bm=a; _cfuvid=b").send().await;
    again.says("ALREADY EXECUTED");
    assert_eq!(stage.seen().len(), 1);
}
