//! Finds every simple command in a shell script, and detects when the script may do more than run them.

use std::collections::BTreeMap;
use std::ops::Range;

use tree_sitter::{Node, Parser, Tree};

use super::command::{Command, unquote};

/// Syntax that only spells words.
const WORDS: [&str; 7] = ["command_name", "word", "number", "string", "string_content", "raw_string", "concatenation"];

/// Syntax that only arranges commands. Syntax that is in neither list makes a script opaque.
const ARRANGEMENTS: [&str; 11] = [
    "list",
    "pipeline",
    "subshell",
    "compound_statement",
    "negated_command",
    "if_statement",
    "elif_clause",
    "else_clause",
    "while_statement",
    "do_group",
    "file_descriptor",
];

#[derive(Debug, Default)]
pub(super) struct Script {
    pub commands: Vec<Command>,
    /// It may do more than its commands say: expand, assign, redirect to a file, or parse otherwise in a real shell.
    pub opaque: bool,
    /// It has more than words: a pipeline, a list, a redirection.
    pub compound: bool,
}

impl Script {
    pub(super) fn parse(text: &str) -> Self {
        let tree = syntax_tree(text);
        let mut script = tree.as_ref().map(|tree| Walk::over(tree, text)).unwrap_or_default();
        // The grammar treats some control characters as white space, and no shell does.
        script.opaque |= text.contains(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'));
        script.opaque |= text.starts_with('\u{feff}');
        if tree.is_none_or(|tree| tree.root_node().has_error()) {
            script.opaque = true;
            script.commands.extend(rough_commands(text));
        }
        script
    }
}

fn syntax_tree(text: &str) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    parser.parse(text, None)
}

/// A shell may run text that the grammar cannot parse, so rules still get to see whatever looks like a command.
fn rough_commands(text: &str) -> impl Iterator<Item = Command> {
    const KEYWORDS: [&str; 9] = ["if", "then", "elif", "else", "while", "until", "do", "{", "!"];
    text.split(['\n', ';', '&', '|', '(', ')', '`']).map(|piece| {
        let words = piece.split_whitespace().skip_while(|word| KEYWORDS.contains(word));
        Command { words: words.map(unquote).collect(), input: None }
    })
}

struct Walk<'a> {
    text: &'a str,
    script: Script,
    /// The redirections that follow a command, by its node. The grammar hangs them on an ancestor.
    redirections: BTreeMap<usize, Vec<Node<'a>>>,
    /// Where the last token ended.
    read_to: usize,
}

impl<'a> Walk<'a> {
    /// Visits every node without recursion, so that no depth of nesting hides a command or overflows the stack.
    fn over(tree: &'a Tree, text: &'a str) -> Script {
        let mut walk = Self { text, script: Script::default(), redirections: BTreeMap::new(), read_to: 0 };
        let mut pending = vec![tree.root_node()];
        while let Some(node) = pending.pop() {
            walk.visit(node);
            pending.extend(children(node).into_iter().rev());
        }
        walk.skip_to(text.len());
        walk.script
    }

    fn source(&self, range: Range<usize>) -> &'a str {
        self.text.get(range).unwrap_or_default()
    }

    fn visit(&mut self, node: Node<'a>) {
        match node.kind() {
            "program" | "\"" => {}
            "command" => self.command(node),
            "comment" => self.script.opaque |= !starts_a_word(self.source(0..node.start_byte())),
            "redirected_statement" => self.redirected(node),
            "file_redirect" => {
                self.script.compound = true;
                self.script.opaque |= !self.touches_no_file(node);
            }
            "((" => self.script.opaque = true,
            kind if WORDS.contains(&kind) => {}
            kind if !node.is_named() || ARRANGEMENTS.contains(&kind) => self.script.compound |= kind != "$",
            _ => self.script.opaque = true,
        }
        // A string is checked as a whole when it is unquoted.
        if (node.child_count() == 0 || node.kind() == "string") && node.end_byte() > self.read_to {
            self.skip_to(node.start_byte());
            self.read_to = node.end_byte();
        }
    }

    /// Checks that the grammar passed over nothing but blanks. It also passes over `\ `, which is a word.
    fn skip_to(&mut self, start: usize) {
        let gap = self.source(self.read_to..start).replace("\\\n", "");
        self.script.opaque |= gap.contains(|letter| !matches!(letter, ' ' | '\t' | '\n'));
    }

    fn redirected(&mut self, node: Node<'a>) {
        let mut last = node.child_by_field_name("body");
        while let Some(group) = last.filter(|node| matches!(node.kind(), "list" | "pipeline" | "negated_command")) {
            last = children(group).pop();
        }
        if let Some(command) = last {
            let redirections = children(node).into_iter().filter(|child| child.kind().ends_with("_redirect"));
            self.redirections.entry(command.id()).or_default().extend(redirections);
        }
    }

    fn touches_no_file(&self, redirection: Node<'a>) -> bool {
        let operator = children(redirection).into_iter().find(|child| !child.is_named()).map(|child| child.kind());
        let target = redirection.child_by_field_name("destination").map(|node| self.source(node.byte_range()));
        matches!((operator, target), (_, Some("/dev/null")) | (Some(">&"), Some("1" | "2")))
    }

    fn command(&mut self, node: Node<'a>) {
        let mut pieces = field(node, "name");
        pieces.extend(field(node, "argument"));
        let mut input = None;
        let mut redirections = field(node, "redirect");
        redirections.extend(self.redirections.remove(&node.id()).unwrap_or_default());
        while let Some(redirection) = redirections.pop() {
            // In `git >log push`, the grammar gives `push` to the redirection.
            pieces.extend(field(redirection, "destination").into_iter().skip(1));
            pieces.extend(field(redirection, "argument"));
            redirections.extend(field(redirection, "redirect"));
            input = input.or_else(|| self.input_of(redirection));
        }
        pieces.sort_by_key(Node::start_byte);

        let mut words: Vec<Range<usize>> = Vec::new();
        for piece in pieces {
            let gap = words.last().map(|last| self.source(last.end..piece.start_byte()).replace("\\\n", ""));
            // The grammar sometimes reads on past the end of a line, where a shell starts a new command.
            self.script.opaque |= gap.as_ref().is_some_and(|gap| gap.contains('\n'));
            match words.last_mut() {
                // A continued line joins what the grammar took for two words.
                Some(last) if gap.as_deref() == Some("") => last.end = piece.end_byte(),
                _ => words.push(piece.byte_range()),
            }
        }
        let words = words.into_iter().map(|range| unquote(self.source(range))).collect();
        self.script.commands.push(Command { words, input });
    }

    fn input_of(&self, redirection: Node<'a>) -> Option<String> {
        let mut parts = children(redirection);
        if redirection.kind() == "herestring_redirect" {
            return unquote(self.source(parts.pop()?.byte_range()));
        }
        let body = parts.iter().find(|part| part.kind() == "heredoc_body")?;
        Some(self.source(body.byte_range()).to_owned())
    }
}

/// Whether a shell would begin a new word after `before`, as it must for `#` to begin a comment.
fn starts_a_word(before: &str) -> bool {
    before.is_empty() || before.strip_suffix([' ', '\t', '\n']).is_some_and(|rest| !rest.ends_with('\\'))
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.children(&mut node.walk()).collect()
}

fn field<'a>(node: Node<'a>, name: &str) -> Vec<Node<'a>> {
    node.children_by_field_name(name, &mut node.walk()).collect()
}
