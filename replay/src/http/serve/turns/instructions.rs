//! Comparing the project's instruction files, such as AGENTS.md, as the agent quoted them then and now.
//!
//! The user's own files are not in the throwaway home. So a recorded file may be absent now, unless its path or the
//! words around it show that it was in the folder that is copied.

use std::path::Path;

use regex::Regex;
use rollbook_sources::redrive::Quotation;
use rollbook_trace::event::{Gap, ItemKind, Origin};
use rollbook_trace::{Inference, Trace};

use super::calls::Verdict;
use crate::mismatch::Mismatch;

struct Quoted {
    path: Option<String>,
    text: String,
    /// The agent's words before the text.
    opening: String,
}

impl PartialEq for Quoted {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path && self.text == other.text
    }
}

pub(super) struct Instructions {
    patterns: [Regex; 2],
    folder: String,
    recorded: Vec<Quoted>,
    /// Whether a recorded file with no path is known to have been in the copied folder.
    was_in_copy: bool,
}

impl Instructions {
    /// Those that the session's `first` request carried, or `None` if the session does not say.
    pub(super) fn of(trace: &Trace, first: &Inference, quotation: &Quotation, is_whole_project: bool) -> Option<Self> {
        let session = trace.session();
        let added = session.seen_by(first).map(|entry| &entry.item);
        let added = added.filter(|item| matches!(item.kind, ItemKind::Message(_)) && item.origin != Origin::User);
        let system = first.settings.instructions.as_ref().map(|text| trace.text(text));
        let texts: Vec<_> = added.map(|item| trace.content(&item.json).text).chain(system).collect();
        let mut instructions = Self::new(quotation, first.settings.cwd.clone()?, &session.version, &texts);
        instructions.was_in_copy &= is_whole_project;
        let has_message = quotation.message.is_some_and(|start| texts.iter().any(|text| text.starts_with(start)));
        let is_known =
            has_message || !instructions.recorded.is_empty() || !session.not_recorded.contains(&Gap::Instructions);
        is_known.then_some(instructions)
    }

    fn new(quotation: &Quotation, folder: String, version: &str, texts: &[String]) -> Self {
        let patterns = [quotation.start, quotation.end].map(|it| Regex::new(it).expect("an agent's pattern is valid"));
        let empty = Self { patterns, folder, recorded: Vec::new(), was_in_copy: false };
        let recorded = empty.quoted(texts.iter().map(String::as_str));
        let was_in_copy = recorded.iter().any(|file| (quotation.is_projects)(&file.opening, version));
        Self { recorded, was_in_copy, ..empty }
    }

    /// The project's files that `texts` quote.
    fn quoted<'a>(&self, texts: impl Iterator<Item = &'a str>) -> Vec<Quoted> {
        let [start, end] = &self.patterns;
        let in_text = |text: &'a str| {
            start.captures_iter(text).map(move |found| {
                let rest = &text[found.get_match().end()..];
                let text = end.find(rest).map_or(rest, |end| &rest[..end.start()]);
                let path = found.get(1).map(|path| path.as_str().into());
                Quoted { path, text: text.trim().into(), opening: found[0].into() }
            })
        };
        let is_projects = |it: &Quoted| it.path.as_ref().is_none_or(|path| Path::new(path).starts_with(&self.folder));
        texts.flat_map(in_text).filter(is_projects).collect()
    }

    /// How the files that the `texts` of a live request quote differ from the recorded ones.
    pub(super) fn compare<'a>(&self, texts: impl Iterator<Item = &'a str>) -> Verdict {
        let live = self.quoted(texts);
        let new = live.iter().find(|file| !self.recorded.contains(file));
        let gone = || self.recorded.iter().filter(|file| !live.contains(file));
        let old = gone().find(|old| new.map_or(old.path.is_some() || self.was_in_copy, |new| new.path == old.path));
        match new.or(old) {
            Some(file) => {
                let field = file.path.clone().unwrap_or_else(|| "the project's instructions".into());
                Verdict::Differs(Mismatch::of_texts(field, [old, new].map(|it| it.map(|it| it.text.as_str()))))
            }
            None if gone().next().is_some() => Verdict::NotCompared("it may be the user's own, or of a folder above"),
            None => Verdict::Same,
        }
    }
}

#[cfg(test)]
mod tests {
    use rollbook_sources::Agent;

    use super::*;

    #[test]
    fn a_file_that_is_gone_is_a_departure_if_it_was_the_projects_and_is_otherwise_not_compared() {
        let codex = |opening: &str| format!("# AGENTS.md instructions{opening}Be brief.\n</INSTRUCTIONS>");
        let cases = [
            ("codex", "0.177.3", codex(" for /p\n\n<INSTRUCTIONS>\n"), true),
            ("codex", "0.98.0", codex(" for /p\n\n<INSTRUCTIONS>\nMine.\n\n--- project-doc ---\n\n"), true),
            ("codex", "0.98.0", codex(" for /p\n\n<INSTRUCTIONS>\n"), false),
            ("codex", "0.177.3", codex("\n\n<INSTRUCTIONS>\n"), false),
            ("copilot", "1.0.102", "<custom_instruction>\nBe brief.\n</custom_instruction>".into(), false),
        ];
        for (agent, version, text, is_departure) in cases {
            let quotation = Agent::by_name(agent).unwrap().redriver.as_ref().unwrap().instruction_file.as_ref();
            let recorded = Instructions::new(quotation.unwrap(), "/p".into(), version, std::slice::from_ref(&text));
            assert!(matches!(recorded.compare([text.as_str()].into_iter()), Verdict::Same), "{text}");
            match recorded.compare(["Go."].into_iter()) {
                Verdict::Differs(_) => assert!(is_departure, "{text}"),
                Verdict::NotCompared(_) => assert!(!is_departure, "{text}"),
                Verdict::Same => panic!("nothing is said of {text}"),
            }
        }
    }
}
