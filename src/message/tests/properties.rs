//! Invariants over generated input. The seed is fixed, so a failure repeats.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

/// `ONCEWARD_FUZZ=100` runs a hundred times as many cases.
pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    let factor = std::env::var("ONCEWARD_FUZZ").map_or(1, |factor| factor.parse().unwrap());
    ProptestConfig {
        cases: cases * factor,
        rng_seed: RngSeed::Fixed(7470),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Text made of pieces that mean something to a parser.
pub(crate) fn soup(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    vec(select(pieces), 0..most).prop_map(|pieces| pieces.concat())
}

pub(crate) fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..8).prop_map(String::from_iter)
}

fn name() -> impl Strategy<Value = String> {
    select(&["a", "b", "é", "a b", "x/y"][..]).prop_map(String::from)
}

fn document() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    let value = leaf.prop_recursive(3, 20, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(name(), inner, 0..4).prop_map(Value::from_iter),
        ]
    });
    btree_map(name(), value, 0..4).prop_map(Value::from_iter)
}

fn pointer() -> impl Strategy<Value = String> {
    vec(name(), 1..3).prop_map(|names| {
        names
            .iter()
            .flat_map(|name| ["/".into(), name.replace('/', "~1")])
            .collect()
    })
}

/// What a form can hold: text, in maps and lists that are not empty.
fn fields() -> impl Strategy<Value = Value> {
    let value = text()
        .prop_map(Value::from)
        .prop_recursive(3, 12, 3, |inner| {
            prop_oneof![
                vec(inner.clone(), 1..3).prop_map(Value::from),
                btree_map(name(), inner, 1..3).prop_map(Value::from_iter),
            ]
        });
    btree_map(name(), value, 1..4).prop_map(Value::from_iter)
}

/// The fields that spell `value`, as in `a[b][0]`.
fn flattened(name: &str, value: &Value) -> Vec<(String, String)> {
    let inner = |key: &str, value| match name {
        "" => flattened(key, value),
        _ => flattened(&format!("{name}[{key}]"), value),
    };
    match value {
        Value::Object(map) => map
            .iter()
            .flat_map(|(key, value)| inner(key, value))
            .collect(),
        Value::Array(items) => (0..)
            .zip(items)
            .flat_map(|(at, item)| inner(&at.to_string(), item))
            .collect(),
        text => vec![(name.into(), text.as_str().unwrap().into())],
    }
}

/// `after` must be `before` with `value` at `pointer`, and nothing else changed.
fn check_edit(before: &Request, pointer: &str, value: &str) -> Result<(), TestCaseError> {
    let mut outgoing = Outgoing::from(before);
    if outgoing.set(pointer, &value.into()).is_err() {
        prop_assert_eq!(outgoing.finish().into_body(), &before.bytes);
        return Ok(());
    }
    let (head, bytes) = outgoing.finish().into_parts();
    prop_assert_eq!(&head.headers["content-length"], &bytes.len().to_string());
    let after = Request::new(before.target.clone(), head, bytes);
    let mut expected = before
        .content()
        .unwrap()
        .data()
        .cloned()
        .unwrap_or_default();
    let tokens = pointer_tokens(pointer).unwrap();
    *tokens
        .iter()
        .fold(&mut expected, |parent, token| &mut parent[token]) = value.into();
    prop_assert_eq!(after.content(), Ok(&Content::Data(expected)));
    Ok(())
}

