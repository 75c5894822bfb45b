//! Codex trace bundles: a folder for each process, with a log of events and the payloads that they refer to.
//!
//! A bundle has every request in full, so it grows with the square of a session's length. What is kept of it here
//! grows only with new content.

mod bodies;
mod context;
mod events;
mod payloads;
mod reader;
mod request;
pub(super) mod shard;
mod thread;

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rollbook_core::builder::{EventWriter, SessionStart};
use rollbook_core::error::Result;
use rollbook_core::event::Gap;
use rollbook_core::json::Object;
use rollbook_core::os::{self, RealPath};
use rollbook_core::{ThreadId, Timestamp, TurnId};

use self::payloads::Payloads;
pub(super) use self::reader::Reader;
pub(super) use self::request::{PendingRequest, fingerprint};
use super::NAME;
use super::head::Head;
use crate::derived::{At, Derived};
use crate::file::SourceFile;

pub(super) const NOT_RECORDED: [Gap; 2] = [Gap::HttpStatus, Gap::Approvals];
const MAX_MANIFEST_BYTES: u64 = 1 << 20;

/// What the start of an event log says of its bundle.
#[derive(Debug, Clone)]
pub(super) struct Start {
    /// The id of the root thread.
    pub(super) root: String,
    /// The bundle's own id, which a copy of it shares.
    pub(super) trace: Option<String>,
    pub(super) time: Option<Timestamp>,
    schema: Option<u32>,
}

impl Start {
    /// `None` unless one of the first lines of `start` is a bundle's event.
    pub(super) fn of(start: &[u8]) -> Option<Self> {
        memchr::memmem::find(start, b"\"wall_time_unix_ms\"")?;
        let start = rollbook_core::json::without_bom(start);
        start.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).take(4).filter_map(Object::parse).find_map(
            |event| {
                let fields = event.object("payload");
                event.get("seq").and(fields.get("type"))?;
                Some(Self {
                    root: fields.string("root_thread_id").or_else(|| event.string("rollout_id"))?,
                    trace: fields.string("trace_id"),
                    time: Some(Timestamp(event.number("wall_time_unix_ms")?)),
                    schema: event.number("schema_version"),
                })
            },
        )
    }
}

/// The folder of payloads beside the event log `log`.
pub(super) fn payloads_folder(log: &SourceFile) -> PathBuf {
    let manifest = log.companion("manifest.json").filter(|file| file.stored_bytes() <= MAX_MANIFEST_BYTES);
    let manifest = manifest.and_then(|file| file.stored.read(0, file.stored_bytes()).ok()).unwrap_or_default();
    let named = Object::parse(&manifest).and_then(|manifest| manifest.string("payloads_dir"));
    let is_plain = |name: &String| matches!(Vec::from_iter(Path::new(name).components())[..], [Component::Normal(_)]);
    log.path.with_file_name(named.filter(is_plain).as_deref().unwrap_or("payloads"))
}

/// The files of the bundle whose event log is `log`, that one first. No link is followed.
///
/// Their names share a folder that is not in `taken`, since that is all that tells them apart inside an import.
pub(super) fn files(log: &SourceFile, taken: &mut HashSet<PathBuf>) -> Vec<Arc<SourceFile>> {
    let folder = log.path.parent().unwrap_or(Path::new(""));
    let mut name = Path::new(&log.name).parent().map(Path::to_owned).unwrap_or_default();
    if name.as_os_str().is_empty() {
        let own = log.path.real_path().ok().and_then(|path| Some(path.parent()?.file_name()?.to_owned()));
        name = own.unwrap_or_else(|| "trace".into()).into();
    }
    while !taken.insert(name.clone()) {
        name.as_mut_os_string().push("+");
    }
    let beside = ["manifest.json", "manifest.json.gz", "state.json", "state.json.gz"];
    let beside = beside.into_iter().filter_map(|name| log.companion(name)).map(Arc::unwrap_or_clone);
    let rename =
        |file: SourceFile| Some(file.named(&os::portable_name(&name.join(file.path.strip_prefix(folder).ok()?))));
    let companions = beside.chain(log.companions_below(&payloads_folder(log))).filter_map(rename);
    rename(log.clone()).into_iter().chain(companions.map(SourceFile::without_gzip)).map(Arc::new).collect()
}

/// One bundle among a session's files.
pub(super) struct Bundle<'a> {
    log: &'a Arc<SourceFile>,
    index: u32,
    root: String,
    schema: Option<u32>,
    time: Option<Timestamp>,
    others: &'a [Arc<SourceFile>],
}

impl<'a> Bundle<'a> {
    /// The bundles among `files`, which come last, and how many files come before them.
    pub(super) fn among(files: &'a [Arc<SourceFile>]) -> Result<(Vec<Self>, usize)> {
        let mut bundles = Vec::<Self>::new();
        let mut index = 0;
        while let Some(log) = files.get(index) {
            index += 1;
            if Head::remembered(log)?.is_some() {
                continue;
            }
            let Some(Start { root, time, schema, .. }) = Start::of(&log.start()?) else { continue };
            let folder = Path::new(&log.name).parent().unwrap_or(Path::new(""));
            let inside = |file: &&Arc<SourceFile>| {
                let name = Path::new(&file.name).strip_prefix(folder);
                name.is_ok_and(|name| name.components().count() > 1 || name.extension().is_some_and(|it| it == "json"))
                    && Path::new(&file.name).file_name() != Path::new(&log.name).file_name()
            };
            let others = &files[index..][..files[index..].iter().take_while(inside).count()];
            bundles.push(Self { log, index: index as u32 - 1, root, schema, time, others });
            index += others.len();
        }
        let before = bundles.first().map_or(files.len(), |first| first.index as usize);
        Ok((bundles, before))
    }

    fn payloads(&self) -> Payloads<'a> {
        let folder = Path::new(&self.log.name).parent().unwrap_or(Path::new(""));
        let named = |file: &'a Arc<SourceFile>| Some((Path::new(&file.name).strip_prefix(folder).ok()?, &**file));
        Payloads::new(self.others.iter().filter_map(named).collect())
    }
}

/// What Codex calls the objects that were read, for finding them in a rollout.
#[derive(Default)]
pub(super) struct BundleIds {
    pub(super) threads: HashMap<String, ThreadId>,
    pub(super) turns: HashMap<TurnId, String>,
    /// The times of each bundle's first and last event.
    pub(super) spans: Vec<(Timestamp, Timestamp)>,
    /// Whether some of their payloads are not there.
    pub(super) incomplete: bool,
}

/// Derives the events of the session `id` from its `bundles` alone.
pub(super) fn read(id: &str, bundles: &[Bundle<'_>], out: &mut Derived) -> Result<BundleIds> {
    let mut reader = Reader::default();
    if let Some(first) = bundles.first() {
        out.at(At::start(first.index, first.time)).write(SessionStart::new(id, NAME, NOT_RECORDED.to_vec()).into());
    }
    bundles.iter().try_for_each(|bundle| reader.read(bundle, out))?;
    Ok(reader.finish(out))
}
