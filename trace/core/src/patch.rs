//! Reading a recorded patch of `apply_patch`, which may be cut short or stand inside a shell command.
//!
//! Nothing here refuses a patch. The strict parser of those that Rollbook applies is in `rollbook-machine`.

use crate::event::Change;

pub const BEGIN: &str = "*** Begin Patch";
pub const END: &str = "*** End Patch";
pub const ADD: &str = "*** Add File:";
pub const DELETE: &str = "*** Delete File:";
pub const UPDATE: &str = "*** Update File:";
pub const MOVE: &str = "*** Move to:";

/// What a line that names a file does to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Header {
    File(Change),
    /// The file that was named last gets this name.
    MoveTo,
}

/// What `line` does if it names a file, and the name, as a part of `line` without the space around it.
pub fn header(line: &str) -> Option<(Header, &str)> {
    let headers = [
        (ADD, Header::File(Change::Add)),
        (UPDATE, Header::File(Change::Update)),
        (DELETE, Header::File(Change::Delete)),
        (MOVE, Header::MoveTo),
    ];
    headers.into_iter().find_map(|(start, header)| Some((header, line.strip_prefix(start)?.trim())))
}

/// The files that `patch` names, in order.
pub fn headers(patch: &str) -> impl Iterator<Item = (Header, &str)> {
    patch.lines().filter_map(header)
}
