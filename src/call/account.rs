//! Whose call it is: the credentials and account selectors of a request, wherever it has them.

use std::borrow::Cow;
use std::time::SystemTime;

use http::header::COOKIE;
use serde_json::Value;
use smallvec::SmallVec;

use super::digest::{Digest, Keyring};
use super::names::{Role, is_incidental_cookie, role};
use crate::policy::{Extra, Field, Place, Scope};

/// Names and values, in an order that does not depend on the request's.
pub(super) struct Credentials<'a>(SmallVec<[Credential<'a>; 4]>);

struct Credential<'a> {
    role: Role,
    name: Cow<'a, str>,
    value: Cow<'a, [u8]>,
}

impl<'a> Credentials<'a> {
    pub fn of(scope: &'a Scope) -> Self {
        let (request, tool) = (scope.request(), scope.tool());
        let key_header = tool
            .idempotency
            .as_ref()
            .map(|idempotency| &idempotency.place);
        let ignored = |field: &dyn Fn(&Field) -> bool| tool.dedupe.ignore.iter().any(field);
        let mut found: SmallVec<[Credential; 4]> = SmallVec::new();
        for (name, value) in &request.head.headers {
            let Some(role) = role(name.as_str()) else {
                continue;
            };
            let is_key = matches!(key_header, Some(Place::Header(header)) if header == name);
            let value = match name == COOKIE {
                true => telling_cookies(value.as_bytes()),
                false => Some(value.as_bytes().into()),
            };
            if let Some(value) = value
                && !is_key
                && (role == Role::Credential
                    || !ignored(&|it| matches!(it, Field::Header(header) if header == name)))
            {
                let name = name.as_str().into();
                found.push(Credential { role, name, value });
            }
        }
        for (name, value) in request.query() {
            let Some(role) = role(name) else { continue };
            if role == Role::Credential
                || !ignored(&|it| matches!(it, Field::Query(query) if query == name))
            {
                found.push(Credential {
                    role,
                    name: name.into(),
                    value: value.as_bytes().into(),
                });
            }
        }
        // Beside a real credential, a session or a signature only changes from call to call.
        if found.iter().any(|it| it.role >= Role::Key) {
            found.retain(|it| it.role != Role::Perhaps);
        }
        for field in &tool.credential {
            let values = values_at(scope, field).into_iter();
            let name = || field.to_string().into();
            found.extend(values.map(|value| Credential {
                role: Role::Credential,
                name: name(),
                value: value.into(),
            }));
        }
        found.sort_by(|a, b| a.name.cmp(&b.name));
        Self(found)
    }

    /// The digests of the account and of the credential.
    pub fn digests(&self, scope: &Scope, keyring: &Keyring, now: SystemTime) -> (Digest, Digest) {
        let digest = |view: fn(&[u8]) -> &[u8]| {
            let mut input = keyring.input(b'a');
            for credential in &self.0 {
                input.part(&*credential.name).part(view(&credential.value));
            }
            input.digest()
        };
        let credential = digest(|value| value);
        let named = scope
            .tool()
            .dedupe
            .account
            .as_ref()
            .map(|account| account.value(scope, &Extra::at(now)));
        let account = match named {
            // A request that names no account must not share one with every other that does not.
            Some(Ok(value)) if !value.is_null() && value != "" => {
                keyring.input(b'A').value(&value).digest()
            }
            _ if self.0.iter().any(|it| it.value.starts_with(SIGNED)) => digest(signer),
            _ => credential,
        };
        (account, credential)
    }

    /// The texts that must not be stored: each secret value, and the token inside it.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let secret = self.0.iter().filter(|it| it.role != Role::Account);
        let texts = secret.filter_map(|it| std::str::from_utf8(&it.value).ok());
        texts.filter_map(|text| text.rsplit(' ').next())
    }
}

/// The cookies that may say who is calling, if there are any. A client that keeps cookies has more
/// on its second call than on its first, and must not be another account for that.
fn telling_cookies(header: &[u8]) -> Option<Cow<'_, [u8]>> {
    let cookies = || header.split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
    let tells = |cookie: &&[u8]| {
        let name = cookie.split(|byte| *byte == b'=').next();
        !name.is_some_and(is_incidental_cookie)
    };
    if cookies().all(|cookie| tells(&cookie)) {
        return Some(header.into());
    }
    let kept: Vec<_> = cookies().filter(tells).collect();
    let kept = kept.join(&b"; "[..]);
    (!kept.is_empty()).then_some(kept.into())
}

/// An AWS signature differs with every call. Its access key id does not.
fn signer(value: &[u8]) -> &[u8] {
    match value.starts_with(SIGNED) {
        true => value.split(|byte| *byte == b'/').next().unwrap_or(value),
        false => value,
    }
}

/// What a request has in a field that the policy names.
pub(super) fn values_at(scope: &Scope, field: &Field) -> Vec<Vec<u8>> {
    let request = scope.request();
    match field {
        Field::Header(name) => request
            .head
            .headers
            .get_all(name)
            .iter()
            .map(|it| it.as_bytes().into())
            .collect(),
        Field::Query(name) => {
            let pairs = request.query().iter().filter(|(other, _)| other == name);
            pairs.map(|(_, value)| value.as_bytes().into()).collect()
        }
        Field::Path(name) => scope.capture(name).map(Into::into).into_iter().collect(),
        Field::Body(steps) => {
            // Only the branch that could hold it is copied.
            let mut branch = match (scope.body(), steps.first()) {
                (Some(Value::Object(body)), Some(first)) if first != "*" => body
                    .get_key_value(first)
                    .map(|(name, value)| (name.clone(), value.clone()))
                    .into_iter()
                    .collect(),
                (body, _) => body.cloned().unwrap_or_default(),
            };
            let text = |value| match value {
                Value::String(text) => text.into_bytes(),
                mut other => {
                    other.sort_all_objects();
                    other.to_string().into_bytes()
                }
            };
            field.remove(&mut branch).into_iter().map(text).collect()
        }
    }
}

pub(super) const SIGNED: &[u8] = b"AWS4-";
