//! The text of a patch for `apply_patch`: what it says, whatever the files hold.

pub mod edit;
pub mod parse;
mod preview;

use rollbook_core::event::Change;

use self::parse::Section;
pub use self::preview::{FileEdit, edits};

/// Each path that `patch` names, as written. A move is a deletion and an addition. An error is a message for the model.
pub fn targets(patch: &str) -> Result<Vec<(String, Change)>, String> {
    let mut targets = Vec::new();
    for section in parse::parse(patch)? {
        match section {
            Section::Add { path, .. } => targets.push((path.into(), Change::Add)),
            Section::Delete { path } => targets.push((path.into(), Change::Delete)),
            Section::Update { path, move_to: None, .. } => targets.push((path.into(), Change::Update)),
            Section::Update { path, move_to: Some(to), .. } => {
                targets.extend([(path.into(), Change::Delete), (to.into(), Change::Add)]);
            }
        }
    }
    Ok(targets)
}

/// A line for a message, cut if it is long.
fn excerpt(line: &str) -> String {
    match line.char_indices().nth(200) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    }
}
