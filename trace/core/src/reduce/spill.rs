//! Keeping evicted calls and inferences in a temporary file, from where each can be read again by its id.
//!
//! They are stored in compressed blocks, and the blocks that were read last stay in memory. A payload in another
//! agent's file remains a handle. The format is private to one process.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rmp_serde::config::{DefaultConfig, StructMapConfig};
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

use super::{Call, Context, Inference, Lifetime};
use crate::event::{
    Access, CallKind, CallResult, CallStatus, Failure, InferenceStatus, Item, Owner, Requester, Settings, Usage,
};
use crate::payload::{Span, View};
use crate::{ApprovalId, CallId, Digest, InferenceId, Payload, Seq, ThreadId, Timestamp, TurnId};

const BLOCK_OBJECTS: usize = 64;
const CACHED_BLOCKS: usize = 128;
/// No file is made until the blocks take this much.
const MEMORY_BYTES: usize = 4 << 20;
const COMPRESSION_LEVEL: i32 = 1;

type Encoder<'a> = rmp_serde::Serializer<&'a mut Vec<u8>, StructMapConfig<DefaultConfig>>;
type Decoder<'a, 'b> = rmp_serde::Deserializer<rmp_serde::decode::ReadReader<&'a mut &'b [u8]>>;

/// An object that a [`Spill`] can hold.
pub trait Spillable: Sized {
    /// The event that created it.
    fn seq(&self) -> Seq;
    fn payloads_mut(&mut self) -> Vec<&mut Payload>;
    /// What it shares with many other objects, and is therefore not written.
    fn settings_mut(&mut self) -> Option<&mut Arc<Settings>>;
    fn encode(&self, out: &mut Encoder<'_>) -> Result<(), rmp_serde::encode::Error>;
    fn decode(from: &mut Decoder<'_, '_>) -> Result<Self, rmp_serde::decode::Error>;
}

/// Objects in the order of their ids. Each takes 8 bytes of memory, and an inference 16.
pub struct Spill<T> {
    ids: Vec<Seq>,
    blocks: Vec<Block>,
    /// Each different view of a span, without its numbers. A view points to code, and so cannot be written.
    views: Vec<View>,
    storage: Mutex<Storage<T>>,
}

struct Block {
    /// The position of its first object in `ids`.
    first: usize,
    offset: u64,
    len: usize,
    settings: Vec<Arc<Settings>>,
}

struct Storage<T> {
    file: SpooledTempFile,
    cached: BTreeMap<usize, Vec<Arc<T>>>,
    /// The keys of `cached`, the oldest first.
    cache_order: VecDeque<usize>,
    error: Option<io::Error>,
}

/// What is written for a payload.
#[derive(Serialize, Deserialize)]
enum StoredPayload {
    /// This many bytes follow.
    Held(usize),
    Span {
        file: u32,
        offset: u64,
        len: u64,
        view: usize,
        numbers: (u64, u32),
    },
    Blob(Payload),
}

impl<T> Default for Spill<T> {
    fn default() -> Self {
        let file = SpooledTempFile::new(MEMORY_BYTES);
        let storage = Storage { file, cached: BTreeMap::new(), cache_order: VecDeque::new(), error: None };
        Self { ids: Vec::new(), blocks: Vec::new(), views: Vec::new(), storage: storage.into() }
    }
}

impl<T: Spillable> Spill<T> {
    /// Adds `objects`, which are in order, before any is read. It gives back those that are older than one that it has.
    pub fn extend(&mut self, mut objects: Vec<T>) -> Vec<T> {
        let older = objects.partition_point(|object| Some(&object.seq()) <= self.ids.last());
        for block in objects[older..].chunks_mut(BLOCK_OBJECTS) {
            if let Err(error) = self.write_block(block) {
                self.storage().error.get_or_insert(error);
            }
        }
        objects.truncate(older);
        objects
    }

    pub fn ids(&self) -> &[Seq] {
        &self.ids
    }

