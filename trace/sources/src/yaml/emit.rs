//! Laying out a recording as YAML text.
//!
//! The layout is part of the format, since a library's next release could change it and with it every user's files.
//! Each line of a text is one line of the file, no line is folded or ends in a space, and a text that YAML 1.1 or 1.2
//! could take for anything else is quoted.

use std::collections::HashMap;
use std::fmt::Write;

use super::node::{Node, Value};

/// A list or a map goes on one line if that line is no longer than this.
const WIDTH: usize = 116;
/// The keys of a step whose elements get their own lines, however short they are.
const LISTED: [&str; 4] = ["send", "answer", "tools", "cell_calls"];
/// The settings that are written once, and named when a later step goes back to them.
const SHARED: [&str; 3] = ["system", "tools", "options"];
const MIN_SHARED_BYTES: usize = 80;
const NOT_TEXTS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

/// The file with these keys before its `steps`.
pub(super) fn recording(header: &Node, steps: &[Node]) -> String {
    let mut out = String::new();
    for (key, node) in header.members() {
        let _ = write!(out, "{key}:");
        value(&mut out, node, 0, Style::Any);
    }
    out.push_str(if steps.is_empty() { "steps: []\n" } else { "steps:\n" });
    let mut anchors = Anchors::of(steps);
    for (number, step) in steps.iter().enumerate() {
        out.push_str(if number > 0 { "\n" } else { "" });
        for (at, (key, node)) in step.members().iter().enumerate() {
            let _ = write!(out, "  {} {key}:", if at == 0 { '-' } else { ' ' });
            if !anchors.write(&mut out, key, node) {
                value(&mut out, node, 4, if LISTED.contains(&key.as_str()) { Style::Entries } else { Style::Any });
            }
        }
    }
    out
}

/// For each shared setting's JSON: how often it is given, and its name once it has been written.
struct Anchors {
    uses: HashMap<String, (usize, Option<String>)>,
    named: HashMap<String, usize>,
}

impl Anchors {
    fn of(steps: &[Node]) -> Self {
        let mut uses = HashMap::<_, (usize, _)>::new();
        for json in steps.iter().flat_map(|step| SHARED.map(|key| step[key].to_json())) {
            uses.entry(json).or_default().0 += 1;
        }
        uses.retain(|json, (count, _)| *count > 1 && json.len() >= MIN_SHARED_BYTES);
        Self { uses, named: HashMap::new() }
    }

