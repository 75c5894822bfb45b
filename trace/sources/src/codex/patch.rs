//! Reading the patches of `apply_patch`, wherever a call has them: as its input, in a shell command or in a program.
//!
//! Nothing here refuses a patch, which may have been cut short.

use std::path::{Component, Path, PathBuf};

use rollbook_core::ToolCall;
use rollbook_core::event::{Change, FileChange};
use rollbook_core::json::{self, Object, Raw};
use rollbook_core::patch::{BEGIN, END, Header, header};

use super::tools::APPLY_PATCH;
use crate::tool::{EditContent, FileEdit, Report};

/// The names under which a shell command can ask Codex to apply a patch.
const COMMANDS: [&str; 2] = [APPLY_PATCH, "applypatch"];

/// The edits of every patch in `text`.
fn edits(text: &str) -> Vec<FileEdit> {
    let mut edits = Vec::new();
    let mut is_in_file = false;
    for line in text.lines() {
        match (header(line), edits.last_mut().filter(|_| is_in_file)) {
            (Some((Header::File(change), path)), _) => {
                edits.push(FileEdit::new(path, change, EditContent::Hunks(String::new())));
                is_in_file = true;
            }
            (Some((Header::MoveTo, path)), Some(edit)) => edit.moved_to = Some(path.into()),
            _ if line.starts_with("***") => is_in_file &= line.trim() != END,
            (_, Some(FileEdit { content: EditContent::Hunks(hunks), .. })) => hunks.extend([line, "\n"]),
            _ => {}
        }
    }
    edits
}

/// The edits of the patch that is a call's whole `input`, or one of the strings in its arguments.
pub(super) fn edits_in_arguments(input: &str) -> Vec<FileEdit> {
    let Some(arguments) = Object::parse(input.as_bytes()) else { return edits(input) };
    let values = arguments.members().flat_map(|(_, value)| json::array(value).into_iter().chain([value]));
    values.filter_map(json::string).flat_map(|text| edits(&text)).collect()
}

/// The edits that a UI event lists in its `fields`. They are all that a rollout has of a code cell's patch.
pub(super) fn edits_in_event(fields: &Object<'_>) -> Vec<FileEdit> {
    let edit = |(path, details): (&str, Raw<'_>)| {
        let details = Object::of(details).unwrap_or_default();
        let text = |key| details.string(key).unwrap_or_default();
        match details.str("type").as_deref() {
            Some("add") => FileEdit::new(path, Change::Add, EditContent::Whole(text("content"))),
            Some("delete") => FileEdit::new(path, Change::Delete, EditContent::Whole(text("content"))),
            _ => FileEdit {
                moved_to: details.string("move_path"),
                ..FileEdit::new(path, Change::Update, EditContent::Hunks(text("unified_diff")))
            },
        }
    };
    fields.object("changes").members().map(edit).collect()
}

/// The edits that a UI event reports, on a line of a rollout or as a payload of a trace bundle.
pub(super) fn reported_edits(record: &Object<'_>) -> Vec<Report> {
    let event = record.get("payload").and_then(Object::of);
    let event = event.as_ref().unwrap_or(record);
    let item = event.get("item").and_then(Object::of);
    let fields = item.as_ref().unwrap_or(event);
    let call_id = fields.string("call_id").or_else(|| fields.string("id"));
    Vec::from_iter(call_id.map(|call_id| Report { call_id, edits: edits_in_event(fields) }))
}

/// What `call` changes if it applies a patch. This is for the releases and calls that leave no UI event to say so.
pub(super) fn changes(call: &ToolCall, command: Option<&str>) -> Vec<FileChange> {
    let before_patch = command.and_then(|command| COMMANDS.iter().find_map(|name| Some(command.split_once(name)?.0)));
    if call.name != APPLY_PATCH && before_patch.is_none() {
        return Vec::new();
    }
    let arguments = Object::parse(call.input.as_bytes()).unwrap_or_default();
    let given = last_word(&arguments).or_else(|| arguments.string("input")).or_else(|| arguments.string("patch"));
    let patch = given.as_deref().or(command).unwrap_or(&call.input);
    let entered = before_patch.and_then(|before| before.trim().strip_prefix("cd ")?.strip_suffix("&&"));
    let folder = Path::new(&arguments.string("workdir").unwrap_or_default()).join(unquoted(entered.unwrap_or("")));
    let in_folder = |change: FileChange| {
        let path: PathBuf = folder.join(change.path).components().filter(|part| *part != Component::CurDir).collect();
        FileChange::new(rollbook_core::os::portable_name(&path), change.change)
    };
    edits(patch).into_iter().flat_map(FileEdit::into_changes).map(in_folder).collect()
}