    /// The object that the event at `seq` created. An inference has lost its context, as its thread has the items.
    pub fn get(&self, seq: Seq) -> Option<Arc<T>> {
        let position = self.ids.binary_search(&seq).ok()?;
        let number = self.blocks.partition_point(|block| block.first <= position) - 1;
        let storage = &mut *self.storage();
        if !storage.cached.contains_key(&number) {
            let read = self.read_block(&self.blocks[number], &mut storage.file);
            storage.cached.insert(number, read.map_err(|error| storage.error = Some(error)).ok()?);
            storage.cache_order.push_back(number);
            if storage.cache_order.len() > CACHED_BLOCKS {
                storage.cache_order.pop_front().and_then(|oldest| storage.cached.remove(&oldest));
            }
        }
        storage.cached.get(&number)?.get(position - self.blocks[number].first).cloned()
    }

    /// Fails if an object could not be written or read, so that an answer may have lacked it.
    pub fn require_whole(&self) -> io::Result<()> {
        self.storage().error.take().map_or(Ok(()), Err)
    }

    fn storage(&self) -> MutexGuard<'_, Storage<T>> {
        self.storage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_block(&mut self, objects: &mut [T]) -> io::Result<()> {
        let mut bytes = Vec::new();
        for object in &mut *objects {
            let payloads = Vec::from_iter(object.payloads_mut().into_iter().map(std::mem::take));
            object.encode(&mut rmp_serde::Serializer::new(&mut bytes).with_struct_map()).map_err(io::Error::other)?;
            for payload in payloads {
                rmp_serde::encode::write(&mut bytes, &self.stored(&payload)).map_err(io::Error::other)?;
                bytes.extend_from_slice(payload.bytes().map_or(&[], |held| held));
            }
        }
        let packed = zstd::bulk::compress(&bytes, COMPRESSION_LEVEL)?;
        self.storage().file.write_all(&packed)?;
        let offset = self.blocks.last().map_or(0, |last| last.offset + last.len as u64);
        let settings = objects.iter_mut().filter_map(|object| object.settings_mut().cloned()).collect();
        self.blocks.push(Block { first: self.ids.len(), offset, len: packed.len(), settings });
        self.ids.extend(objects.iter().map(T::seq));
        Ok(())
    }

    fn read_block(&self, block: &Block, file: &mut SpooledTempFile) -> io::Result<Vec<Arc<T>>> {
        file.seek(SeekFrom::Start(block.offset))?;
        let bytes = zstd::decode_all(file.take(block.len as u64))?;
        let mut rest = bytes.as_slice();
        let mut objects = Vec::new();
        while !rest.is_empty() {
            let mut object = T::decode(&mut rmp_serde::Deserializer::new(&mut rest)).map_err(io::Error::other)?;
            for payload in object.payloads_mut() {
                *payload = self.read_payload(&mut rest)?;
            }
            if let Some(settings) = object.settings_mut() {
                settings.clone_from(&block.settings[objects.len()]);
            }
            objects.push(Arc::new(object));
        }
        Ok(objects)
    }

    fn stored(&mut self, payload: &Payload) -> StoredPayload {
        let Some(Span { file, offset, len, view }) = payload.span() else {
            return payload
                .bytes()
                .map_or_else(|| StoredPayload::Blob(payload.clone()), |it| StoredPayload::Held(it.len()));
        };
        let numbers = numbers_of(view);
        let bare = with_numbers(view, (0, 0));
        let known = self.views.iter().position(|known| is_same(*known, bare));
        let view = known.unwrap_or_else(|| {
            self.views.push(bare);
            self.views.len() - 1
        });
        StoredPayload::Span { file, offset, len, view, numbers }
    }

    fn read_payload(&self, rest: &mut &[u8]) -> io::Result<Payload> {
        Ok(match rmp_serde::from_read(&mut *rest).map_err(io::Error::other)? {
            StoredPayload::Held(len) => {
                Payload::new(rest.split_off(..len).ok_or(io::ErrorKind::UnexpectedEof)?.to_vec())
            }
            StoredPayload::Span { file, offset, len, view, numbers } => {
                Payload::at(Span { file, offset, len, view: with_numbers(self.views[view], numbers) })
            }
            StoredPayload::Blob(payload) => payload,
        })
    }
}

fn numbers_of(view: View) -> (u64, u32) {
    match view {
        View::Output { id_at, id_len } => (id_at, id_len.into()),
        View::Lines { content_bytes, .. } => (0, content_bytes),
        _ => (0, 0),
    }
}

fn with_numbers(view: View, (long, short): (u64, u32)) -> View {
    match view {
        View::Output { .. } => View::Output { id_at: long, id_len: short as u16 },
        View::Lines { conversion, .. } => View::Lines { conversion, content_bytes: short },
        other => other,
    }
}

/// Unlike `==`, this tells conversions apart.
fn is_same(a: View, b: View) -> bool {
    match (a, b) {
        (View::Item(a), View::Item(b)) | (View::Printed(a), View::Printed(b)) => std::ptr::eq(a, b),
        (View::Lines { conversion: a, .. }, View::Lines { conversion: b, .. }) => std::ptr::eq(a, b),
        _ => a == b,
    }
}

impl Spillable for Call {
    fn seq(&self) -> Seq {
        self.id.0
    }