    /// Writes the anchor or the alias of a setting, if it needs one. Says whether that stands for all of it.
    fn write(&mut self, out: &mut String, key: &str, node: &Node) -> bool {
        let Some((_, name)) = SHARED.contains(&key).then(|| self.uses.get_mut(&node.to_json())).flatten() else {
            return false;
        };
        if let Some(name) = name {
            let _ = writeln!(out, " *{name}");
            return true;
        }
        let number = self.named.entry(key.into()).or_default();
        *number += 1;
        let _ = write!(out, " &{}", name.insert(format!("{key}{number}")));
        false
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Any,
    /// Each member or element has its own line.
    Block,
    /// The same, and for its elements too.
    Entries,
}

/// Writes `node` to the end of its last line. `out` ends with its key or its dash, which starts at `column`.
fn value(out: &mut String, node: &Node, column: usize, style: Style) {
    let line_start = out.rfind('\n').map_or(0, |at| at + 1);
    let room = WIDTH.saturating_sub(out.len() - line_start);
    let follows_dash = out.ends_with('-');
    let indent = " ".repeat(column + 2);
    let start_of = |at: usize| {
        if at == 0 && follows_dash { " ".into() } else { format!("{}{indent}", if at == 0 { "\n" } else { "" }) }
    };
    let mut line = String::new();
    match &node.value {
        Value::Text(text) => block_text(out, text, &indent),
        _ if (style == Style::Any || node.is_empty()) && flow(&mut line, node, room.max(2)) => {
            let _ = writeln!(out, " {line}");
        }
        Value::List(list) => {
            for (at, element) in list.iter().enumerate() {
                let _ = write!(out, "{}-", start_of(at));
                value(out, element, column + 2, if style == Style::Entries { Style::Block } else { Style::Any });
            }
        }
        Value::Map(members) => {
            for (at, (key, member)) in members.iter().enumerate() {
                let _ = write!(out, "{}{}:", start_of(at), one_line(key, false));
                value(out, member, column + 2, Style::Any);
            }
        }
        Value::Null | Value::Flag(_) | Value::Number(_) => {
            let _ = writeln!(out, " {}", node.to_json());
        }
    }
}

/// Adds `node` to `line`, and says whether it fits in `room` and has no text of several lines.
fn flow(line: &mut String, node: &Node, room: usize) -> bool {
    match &node.value {
        Value::Text(text) if text.len() > room || text.contains('\n') => return false,
        Value::Text(text) => line.push_str(&one_line(text, true)),
        Value::List(list) => {
            line.push('[');
            for (at, element) in list.iter().enumerate() {
                line.push_str(if at > 0 { ", " } else { "" });
                if !flow(line, element, room) {
                    return false;
                }
            }
            line.push(']');
        }
        Value::Map(members) => {
            line.push('{');
            for (at, (key, member)) in members.iter().enumerate() {
                let _ = write!(line, "{}{}: ", if at > 0 { ", " } else { "" }, one_line(key, true));
                if !flow(line, member, room) {
                    return false;
                }
            }
            line.push('}');
        }
        Value::Null | Value::Flag(_) | Value::Number(_) => line.push_str(&node.to_json()),
    }
    line.len() <= room
}

fn block_text(out: &mut String, text: &str, indent: &str) {
    let body = text.strip_suffix('\n').unwrap_or(text);
    let is_literal = |line: &str| line.chars().all(|it| it == '\t' || is_visible(it)) && line.trim_end() == line;
    if !body.contains('\n') {
        let _ = writeln!(out, " {}", one_line(text, false));
    } else if body.split('\n').all(is_literal) && !body.ends_with('\n') {
        let indentation = if body.starts_with(char::is_whitespace) { "2" } else { "" };
        let _ = writeln!(out, " |{indentation}{}", if text.ends_with('\n') { "" } else { "-" });
        for line in body.split('\n') {
            let _ = writeln!(out, "{}{line}", if line.is_empty() { "" } else { indent });
        }
    } else {
        let continued = |line: &str| format!("{}{}", if line.starts_with(' ') { "\\" } else { "" }, escaped(line));
        let lines: Vec<_> = text.split_inclusive('\n').map(continued).collect();
        let _ = writeln!(out, " \"{}\"", lines.join(&format!("\\\n{indent}")));
    }
}

fn one_line(text: &str, in_flow: bool) -> String {
    let is_visible = text.chars().all(is_visible);
    let has_syntax = text.ends_with(|last: char| last.is_whitespace() || last == ':')
        || text.contains(": ")
        || text.contains(" #")
        || (in_flow && text.contains([',', '[', ']', '{', '}', ':', '?']))
        || NOT_TEXTS.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_plain = text.starts_with(|first: char| first.is_alphabetic() || first == '_' || first == '/') && !has_syntax;
    match (is_visible, is_plain) {
        (true, true) => text.into(),
        (true, false) if !text.contains('\'') || text.contains(['"', '\\']) => {
            format!("'{}'", text.replace('\'', "''"))
        }
        _ => format!("\"{}\"", escaped(text)),
    }
}

/// Whether a character may stand as itself. Those that end a line, hide or reorder text for a reviewer may not.
fn is_visible(character: char) -> bool {
    let is_special = matches!(
        character,
        '\u{200b}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffd}'..='\u{ffff}'
    );
    !character.is_control() && !is_special
}

fn escaped(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '"' | '\\' => out.extend(['\\', character]),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            _ if is_visible(character) => out.push(character),
            _ => drop(write!(out, "\\u{:04x}", u32::from(character))),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::super::node::map;
    use super::super::parse::parse;
    use super::*;

    #[test]
    fn any_text_is_read_back_as_it_was_wherever_it_stands() {
        let parts = [
            "", "a", "no", "1.0", "null", ": ", " ", "\n", "\n\n", "\r", "\t", "#", " #", "- ", "'", "\"", "\\", "{",
            ",", "\0", "\u{85}", "\u{a0}", "\u{feff}", "\u{2028}", "é😀", "---", "|", "&x", "?",
        ];
        for (a, b) in parts.iter().flat_map(|a| parts.map(|b| (a, b))) {
            let texts = ["", "\n", "\nz", "\n z\n"].map(|end| format!("{a}{b}{end}"));
            let step = |text: &String| {
                let text = text.as_str();
                let nested = vec![Node::from(text), vec![Node::from(text)].into(), map! { text => text }];
                map! { "system" => text, "send" => nested.clone(), "options" => map! { text => nested } }
            };
            let steps: Vec<_> = texts.iter().map(step).collect();
            let yaml = recording(&map! { "rollbook" => 1 }, &steps);
            assert!(yaml.lines().all(|line| line.trim_end_matches([' ', '\t']) == line), "{yaml}");
            let read = parse(&yaml).unwrap_or_else(|mistake| panic!("{mistake:?}\n{yaml}"));
            assert!(read["steps"].elements() == steps, "{yaml}");
        }
    }

    #[test]
    fn a_setting_that_comes_back_is_written_once() {
        let prompt = "Answer briefly. ".repeat(9) + "Now.";
        let steps = [&prompt, "Other.", &prompt].map(|text| map! { "system" => text });
        let yaml = recording(&Node::empty_map(), &steps);
        assert_eq!(yaml.matches("Now.").count(), 1, "{yaml}");
        assert!(parse(&yaml).unwrap()["steps"].elements() == steps);
    }
}
