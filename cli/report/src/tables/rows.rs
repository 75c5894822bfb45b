//! The rows of one session, without its secrets.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rollbook_core::error::{IoContext, Result};
use rollbook_core::secret::Finder;
use rollbook_replay::redact::{self, Redactor};
use rollbook_trace::event::ItemKind;
use rollbook_trace::{Digest, Position, Prices, RuleSet, Seq, Source, Task, Trace};

use super::column::{Cells, Kind, Value};
use super::findings::{self, UnreadableFile};
use super::id::{ID_CHARS, SessionIds, id_from};
use super::inferences::{self, Request};
use super::table::Table;
use super::work::Work;
use super::{calls, sessions, turns};

pub struct RowOptions {
    /// The tables that are wanted.
    pub tables: Vec<Table>,
    pub rules: RuleSet,
    pub prices: Prices,
    /// Whether prompts, answers, arguments and outputs are wanted.
    pub has_content: bool,
    /// What finds the secrets to replace. Without it they are kept.
    pub finder: Option<Finder>,
    /// If the files are copies: how their paths begin, and how those of their originals do.
    pub copied: Option<(String, String)>,
    pub plain_labels: PlainLabels,
}

/// Recent labels in which the finder saw nothing. Most sessions have the same agent and model, and searching those again
/// would be much of a short session's export.
#[derive(Default)]
pub struct PlainLabels(Mutex<BTreeSet<String>>);

impl PlainLabels {
    const MAX_LABELS: usize = 256;

    fn lock(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, label: &str) {
        let mut labels = self.lock();
        if labels.len() >= Self::MAX_LABELS {
            labels.clear();
        }
        labels.insert(label.into());
    }
}

impl RowOptions {
    /// `text` with the paths of copies replaced by those of their originals.
    pub fn with_original_paths(&self, text: &str) -> String {
        self.copied.as_ref().map_or_else(|| text.into(), |(copies, originals)| text.replace(copies, originals))
    }
}

/// Some rows of each table.
#[derive(Default)]
pub struct Rows {
    /// Their session's id, if they have a session. Every id in them begins with it.
    pub id: String,
    /// For each table, the cells of one row after those of another.
    cells: BTreeMap<Table, Vec<(Kind, Value)>>,
    /// The kind of each secret that was found.
    pub secrets: Vec<&'static str>,
    /// Whether their session has a score above 1.
    pub(super) shows_other_scale: bool,
}

impl Rows {
    /// The rows of `trace`, which was read from `source`.
    pub fn of_session(source: &Source, trace: &Trace, ids: &SessionIds, options: &RowOptions) -> Result<Self> {
        let work = &Work::of(trace, ids.of(source, trace)?, &options.prices);
        let is_judged = options.tables.iter().any(|table| matches!(table, Table::Sessions | Table::Findings));
        let checked = if is_judged { options.rules.check(trace) } else { Default::default() };
        let shows_other_scale = trace.task().is_some_and(Task::shows_other_scale);
        let mut rows = Self { id: work.id.clone(), shows_other_scale, ..Self::default() };
        rows.add(Table::Sessions, options, &|out| sessions::cells(out, Some((work, &checked))));
        rows.add(Table::Turns, options, &|out| {
            work.own.root_turns().for_each(|it| turns::cells(out, Some((work, it))))
        });
        rows.add(Table::Inferences, options, &|out| {
            let requests = work.own.inferences.values().map(Request::Inference);
            let embeddings = work.own.embeddings.iter().map(Request::Embedding);
            requests.chain(embeddings).for_each(|it| inferences::cells(out, Some((work, it))));
        });
        rows.add(Table::Calls, options, &|out| {
            work.own.calls.values().for_each(|it| calls::cells(out, Some((work, it))))
        });
        rows.add(Table::Findings, options, &|out| {
            let mut numbers = BTreeMap::new();
            for finding in &checked.report.findings {
                let number = *numbers.entry(&finding.rule).and_modify(|number| *number += 1).or_insert(1);
                findings::cells(out, Some(findings::Row::Finding(work, finding, number)));
            }
        });
        if let Some(finder) = &options.finder {
            let mut redactor = Redactor::new(finder.clone());
            rows.learn(&mut redactor, trace, options)?;
            rows.mask(&mut redactor, &options.plain_labels);
        }
        Ok(rows)
    }

