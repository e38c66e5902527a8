//! Requests and responses, parsed once. The original bytes are always kept: what is parsed here is
//! a copy for matching, guards and identity.

mod body;
mod content;
mod encoding;
mod form;
pub mod graphql;
mod json;
pub mod mail;
pub mod mcp;
pub mod method;
mod multipart;
mod outgoing;
pub mod path;
mod reply;
mod request;
pub mod sse;
mod target;
#[cfg(test)]
pub(crate) mod tests;
pub mod wire;

pub use body::{Body, BodyError};
pub use content::{Content, Malformed};
pub use json::{parse as parse_json, rounded};
pub use outgoing::{Outgoing, Unplaceable, pointer_tokens};
pub use reply::Reply;
pub use request::Request;
pub use target::{Scheme, Target};
