//! Which files a patch names, for the releases and calls that leave no UI event to say so.

use rollbook_core::ToolCall;
use rollbook_core::event::{Change, FileChange};
use rollbook_core::json::{self, Object};
use rollbook_core::patch::{Header, headers};

/// What `call` changes if it applies. A patch is its tool's input, or is given to `apply_patch` in a shell `command`.
pub(super) fn changes(call: &ToolCall, command: Option<&str>) -> Vec<FileChange> {
    let in_shell = command.and_then(|command| command.split_once("apply_patch").or(command.split_once("applypatch")));
    if call.name != "apply_patch" && in_shell.is_none() {
        return Vec::new();
    }
    let arguments = Object::parse(call.input.as_bytes()).unwrap_or_default();
    // An argument list is read as it is: joined into a command line, the patch in it would be quoted.
    let word = arguments.array("command").into_iter().chain(arguments.array("cmd")).next_back().and_then(json::string);
    let given = word.or_else(|| arguments.str("input")).or_else(|| arguments.str("patch"));
    let patch = given.as_deref().or(command).unwrap_or(&call.input);
    let entered = in_shell.and_then(|(before, _)| before.trim().strip_prefix("cd ")?.strip_suffix("&&"));
    let workdir = arguments.string("workdir").unwrap_or_default();
    let folder = std::path::Path::new(&workdir).join(entered.unwrap_or_default().trim().trim_matches(['"', '\'']));

    let mut files: Vec<FileChange> = Vec::new();
    let changed = |path: &str, change| {
        let path = folder.join(path);
        let parts = path.components().filter(|part| *part != std::path::Component::CurDir);
        FileChange::new(parts.collect::<std::path::PathBuf>().to_string_lossy().into_owned(), change)
    };
    for (header, path) in headers(patch) {
        match (header, files.last_mut()) {
            (Header::File(change), _) => files.push(changed(path, change)),
            (Header::MoveTo, Some(source)) => {
                source.change = Change::Delete;
                files.push(changed(path, Change::Add));
            }
            (Header::MoveTo, None) => {}
        }
    }
    files
}