    /// The row that says why `file` could not be read.
    pub fn of_unreadable(file: &UnreadableFile<'_>, options: &RowOptions) -> Self {
        let mut rows = Self::default();
        rows.add(Table::Findings, options, &|out| findings::cells(out, Some(findings::Row::Unreadable(file))));
        options.finder.iter().for_each(|finder| rows.mask(&mut Redactor::new(finder.clone()), &options.plain_labels));
        rows
    }

    /// Gives them ids of their own, as those of the copy with this `number` of a session that has rows already.
    pub fn number_as_copy(&mut self, number: u64) {
        self.id = id_from(Digest::of(format!("{} {number}", self.id).as_bytes()));
        for cell in self.cells.values_mut().flatten() {
            if let (Kind::Id, Value::Text(id)) = cell {
                id.replace_range(..ID_CHARS, &self.id);
            }
        }
    }

    pub(super) fn take(&mut self, table: Table) -> impl Iterator<Item = Value> + use<> {
        self.cells.remove(&table).into_iter().flatten().map(|(_, value)| value)
    }

    fn add(&mut self, table: Table, options: &RowOptions, give: &dyn Fn(&mut Cells<'_>)) {
        if !options.tables.contains(&table) {
            return;
        }
        let cells = self.cells.entry(table).or_default();
        let take = &mut |_, kind, value| match value {
            Value::Text(text) if options.copied.is_some() && matches!(kind, Kind::Label | Kind::Message) => {
                cells.push((kind, Value::Text(options.with_original_paths(&text))));
            }
            value => cells.push((kind, value)),
        };
        give(&mut Cells { has_content: options.has_content, take });
    }

    /// Lets `redactor` find the secrets anywhere in the session that these rows may repeat.
    fn learn(&self, redactor: &mut Redactor, trace: &Trace, options: &RowOptions) -> Result<()> {
        let messages = self.cells.values().flatten().filter_map(|cell| match cell {
            (Kind::Message, Value::Text(text)) => Some(text.as_str()),
            _ => None,
        });
        let learnt = match options.has_content {
            true => redactor.learn(trace),
            false => redactor.learn_for_quotes(trace, &between_call_ids(messages, trace)),
        };
        learnt.or_else(|error| match error {
            redact::Error::Trace(error) => Err(error),
            error => Err(io::Error::other(error.to_string())).doing("redact", trace.path()),
        })
    }

    fn mask(&mut self, redactor: &mut Redactor, plain_labels: &PlainLabels) {
        // Most labels are the same in every row.
        let mut harmless = BTreeSet::<String>::new();
        for (kind, value) in self.cells.values_mut().flatten() {
            let texts = match (*kind, value) {
                (Kind::Label | Kind::Message | Kind::Content, Value::Text(text)) => std::slice::from_mut(text),
                (Kind::Labels, Value::List(texts)) => texts,
                _ => continue,
            };
            for text in texts.iter_mut() {
                // A label that was plain in another session may hold a secret that only this one gives away.
                if harmless.contains(text) || (redactor.secrets().is_empty() && plain_labels.lock().contains(text)) {
                    continue;
                }
                let mut bytes = text.clone().into_bytes();
                redactor.mask(&mut bytes, Position::Event(Seq(1)));
                if bytes != text.as_bytes() {
                    *text = String::from_utf8_lossy(&bytes).into_owned();
                } else if *kind == Kind::Label {
                    plain_labels.add(text);
                    harmless.insert(text.clone());
                }
            }
        }
        self.secrets = redactor.secrets().iter().map(|secret| secret.kind).collect();
    }
}

/// The different parts of `messages` that are no call's id. Redaction never touches such an id, and every line that has it
/// would be searched for secrets.
fn between_call_ids<'a>(messages: impl Iterator<Item = &'a str>, trace: &Trace) -> Vec<&'a str> {
    /// A shorter id could be a word of a secret.
    const MIN_ID_BYTES: usize = 16;
    let items = trace.session().threads.values().flat_map(|thread| &thread.items);
    let ids = LazyCell::new(|| {
        BTreeSet::from_iter(items.filter_map(|entry| match &entry.item.kind {
            ItemKind::Call(id) | ItemKind::Result(id) => Some(id.as_str()),
            _ => None,
        }))
    });
    let mut parts = BTreeSet::new();
    for message in messages {
        match message.split(' ').find(|word| word.len() >= MIN_ID_BYTES && ids.contains(word)) {
            Some(id) => parts.extend(message.split(id)),
            None => parts.extend([message]),
        }
    }
    parts.into_iter().collect()
}
