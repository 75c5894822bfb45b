//! Making the edits of another agent's own edit tools again.

use std::io;
use std::path::Path;

use rollbook_runtime::workspace::Scratch;
use rollbook_sources::{EditContent, FileEdit, file_edits};
use rollbook_trace::Payload;
use rollbook_trace::event::{CallResult, CallStatus};

/// The edits in a call's arguments, if they say all that the call wrote.
pub(super) fn repeatable_edits(input: &str) -> Option<Vec<FileEdit>> {
    let is_repeatable = |edit: &FileEdit| match &edit.content {
        _ if edit.path.is_empty() || edit.moved_to.is_some() => false,
        // A notebook's own tool gives the text of one cell.
        EditContent::Whole(text) => !edit.path.ends_with(".ipynb") || text.contains("\"nbformat\""),
        EditContent::Replacements(_) | EditContent::ReplacedEverywhere(..) => true,
        EditContent::Hunks(_) => false,
    };
    Some(file_edits(input)).filter(|edits| !edits.is_empty() && edits.iter().all(is_repeatable))
}

pub(super) fn apply(edits: &[FileEdit], cwd: &Path, scratch: &Scratch) -> CallResult {
    for FileEdit { path, content, .. } in edits {
        if let Err(cause) = scratch.rewrite(&cwd.join(path), |text| edited(text, content)) {
            return CallResult::new(CallStatus::Failed, Payload::new(format!("{path}: {cause}")));
        }
    }
    CallResult::new(CallStatus::Succeeded, "")
}

fn edited(text: String, content: &EditContent) -> io::Result<String> {
    match content {
        EditContent::Whole(new) => Ok(new.clone()),
        EditContent::Replacements(pairs) => pairs.iter().try_fold(text, |text, (old, new)| replaced(&text, old, new)),
        EditContent::ReplacedEverywhere(old, new) => replaced(&text, old, new),
        EditContent::Hunks(_) => Err(io::ErrorKind::Unsupported.into()),
    }
}

/// These tools refuse a text that stands several times unless they are told to replace all, and this call succeeded.
fn replaced(text: &str, old: &str, new: &str) -> io::Result<String> {
    let with_returns = |text: &str| text.replace('\n', "\r\n");
    match old {
        "" if text.is_empty() => Ok(new.into()),
        "" => Err(io::Error::other("the file is there already")),
        _ if text.contains(old) => Ok(text.replace(old, new)),
        _ if text.contains(&with_returns(old)) => Ok(text.replace(&with_returns(old), &with_returns(new))),
        _ => Err(io::Error::other("the text to replace is not in it")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_keeps_the_line_ends_and_needs_its_text() {
        assert_eq!(replaced("a\r\nb\r\n", "a\nb", "c\nd").unwrap(), "c\r\nd\r\n");
        assert_eq!(replaced("", "", "new").unwrap(), "new");
        assert!(replaced("a", "b", "c").is_err() && replaced("a", "", "c").is_err());
    }

    #[test]
    fn the_text_of_one_cell_is_not_taken_for_its_notebook() {
        assert!(repeatable_edits(r#"{"notebook_path": "a.ipynb", "new_source": "x = 1"}"#).is_none());
        assert!(repeatable_edits(r#"{"file_path": "a.py", "content": "x = 1"}"#).is_some());
    }
}