    fn payloads_mut(&mut self) -> Vec<&mut Payload> {
        let of_result = self.result.as_deref_mut().map(|it| [&mut it.output].into_iter().chain(&mut it.images));
        [&mut self.input].into_iter().chain(&mut self.command).chain(of_result.into_iter().flatten()).collect()
    }

    fn settings_mut(&mut self) -> Option<&mut Arc<Settings>> {
        None
    }

    fn encode(&self, out: &mut Encoder<'_>) -> Result<(), rmp_serde::encode::Error> {
        CallFields::serialize(self, out)
    }

    fn decode(from: &mut Decoder<'_, '_>) -> Result<Self, rmp_serde::decode::Error> {
        CallFields::deserialize(from)
    }
}

impl Spillable for Inference {
    fn seq(&self) -> Seq {
        self.id.0
    }

    fn payloads_mut(&mut self) -> Vec<&mut Payload> {
        self.output.iter_mut().map(|item| &mut item.json).collect()
    }

    fn settings_mut(&mut self) -> Option<&mut Arc<Settings>> {
        Some(&mut self.settings)
    }

    fn encode(&self, out: &mut Encoder<'_>) -> Result<(), rmp_serde::encode::Error> {
        InferenceFields::serialize(self, out)
    }

    fn decode(from: &mut Decoder<'_, '_>) -> Result<Self, rmp_serde::decode::Error> {
        InferenceFields::deserialize(from)
    }
}

// The compiler checks that these have every field of their originals, which promise no encoding themselves.

#[derive(Serialize, Deserialize)]
#[serde(remote = "Call")]
struct CallFields {
    id: CallId,
    requester: Requester,
    inferred: bool,
    thread: ThreadId,
    turn: Option<TurnId>,
    kind: CallKind,
    call_id: String,
    name: String,
    input: Payload,
    command: Option<Payload>,
    start: Option<(Seq, Option<Digest>)>,
    access: Option<Access>,
    approval: Option<ApprovalId>,
    status: CallStatus,
    result: Option<Box<CallResult>>,
    exit_seen_by: Option<CallId>,
    #[serde(with = "LifetimeFields")]
    life: Lifetime,
    repeats: Vec<Seq>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Inference")]
struct InferenceFields {
    id: InferenceId,
    number: u32,
    owner: Owner,
    thread: ThreadId,
    turn: Option<TurnId>,
    attempt: u32,
    #[serde(skip)]
    settings: Arc<Settings>,
    #[serde(skip)]
    context: Context,
    status: InferenceStatus,
    error: Option<Failure>,
    usage: Option<Usage>,
    output: Vec<Item>,
    calls: Vec<CallId>,
    #[serde(serialize_with = "encode_pause", deserialize_with = "decode_pause")]
    retry: Option<Lifetime>,
    #[serde(with = "LifetimeFields")]
    life: Lifetime,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Lifetime")]
struct LifetimeFields {
    started: Option<Timestamp>,
    ended: Option<Timestamp>,
    end: Option<Seq>,
}

#[derive(Serialize, Deserialize)]
struct Pause(#[serde(with = "LifetimeFields")] Lifetime);

fn encode_pause<S: serde::Serializer>(pause: &Option<Lifetime>, out: S) -> Result<S::Ok, S::Error> {
    pause.map(Pause).serialize(out)
}

fn decode_pause<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Lifetime>, D::Error> {
    Ok(Option::<Pause>::deserialize(from)?.map(|pause| pause.0))
}
