use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use serde_json::{Value, json};

use super::mcp::Verdict;
use super::*;

mod mail;
pub(crate) mod properties;

pub(crate) const JSON: &str = "content-type: application/json";
pub(crate) const FORM: &str = "content-type: application/x-www-form-urlencoded";
const MULTIPART: &str = "content-type: multipart/form-data; boundary=XX";

/// `line` is a method and a URL.
pub(crate) fn request(line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Request {
    let (method, url) = line.split_once(' ').unwrap();
    let builder = http::Request::builder().method(method).uri(url);
    let (mut head, ()) = builder.body(()).unwrap().into_parts();
    head.headers = header_map(headers);
    let target = Target::new(Scheme::Https, head.uri.authority().unwrap()).unwrap();
    Request::new(target, head, Bytes::copy_from_slice(body.as_ref()))
}

pub(crate) fn header_map(lines: &[&str]) -> http::HeaderMap {
    let pairs = lines.iter().map(|line| line.split_once(": ").unwrap());
    pairs
        .map(|(name, value)| {
            (
                name.parse::<http::HeaderName>().unwrap(),
                value.parse().unwrap(),
            )
        })
        .collect()
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn post(headers: &[&str], body: impl AsRef<[u8]>) -> Request {
    request("POST https://api.test/x?a=1", headers, body)
}

fn content(headers: &[&str], body: impl AsRef<[u8]>) -> Result<Content, Malformed> {
    post(headers, body).content().cloned()
}

#[track_caller]
fn data(headers: &[&str], body: impl AsRef<[u8]>) -> Value {
    content(headers, body).unwrap().data().unwrap().clone()
}

fn edited(header: &str, body: &str, pointer: &str, value: Value) -> Option<String> {
    let mut outgoing = Outgoing::from(&post(&[header], body));
    outgoing.set(pointer, &value).ok()?;
    Some(String::from_utf8(outgoing.finish().into_body().into()).unwrap())
}

fn parts(boundary: &str, parts: &[(&str, &str)]) -> String {
    let part = |(head, text): &(&str, &str)| {
        format!("--{boundary}\r\nContent-Disposition: form-data; {head}\r\n\r\n{text}\r\n")
    };
    parts.iter().map(part).collect::<String>() + "--" + boundary + "--\r\n"
}

#[test]
fn paths_have_one_spelling() {
    for (raw, normal) in [
        ("/v1/charges", "/v1/charges"),
        ("//v1///charges/", "/v1/charges"),
        ("/v1/x/../%63harges/.", "/v1/charges"),
        ("/%2e%2E/../v1", "/v1"),
        ("/a%2fb/100%25/%ff", "/a%2Fb/100%25/%FF"),
        ("/caf%C3%A9", "/café"),
        ("", "/"),
    ] {
        assert_eq!(path::normalise(raw), normal);
    }
    assert_eq!(path::lax("/v1%2Fcharges;v=1").unwrap(), "/v1/charges");
    assert_eq!(path::lax("/v1/%63harges"), None);
}

#[test]
fn queries_that_differ_stay_different() {
    let query = |text| {
        request(&format!("GET https://api.test/?{text}"), &[], "")
            .query()
            .to_vec()
    };
    assert_eq!(
        query("a+b=c%20d&e"),
        [("a b".into(), "c d".into()), ("e".into(), String::new())]
    );
    assert_ne!(query("a=%FF"), query("a=%FE"));
}

#[test]
fn json_is_read_under_any_label() {
    for headers in [
        &[][..],
        &[JSON],
        &[FORM],
        &[MULTIPART],
        &["content-type: text/plain"],
    ] {
        assert_eq!(data(headers, "\u{FEFF} {\"a\": 1}"), json!({"a": 1}));
    }
    assert!(!post(&[FORM], r#"{"a":"x & y"}"#).has_two_readings());
    assert!(post(&[FORM], r#"{"a":"&amount=9&"}"#).has_two_readings());
    assert!(!post(&[JSON], r#"{"a":"&amount=9&"}"#).has_two_readings());
}

#[test]
fn compressed_bodies_are_read() {
    let text = br#"{"a":1}"#;
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    zlib.write_all(text).unwrap();
    let zstd = |bytes: &[u8]| {
        ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Fastest)
    };
    for (coding, body) in [
        ("GZIP", gzip(text)),
        ("gzip", [gzip(&text[..3]), gzip(&text[3..])].concat()),
        ("deflate", zlib.finish().unwrap()),
        ("br", [&[0x0b, 0x03, 0x80][..], text, &[0x03]].concat()),
        ("zstd", [zstd(&text[..3]), zstd(&text[3..])].concat()),
        ("zstd, identity, gzip", gzip(&zstd(text))),
    ] {
        assert_eq!(
            data(&[JSON, &format!("content-encoding: {coding}")], body),
            json!({"a": 1}),
            "{coding}"
        );
    }
}

#[test]
fn ambiguous_and_oversized_bodies_are_malformed() {
    let zipped = [JSON, "content-encoding: gzip"];
    assert_eq!(
        content(&[JSON], r#"{"x":{"a":1,"\u0061":2}}"#),
        Err(Malformed::DuplicateKey("a".into()))
    );
    assert_eq!(
        content(&[JSON], r#"{"$onceward.number":"1"}"#),
        Err(Malformed::ReservedKey)
    );
    assert_eq!(content(&[JSON, FORM], "a=1"), Err(Malformed::TwoTypes));
    let mut empty = Outgoing::from(&post(&[JSON, FORM], ""));
    assert!(empty.set("/key", &json!("k")).is_err());
    assert_eq!(content(&zipped, "{}"), Err(Malformed::Corrupt));
    assert_eq!(
        content(&zipped, gzip(&vec![b' '; 1 << 20]).repeat(17)),
        Err(Malformed::TooLarge)
    );
    assert_eq!(
        content(&[JSON], "[".repeat(100_000)),
        Err(Malformed::TooDeep)
    );
    assert_eq!(
        content(&[FORM], format!("a{}=1", "[b]".repeat(100_000))),
        Err(Malformed::TooDeep)
    );
    assert!(data(&[JSON], "[".repeat(100) + &"]".repeat(100)).is_array());
}

#[test]
fn what_cannot_be_read_without_loss_is_opaque() {
    let many = format!("[{}0]", "0,".repeat(250_000));
    for (header, body) in [
        (JSON, r#"{"a": NaN}"#),
        (JSON, r#"{"a": "\ud83d"}"#),
        (JSON, r#"{"a": 1} {"a": 2}"#),
        (JSON, "a=1"),
        (JSON, &many),
        (FORM, r#"/**/{"a": 1}"#),
        (FORM, "a=%FF"),
        (FORM, "a=1&a[b]=2"),
        (FORM, "b=1&[a]=2"),
        (
            MULTIPART,
            "--XX\r\nContent-Disposition: form-data; name=a\r\n\r\ncut",
        ),
        ("content-encoding: aws-chunked", "{}"),
    ] {
        assert_eq!(
            content(&[header], body),
            Ok(Content::Opaque(body.to_owned().into()))
        );
    }
}

#[test]
fn long_numbers_are_kept_exactly() {
    let read = |number| {
        data(
            &[JSON],
            format!(r#"{{"a\"1":"2","b":[3,-4,5.5],"n":{number}}}"#),
        )["n"]
            .clone()
    };
    assert_ne!(
        read("123456789012345678901234567890"),
        read("123456789012345678901234567891")
    );
    assert_ne!(read("0.1"), read("0.10000000000000000001"));
    assert_ne!(read("0.0"), read("1e-999"));
    assert_eq!(read("10.50"), json!(10.5));
    assert_eq!(read("0.30000000000000004"), json!(0.1 + 0.2));
    assert_eq!(read("18446744073709551615"), json!(u64::MAX));
    assert_eq!(
        *rounded(&json!([read("0.10000000000000000001")])),
        json!([0.1])
    );
}

#[test]
fn forms_nest() {
    let body = "a=1+2&m%5Bk%5D=%C3%A9&r=1&r=2&l[]=x&i[1][p]=b&i[0][p]=a&s[5]=z&o[][x]=1&o[][y]=2&o[][x]=3&e";
    let expected = json!({
        "a": "1 2", "m": {"k": "é"}, "r": ["1", "2"], "l": ["x"], "i": [{"p": "a"}, {"p": "b"}],
        "s": {"5": "z"}, "o": [{"x": "1", "y": "2"}, {"x": "3"}], "e": "",
    });
    assert_eq!(data(&[FORM], body), expected);
}

#[test]
fn a_multipart_body_means_the_same_under_any_boundary() {
    let fields = |file| {
        [
            ("name=\"m[k]\"", "v"),
            ("name=\"f\"; filename=\"a.txt\"", file),
        ]
    };
    let body = data(&[MULTIPART], parts("XX", &fields("one")));
    assert_eq!(
        (&body["m"]["k"], &body["f"]["size"]),
        (&json!("v"), &json!(3))
    );
    let other = "content-type: Multipart/Form-Data; charset=utf-8; boundary=\"=Y y=\"";
    assert_eq!(body, data(&[other], parts("=Y y=", &fields("one"))));
    assert_ne!(body, data(&[MULTIPART], parts("XX", &fields("two"))));
    let related = "--XX\r\nContent-Type: application/json\r\n\r\n{}\r\n--XX\r\nContent-Type: message/rfc822\r\n\r\nhi\r\n--XX--";
    assert_eq!(
        data(&["content-type: multipart/related; boundary=XX"], related),
        json!({"parts": ["{}", "hi"]})
    );
}

#[test]
fn an_edit_changes_only_its_own_bytes() {
    for (header, body, pointer, expected) in [
        (
            JSON,
            "\u{FEFF}{ \"n\": 1.10 }\n",
            "/a/b~1c",
            Some("\u{FEFF}{ \"n\": 1.10 ,\"a\":{\"b/c\":\"k&\"}}\n"),
        ),
        (
            JSON,
            r#"{"\u0061" : 5 , "b":1}"#,
            "/a",
            Some(r#"{"\u0061" : "k&" , "b":1}"#),
        ),
        (JSON, r#"{"a":null}"#, "/a/-", Some(r#"{"a":["k&"]}"#)),
        (
            JSON,
            r#"{"a":[{}]}"#,
            "/a/0/b",
            Some(r#"{"a":[{"b":"k&"}]}"#),
        ),
        (JSON, r#"{"a":[1]}"#, "/a/-", Some(r#"{"a":[1,"k&"]}"#)),
        (JSON, "", "/a", Some(r#"{"a":"k&"}"#)),
        (JSON, r#"{"a":"text"}"#, "/a/b", None),
        (JSON, "[]", "/a", None),
        (FORM, "x=%7e", "/m/k", Some("x=%7e&m%5Bk%5D=k%26")),
        (FORM, "m[k]&x=1", "/m/k", Some("m[k]=k%26&x=1")),
        (FORM, "t[0]=a", "/t/-", Some("t[0]=a&t%5B1%5D=k%26")),
        (FORM, "", "/a", Some("a=k%26")),
        (FORM, "{}", "/a", Some(r#"{"a":"k&"}"#)),
        (FORM, "m=", "/m/k", None),
        (FORM, "a=1&a=2", "/a", None),
        ("content-type: text/plain", "hello", "/a", None),
        ("content-md5: x", "{}", "/a", None),
    ] {
        assert_eq!(
            edited(header, body, pointer, json!("k&")).as_deref(),
            expected,
            "{body}"
        );
    }
    assert_eq!(
        edited(FORM, "", "/m", json!({"k": 1})).unwrap(),
        "m=%7B%22k%22%3A1%7D"
    );
    let before = parts("XX", &[("name=\"a\"", "old")]);
    assert_eq!(
        edited(MULTIPART, &before, "/a", json!("new")).unwrap(),
        parts("XX", &[("name=\"a\"", "new")])
    );
    assert_eq!(
        edited(MULTIPART, &before, "/b", json!("k")).unwrap(),
        parts("XX", &[("name=\"a\"", "old"), ("name=\"b\"", "k")])
    );
    assert_eq!(edited(MULTIPART, &before, "/b", json!("\r\n--XX")), None);
}

#[test]
fn an_outgoing_request_is_framed_by_its_length() {
    let chunked = post(
        &[JSON, "transfer-encoding: chunked", "expect: 100-continue"],
        "{}",
    );
    let sent = Outgoing::from(&chunked).finish();
    assert_eq!(sent.uri(), "/x?a=1");
    assert_eq!(*sent.headers(), header_map(&[JSON, "content-length: 2"]));
    assert!(
        Outgoing::from(&request("GET https://api.test/", &[], ""))
            .finish()
            .headers()
            .is_empty()
    );
}

#[test]
fn an_endless_event_overflows() {
    let mut events = sse::Splitter::default();
    assert_eq!(events.push(vec![b'x'; 16 << 20].into()), Ok(()));
    assert_eq!(events.push("x".into()), Err(sse::Overflow));
}

#[test]
fn a_json_rpc_message_is_judged_against_the_calls_id() {
    for (message, verdict) in [
        (json!({"id": 7, "result": {}}), Verdict::Result),
        (
            json!({"id": 7, "result": {"isError": true}}),
            Verdict::IsError,
        ),
        (
            json!({"id": 7, "result": {"resultType": "input_required"}}),
            Verdict::InputRequired,
        ),
        (
            json!({"id": null, "error": {"code": -32700}}),
            Verdict::Error(-32700),
        ),
        (json!({"id": "7", "result": {}}), Verdict::NotFinal),
        (
            json!({"id": 7, "method": "elicitation/create"}),
            Verdict::NotFinal,
        ),
        (json!([1]), Verdict::NotFinal),
    ] {
        assert_eq!(
            Verdict::of_text(&message.to_string(), &json!(7)),
            verdict,
            "{message}"
        );
    }
}

#[test]
fn graphql_documents_are_bounded() {
    let parse = |query: String, variables| {
        post(
            &[JSON],
            json!({"query": query, "variables": variables}).to_string(),
        )
        .graphql()
        .map(|operation| operation.fields.len())
    };
    let nested = |depth| format!("{}{}", "{a".repeat(depth), "}".repeat(depth));
    assert_eq!(parse(nested(50), json!({})), Ok(1));
    assert_eq!(
        parse(nested(5000), json!({})),
        Err(graphql::Unreadable::Syntax)
    );
    assert_eq!(
        parse("{...A} fragment A on Q {a ...A ...A}".into(), json!({})),
        Ok(1)
    );
    let repeated = format!("{{a(x: [{}])}}", "$v ".repeat(100));
    assert_eq!(
        parse(repeated, json!({"v": "x".repeat(1 << 20)})),
        Err(graphql::Unreadable::TooLarge)
    );
}

#[test]
fn a_block_string_may_be_indented_with_any_spaces() {
    let text = |before: &str, block: &str| {
        let query = format!("{{a({before} text: \"\"\"{block}\"\"\")}}");
        let request = post(&[JSON], json!({"query": query}).to_string());
        let operation = request.graphql();
        operation.map(|operation| operation.fields[0].arguments["text"].clone())
    };
    for before in ["", "# \"\"\"\n", r##"b: "#\"""##, r#"b: """\"""é""""#] {
        for ragged in ["\n a\n\u{A0}b", "\n  a\n\u{3000}\n  b"] {
            assert_eq!(text(before, ragged), Err(graphql::Unreadable::Syntax));
        }
        assert_eq!(
            text(before, "\n\u{3000}\n  a\n  \u{3000}b\n\u{3000}"),
            Ok(json!("a\n\u{3000}b"))
        );
    }
}

#[test]
fn an_edit_is_refused_where_it_would_not_read_back() {
    let marked = "\u{FEFF}a=1&b=2";
    assert_eq!(edited(FORM, marked, "/a", json!("k")), None);
    assert_eq!(edited(FORM, marked, "/a/c", json!("k")), None);
    assert_eq!(
        edited(FORM, marked, "/b", json!("k")).unwrap(),
        "\u{FEFF}a=1&b=k"
    );
    assert_eq!(edited(MULTIPART, "--XX--", "/a\0", json!("k")), None);
}

#[test]
fn only_the_start_of_a_stream_has_a_byte_order_mark() {
    let stream = "\u{FEFF}data: a\r\n\r\n\u{FEFF}data: b\r\n\r\n".as_bytes();
    for size in [1, stream.len()] {
        let (mut events, mut data) = (sse::Splitter::default(), Vec::new());
        for chunk in stream.chunks(size) {
            events.push(Bytes::copy_from_slice(chunk)).unwrap();
            data.extend(events.by_ref().map(|event| event.data));
        }
        assert_eq!(data, ["a", ""]);
    }
}
