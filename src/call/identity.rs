//! When two requests are one operation: the same tool and account, and the first of an
//! `Onceward-Key`, the values of `dedupe.by`, a provider key that the caller chose, or the content.

use std::sync::Arc;
use std::time::SystemTime;

use serde_json::Value;

use super::account::Credentials;
use super::digest::{Digest, Keyring};
use super::key::{Placement, is_minted};
use super::{Basis, Call, Contract, Identity, KeySource, Keys, Resend, Subject, content};
use crate::policy::{Class, Place, Scope};

impl Call {
    /// `explicit` is the `Onceward-Key`.
    pub fn of(scope: &Scope, explicit: Option<&str>, keyring: &Keyring, now: SystemTime) -> Self {
        let tool = scope.tool();
        let Placement {
            contract,
            sent,
            fixed,
            unplaced,
        } = Placement::of(scope);
        let credentials = Credentials::of(scope);
        let (account, credential) = credentials.digests(scope, keyring, now);
        let mut subject = Subject::of(scope, &credentials);
        subject.caller_key = explicit.or(sent.as_deref()).map(Arc::from);
        if contract == Contract::default() && tool.class != Class::ApprovalBound {
            subject.class = Class::Irreversible.as_str().into();
        }
        let mut identity = Identity {
            account,
            credential,
            ..Identity::default()
        };
        if contract.resend == Resend::Read {
            let (keys, key, basis) = (Keys::default(), KeySource::None, Basis::Nothing);
            return Self {
                subject,
                identity,
                keys,
                contract,
                key,
                basis,
                unplaced,
            };
        }

        let idempotency = tool.idempotency.as_ref();
        let trusted = idempotency.is_some_and(|idempotency| idempotency.trust_caller_keys);
        let chosen = sent.as_deref().filter(|sent| trusted || !is_minted(sent));
        let in_body = idempotency
            .filter(|_| sent.is_some())
            .and_then(|idempotency| match &idempotency.place {
                Place::Body(pointer) => Some(pointer.as_str()),
                Place::Header(_) => None,
            });
        (identity.content, identity.exact) = content::digests(scope, in_body, keyring);
        let (basis, name) = match (explicit, tool.dedupe.values(scope, now), chosen) {
            (Some(key), _, _) => (Basis::OncewardKey, keyring.input(b'o').part(key).digest()),
            (_, Some(values), _) => (Basis::DedupeBy, business_name(&values, keyring)),
            (_, _, Some(key)) => (Basis::CallerKey, key_name(key, keyring)),
            _ if contract.resend == Resend::Always => (Basis::Nothing, identity.content),
            _ => (Basis::Content, identity.content),
        };
        (identity.name, identity.named) = (name, !matches!(basis, Basis::Content | Basis::Nothing));
        if identity.named {
            let mut scheme = keyring.input(b's');
            tool.dedupe
                .by
                .iter()
                .fold(scheme.part(&*tool.name), |scheme, by| {
                    scheme.part(by.source())
                });
            identity.scheme = scheme.digest();
        }

        let finder = Finder {
            keyring: keyring.clone(),
            tool: tool.name.clone(),
            account,
            observed: tool.observe,
        };
        let own = finder.by_name(name);
        let minted = sent
            .as_deref()
            .filter(|_| !identity.named)
            .map(|key| finder.by_key(key));
        let agent = scope.caller().agent.as_deref();
        // A name that the caller gave tells two equal requests apart. One that the policy derives
        // may change with the policy.
        let given = explicit.or(chosen.filter(|_| basis == Basis::CallerKey));
        let by_content = |content: Digest| {
            keyring
                .input(b'l')
                .count(tool.observe.into())
                .optional(agent)
                .optional(given)
                .part(content.0)
                .digest()
        };
        let keys = Keys {
            minted,
            identity: (basis != Basis::Nothing).then_some(own),
            content: [
                Some(identity.content),
                Some(identity.exact).filter(|exact| *exact != identity.content),
            ]
            .map(|content| content.map(by_content)),
            approval: tool.approval.as_ref().map(|_| {
                keyring
                    .input(b'p')
                    .part(own.0)
                    .optional(agent)
                    .part(identity.exact.0)
                    .digest()
            }),
        };

        let format = idempotency
            .map(|idempotency| idempotency.format)
            .unwrap_or_default();
        let kept = sent
            .as_deref()
            .filter(|_| chosen.is_some() || fixed || !identity.named);
        let key = match (&contract.resend, kept) {
            (Resend::Keyed { .. }, Some(key)) => {
                KeySource::Given(key.to_owned(), Some(finder.by_key(key)))
            }
            (Resend::Keyed { .. }, None) if identity.named => {
                KeySource::Derived(Box::new(move |generation| {
                    let bytes = finder
                        .keyring
                        .input(b'd')
                        .part(own.0)
                        .part(generation.to_be_bytes())
                        .digest();
                    let key = format.render(bytes.0);
                    let alias = finder.by_key(&key);
                    (key, alias)
                }))
            }
            (Resend::Keyed { .. }, None) => {
                let key = format.render(rand::random());
                let alias = finder.by_key(&key);
                KeySource::Given(key, Some(alias))
            }
            // A mark outlives its record, so a derived one could find an older operation's effect.
            _ if contract.lookup.is_some() => KeySource::Given(format.render(rand::random()), None),
            _ => KeySource::None,
        };
        Self {
            subject,
            identity,
            keys,
            contract,
            key,
            basis,
            unplaced,
        }
    }
}

/// Makes the journal keys of one tool and account.
struct Finder {
    keyring: Keyring,
    tool: Arc<str>,
    account: Digest,
    /// What was only observed must never bind a real call.
    observed: bool,
}

impl Finder {
    fn by_name(&self, name: Digest) -> Digest {
        self.keyring
            .input(b'i')
            .count(self.observed.into())
            .part(&*self.tool)
            .part(self.account.0)
            .part(name.0)
            .digest()
    }

    fn by_key(&self, key: &str) -> Digest {
        self.by_name(key_name(key, &self.keyring))
    }
}

fn key_name(key: &str, keyring: &Keyring) -> Digest {
    keyring.input(b'k').part(key).digest()
}

/// Order 7 is one order, whether it is sent as a number or as text.
fn business_name(values: &[Value], keyring: &Keyring) -> Digest {
    let mut input = keyring.input(b'b');
    for value in values {
        match value {
            Value::Number(number) => input.value(&number.to_string().into()),
            other => input.value(other),
        };
    }
    input.digest()
}
