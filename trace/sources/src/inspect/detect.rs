//! Recognising logs and the files of unpacked ones, and making a session of each sample.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use rollbook_core::Digest;
use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::json::{self, Cursor, Object};

use super::{AGENT, read};
use crate::copies::SkippedCopies;
use crate::dataset::{self, Faults, Splitter, Text, checked};
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::file::SourceFile;
use crate::lines::{MAX_LINE_BYTES, mentions};
use crate::task::{OtherScale, Task, key_in};
use crate::tie::Tie;

/// A log that has not ended has only the second.
const HEADERS: [&str; 2] = ["header.json", "_journal/start.json"];
/// What an `.eval` log has at its top.
const ENTRIES: [&str; 6] = ["samples", "_journal", "header.json", "summaries.json", "reductions.json", "results.json"];
/// What each sample keeps of the log's `eval`. The rest may list every sample.
const KEPT: [&str; 9] = ["eval_id", "run_id", "task_id", "created", "task", "model", "packages", "scorers", "solver"];

pub(super) enum Head {
    Json,
    /// A file of the `.eval` log at `root`.
    Member {
        root: PathBuf,
        header: Arc<SourceFile>,
        is_sample: bool,
    },
}

fn starts_as_log(start: &[u8]) -> bool {
    let mut cursor = Cursor::new(start);
    mentions(start, "\"eval\"")
        && ["\"run_id\"", "\"eval_id\"", "\"sample_ids\""].iter().any(|key| mentions(start, key))
        && cursor.enter("eval").and_then(|()| cursor.take(b'{')).is_some()
}

/// Whether `file` is a log whose `eval` a program has moved behind its long members.
fn is_reordered_log(file: &SourceFile, start: &[u8]) -> Result<bool> {
    let mut cursor = Cursor::new(start);
    let first_key =
        (mentions(start, "\"epoch\"") || mentions(start, "\"scorer\"") || mentions(start, "\"attachments\""))
            .then(|| cursor.take(b'{').and_then(|()| json::string(cursor.value()?)))
            .flatten();
    if !first_key.is_some_and(|key| ["samples", "reductions", "results", "stats", "plan", "version"].contains(&&*key)) {
        return Ok(false);
    }
    let frame = Frame::of_header(file)?;
    Ok(starts_as_log(frame.start.as_bytes()))
}

impl Detect for Head {
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self>> {
        // A sample's id may have slashes, so its file may be at any depth.
        for (depth, entry) in file.name.rsplit('/').enumerate().filter(|(_, entry)| ENTRIES.contains(entry)) {
            let header = HEADERS.iter().filter_map(|name| file.companion(&("../".repeat(depth) + name)));
            if let Some(header) = header.into_iter().find(|it| it.start().is_ok_and(|start| starts_as_log(&start))) {
                let root = file.path.ancestors().nth(depth + 1).unwrap_or(&file.path).to_owned();
                return Ok(Some(Self::Member { root, header, is_sample: entry == "samples" }));
            }
        }
        Ok((starts_as_log(start) || is_reordered_log(file, start)?).then_some(Self::Json))
    }

    /// A retry keeps the id of its task. The files of an unpacked log stay with its header.
    fn ties(file: &SourceFile, start: &[u8], _: bool) -> Result<Vec<Tie>> {
        if !starts_as_log(start) {
            return Ok(Vec::new());
        }
        let id = |key| {
            let mut cursor = Cursor::new(start);
            cursor.enter("eval")?;
            cursor.enter(key)?;
            json::string(cursor.value()?).map(String::from)
        };
        let mut ties = Tie::names(["task_id", "eval_id"].map(id));
        let header = HEADERS.iter().find(|name| file.path.ends_with(name));
        let root = header.and_then(|name| file.path.ancestors().nth(name.split('/').count()));
        ties.extend(root.map(|root| Tie::Path(root.into())));
        Ok(ties)
    }

    fn group(candidates: Vec<Candidate<Self>>, skipped: &mut SkippedCopies) -> Vec<SessionFiles> {
        let errors = &mut skipped.0;
        let mut samples = Vec::new();
        let mut unpacked = BTreeMap::new();
        for Candidate { file, head, .. } in candidates {
            match head {
                Self::Json => {
                    let listed = samples_in_json(&file, &mut Faults::new(&file, errors));
                    samples.extend(listed.map_err(|error| errors.push(error)).unwrap_or_default());
                }
                Self::Member { root, header, is_sample } => {
                    unpacked.entry(root).or_insert((header, Vec::new())).1.extend(is_sample.then_some(file));
                }
            }
        }
        for (root, (header, files)) in unpacked {
            errors.extend(files.is_empty().then(|| without_samples(root.clone())));
            let Ok(frame) = Frame::of_header(&header).map_err(|error| errors.push(error)) else { continue };
            let log = SourceFile::on_disk(&root, "");
            let listed = files.into_iter().map(|file| sample_in_file(&log, &frame, file));
            samples.extend(on_one_scale(listed.filter_map(|it| it.map_err(|it| errors.push(it)).ok()).collect()));
        }
        without_copies(samples, errors)
    }
}

