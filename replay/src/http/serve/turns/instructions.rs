//! Comparing the project's instruction files, such as AGENTS.md, as the agent quoted them then and now.
//!
//! The user's own files are not in the throwaway home. So a recorded file may be absent now, unless its path shows that
//! it was the project's.

use std::path::Path;

use regex::Regex;
use rollbook_sources::redrive::Quotation;
use rollbook_trace::event::{Gap, ItemKind, Origin};
use rollbook_trace::{Inference, Trace};

use crate::mismatch::Mismatch;

#[derive(PartialEq)]
struct Quoted {
    path: Option<String>,
    text: String,
}

pub(super) struct Instructions {
    patterns: [Regex; 2],
    folder: String,
    recorded: Vec<Quoted>,
}

impl Instructions {
    /// Those that the session's `first` request carried, or `None` if the session does not say.
    pub(super) fn of(trace: &Trace, first: &Inference, quotation: &Quotation) -> Option<Self> {
        let session = trace.session();
        let patterns = [quotation.start, quotation.end].map(|it| Regex::new(it).expect("an agent's pattern is valid"));
        let mut instructions = Self { patterns, folder: first.settings.cwd.clone()?, recorded: Vec::new() };
        let added = session.seen_by(first).map(|entry| &entry.item);
        let added = added.filter(|item| matches!(item.kind, ItemKind::Message(_)) && item.origin != Origin::User);
        let system = first.settings.instructions.as_ref().map(|text| trace.text(text));
        let texts: Vec<_> = added.map(|item| trace.content(&item.json).text).chain(system).collect();
        instructions.recorded = instructions.quoted(texts.iter().map(String::as_str));
        let has_message = quotation.message.is_some_and(|start| texts.iter().any(|text| text.starts_with(start)));
        let is_known =
            has_message || !instructions.recorded.is_empty() || !session.not_recorded.contains(&Gap::Instructions);
        is_known.then_some(instructions)
    }

    /// The project's files that `texts` quote.
    fn quoted<'a>(&self, texts: impl Iterator<Item = &'a str>) -> Vec<Quoted> {
        let [start, end] = &self.patterns;
        let in_text = |text: &'a str| {
            start.captures_iter(text).map(move |found| {
                let rest = &text[found.get_match().end()..];
                let text = end.find(rest).map_or(rest, |end| &rest[..end.start()]);
                Quoted { path: found.get(1).map(|path| path.as_str().into()), text: text.trim().into() }
            })
        };
        let is_projects = |it: &Quoted| it.path.as_ref().is_none_or(|path| Path::new(path).starts_with(&self.folder));
        texts.flat_map(in_text).filter(is_projects).collect()
    }

    /// How the files that the `texts` of a live request quote differ from the recorded ones.
    pub(super) fn compare<'a>(&self, texts: impl Iterator<Item = &'a str>) -> Option<Mismatch> {
        let live = self.quoted(texts);
        let new = live.iter().find(|file| !self.recorded.contains(file));
        let mut gone = self.recorded.iter().filter(|file| !live.contains(file));
        let old = gone.find(|old| new.map_or(old.path.is_some(), |new| new.path == old.path));
        let field = new.or(old)?.path.clone().unwrap_or_else(|| "the project's instructions".into());
        Some(Mismatch::of_texts(field, [old, new].map(|file| file.map(|file| file.text.as_str()))))
    }
}
