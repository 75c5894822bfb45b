//! Following each line's parent. Lines form a chain, which branches where the user went back.

use std::collections::HashMap;

use rollbook_core::json::Object;

/// The latest step that changed the context, or `None` for an empty context.
pub(super) type Tip = Option<usize>;

#[derive(Default)]
pub(super) struct Chain {
    /// What the context is after each line.
    tips: HashMap<String, Tip>,
}

/// What a line follows.
pub(super) enum Parent {
    At(Tip),
    /// Whatever came last: it is the first line, or more of one that was written before.
    Latest,
    /// A line that is not in the file.
    Missing,
}

impl Chain {
    pub(super) fn parent_of(&self, record: &Object<'_>) -> Parent {
        if self.tips.is_empty() || self.has(record) {
            return Parent::Latest;
        }
        match record.str("parentUuid") {
            Some(parent) => self.tips.get(parent.as_ref()).map_or(Parent::Missing, |tip| Parent::At(*tip)),
            None if record.members().any(|(key, _)| key == "parentUuid") => Parent::At(None),
            None => Parent::Latest,
        }
    }

    /// Whether an earlier line has the id of `record`.
    pub(super) fn has(&self, record: &Object<'_>) -> bool {
        record.str("uuid").is_some_and(|uuid| self.tips.contains_key(uuid.as_ref()))
    }

    pub(super) fn add(&mut self, record: &Object<'_>, tip: Tip) {
        self.tips.extend(record.string("uuid").map(|uuid| (uuid, tip)));
    }
}
