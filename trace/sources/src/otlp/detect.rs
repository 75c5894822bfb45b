//! Recognising traces of models, and sorting their spans into sessions.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::json::{self, Object};

use super::model::ModelSpans;
use super::span::{Span, ids};
use super::walk::{self, Record};
use super::{AGENT, model, read};
use crate::copies::SkippedCopies;
use crate::dataset::{self, Faults, Piece, Text, checked, plain_name};
use crate::derived::At;
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::file::SourceFile;
use crate::task::OtherScale;
use crate::tie::Tie;

/// A file that has none of these is some other program's telemetry.
const SIGNS: [&str; 3] = ["\"gen_ai.", "\"openinference.span.kind\"", "\"ai.toolCall."];

/// Ties together the files whose traces are not known, and all that may have more of their spans.
const UNREAD_SPANS: &str = "a file of OTLP";

pub(super) struct Head;

impl Detect for Head {
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self>> {
        Ok((walk::has_document(start) && dataset::has_any_word(file, &SIGNS, u64::MAX)?).then_some(Self))
    }

    fn ties(file: &SourceFile, start: &[u8], may_read_whole: bool) -> Result<Vec<Tie>> {
        if !walk::has_document(start) {
            return Ok(Vec::new());
        }
        if !may_read_whole {
            return Ok(vec![Tie::Name(UNREAD_SPANS.into())]);
        }
        let mut traces = HashSet::new();
        let mut note = |record: Record<'_>| {
            let id = |json: &[u8]| Some(ids(&Object::parse(json)?)?.0);
            traces.extend(id(record.json).or_else(|| id(checked(record.json).ok()?.as_bytes())));
            Ok(())
        };
        walk::records(&mut dataset::Splitter::new(dataset::stream(file)?), &mut note, &mut |_, _| {});
        Ok(traces.into_iter().map(Tie::Name).chain([Tie::Follows(UNREAD_SPANS)]).collect())
    }

    fn group(candidates: Vec<Candidate<Self>>, skipped: &mut SkippedCopies) -> Vec<SessionFiles> {
        let mut index = Index::default();
        // How many records each file has, unless some are damaged.
        let mut counts = Vec::new();
        for (number, Candidate { file, .. }) in candidates.iter().enumerate() {
            let count = index.add_file(number, file, &mut Faults::new(file, &mut skipped.0));
            counts.push(count.map_err(|error| skipped.0.push(error)).unwrap_or_default());
        }
        let mut is_used = vec![false; candidates.len()];
        let mut sessions = Vec::new();
        // Each session's files, and the files in which some run has a score above 1.
        let mut files_of_sessions = Vec::new();
        let mut has_other_scale = vec![false; candidates.len()];
        for Trace { id, mut records, may_score_above_one, .. } in index.sessions() {
            records.sort_by_key(|record| (record.file, record.piece.offset));
            records.iter().for_each(|record| is_used[record.file] = true);
            let Some(first) = records.iter().find(|record| !record.is_log).map(|record| record.file) else { continue };
            let is_whole = counts[first] == Some(records.len()) && records.iter().all(|record| record.file == first);
            let file = &candidates[first].file;
            let len = records.iter().map(|record| record.piece.len).sum();
            let id = plain_name(&id);
            let mut files = Vec::from_iter(records.iter().map(|record| record.file));
            files.dedup();
            let file = if is_whole {
                file.clone()
            } else {
                file.part(&AGENT, format!("{id}.jsonl"), len, move || join(&records))
            };
            if may_score_above_one && !files.iter().all(|at| has_other_scale[*at]) && read::shows_other_scale(&file) {
                files.iter().for_each(|at| has_other_scale[*at] = true);
            }
            files_of_sessions.push(files);
            sessions.push((id, vec![file]));
        }
        for ((_, parts), files) in sessions.iter().zip(files_of_sessions) {
            if files.into_iter().any(|at| has_other_scale[at]) {
                parts.iter().for_each(|part| part.remember(OtherScale));
            }
        }
        for (candidate, _) in candidates.iter().zip(is_used).filter(|(it, is_used)| it.is_named && !is_used) {
            let reason = "none of its spans is a request to a model, and none of its records is part of such a trace";
            skipped.0.push(Error::NotASession { path: candidate.file.path.clone(), reason: reason.into() });
        }
        sessions
    }
}

/// Where a span or a log record is.
struct Located {
    file: usize,
    text: Arc<Text>,
    piece: Piece,
    is_log: bool,
    origin: Arc<[String; 2]>,
}

#[derive(Default)]
struct Trace {
    id: String,
    records: Vec<Located>,
    has_request: bool,
    /// Whether any of its records has a score above 1, which need not be the one that counts for the run.
    may_score_above_one: bool,
    start_ns: Option<u64>,
    /// The conversation that its earliest span to name one names, with the start of that span and with its file. Ids
    /// such as `1` are used again, so a conversation does not reach into another file.
    conversation: Option<(u64, usize, String)>,
    /// If its root is a request: the [links](crate::conversation::Request::links) of that, each with its file.
    links: [Option<(usize, u64)>; 2],
}

