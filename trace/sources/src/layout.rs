//! How an agent's files are laid out, for writing them again with records deleted or edited. `shrink` and redaction
//! use this. Whatever is not edited keeps its bytes.

use std::ops::Range;
use std::path::Path;

use rollbook_core::json::{self, Node};

/// The layout of one agent's files. An agent gives what differs from [`Layout::LINES`].
pub struct Layout {
    /// The first record says what the file is, so it may go only with all the rest.
    pub has_header: bool,
    /// The members that hold a record's id and its parent's, if records form a tree.
    pub(crate) id_and_parent: Option<(&'static str, &'static str)>,
    /// A member that points at another record by counting the records before it.
    pub(crate) position: Option<&'static str>,
    /// If a file may be one JSON document, its member that lists the records.
    pub(crate) list: Option<&'static str>,
    /// The agent rewrites such a document as the session goes on, and only adds to the list.
    pub(crate) list_only_grows: bool,
    /// The member that numbers the records of that list from 1, without gaps.
    pub(crate) counter: Option<&'static str>,
    pub payload_files: Option<&'static dyn PayloadFiles>,
    /// The HTTP headers in a file's text, each as `name: value`, if the file keeps them in a form in which a credential
    /// would not be known by its name.
    pub headers: Option<fn(&str) -> Vec<String>>,
    pub vocabulary: Vocabulary,
}

/// What in an agent's records is the format's own and not the user's, so that anonymizing must keep it.
pub struct Vocabulary {
    /// Words, separated by white space.
    pub words: &'static str,
    /// Members whose numbers tie records together.
    pub structural_numbers: &'static [&'static str],
    /// Members whose content a tool chose, so that the names below them say nothing about their values.
    pub tool_data: &'static [&'static str],
    /// Regular expressions for `name=value` of the string members that stay whole.
    pub members: &'static [&'static str],
    /// Regular expressions for the ends of file names that stay whole.
    pub file_names: &'static [&'static str],
}

impl Vocabulary {
    pub(crate) const NONE: Self =
        Self { words: "", structural_numbers: &[], tool_data: &[], members: &[], file_names: &[] };
}

/// A log whose lines refer to payloads in the files beside it.
pub trait PayloadFiles: Sync {
    fn is_log_line(&self, line: &[u8]) -> bool;

    fn starts_turn(&self, line: &[u8]) -> bool;

    fn starts_request(&self, line: &[u8]) -> bool;

    /// The payloads that a line of the log refers to, each by its id in a shard or by its path from the log's folder.
    fn references<'a>(&self, line: &'a [u8]) -> Vec<&'a [u8]>;

    /// The member of a reference that holds an id in a shard.
    fn id_member(&self) -> &'static str;

    /// What the file at `path`, from the log's folder, is. `None` if it is another log.
    fn companion(&self, path: &Path) -> Option<Companion>;

    /// Where the id and the body of each whole payload are in an unpacked shard.
    fn shard_entries(&self, shard: &[u8]) -> Vec<(Range<usize>, Range<usize>)>;

    /// The bytes that stand for one payload in an unpacked shard.
    fn shard_entry(&self, id: &[u8], body: &[u8]) -> Vec<u8>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Companion {
    /// It describes the log.
    Manifest,
    Payload,
    /// Many payloads, compressed together with zstd.
    Shard,
}

/// How a record is tied to others. Ids are JSON text.
#[derive(Default)]
pub struct Link {
    pub id: Vec<u8>,
    pub parents: Vec<Vec<u8>>,
    /// It points at another record by that record's position.
    pub has_position: bool,
}

impl Layout {
    /// JSON Lines with a header, whose records do not name each other.
    pub const LINES: Self = Self {
        has_header: true,
        id_and_parent: None,
        position: None,
        list: None,
        list_only_grows: false,
        counter: None,
        payload_files: None,
        headers: None,
        vocabulary: Vocabulary::NONE,
    };

    pub fn link(&self, record: &[u8]) -> Option<Link> {
        let mut members = self.id_and_parent.map(|(_, parent)| parent).into_iter().chain(self.position);
        members.find(|name| memchr::memmem::find(record, name.as_bytes()).is_some())?;
        let nodes = json::nodes(record, 1)?;
        let value = |name| json::member_span(record, &nodes, name).map(|span| record[span].to_vec());
        let chain = self.id_and_parent.and_then(|(id, parent)| Some((value(id)?, vec![value(parent)?])));
        let (id, parents) = chain.unwrap_or_default();
        Some(Link { id, parents, has_position: self.position.and_then(value).is_some() })
    }

    /// `record` with a new `parent`, if one is given, and with the position that `moved` makes of the one it has.
    pub fn relink(&self, record: &[u8], parent: Option<&[u8]>, moved: impl Fn(usize) -> usize) -> Vec<u8> {
        let edit = |node: &Node| {
            let is = |name: &str| node.name(record) == name.as_bytes();
            let value = if self.position.is_some_and(is) {
                moved(usize::try_from(node.number(record)?).ok()?).to_string().into_bytes()
            } else {
                parent.filter(|_| self.id_and_parent.is_some_and(|(_, name)| is(name)))?.to_vec()
            };
            Some((node.value.clone(), value))
        };
        json::splice(record, json::nodes(record, 1).unwrap_or_default().iter().filter_map(edit))
    }

    fn list_in(&self, document: &[u8], nodes: &[Node]) -> Option<Range<usize>> {
        json::member_span(document, nodes, self.list?).filter(|span| document[span.start] == b'[')
    }

    /// Whether a file that starts with this line could be one document.
    pub fn may_start_document(&self, line: &[u8]) -> bool {
        self.list.is_some() && json::nodes(line, 1).is_none_or(|nodes| self.list_in(line, &nodes).is_some())
    }

    /// The records of a document, each on one line: first the document with an empty list, then the list's elements.
    pub fn split_document(&self, document: &[u8]) -> Option<Vec<Vec<u8>>> {
        let document = json::without_bom(document);
        let nodes = json::nodes(document, 2)?;
        let list = self.list_in(document, &nodes)?;
        let frame = json::splice(document, [(list.clone(), "[]")]);
        let elements = nodes.iter().filter(|node| node.depth == 2 && list.contains(&node.value.start));
        let elements = elements.map(|node| &document[node.value.clone()]);
        Some([frame.as_slice()].into_iter().chain(elements).map(json::compact).collect())
    }

    /// The document that has these records, one to a line. `None` if the first has lost its list.
    pub fn join_document(&self, records: &[impl AsRef<[u8]>]) -> Option<Vec<u8>> {
        let (frame, elements) = records.split_first()?;
        let frame = frame.as_ref();
        let list = self.list_in(frame, &json::nodes(frame, 1)?)?;
        let mut document = frame[..=list.start].to_vec();
        for (number, element) in (1_usize..).zip(elements.iter().map(AsRef::as_ref)) {
            let counter = self.counter.and_then(|name| json::member_span(element, &json::nodes(element, 1)?, name));
            document.extend(if number == 1 { "\n" } else { ",\n" }.bytes());
            document.extend(json::splice(element, counter.map(|span| (span, number.to_string()))));
        }
        document.extend([b"\n", &frame[list.end - 1..], b"\n"].concat());
        Some(document)
    }
}
