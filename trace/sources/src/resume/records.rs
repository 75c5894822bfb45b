//! A file's records while they are changed. No record is ever taken out, so whatever names one still finds it.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use rollbook_core::json::{self, Object, Raw};

use super::{Format, Holder, Members, Rename, Side, set};
use crate::layout::Layout;
use crate::lines::{self, Found};

const EMPTIED: &str = "A repair took out what this record held.";

pub(super) struct Records<'a> {
    format: &'static dyn Format,
    layout: &'static Layout,
    records: Vec<Record<'a>>,
    /// The records that have been taken apart, by their indexes.
    opened: BTreeMap<usize, Pieces>,
}

struct Record<'a> {
    line: u64,
    text: Cow<'a, [u8]>,
}

#[derive(Default)]
pub(super) struct Pieces {
    pub(super) list: Vec<Piece>,
    pub(super) is_changed: bool,
}

pub(super) struct Piece {
    /// What it was in the file, which stays the same however it is changed.
    pairing: Option<(Side, String)>,
    /// `None` once it is dropped.
    pub(super) text: Option<String>,
    /// What must come right after it in the same message.
    pub(super) joined: Option<String>,
    /// A result that it is given.
    pub(super) answer: Option<String>,
}

/// The index of a record, and that of a piece in it.
pub(super) type PieceAt = (usize, usize);

impl<'a> Records<'a> {
    /// Of the `damaged` lines, only the whole records are kept.
    pub(super) fn of(
        content: &'a [u8],
        damaged: &HashSet<u64>,
        format: &'static dyn Format,
        layout: &'static Layout,
    ) -> Self {
        let mut records = Vec::new();
        let mut start = 0;
        for (line, end) in (1..).zip(memchr::memchr_iter(b'\n', content).chain([content.len()])) {
            let text = json::without_bom(&content[start..end]).trim_ascii();
            start = end + 1;
            if damaged.contains(&line) {
                // Reading from memory cannot fail.
                _ = lines::each([text, b"\n"].concat().as_slice(), 0, |_, found| {
                    if let Found::Record(record) = found {
                        records.push(Record { line, text: record.with("", None).into_bytes().into() });
                    }
                    true
                });
            } else if !text.is_empty() {
                records.push(Record { line, text: text.into() });
            }
        }
        Self { format, layout, records, opened: BTreeMap::new() }
    }

    /// The indexes of the records on a line.
    pub(super) fn on_line(&self, line: u64) -> Range<usize> {
        self.records.partition_point(|it| it.line < line)..self.records.partition_point(|it| it.line <= line)
    }

    pub(super) fn text(&self, record: usize) -> &str {
        json::utf8(&self.records[record].text).unwrap_or_default()
    }

    /// Changes a record's text. A change to its pieces is seen only if none has been looked at yet.
    pub(super) fn replace(&mut self, record: usize, text: String) {
        self.records[record].text = text.into_bytes().into();
    }

