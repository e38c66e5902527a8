//! A mail is the same however often it is built, and no other is.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::properties::{seeded, soup};
use super::{post, request};
use crate::message::mail::{digest_of_body, digest_of_text};

/// As Python's `email` writes it. `run` stands for what is new each time.
fn built(run: u32, texts: &[String], newline: &str) -> String {
    let (outer, inner) = (format!("==={run}=="), format!("--_inner-{run}"));
    let part = |text| format!("--{inner}\nContent-Type: text/plain\n\n{text}\n");
    let parts: String = texts.iter().map(part).collect();
    format!(
        "To: a@example.com\nDATE: {run} Jan 2027\nMessage-Id:\n <{run}@host>\n\
         Content-Type: multipart/mixed;\n\tboundary=\"{outer}\"\n\n\
         --{outer}\nContent-Type: multipart/alternative; boundary=\"{inner}\"\n\n\
         {parts}--{inner}--\n--{outer}--\n"
    )
    .replace('\n', newline)
}

#[test]
fn only_the_mails_own_date_and_id_are_left_out() {
    let dated = |rest: &str| digest_of_text(&format!("Date: now\nTo: a\n{rest}")).unwrap();
    for rest in [
        "\nDate: @\n",
        "No blank line came before this.\nDate: @\n",
        "Resent-Date: @\n\n",
        "Subject: When\n Date: @\n\n",
        "Content-Type: message/rfc822\n\nMessage-ID: @\n\n",
        "Content-Type: multipart/related; boundary=b; start=@\n\n--b\n\n--b--",
        "Content-Type: multipart/mixed; boundary=b\n\n--b\nDate: @\n\n--b--",
    ] {
        let with = |text| dated(&rest.replace('@', text));
        assert_ne!(with("monday"), with("friday"), "{rest}");
    }
    assert_eq!(digest_of_text("To: a\n\nHello"), None);
}

#[test]
fn an_upload_is_read_through_its_own_boundary() {
    let upload = |run, mail: &str, newline| {
        let body = format!(
            "--up{run}\nContent-Type: application/json\n\n{{}}\n\
             --up{run}\nContent-Type: message/rfc822\n\n{mail}\n--up{run}--\n"
        );
        let label = format!("content-type: multipart/related; boundary=up{run}");
        digest_of_body(&post(&[&label], body.replace('\n', newline)))
    };
    let mail = |run, text: &str| built(run, &[text.into()], "\n");
    for newline in ["\n", "\r\n"] {
        let sent = |run, text| upload(run, &mail(run, text), newline).unwrap();
        assert_eq!(sent(1, "Hello"), sent(2, "Hello"));
        assert_ne!(sent(1, "Hello"), sent(1, "Goodbye"));
    }
    let plain = |run, newline| upload(run, "To: a\n\nHello", newline);
    assert_eq!(plain(1, "\n").unwrap(), plain(2, "\n").unwrap());
    assert_eq!(plain(1, "\r\n"), None, "its parts tell it as they are");
    let whole = |label, run| {
        let url = "POST https://api.test/";
        digest_of_body(&request(url, &[label], mail(run, "Hello")))
    };
    let label = "content-type: message/rfc822";
    assert_eq!(whole(label, 1).unwrap(), whole(label, 2).unwrap());
    assert_eq!(whole("content-type: text/plain", 1), None);
}

const TEXT: &[&str] = &["a", " ", "\n", "--", "Date: ", "é", ">?"];

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn two_mails_are_one_exactly_when_their_texts_are_equal(
        texts in vec(soup(TEXT, 4), 1..3),
        others in vec(soup(TEXT, 4), 1..3),
        newline in select(&["\n", "\r\n"][..]),
    ) {
        let first = digest_of_text(&built(1, &texts, newline));
        let again = built(22, &texts, newline);
        prop_assert!(first.is_some());
        prop_assert_eq!(first, digest_of_text(&URL_SAFE_NO_PAD.encode(&again)));
        prop_assert_eq!(first, digest_of_text(&STANDARD.encode(&again)));
        prop_assert_eq!(first == digest_of_text(&built(22, &others, newline)), texts == others);
    }
}
