//! The one spelling of a path: decoded, without dot segments or doubled and final slashes.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// `%` and `/` inside a segment stay escaped, as do bytes that are not UTF-8, so that different
/// segments never become equal.
pub fn normalise(raw: &str) -> Cow<'_, str> {
    let is_plain = |segment| !matches!(segment, "" | "." | "..");
    if !raw.contains('%')
        && raw
            .strip_prefix('/')
            .is_some_and(|rest| rest.split('/').all(is_plain))
    {
        return raw.into();
    }
    let mut path = String::with_capacity(raw.len());
    for segment in raw.split('/') {
        match &*Cow::from(percent_decode_str(segment)) {
            b"" | b"." => {}
            b".." => path.truncate(path.rfind('/').unwrap_or(0)),
            bytes => {
                path.push('/');
                for chunk in bytes.utf8_chunks() {
                    path += &chunk.valid().replace('%', "%25").replace('/', "%2F");
                    path.extend(
                        chunk
                            .invalid()
                            .iter()
                            .map(|&b| percent_encoding::percent_encode_byte(b)),
                    );
                }
            }
        }
    }
    if path.is_empty() {
        path.push('/');
    }
    path.into()
}

/// The path as a lax server reads it, if that differs: one that takes `%2F` and `\` for slashes,
/// and drops `;parameters`.
pub fn lax(raw: &str) -> Option<String> {
    if !raw.contains(['%', '\\', ';']) {
        return None;
    }
    let lax = normalise(&slashed(raw)).into_owned();
    (lax != normalise(raw)).then_some(lax)
}

/// Whether the [`lax`] reading has a `..`, and so may lie outside the folder of the literal one.
pub fn climbs_if_lax(raw: &str) -> bool {
    let climbs = |segment: &str| percent_decode_str(segment).eq(*b"..");
    lax(raw).is_some() && slashed(raw).split('/').any(climbs)
}

fn slashed(raw: &str) -> String {
    let mut slashed = raw.to_owned();
    for slash in ["%2F", "%2f", "%5C", "%5c", "\\"] {
        slashed = slashed.replace(slash, "/");
    }
    let segments = slashed
        .split('/')
        .filter_map(|segment| segment.split(';').next());
    segments.collect::<Vec<_>>().join("/")
}
