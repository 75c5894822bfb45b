//! The parser of patches, and the edit that it makes in memory.

use rollbook_machine::patch::edit;
use rollbook_machine::patch::parse::{self, Chunk, Line, Section};

/// The input is a patch, a line `=====`, and the content of every file that it updates.
pub(super) fn apply(input: &[u8]) -> bool {
    let (patch, file) = super::split(input);
    let patch = String::from_utf8_lossy(patch);
    if let Ok(text) = std::str::from_utf8(file) {
        assert_replaces_one_line(text, super::choices(input).usize(..));
    }
    let parsed = parse::parse(&patch);
    if !patch.contains('\r') {
        assert_eq!(parse::parse(&format!("\u{feff}{}", patch.replace('\n', "\r\n"))), parsed);
    }
    let mut applied = false;
    for section in parsed.iter().flatten() {
        let (Section::Add { path, .. } | Section::Delete { path } | Section::Update { path, .. }) = section;
        assert!(!path.is_empty() && !path.contains(char::is_control));
        if let Section::Update { chunks, .. } = section {
            applied |= assert_edits(file, chunks);
        }
    }
    applied
}

/// The lines that are not blank, without their ends.
fn lines(content: &[u8]) -> Vec<&[u8]> {
    let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
    content.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty()).collect()
}

fn assert_edits(file: &[u8], chunks: &[Chunk<'_>]) -> bool {
    let edited = edit::apply(file, chunks);
    if file.contains(&b'\n') && !file.contains(&b'\r') {
        let crlf = |content: &[u8]| content.split(|byte| *byte == b'\n').collect::<Vec<_>>().join(b"\r\n".as_slice());
        assert_eq!(edit::apply(&crlf(file), chunks).ok(), edited.as_deref().ok().map(crlf), "with CRLF");
    }
    let Ok(edited) = edited else { return false };

    // An added line could put a byte order mark at the start, where `lines` would take it for the file's.
    let all = || chunks.iter().flat_map(|chunk| &chunk.lines);
    if all().any(|line| matches!(line, Line::Added(text) if text.starts_with('\u{feff}'))) || file.contains(&0xEF) {
        return true;
    }
    let mut left = lines(&edited);
    for line in all() {
        if let Line::Added(text) = line
            && let [text] = lines(text.as_bytes())[..]
        {
            left.swap_remove(left.iter().position(|line| *line == text).expect("an added line is missing"));
        }
    }
    let mut gone = lines(file);
    for line in left {
        gone.swap_remove(gone.iter().position(|old| *old == line).expect("a line came from nowhere"));
    }
    assert!(gone.len() <= all().filter(|line| matches!(line, Line::Removed(_))).count(), "a line was lost");
    true
}

/// A patch that gives a line's number and its exact text changes that line and nothing else.
fn assert_replaces_one_line(file: &str, choice: usize) {
    let mut lines: Vec<_> = file.split_inclusive('\n').collect();
    let Some(at) = choice.checked_rem(lines.len()).filter(|_| !file.contains(['\r', '\u{feff}'])) else { return };
    let old = lines[at].trim_end_matches('\n');
    let number = at + 1;
    let patch = format!("*** Begin Patch\n*** Update File: a\n@@ -{number} +{number} @@\n-{old}\n+new\n*** End Patch");
    let [Section::Update { chunks, .. }] = &parse::parse(&patch).unwrap()[..] else { panic!("misread: {patch}") };
    lines[at] = if lines[at].ends_with('\n') { "new\n" } else { "new" };
    assert_eq!(edit::apply(file.as_bytes(), chunks), Ok(lines.concat().into_bytes()));
}
