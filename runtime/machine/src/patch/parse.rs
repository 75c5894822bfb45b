//! The text of a patch, as sections and chunks.

use std::iter::Peekable;

use rollbook_core::patch::{ADD, BEGIN, DELETE, END, MOVE, UPDATE};

const END_OF_FILE: &str = "*** End of File";

/// What a patch does to one file.
#[derive(Debug, PartialEq)]
pub enum Section<'a> {
    Add { path: &'a str, lines: Vec<&'a str> },
    Delete { path: &'a str },
    Update { path: &'a str, move_to: Option<&'a str>, chunks: Vec<Chunk<'a>> },
}

/// One change, with the lines around it.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Chunk<'a> {
    /// Lines that come before it in the file, outermost first.
    pub anchors: Vec<&'a str>,
    /// The old line number in a unified diff's header.
    pub line_number: Option<usize>,
    pub lines: Vec<Line<'a>>,
    pub at_end: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Line<'a> {
    Kept(&'a str),
    Removed(&'a str),
    Added(&'a str),
}

/// Parses `patch`. An error is a message for the model.
pub fn parse(patch: &str) -> Result<Vec<Section<'_>>, String> {
    let numbered: Vec<_> = (1..).zip(patch.trim_start_matches('\u{feff}').trim_end().lines()).collect();
    let mut lines = body(&numbered)?.iter().copied().peekable();
    let mut sections = Vec::new();
    while let Some((number, line)) = lines.next() {
        let indented = line.starts_with(char::is_whitespace);
        if line.trim().is_empty() {
            continue;
        } else if let Some(path) = path_after(ADD, number, line)? {
            sections.push(Section::Add { path, lines: added_lines(&mut lines)? });
        } else if let Some(path) = path_after(DELETE, number, line)? {
            sections.push(Section::Delete { path });
        } else if let Some(path) = path_after(UPDATE, number, line)? {
            let move_to = lines.peek().map_or(Ok(None), |&(number, line)| path_after(MOVE, number, line))?;
            lines.next_if(|_| move_to.is_some());
            let chunks = chunks(&mut lines, indented)?;
            let changes = chunks.iter().flat_map(|chunk| &chunk.lines).any(|line| !matches!(line, Line::Kept(_)));
            if !changes && move_to.is_none() {
                return Err(invalid(number, line, "This section changes nothing: it has no `+` or `-` line."));
            }
            sections.push(Section::Update { path, move_to, chunks });
        } else {
            return Err(invalid(number, line, &format!("Expected `{ADD}`, `{UPDATE}` or `{DELETE}` and a path.")));
        }
    }
    if sections.is_empty() {
        return Err("Invalid patch: it names no file.".into());
    }
    Ok(sections)
}

type Numbered<'a> = (usize, &'a str);

/// The lines between the two outer markers, which may stand in a shell's here-document.
fn body<'a, 'b>(lines: &'b [Numbered<'a>]) -> Result<&'b [Numbered<'a>], String> {
    let mut lines = &lines[lines.iter().take_while(|(_, line)| line.trim().is_empty()).count()..];
    if let [(_, first), inner @ .., (_, last)] = lines
        && let Some((_, word)) = first.split_once("<<")
        && word.trim().trim_matches(['\'', '"']) == last.trim()
    {
        lines = inner;
    }
    match lines {
        [(_, first), body @ .., (_, last)] if first.trim() == BEGIN && last.trim() == END => Ok(body),
        [(_, first), ..] if first.trim() == BEGIN => Err(format!("Invalid patch: the last line must be `{END}`.")),
        _ => Err(format!("Invalid patch: the first line must be `{BEGIN}`.")),
    }
}

fn path_after<'a>(marker: &str, number: usize, line: &'a str) -> Result<Option<&'a str>, String> {
    match line.trim().strip_prefix(marker).map(str::trim) {
        Some(path) if path.is_empty() || path.ends_with('/') || path.contains(char::is_control) => {
            Err(invalid(number, line, "Expected the path of a file."))
        }
        path => Ok(path),
    }
}

fn opens_section(line: &str) -> bool {
    [ADD, DELETE, UPDATE].iter().any(|marker| line.starts_with(marker))
}

fn added_lines<'a>(lines: &mut Peekable<impl Iterator<Item = Numbered<'a>>>) -> Result<Vec<&'a str>, String> {
    let mut added = Vec::new();
    // Bare empty lines count inside the file, but not between it and the next section.
    let mut length = 0;
    while let Some((number, line)) = lines.next_if(|(_, line)| !opens_section(line.trim())) {
        match line.strip_prefix('+') {
            Some(text) => {
                added.push(text);
                length = added.len();
            }
            None if line.trim().is_empty() => added.push(""),
            None if line.trim() == END_OF_FILE => {}
            None => return Err(invalid(number, line, "Each line of a new file must start with `+`.")),
        }
    }
    added.truncate(length);
    Ok(added)
}

/// Parses one section's chunks. An indented marker counts as a line of the file, unless the heading was `indented` too.
fn chunks<'a>(
    lines: &mut Peekable<impl Iterator<Item = Numbered<'a>>>,
    indented: bool,
) -> Result<Vec<Chunk<'a>>, String> {
    let marker = |line: &'a str| if indented { line.trim() } else { line.trim_end() };
    let mut chunks = Vec::new();
    let mut chunk = Chunk::default();
    while let Some((number, line)) = lines.next_if(|(_, line)| !opens_section(marker(line))) {
        if let Some(header) = marker(line).strip_prefix("@@") {
            if !chunk.lines.is_empty() {
                chunks.push(std::mem::take(&mut chunk));
            }
            match line_number(header) {
                Some(line_number) => chunk.line_number = Some(line_number),
                None if header.trim_matches([' ', '@']).is_empty() => {}
                None => chunk.anchors.push(header.strip_prefix(' ').unwrap_or(header)),
            }
        } else if marker(line) == END_OF_FILE {
            chunks.push(Chunk { at_end: true, ..std::mem::take(&mut chunk) });
        } else if !line.starts_with("\\ No newline") {
            chunk.lines.push(match line.split_at_checked(1) {
                _ if line.is_empty() => Line::Kept(""),
                Some((" ", text)) => Line::Kept(text),
                Some(("-", text)) => Line::Removed(text),
                Some(("+", text)) => Line::Added(text),
                _ => return Err(invalid(number, line, "Each line of a chunk must start with a space, `-` or `+`.")),
            });
        }
    }
    chunks.push(chunk);
    chunks.retain(|chunk| !chunk.anchors.is_empty() || chunk.lines.iter().any(|line| *line != Line::Kept("")));
    Ok(chunks)
}

/// The 12 in ` -12,3 +12,4 @@`.
fn line_number(header: &str) -> Option<usize> {
    let (old, rest) = header.trim_start().strip_prefix('-')?.split_once(" +")?;
    old.split(',').next()?.parse().ok().filter(|_| rest.contains("@@"))
}

fn invalid(number: usize, line: &str, advice: &str) -> String {
    format!("Invalid patch, line {number}: {}\n{advice}", super::excerpt(line))
}
