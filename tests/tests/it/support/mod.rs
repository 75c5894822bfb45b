//! A throwaway home and project for the real binary, and a provider on loopback.

mod place;
mod server;

pub(crate) use self::place::{Place, Ran, wait_until};
pub(crate) use self::server::{Seen, Server};

/// The text of a request's body.
pub(crate) fn body(request: &rollbook_runtime::Outgoing) -> String {
    String::from_utf8(request.body()).unwrap()
}
