//! What the name of a header or a field says about its value.

use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// It selects the account, and is no secret.
    Account,
    /// It may be a credential, or may change with every call: a session or a signature.
    Perhaps,
    /// A credential that may also be the subject of the call, as `key` is to a key-value store.
    Key,
    Credential,
}

/// For headers and query fields.
pub(super) fn role(name: &str) -> Option<Role> {
    // Nearly every request has these, which the rules below take longer to say the same of.
    match name {
        "host" | "accept" | "accept-encoding" | "content-length" | "content-type" => return None,
        "authorization" => return Some(Role::Credential),
        _ => {}
    }
    let (mut role, mut is_doubtful) = (None, false);
    let mut lower = SmallVec::new();
    for word in words(name.as_bytes()) {
        role = role.max(match lowered(word, &mut lower) {
            // These change with every call or page, so they would make each repeat a new account.
            b"idempotency" | b"idempotent" | b"onceward" | b"csrf" | b"xsrf" | b"nonce"
            | b"dedup" | b"page" | b"trace" | b"websocket" => return None,
            b"mcp" | b"proxy" => {
                is_doubtful = true;
                None
            }
            word if is_credential(word) => Some(Role::Credential),
            b"key" => Some(Role::Key),
            b"session" | b"sessionid" | b"signature" | b"sig" => Some(Role::Perhaps),
            b"account" | b"tenant" | b"organization" | b"organisation" | b"org" | b"project"
            | b"workspace" | b"merchant" | b"user" | b"username" | b"behalf" | b"subuser" => {
                Some(Role::Account)
            }
            _ => None,
        });
    }
    match name {
        "stripe-context" | "client-id" | "x-client-id" | "client_id" => Some(Role::Account),
        // The one is addressed to us, and the others repeat a call's arguments.
        _ if is_doubtful && (name == "proxy-authorization" || name.starts_with("mcp-param-")) => {
            None
        }
        _ if is_doubtful => (role >= Some(Role::Key)).then_some(Role::Key),
        // They describe the client's software.
        _ if name.contains("user-agent") => None,
        _ => role,
    }
}

/// For a field of a body, whose parent is named too.
pub(super) fn is_secret(parent: &str, name: &str) -> bool {
    let mut lower = SmallVec::new();
    // This runs for each of the parent's fields, so it must not read all of a long name.
    let end = &parent.as_bytes()[parent.len().saturating_sub(32)..];
    let mut previous = None;
    words(name.as_bytes()).any(|word| {
        let earlier = previous.replace(word);
        let follows = |any: &[&str]| {
            let earlier = earlier.or_else(|| words(end).last()).unwrap_or_default();
            any.iter()
                .any(|it| it.as_bytes().eq_ignore_ascii_case(earlier))
        };
        match lowered(word, &mut lower) {
            b"cvc" | b"cvv" | b"cvv2" | b"pan" | b"pin" | b"otp" | b"ssn" | b"iban"
            | b"cardnumber" | b"encrypted" | b"privatekey" => true,
            b"key" => follows(&[
                "api",
                "private",
                "access",
                "routing",
                "signing",
                "encryption",
            ]),
            b"number" => follows(&["card", "account", "routing", "security", "id", "method"]),
            b"code" => follows(&["security", "verification"]),
            word => is_credential(word),
        }
    })
}

/// A cookie that an API's front door hands to any client, and often changes: against bots or
/// forgery, or to keep to one server.
pub(super) fn is_incidental_cookie(name: &[u8]) -> bool {
    const NAMES: [&str; 17] = [
        "__cf_bm",
        "__cflb",
        "__cfruid",
        "_cfuvid",
        "cf_clearance",
        "__dcfduid",
        "__sdcfduid",
        "atlassian.xsrf.token",
        "ARRAffinity",
        "ARRAffinitySameSite",
        "AWSALB",
        "AWSALBCORS",
        "AWSALBTG",
        "AWSALBTGCORS",
        "AWSELB",
        "AWSELBCORS",
        "GCLB",
    ];
    NAMES.iter().any(|it| it.as_bytes() == name)
}

fn is_credential(word: &[u8]) -> bool {
    matches!(
        word,
        b"authorization"
            | b"auth"
            | b"authentication"
            | b"cookie"
            | b"token"
            | b"secret"
            | b"secrets"
            | b"password"
            | b"passwd"
            | b"pwd"
            | b"passphrase"
            | b"credential"
            | b"credentials"
            | b"apikey"
            | b"apitoken"
            | b"authtoken"
            | b"accesstoken"
            | b"jwt"
            | b"bearer"
    )
}

/// Splits at punctuation, and where camel case begins a word.
fn words(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    let runs = name.split(|byte| !byte.is_ascii_alphanumeric());
    runs.flat_map(|run| {
        run.chunk_by(|this, next| this.is_ascii_uppercase() || !next.is_ascii_uppercase())
    })
}

fn lowered<'a>(word: &'a [u8], room: &'a mut SmallVec<[u8; 24]>) -> &'a [u8] {
    if !word.iter().any(u8::is_ascii_uppercase) {
        return word;
    }
    room.clear();
    room.extend(word.iter().map(u8::to_ascii_lowercase));
    room
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_and_accounts_are_told_from_what_changes_with_each_call() {
        for name in [
            "authorization",
            "cookie",
            "x-auth-token",
            "access_token",
            "apiKey",
            "x-api-key",
            "key",
        ] {
            assert!(role(name) >= Some(Role::Key), "{name}");
        }
        for name in [
            "stripe-account",
            "stripe-context",
            "openai-organization",
            "x-goog-user-project",
        ] {
            assert_eq!(role(name), Some(Role::Account), "{name}");
        }
        let ordinary = [
            "idempotency-key",
            "x-idempotency-token",
            "mcp-session-id",
            "user-agent",
            "author",
            "pageToken",
            "x-stripe-client-user-agent",
            "x-csrf-token",
            "traceparent",
            "proxy-authorization",
        ];
        for name in ordinary {
            assert_eq!(role(name), None, "{name}");
        }
    }

    #[test]
    fn secret_and_card_fields_are_known_in_any_spelling() {
        let secret = [
            ("", "password"),
            ("", "clientSecret"),
            ("", "API_KEY"),
            ("", "APIKey"),
            ("card", "number"),
            ("", "card_number"),
            ("card", "CVC"),
        ];
        for (parent, name) in secret {
            assert!(is_secret(parent, name), "{parent}.{name}");
        }
        for (parent, name) in [
            ("project", "key"),
            ("issue", "number"),
            ("", "author"),
            ("", "max_tokens"),
            ("", "company"),
        ] {
            assert!(!is_secret(parent, name), "{parent}.{name}");
        }
    }
}