#[derive(Default)]
struct Index {
    traces: Vec<Trace>,
    by_id: HashMap<String, usize>,
    origins: HashSet<Arc<[String; 2]>>,
}

impl Index {
    /// Returns how many records the file has, unless some are damaged.
    fn add_file(&mut self, number: usize, file: &SourceFile, faults: &mut Faults<'_>) -> Result<Option<usize>> {
        let text = Text::of(file, faults)?;
        let mut splitter = text.splitter().doing("read", &file.path)?;
        let mut count = 0;
        let mut add = |record: Record<'_>| {
            count += 1;
            self.add(number, &text, &record)
        };
        walk::records(&mut splitter, &mut add, &mut |line, reason| faults.add(line, reason));
        faults.stopped_by(splitter.error.take());
        Ok(faults.is_empty().then_some(count))
    }

    fn add(&mut self, file: usize, text: &Arc<Text>, record: &Record<'_>) -> Result<(), String> {
        let mended;
        let object = match Object::parse(record.json) {
            Some(object) => object,
            None => {
                mended = checked(record.json)?;
                Object::parse(mended.as_bytes()).ok_or("is no JSON object")?
            }
        };
        let span = if record.is_log { None } else { Some(Span::of(&object)?) };
        // A log record outside any span is of no session.
        let Some((id, _)) = ids(&object) else { return Ok(()) };
        let at = *self.by_id.entry(id.clone()).or_insert(self.traces.len());
        self.traces.extend((at == self.traces.len()).then(|| Trace { id, ..Trace::default() }));
        let origin = self.origins.get(record.origin).cloned().unwrap_or_else(|| record.origin.clone().into());
        self.origins.insert(origin.clone());
        let trace = &mut self.traces[at];
        trace.may_score_above_one |= read::has_score_above_one(&object, &origin[0]);
        trace.records.push(Located { file, text: text.clone(), piece: record.piece, is_log: record.is_log, origin });
        if let Some(span) = span {
            let is_request = model::is_request(&span);
            trace.has_request |= is_request;
            if is_request && span.parent.is_none() {
                let (before, after) = ModelSpans(vec![&span]).request(At::default(), At::default()).0.links();
                trace.links = [before, after].map(|link| Some((file, link?)));
            }
            trace.start_ns = trace.start_ns.into_iter().chain([span.start_ns]).min();
            let named = span.conversation().map(|id| (span.start_ns, file, id));
            trace.conversation = trace.conversation.take().into_iter().chain(named).min();
        }
        Ok(())
    }

    /// The traces that have a request, in the order of their starts. The first of a conversation takes in the others.
    ///
    /// Where only a client is traced, each request is a trace, and only its messages show what it goes on from.
    fn sessions(mut self) -> Vec<Trace> {
        self.traces.sort_by(|a, b| (a.start_ns, &a.id).cmp(&(b.start_ns, &b.id)));
        let mut sessions = Vec::<Trace>::new();
        let mut conversations = HashMap::new();
        let mut ends = HashMap::<_, VecDeque<usize>>::new();
        for mut trace in self.traces {
            let named = trace
                .conversation
                .take()
                .map(|(_, file, id)| *conversations.entry((file, id)).or_insert(sessions.len()));
            let [before, after] = trace.links;
            let at = named.or_else(|| ends.get_mut(&before?)?.pop_front()).unwrap_or(sessions.len());
            after.into_iter().for_each(|link| ends.entry(link).or_default().push_back(at));
            match sessions.get_mut(at) {
                Some(first) => {
                    first.has_request |= trace.has_request;
                    first.may_score_above_one |= trace.may_score_above_one;
                    first.records.append(&mut trace.records);
                }
                None => sessions.push(trace),
            }
        }
        sessions.retain(|session| session.has_request);
        sessions
    }
}

/// OTLP JSON Lines with one of `records` on each line.
fn join(records: &[Located]) -> io::Result<Vec<u8>> {
    let mut lines = Vec::new();
    for of_file in records.chunk_by(|a, b| a.file == b.file) {
        let mut reader = of_file[0].text.data.reader(0)?;
        for Located { piece, is_log, origin, .. } in of_file {
            let mut record = vec![0; piece.len as usize];
            reader.seek(SeekFrom::Start(piece.offset))?;
            reader.read_exact(&mut record)?;
            let [resource, scope] = &**origin;
            let (signal, list) = if *is_log { ("Logs", "logRecords") } else { ("Spans", "spans") };
            let start = format!(
                r#"{{"resource{signal}":[{{"resource":{resource},"scope{signal}":[{{"scope":{scope},"{list}":["#
            );
            lines.extend([start.as_bytes(), &json::compact(&record), b"]}]}]}\n"].concat());
        }
    }
    Ok(lines)
}