    fn object(&self, record: usize) -> Object<'_> {
        Object::parse(&self.records[record].text).unwrap_or_default()
    }

    pub(super) fn pieces(&mut self, record: usize) -> &mut Pieces {
        let read = (!self.opened.contains_key(&record)).then(|| self.read_pieces(record));
        self.opened.entry(record).or_insert_with(|| Pieces { list: read.unwrap_or_default(), is_changed: false })
    }

    fn read_pieces(&self, record: usize) -> Vec<Piece> {
        let record = self.object(record);
        let texts: Vec<String> = match self.format.holder(&record) {
            Some(Holder::One(members)) => Vec::from_iter(value_at(&record, members).map(|it| it.get().into())),
            Some(Holder::Blocks(members) | Holder::Items(members)) => {
                value_at(&record, members).into_iter().flat_map(crate::items::blocks).map(Into::into).collect()
            }
            None => Vec::new(),
        };
        let piece = |text: String| {
            let object = Object::parse(text.as_bytes()).unwrap_or_default();
            let pairing = self.format.side(&object).map(|(side, key)| (side, object.string(key).unwrap_or_default()));
            Piece { pairing, text: Some(text), joined: None, answer: None }
        };
        texts.into_iter().map(piece).collect()
    }

    /// The `nth` call or result with this id on a line.
    pub(super) fn find(&mut self, line: u64, side: Side, id: &str, nth: usize) -> Option<PieceAt> {
        let mut found = Vec::new();
        for record in self.on_line(line) {
            let is_it = |piece: &Piece| piece.pairing.as_ref().is_some_and(|it| it.0 == side && it.1 == id);
            let pieces = self.pieces(record).list.iter().enumerate();
            found.extend(pieces.filter(|(_, piece)| is_it(piece)).map(|(piece, _)| (record, piece)));
        }
        found.get(nth).copied()
    }

    /// A piece, to be changed.
    pub(super) fn piece(&mut self, (record, piece): PieceAt) -> &mut Piece {
        let pieces = self.pieces(record);
        pieces.is_changed = true;
        &mut pieces.list[piece]
    }

    /// A record's id and its parent's, as JSON text, if it is in a tree.
    fn link(&self, record: usize) -> Option<(String, String)> {
        let (id, parent) = self.layout.id_and_parent?;
        let object = self.object(record);
        let (_, parent) = object.members().find(|(name, _)| *name == parent)?;
        Some((object.get(id)?.get().into(), parent.get().into()))
    }

    /// Makes a record the child of the one before it. Returns whether it is in a tree.
    pub(super) fn link_to_previous(&mut self, record: usize) -> bool {
        let Some((_, key)) = self.layout.id_and_parent.filter(|_| self.link(record).is_some()) else { return false };
        let is_side = |record| self.object(record).flag("isSidechain") == Some(true);
        let side = is_side(record);
        let previous = (0..record).rev().filter(|it| is_side(*it) == side).find_map(|it| self.link(it));
        self.replace(record, set(self.text(record), &[key], &previous.map_or("null".into(), |(id, _)| id)));
        true
    }

    /// Each compaction that keeps earlier records, with the first of those.
    pub(super) fn compactions(&self) -> Vec<(usize, usize)> {
        let Some(members) = self.format.first_kept() else { return Vec::new() };
        let mut by_id = HashMap::new();
        let mut found = Vec::new();
        for record in 0..self.records.len() {
            let first = value_at(&self.object(record), members).and_then(|id| by_id.get(id.get()));
            found.extend(first.map(|first| (record, *first)));
            by_id.extend(self.link(record).map(|(id, _)| (id, record)));
        }
        found
    }

    pub(super) fn keep_from(&mut self, compaction: usize, first: usize) {
        if let Some((members, (id, _))) = self.format.first_kept().zip(self.link(first)) {
            self.replace(compaction, set(self.text(compaction), members, &id));
        }
    }

    /// A changed record's text, and then the records of the results that its calls were given.
    fn close(&self, record: usize, pieces: Vec<Piece>) -> Vec<String> {
        let object = self.object(record);
        let Some(holder) = self.format.holder(&object) else { return vec![self.text(record).into()] };
        let mut texts = Vec::new();
        let mut answers = Vec::new();
        for Piece { text, joined, answer, .. } in pieces {
            texts.extend(text.into_iter().chain(joined));
            if let Holder::Items(_) = holder { &mut texts } else { &mut answers }.extend(answer);
        }
        let mut closed = vec![match holder {
            Holder::One(_) | Holder::Blocks(_) if texts.is_empty() => self.format.emptied(&object, EMPTIED),
            Holder::One(members) => set(self.text(record), members, &texts[0]),
            Holder::Blocks(members) | Holder::Items(members) => {
                set(self.text(record), members, &format!("[{}]", texts.join(",")))
            }
        }];
        for answer in answers {
            let previous = Object::parse(closed[closed.len() - 1].as_bytes()).unwrap_or_default();
            closed.push(self.format.result_record(&previous, &answer));
        }
        closed
    }

    /// The file's content, and for each of its lines the line that it came from.
    pub(super) fn finish(mut self, rename: &mut Rename) -> (Vec<u8>, Vec<u64>) {
        let bytes = self.records.iter().map(|record| record.text.len() + 1).sum::<usize>();
        let mut writer = Writer { content: Vec::with_capacity(bytes + bytes / 64), ..Writer::default() };
        let mut opened = std::mem::take(&mut self.opened);
        for (index, record) in self.records.iter().enumerate() {
            let Some(pieces) = opened.remove(&index).filter(|pieces| pieces.is_changed) else {
                writer.add(&self, rename, record.line, &record.text);
                continue;
            };
            let closed = self.close(index, pieces.list);
            closed.iter().for_each(|text| writer.add(&self, rename, record.line, text.as_bytes()));
            if let [_, .., last] = &closed[..] {
                writer.added_after.extend(std::iter::repeat_n(index, closed.len() - 1));
                let ids = [&record.text, last.as_bytes()].map(|text| self.layout.link(text).map(|link| link.id));
                if let [Some(old), Some(new)] = ids {
                    writer.new_parents.insert(old, new);
                }
            }
        }
        (writer.content, writer.origins)
    }
}

/// Writes records, and mends the links and numbers that the added ones have upset.
#[derive(Default)]
struct Writer {
    content: Vec<u8>,
    origins: Vec<u64>,
    /// For each added record, the index of the one that it follows.
    added_after: Vec<usize>,
    /// By the id of a record, the added record that its children now hang from. Ids are JSON text.
    new_parents: HashMap<Vec<u8>, Vec<u8>>,
    last_ordinal: Option<u64>,
}

impl Writer {
    fn add(&mut self, records: &Records<'_>, rename: &mut Rename, line: u64, text: &[u8]) {
        let Some(record) = Object::parse(text) else { return };
        let mut text = rename(&record);
        if let Some((key, own)) = records.format.ordinal().and_then(|key| Some((key, record.number::<u64>(key)?))) {
            let ordinal = *self.last_ordinal.insert(self.last_ordinal.map_or(own, |last| last + 1));
            if ordinal != own {
                text = set(&text, &[key], &ordinal.to_string());
            }
        }
        let parent = records.layout.id_and_parent.and_then(|(_, key)| record.get(key));
        let parent = parent.and_then(|parent| self.new_parents.get(parent.get().as_bytes()));
        let has_position = records.layout.position.is_some_and(|key| record.get(key).is_some());
        self.origins.extend(std::iter::repeat_n(line, 1 + memchr::memchr_iter(b'\n', text.as_bytes()).count()));
        if parent.is_some() || has_position {
            let moved = |position| position + self.added_after.partition_point(|after| *after < position);
            self.content.extend(records.layout.relink(text.as_bytes(), parent.map(Vec::as_slice), moved));
        } else {
            self.content.extend(text.as_bytes());
        }
        self.content.push(b'\n');
    }
}

fn value_at<'a>(object: &Object<'a>, members: Members) -> Option<Raw<'a>> {
    let (first, rest) = members.split_first()?;
    rest.iter().try_fold(object.get(first)?, |value, key| Object::of(value)?.get(key))
}