fn without_samples(path: PathBuf) -> Error {
    Error::NotASession { path, reason: "it is a log of Inspect that has no samples".into() }
}

/// A retry of an eval copies the samples that had ended, and a log may be kept in both forms. A sample counts once.
fn without_copies(samples: Vec<Sample>, errors: &mut Vec<Error>) -> Vec<SessionFiles> {
    let mut kept = HashMap::<String, (Digest, Arc<SourceFile>)>::new();
    let mut sessions = Vec::new();
    for Sample { id, scores, file, .. } in samples {
        match kept.entry(id.clone()) {
            Entry::Occupied(first) if first.get().0 == scores => {}
            Entry::Occupied(first) => {
                errors.push(Error::RivalCopy { path: file.path.clone(), kept: first.get().1.path.clone() });
            }
            Entry::Vacant(free) => {
                free.insert((scores, file.clone()));
                sessions.push((id, vec![file]));
            }
        }
    }
    sessions
}

/// The `samples` of one log, each of which knows if another's score is above 1.
fn on_one_scale(samples: Vec<Sample>) -> Vec<Sample> {
    if samples.iter().any(|sample| sample.shows_other_scale) {
        samples.iter().for_each(|sample| sample.file.remember(OtherScale));
    }
    samples
}

struct Sample {
    id: String,
    /// The hash of its scores, which a log that was scored again has changed.
    scores: Digest,
    shows_other_scale: bool,
    file: Arc<SourceFile>,
}

/// What a sample says of itself.
struct Identity {
    id: String,
    epoch: u64,
    uuid: Option<String>,
    scores: Digest,
    /// The JSON of a sample that has only the values of its scores.
    scored: String,
}

impl Identity {
    fn of(bytes: &[u8]) -> Result<Self, String> {
        let Some(sample) = Object::parse(bytes) else {
            let text = checked(bytes)?;
            return if text.starts_with('{') { Self::of(text.as_bytes()) } else { Err("is no JSON object".into()) };
        };
        let scores = sample.object("scores");
        let values = scores.members().filter_map(|(_, score)| Object::of(score)?.get("value"));
        let bare = |(name, score)| Some(format!("{}:{}", json::quote(name), Object::of(score)?.only(&["value"])));
        Ok(Self {
            scored: format!(r#"{{"scores":{{{}}}}}"#, Vec::from_iter(scores.members().filter_map(bare)).join(",")),
            id: key_in(&sample, &["id"]).ok_or("has no `id`")?,
            epoch: sample.number("epoch").unwrap_or(1),
            uuid: sample.string("uuid"),
            scores: Digest::of(&values.flat_map(|value| json::compact(value.get().as_bytes())).collect::<Vec<_>>()),
        })
    }
}

/// What goes around a sample to make it a log.
#[derive(Clone)]
struct Frame {
    start: Arc<str>,
    /// The JSON of the log's `results`, with only its headline.
    results: String,
}

impl Frame {
    fn new(eval: &[u8], results: &[u8]) -> Self {
        let only = |json: &[u8], keys: &[&str]| {
            let text = checked(json).unwrap_or_default();
            let kept = Object::parse(text.as_bytes()).unwrap_or_default().only(keys);
            String::from_utf8_lossy(&json::compact(kept.as_bytes())).into_owned()
        };
        let [eval, results] = [only(eval, &KEPT), only(results, &["headline"])];
        Self { start: format!("{{\"version\":2,\"eval\":{eval},\"results\":{results},\"samples\":[\n").into(), results }
    }

    fn of_header(header: &SourceFile) -> Result<Self> {
        Ok(Self::read(&mut Splitter::new(dataset::stream(header)?), |splitter| splitter.skip_value()))
    }

    /// Goes through a log, and lets `samples` take its list of samples.
    fn read(splitter: &mut Splitter<'_>, mut samples: impl FnMut(&mut Splitter<'_>)) -> Self {
        let mut eval = Vec::new();
        let mut results = Vec::new();
        splitter.take(b'{');
        while let Some(key) = splitter.key() {
            match key.as_str() {
                "samples" => samples(splitter),
                "eval" => eval.extend(splitter.value().into_iter().flat_map(|(_, bytes)| bytes)),
                "results" => results.extend(splitter.value().into_iter().flat_map(|(_, bytes)| bytes)),
                _ => splitter.skip_value(),
            }
        }
        Self::new(&eval, &results)
    }

