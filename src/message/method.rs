//! The other methods that a request asks a server to use in place of its own.

use http::request::Parts;
use http::{HeaderMap, HeaderName};
use serde_json::Value;

use super::content::{Syntax, media_type};
use super::{Content, Request, encoding, form};

/// Each known method at most once, and never the request's own.
pub type Overrides = Vec<&'static str>;

pub fn known(text: &str) -> Option<&'static str> {
    KNOWN
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(text))
}

/// From the headers and the query.
pub fn in_head(head: &Parts) -> Overrides {
    static HEADERS: [HeaderName; 3] = [
        HeaderName::from_static("x-http-method-override"),
        HeaderName::from_static("x-http-method"),
        HeaderName::from_static("x-method-override"),
    ];
    let mut overrides = Overrides::new();
    let values = HEADERS.iter().flat_map(|name| head.headers.get_all(name));
    let lists = values.filter_map(|value| value.to_str().ok());
    for text in lists.flat_map(|list| list.split(',')) {
        add(&mut overrides, head, text);
    }
    let query = head.uri.query().unwrap_or_default();
    add_from_form(&mut overrides, head, query.as_bytes());
    overrides
}

/// Whether a server might seek `_method` in this body. Rack does in a POST's form, multipart or
/// unlabelled body, and Laravel in its JSON too.
pub fn may_be_in_body(head: &Parts) -> bool {
    let has_fields = |headers: &HeaderMap| {
        let label = media_type(headers).to_ascii_lowercase();
        let kinds = ["form-", "multipart/", "/json", "+json"];
        label.is_empty() || kinds.iter().any(|kind| label.contains(kind))
    };
    head.method.as_str().eq_ignore_ascii_case("POST") && has_fields(&head.headers)
}

/// Those of the head, then those of the body. `None` if the body cannot be read, and so may have any.
pub fn in_request(request: &Request) -> Option<Overrides> {
    let (head, headers) = (&request.head, &request.head.headers);
    let mut overrides = in_head(head);
    // A server goes by the label, even where the body is JSON too, or is a form that we leave opaque.
    let is_form = media_type(headers).is_empty() || Syntax::declared(headers) == Syntax::Form;
    if is_form {
        let form = encoding::decode(headers, &request.bytes).ok()?;
        add_from_form(&mut overrides, head, &form);
    }
    match request.content().ok()? {
        Content::Data(body) => {
            let field = &body[FIELD];
            let values = field.as_array().into_iter().flatten().chain([field]);
            for text in values.filter_map(Value::as_str) {
                add(&mut overrides, head, text);
            }
        }
        Content::Opaque(_) if !is_form => return None,
        Content::Opaque(_) | Content::Empty => {}
    }
    Some(overrides)
}

fn add_from_form(overrides: &mut Overrides, head: &Parts, form: &[u8]) {
    for (name, value) in form::pairs(form) {
        // Older Rack takes `[a]` for `a`.
        if form::decode(name).is_some_and(|name| name.trim_matches(['[', ']', ' ']) == FIELD) {
            add(overrides, head, &form::decode(value).unwrap_or_default());
        }
    }
}

fn add(overrides: &mut Overrides, head: &Parts, text: &str) {
    if let Some(method) = known(text.trim())
        && !method.eq_ignore_ascii_case(head.method.as_str())
        && !overrides.contains(&method)
    {
        overrides.push(method);
    }
}

const FIELD: &str = "_method";
pub const KNOWN: [&str; 17] = [
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "QUERY",
    "COPY",
    "LOCK",
    "MERGE",
    "MKCOL",
    "MOVE",
    "PROPFIND",
    "PROPPATCH",
    "PURGE",
    "UNLOCK",
];