const PATH: &[&str] = &[
    "/", "/", ".", "..", "%2e", "%2F", "%25", "%", "%FF", "%C3%A9", "é", "a", "%61", ";", "\\",
];
const BODY: &[&str] = &[
    "{",
    "}",
    "[",
    "]",
    "\"a\"",
    "\"",
    ":",
    ",",
    "1",
    "-",
    ".5",
    "e9",
    "\\",
    "null",
    "a",
    "=",
    "&",
    "%",
    "%5B",
    "[]",
    "[0]",
    "+",
    "\u{FEFF}",
    "é",
    "\r\n",
    "--XX",
    "--",
    "--XX\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n",
];
const GRAPHQL: &[&str] = &[
    "{",
    "}",
    "a",
    " ",
    "(x:",
    ")",
    "$v",
    "...",
    "F",
    "\"",
    "\"\"\"",
    "\\",
    "\\u",
    "d83d",
    "é",
    "\u{3000}",
    "\n",
    "\r",
    "#",
    "1",
    "e",
    "-",
    "[",
    "]",
    "mutation",
    "fragment F on T",
    "\t",
];

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn a_normal_path_is_its_own_normal_form(raw in soup(PATH, 12)) {
        let normal = path::normalise(&raw);
        prop_assert_eq!(&path::normalise(&normal), &normal);
        prop_assert!(normal == "/" || normal.split('/').skip(1).all(|step| !["", ".", ".."].contains(&step)));
        let respelt = format!("/x/..//{raw}/.");
        prop_assert_eq!(&path::normalise(&respelt), &normal);
        prop_assert!(path::lax(&raw).is_none_or(|lax| lax != normal));
    }

    #[test]
    fn json_reads_back_as_written(value in document()) {
        prop_assert_eq!(&data(&[JSON], format!("{value:#}")), &value);
    }

    #[test]
    fn a_form_reads_back_in_any_order_and_under_any_boundary(
        (value, pairs) in fields().prop_flat_map(|value| (Just(value.clone()), Just(flattened("", &value)).prop_shuffle())),
        boundary in any::<u64>(),
    ) {
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(&pairs).finish();
        prop_assert_eq!(&data(&[FORM], &form), &value);
        let query = request(&format!("GET https://api.test/?{form}"), &[], "").nested_query();
        prop_assert_eq!(query.as_ref(), Some(&value));
        let heads: Vec<_> = pairs.iter().map(|(name, _)| format!("name=\"{name}\"")).collect();
        let named: Vec<_> = heads.iter().zip(&pairs).map(|(head, (_, value))| (head.as_str(), value.as_str())).collect();
        let label = format!("content-type: multipart/form-data; boundary=b{boundary}");
        prop_assert_eq!(&data(&[&label], parts(&format!("b{boundary}"), &named)), &value);
    }

    #[test]
    fn a_graphql_field_and_its_arguments_are_seen_through_any_spelling(
        amount in any::<i32>(),
        argument in select(&["{n: @}", "$whole", "{n: $part}", "$preset", "{n: @, other: $unset}"][..]),
        wrappers in vec(0..3u8, 0..4),
        alias in select(&["", "get: "][..]),
    ) {
        let (mut selection, mut fragments) = (format!("{alias}pay(input: {argument}) {{ get }}"), String::new());
        for (at, wrapper) in wrappers.into_iter().enumerate() {
            selection = match wrapper {
                0 => format!("... on Mutation {{ {selection} }}"),
                1 => format!("__typename # get\n, {selection}"),
                _ => {
                    fragments += &format!("fragment F{at} on Mutation {{ {selection} }}");
                    format!("...F{at} ...F{at}")
                }
            };
        }
        let query = format!("query Decoy {{ get }} mutation M($preset: I = {{n: @}}) {{ {selection} }} {fragments}");
        let variables = json!({"whole": {"n": amount}, "part": amount, "input": {"n": "decoy"}});
        let body = json!({"query": query.replace('@', &amount.to_string()), "operationName": "M", "variables": variables});
        let request = request("POST https://api.test/", &[JSON], body.to_string());
        let seen: Vec<_> = request.graphql().unwrap().fields.iter().map(|field| json!([field.name, field.is_mutation, field.arguments])).collect();
        prop_assert_eq!(seen, [json!(["pay", true, {"input": {"n": amount}}])]);
    }

    #[test]
    fn different_numbers_stay_different(digits in vec(0..10u8, 1..40), point in any::<Index>()) {
        let digits: String = digits.iter().map(u8::to_string).collect();
        let (whole, fraction) = digits.split_at(point.index(digits.len()));
        let read = |last| data(&[JSON], format!("[1{whole}.{fraction}{last}]"));
        prop_assert_ne!(read(1), read(2));
    }

    #[test]
    fn editing_json_sets_one_value(value in document(), pointer in pointer(), new in text()) {
        check_edit(&post(&[JSON], format!("{value:#}")), &pointer, &new)?;
    }

    #[test]
    fn editing_a_form_sets_one_value(fields in vec((vec(name(), 1..3), text()), 0..4), pointer in pointer(), new in text()) {
        let bracketed = |keys: &[String]| keys[1..].iter().fold(keys[0].clone(), |name, key| format!("{name}[{key}]"));
        let pairs: Vec<_> = fields.iter().map(|(keys, value)| (bracketed(keys), value.as_str())).collect();
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(&pairs).finish();
        check_edit(&post(&[FORM], form), &pointer, &new)?;
        let heads: Vec<_> = pairs.iter().map(|(name, _)| format!("name=\"{name}\"")).collect();
        let named: Vec<_> = heads.iter().zip(&pairs).map(|(head, (_, value))| (head.as_str(), *value)).collect();
        check_edit(&post(&[MULTIPART], parts("XX", &named)), &pointer, &new)?;
    }

    #[test]
    fn any_body_can_be_read_and_edited(body in soup(BODY, 14), header in select(&[JSON, FORM, MULTIPART][..])) {
        let request = post(&[header], &body);
        prop_assert_eq!(request.content() == Ok(&Content::Empty), body.is_empty());
        check_edit(&request, "/b/a", "k")?;
    }

    #[test]
    fn damaged_compression_is_never_a_panic(at in any::<Index>(), byte in any::<u8>(), coding in select(&["gzip", "br", "zstd", "deflate"][..])) {
        let text = br#"{"a":"aaaaaaaaaaaaaaaaaaaaaaaabcabcabcabc"}"#;
        let mut body = match coding {
            "zstd" => ruzstd::encoding::compress_to_vec(&text[..], ruzstd::encoding::CompressionLevel::Fastest),
            _ => gzip(text),
        };
        *at.get_mut(&mut body) = byte;
        let read = content(&[JSON, &format!("content-encoding: {coding}")], body);
        prop_assert!(coding != "gzip" || read.is_err() || read == content(&[JSON], text));
    }

    #[test]
    fn a_graphql_field_is_always_one_of_the_words(inside in soup(GRAPHQL, 10), frame in select(&["@", "{a(x:@)}", "{a(x:\"@\")}", "{a(x:\"\"\"@\"\"\")}"][..])) {
        let request = post(&[JSON], json!({"query": frame.replace('@', &inside)}).to_string());
        let source = graphql::Source::of(&request).unwrap();
        for field in request.graphql().map_or(&[][..], |operation| &operation.fields) {
            prop_assert!(source.words().any(|word| word == field.name));
        }
    }

    #[test]
    fn events_survive_any_chunking(
        events in vec(vec(soup(&["a", " ", ":", "é", "data"], 4), 1..3), 0..4),
        newline in select(&["\n", "\r\n", "\r"][..]),
        size in 1..9usize,
    ) {
        let line = |text: &String| format!("data: {text}{newline}");
        let event = |lines: &Vec<String>| format!(": ping{newline}{}{newline}", lines.iter().map(line).collect::<String>());
        let stream = events.iter().map(event).collect::<String>() + "data: cut";
        let (mut splitter, mut seen) = (sse::Splitter::default(), Vec::new());
        for chunk in stream.as_bytes().chunks(size) {
            splitter.push(Bytes::copy_from_slice(chunk)).unwrap();
            seen.extend(splitter.by_ref());
        }
        let data: Vec<_> = seen.iter().map(|event| event.data.clone()).collect();
        prop_assert_eq!(data, events.iter().map(|lines| lines.join("\n")).collect::<Vec<_>>());
        let raw: Vec<_> = seen.into_iter().map(|event| event.raw).chain([splitter.into_rest()]).collect();
        prop_assert_eq!(raw.concat(), stream.as_bytes());
    }
}