    /// The session of the sample whose JSON `read` gives.
    fn sample(
        &self,
        log: &SourceFile,
        Identity { id, epoch, uuid, scores, scored }: Identity,
        len: u64,
        read: impl Fn() -> io::Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Sample {
        let start = self.start.clone();
        // Older samples have no id of their own, and the frame has those of their log.
        let digest = Digest::of(format!("{} {id} {epoch}", uuid.as_deref().unwrap_or(&start)).as_bytes());
        let name = format!("samples/{}_epoch_{epoch}.json", in_file_name(&id));
        let file = log.part(&AGENT, name, len, move || {
            Ok([start.as_bytes(), &one_event_a_line(json::without_bom(&read()?)), b"\n]}\n"].concat())
        });
        let [results, sample] = [&self.results, &scored].map(|json| Object::parse(json.as_bytes()).unwrap_or_default());
        let shows_other_scale = Task::scored(read::score(&results, &sample)).shows_other_scale();
        Sample { id: dataset::session_id(digest), scores, shows_other_scale, file }
    }
}

/// A sample's id as it is, or else its hash. A secret in an id that was cut or respelt could no longer be masked.
fn in_file_name(id: &str) -> String {
    const MAX_BYTES: usize = 60;
    let is_safe = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.@+=".contains(&byte));
    // Many benchmarks number their tasks as in `HumanEval/7`.
    match id.rsplit_once('/').filter(|(_, number)| number.parse::<u16>().is_ok()) {
        Some((name, number)) if id.len() <= MAX_BYTES && is_safe(name) => format!("{name}-{number}"),
        _ if id.len() <= MAX_BYTES && is_safe(id) => id.into(),
        _ => format!("{:.12}", Digest::of(id.as_bytes())),
    }
}

/// An `.eval` log has a sample on one line, where no line could tell one event from another.
fn one_event_a_line(sample: &[u8]) -> Vec<u8> {
    let mut lines = Vec::with_capacity(sample.len() + sample.len() / 64);
    let mut copied = 0;
    // Inside a string, these quotes would be escaped.
    for at in memchr::memmem::find_iter(sample, br#",{"uuid":"#) {
        lines.extend_from_slice(&sample[copied..=at]);
        lines.push(b'\n');
        copied = at + 1;
    }
    lines.extend_from_slice(&sample[copied..]);
    lines
}

fn samples_in_json(file: &SourceFile, faults: &mut Faults<'_>) -> Result<Vec<Sample>> {
    let text = Text::of(file, faults)?;
    let mut splitter = text.splitter().doing("read", &file.path)?;
    let mut found = Vec::new();
    let frame = Frame::read(&mut splitter, |splitter| {
        if !splitter.take(b'[') {
            return splitter.skip_value();
        }
        while !splitter.take(b']') {
            let Some((piece, bytes)) = splitter.value() else { return };
            match Identity::of(bytes) {
                Ok(identity) => found.push((identity, piece)),
                Err(reason) => {
                    faults.add(piece.line, format!("the sample that starts here {reason}, and was not read"));
                    splitter.skip_damage(&|next| ["id", "epoch"].iter().all(|key| next.get(key).is_some()));
                }
            }
        }
    });
    if !splitter.take(b'}') && faults.is_empty() {
        faults.add(splitter.line(), "the log is damaged or stops here, so it may have had more samples".into());
    }
    faults.stopped_by(splitter.error.take());
    if found.is_empty() && faults.is_empty() {
        return Err(without_samples(file.path.clone()));
    }
    let sample = |(identity, piece): (Identity, dataset::Piece)| {
        let text = text.clone();
        frame.sample(file, identity, piece.len, move || text.read(piece))
    };
    Ok(on_one_scale(found.into_iter().map(sample).collect()))
}

fn sample_in_file(log: &SourceFile, frame: &Frame, file: Arc<SourceFile>) -> Result<Sample> {
    let content = |file: &SourceFile| {
        let mut bytes = Vec::new();
        file.content()?.take(MAX_LINE_BYTES).read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = content(&file).doing("read", &file.path)?;
    let invalid = |reason| Error::Invalid {
        path: file.path.clone(),
        line: 1,
        reason: format!("the sample {reason}, and was not read"),
    };
    let identity = Identity::of(json::without_bom(&bytes)).map_err(invalid)?;
    Ok(frame.sample(log, identity, bytes.len() as u64, move || content(&file)))
}
