//! What a request asks for, whatever its spelling: the digest of its method, URL and body without
//! what changes between two sendings of the same thing.

use std::borrow::Cow;

use http::header::{AUTHORIZATION, HeaderName};
use serde_json::{Value, json};
use smallvec::SmallVec;

use super::account::SIGNED;
use super::digest::{Digest, Keyring};
use super::key::is_minted;
use super::names::{Role, role};
use crate::message::{Content, mail, mcp, pointer_tokens};
use crate::policy::{Field, Scope};

/// The digests without and with what `dedupe.ignore` and `dedupe.mail` leave out. `key` points to
/// the provider key, if the body has one.
pub(super) fn digests(scope: &Scope, key: Option<&str>, keyring: &Keyring) -> (Digest, Digest) {
    let tool = scope.tool();
    let mut body = scope.body().map(Cow::Borrowed);
    let key = key.and_then(pointer_tokens).map(Field::Body);
    let tokens = signed_tokens(scope);
    leave_out(&mut body, key.iter().chain(&tokens).chain(&tool.credential));
    let exact = digest(scope, body.as_deref(), &[], keyring);
    if tool.dedupe.ignore.is_empty() && tool.dedupe.mail.is_empty() {
        return (exact, exact);
    }
    stand_in_for_mail(scope, &mut body);
    leave_out(&mut body, &tool.dedupe.ignore);
    (
        digest(scope, body.as_deref(), &tool.dedupe.ignore, keyring),
        exact,
    )
}

/// Puts its digest in place of each mail, or of a body that is an upload of one.
fn stand_in_for_mail(scope: &Scope, body: &mut Option<Cow<Value>>) {
    let fields = &scope.tool().dedupe.mail;
    let stand_in = |digest: blake3::Hash| json!({"$onceward.mail": digest.to_hex().as_str()});
    if !fields.is_empty()
        && let Some(digest) = mail::digest_of_body(scope.request())
    {
        *body = Some(Cow::Owned(stand_in(digest)));
    } else if let Some(body) = body {
        for field in fields {
            field.edit(body.to_mut(), |value| {
                if let Some(digest) = value.as_str().and_then(mail::digest_of_text) {
                    *value = stand_in(digest);
                }
            });
        }
    }
}

fn leave_out<'a>(body: &mut Option<Cow<Value>>, fields: impl IntoIterator<Item = &'a Field>) {
    for field in fields {
        if let (Some(body), Field::Body(steps)) = (&mut *body, field)
            && steps
                .first()
                .is_some_and(|first| first == "*" || body.is_array() || body.get(first).is_some())
        {
            field.remove(body.to_mut());
            prune(body.to_mut(), steps);
        }
    }
}

/// Drops the objects that held nothing else, so that a request which has the field equals one that
/// does not.
fn prune(value: &mut Value, steps: &[String]) {
    if let ([step, rest @ ..], Value::Object(map)) = (steps, value)
        && let Some(child) = map.get_mut(step)
    {
        prune(child, rest);
        if child.as_object().is_some_and(serde_json::Map::is_empty) {
            map.shift_remove(step);
        }
    }
}

/// The tokens that AWS SDKs mint inside a signed body.
fn signed_tokens(scope: &Scope) -> Vec<Field> {
    let authorization = scope.request().head.headers.get(AUTHORIZATION);
    let signed = authorization.is_some_and(|value| value.as_bytes().starts_with(SIGNED));
    let members = scope
        .body()
        .filter(|_| signed)
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    let names = ["ClientToken", "ClientRequestToken", "IdempotencyToken"];
    let minted = members.filter(|(name, value)| {
        names.iter().any(|it| it.eq_ignore_ascii_case(name))
            && value.as_str().is_some_and(is_minted)
    });
    // Each removal goes through the whole body, and a name has many spellings.
    minted
        .take(names.len())
        .map(|(name, _)| Field::Body(vec![name.clone()]))
        .collect()
}

fn digest(scope: &Scope, body: Option<&Value>, ignore: &[Field], keyring: &Keyring) -> Digest {
    let (request, tool) = (scope.request(), scope.tool());
    let mut input = keyring.input(b'c');
    input
        .part(request.head.method.as_str())
        .part(&*request.target.host)
        .count(request.target.port.into());
    input.part(request.path());
    // A credential is left out so that the same request is known under a refreshed one.
    let counts = |name: &String| {
        !matches!(role(name), Some(Role::Credential))
            && !["signature", "sig", "x-amz-signature"]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(name))
            && !ignore
                .iter()
                .chain(&tool.credential)
                .any(|it| matches!(it, Field::Query(query) if query == name))
    };
    let mut query: SmallVec<[_; 8]> = request
        .query()
        .iter()
        .filter(|(name, _)| counts(name))
        .collect();
    query.sort_by_key(|(name, _)| name);
    input.count(query.len());
    for (name, value) in query {
        input.part(name).part(value);
    }
    // These choose what is done, as a path does elsewhere.
    let call = tool.is_mcp.then(|| mcp::Call::of(request)).flatten();
    input.optional(call.map(|call| call.tool));
    static ACTIONS: [HeaderName; 2] = [
        HeaderName::from_static("x-amz-target"),
        HeaderName::from_static("soapaction"),
    ];
    for name in &ACTIONS {
        input.part(
            request
                .head
                .headers
                .get(name)
                .map_or(&b""[..], |value| value.as_bytes()),
        );
    }
    match (body, request.content()) {
        (Some(Value::Object(map)), _) if map.is_empty() => input.count(0),
        (Some(body), _) => input.count(1).value(body),
        (None, Ok(Content::Empty)) => input.count(0),
        (None, Ok(Content::Opaque(bytes))) => input.count(2).part(blake3::hash(bytes).as_bytes()),
        (None, _) => input.count(2).part(blake3::hash(&request.bytes).as_bytes()),
    };
    input.digest()
}