/// The last word of a command that is given as a list. Joined into a command line, a patch in it would be quoted.
fn last_word(arguments: &Object<'_>) -> Option<String> {
    let words = arguments.array("command").into_iter().chain(arguments.array("cmd"));
    words.last().and_then(json::string).map(Into::into)
}

fn unquoted(folder: &str) -> &str {
    folder.trim().trim_matches(['"', '\''])
}

/// A shell command of the form `[cd FOLDER &&] apply_patch …`. Codex applies its patch itself, and runs no shell.
pub struct PatchCommand<'a> {
    pub folder: &'a str,
    after_name: &'a str,
}

impl<'a> PatchCommand<'a> {
    pub fn parse(script: &'a str) -> Option<Self> {
        let entered = script.strip_prefix("cd ").and_then(|rest| rest.split_once("&&"));
        let (folder, rest) = entered.unwrap_or(("", script));
        let after_name = COMMANDS.iter().find_map(|name| rest.trim_start().strip_prefix(name))?;
        let is_whole_word = after_name.chars().next().is_none_or(|next| next.is_whitespace() || next == '<');
        is_whole_word.then_some(Self { folder: unquoted(folder), after_name })
    }

    /// The patch, given the `input` of the call that has this command.
    pub fn patch(&self, input: &str) -> Option<String> {
        let word = last_word(&Object::parse(input.as_bytes()).unwrap_or_default());
        let text = word.as_deref().filter(|word| word.starts_with(BEGIN)).unwrap_or(self.after_name);
        let patch = &text[text.find(BEGIN)?..];
        Some(patch[..patch.rfind(END).map_or(patch.len(), |at| at + END.len())].into())
    }
}

/// The patches in a code cell's `program`, in order. `None` unless each is one whole string literal.
pub fn in_program(program: &str) -> Option<Vec<String>> {
    let literal = |(at, _)| match program[..at].chars().next_back()? {
        '"' => serde_json::Deserializer::from_str(&program[at - 1..]).into_iter::<String>().next()?.ok(),
        '`' => {
            let (text, _) = program[at..].split_once('`')?;
            (!text.contains('\\') && !text.contains("${")).then(|| text.to_owned())
        }
        _ => None,
    };
    program.match_indices(BEGIN).map(literal).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_name_of_the_command_makes_a_patch() {
        let scripts = ["apply_patch <<E", "cd a && apply_patch<<E", "applypatch-msg MSG", "cd a && apply_patch_lint"];
        assert_eq!(scripts.map(|script| PatchCommand::parse(script).is_some()), [true, true, false, false]);
    }

    #[test]
    fn each_file_gets_its_own_lines_of_a_patch() {
        let patch = "apply_patch <<'E'\r\n*** Begin Patch\r\n*** Add File: lib/a.txt\r\n+deep\r\n\
            *** Update File: ./a.txt\r\n*** Move to: b.txt\r\n@@\r\n-old\r\n+new\r\n*** End of File\r\n\
            *** Add File: /project/c.txt\r\n+last\r\n*** End Patch\r\nE";
        let edits = edits_in_arguments(&serde_json::json!({"cmd": patch}).to_string());
        let content = |path| FileEdit::of_path(&edits, path).map(|edit| edit.content.clone());
        let found = ["lib/a.txt", "b.txt", "c.txt", "d.txt"].map(content);
        let hunks = |text: &str| Some(EditContent::Hunks(text.into()));
        assert_eq!(found, [hunks("+deep\n"), hunks("@@\n-old\n+new\n"), hunks("+last\n"), None]);
        assert_eq!(content("a.txt"), None, "a file that was moved away has no lines");
    }
}
