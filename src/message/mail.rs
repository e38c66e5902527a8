//! A mail without what its library makes up each time that it builds it: the `Date`, the
//! `Message-ID` and the MIME boundaries. Every other byte counts, so different mails stay different.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use blake3::{Hash, Hasher};
use http::header::CONTENT_TYPE;
use mime::Mime;

use super::{Content, Request, encoding};

/// Of a mail in a field, as text or in base64. `None` if it has nothing to leave out.
pub fn digest_of_text(text: &str) -> Option<Hash> {
    let decoded = URL_SAFE_PAD_INDIFFERENT
        .decode(text)
        .or_else(|_| STANDARD_PAD_INDIFFERENT.decode(text));
    let bytes = decoded.as_deref().unwrap_or(text.as_bytes());
    Reader::of(b"message/rfc822")?.digest(bytes)
}

/// Of a body that is a mail, or a multipart upload of one. `None` for any other, or if it has
/// nothing to leave out.
pub fn digest_of_body(request: &Request) -> Option<Hash> {
    let headers = &request.head.headers;
    let mut reader = Reader::of(headers.get(CONTENT_TYPE)?.as_bytes())?;
    // An upload that was read as parts has lost its own boundary already.
    reader.has_left_out =
        !reader.boundaries.is_empty() && matches!(request.content(), Ok(Content::Opaque(_)));
    reader.digest(&encoding::decode(headers, &request.bytes).ok()?)
}

/// In a head, a field goes on through the lines that begin with a space.
fn line_length(bytes: &[u8], in_head: bool) -> usize {
    let mut ends = memchr::memchr_iter(b'\n', bytes).map(|at| at + 1);
    let is_folded = |end: usize| {
        in_head && !is_blank(&bytes[..end]) && matches!(bytes.get(end), Some(b' ' | b'\t'))
    };
    ends.find(|&end| !is_folded(end)).unwrap_or(bytes.len())
}

fn is_blank(line: &[u8]) -> bool {
    matches!(line, b"\n" | b"\r\n")
}

/// Takes one line at a time. multer would do, but for the bare LF that Python's `email` writes.
#[derive(Default)]
struct Reader {
    hasher: Hasher,
    /// The head that the next line belongs to, if any.
    head: Option<Head>,
    /// Of the multiparts that are open, outermost first.
    boundaries: Vec<String>,
    /// The head at hand says that a message follows it.
    holds_message: bool,
    has_mail: bool,
    has_left_out: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Head {
    Mail,
    Part,
}

impl Reader {
    fn of(content_type: &[u8]) -> Option<Self> {
        let mut reader = Self::default();
        reader.content_type(content_type)?;
        reader.end_head();
        Some(reader)
    }

    fn digest(mut self, mut rest: &[u8]) -> Option<Hash> {
        while !rest.is_empty() {
            let (line, after) = rest.split_at(line_length(rest, self.head.is_some()));
            self.line(line);
            rest = after;
        }
        (self.has_mail && self.has_left_out).then(|| self.hasher.finalize())
    }

    fn line(&mut self, line: &[u8]) {
        if let Some((depth, closes)) = self.delimiter(line) {
            self.hasher.update(&[b'-', depth as u8, closes.into()]);
            self.boundaries.truncate(depth + usize::from(!closes));
            (self.head, self.holds_message) = ((!closes).then_some(Head::Part), false);
            return;
        }
        if let Some(head) = self.head {
            let (name, value) = line.split_at(memchr::memchr(b':', line).map_or(0, |at| at + 1));
            let is = |wanted: &str| name.eq_ignore_ascii_case(wanted.as_bytes());
            if head == Head::Mail && (is("date:") || is("message-id:")) {
                self.has_left_out = true;
                return;
            } else if is("content-type:") && self.content_type(value).is_some() {
                return;
            } else if is_blank(line) {
                self.end_head();
            } else if name.is_empty() || !name.iter().all(u8::is_ascii_graphic) {
                // The text has begun without the blank line.
                self.head = None;
            }
        }
        self.add(b'l', line);
    }

    /// `None` unless it is the type of a message or a multipart.
    fn content_type(&mut self, value: &[u8]) -> Option<()> {
        let unfolded = str::from_utf8(value).ok()?.replace(['\r', '\n', '\t'], " ");
        let kind: Mime = unfolded.trim().parse().ok()?;
        if kind.type_() == mime::MULTIPART && self.boundaries.len() < MAX_DEPTH {
            let boundary = kind.get_param(mime::BOUNDARY)?;
            self.boundaries.push(boundary.to_string());
            self.has_left_out |= self.has_mail;
        } else if kind.type_() == mime::MESSAGE {
            self.holds_message = true;
        } else {
            return None;
        }
        self.add(b't', kind.essence_str().as_bytes());
        for (name, value) in kind.params().filter(|(name, _)| *name != mime::BOUNDARY) {
            self.add(b'p', format!("{name}={value}").as_bytes());
        }
        Some(())
    }

    /// Only the first message is the mail. One that is attached to it keeps its date and id.
    fn end_head(&mut self) {
        let is_mail = std::mem::take(&mut self.holds_message) && !self.has_mail;
        self.head = is_mail.then_some(Head::Mail);
        self.has_mail |= is_mail;
    }

    /// Which multipart the line divides, and whether it closes it.
    fn delimiter(&self, line: &[u8]) -> Option<(usize, bool)> {
        let text = line.strip_prefix(b"--")?.trim_ascii_end();
        let mut boundaries = self.boundaries.iter().enumerate();
        boundaries.find_map(
            |(depth, boundary)| match text.strip_prefix(boundary.as_bytes())? {
                b"" => Some((depth, false)),
                b"--" => Some((depth, true)),
                _ => None,
            },
        )
    }

    fn add(&mut self, kind: u8, bytes: &[u8]) {
        let length = (bytes.len() as u64).to_be_bytes();
        self.hasher.update(&[kind]).update(&length).update(bytes);
    }
}

/// A multipart that is nested deeper keeps its boundary.
const MAX_DEPTH: usize = 16;
