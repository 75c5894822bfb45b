//! ATIF, the Agent Trajectory Interchange Format: one JSON document for each trajectory.
//!
//! A sub-agent's trajectory is embedded in its parent's, or is a file that a result names. A long one can go on in
//! another file. A file that is named is used only if it is in the folder that the user gave.

mod steps;
mod threads;

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::Read;
use std::sync::Arc;

use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::event::Gap;
use rollbook_core::json::{self, Object};

use self::steps::Source;
use super::lines::{self, MAX_DEPTH, MAX_LINE_BYTES};
use super::story::{Body, Step, Story};
use super::{Candidate, Derived, Format, Group, SkippedCopies, SourceFile};

/// How deep sub-agents may be embedded in each other.
const MAX_EMBEDDING: usize = 32;

pub(super) struct Atif;

pub(super) struct Head {
    id: String,
    /// The paths that it names, as written.
    named: Vec<String>,
}

impl Format for Atif {
    type Head = Head;

    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Head>> {
        let mentions = |sign| lines::mentions(start, sign);
        let is_declared = mentions("\"schema_version\"") && mentions("\"ATIF-v");
        // The version is optional, and with sorted keys a long list of tools comes before it and the steps.
        let is_likely = mentions("\"step_id\"") || (mentions("\"agent\"") && file.name.ends_with(".json"));
        if !json::without_bom(start).trim_ascii_start().starts_with(b"{") || !(is_declared || is_likely) {
            return Ok(None);
        }
        let head = content(file).and_then(|bytes| {
            let root = parse(file, &bytes)?;
            let first_step = root.get("steps").and_then(|steps| json::objects(steps).next());
            let has_steps = first_step.is_some_and(|(_, step)| step.get("source").is_some());
            let mut named = Vec::new();
            paths(&root, 0, &mut named);
            Ok((has_steps && root.get("agent").is_some()).then(|| Head { id: id_of(file, &root), named }))
        });
        if is_declared { head } else { Ok(head.unwrap_or(None)) }
    }

    fn group(mut candidates: Vec<Candidate<Head>>, _: &mut SkippedCopies) -> Vec<Group> {
        candidates.sort_by(|a, b| a.file.path.cmp(&b.file.path));
        let mut index_of: HashMap<_, _> =
            candidates.iter().zip(0..).map(|(it, at)| (it.file.path.clone(), at)).collect();
        let given = candidates.len();
        let mut links = Vec::<Vec<usize>>::new();
        while let Some(Candidate { file, head, .. }) = candidates.get(links.len()) {
            let files: Vec<_> = head.named.iter().filter_map(|path| file.companion(path)).collect();
            let place = |file: Arc<SourceFile>| {
                if !index_of.contains_key(&file.path) {
                    let head = Self::recognise(&file, &file.start().ok()?).ok()??;
                    index_of.insert(file.path.clone(), candidates.len());
                    candidates.push(Candidate { file: file.clone(), head, alone: false });
                }
                index_of.get(&file.path).copied()
            };
            links.push(files.into_iter().filter_map(place).collect());
        }
        // A file that another names is not a session of its own, unless only a cycle leads to it.
        let is_named: HashSet<_> = links.iter().flatten().collect();
        let (named, roots): (Vec<_>, Vec<_>) = (0..given).partition(|index| is_named.contains(index));
        let mut used = HashSet::new();
        let mut groups = Vec::new();
        for root in roots.into_iter().chain(named) {
            let mut files = Vec::new();
            let mut waiting = VecDeque::from([root]);
            while let Some(index) = waiting.pop_front() {
                if used.insert(index) {
                    files.push(candidates[index].file.clone());
                    waiting.extend(&links[index]);
                }
            }
            groups.extend((!files.is_empty()).then(|| (candidates[root].head.id.clone(), files)));
        }
        groups
    }

    fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
        let contents = files.iter().map(|file| content(file)).collect::<Result<Vec<_>>>()?;
        let sources: Vec<_> = contents.iter().zip(0..).map(|(bytes, index)| Source::new(index, bytes)).collect();
        let (Some(first), Some(bytes)) = (files.first(), contents.first()) else { return Ok(()) };
        let root = parse(first, bytes)?;
        let agent = root.object("agent");
        let (threads, lacks_files) = threads::of(root, files, &sources, out)?;
        let has_usage = |step: &Step| matches!(&step.body, Body::Reply(reply) if reply.response.usage.is_some());
        let gaps = [
            (Gap::RequestBodies, true),
            (Gap::ToolSchemas, threads.iter().all(|thread| thread.settings.tools.is_none())),
            (Gap::HttpStatus, true),
            (Gap::Retries, true),
            (Gap::Approvals, true),
            (Gap::TurnEnds, true),
            (Gap::Usage, !threads.iter().flat_map(|thread| &thread.steps).any(has_usage)),
            (Gap::SubAgents, lacks_files),
        ];
        let story = Story {
            id: id.into(),
            agent: agent.string("name").unwrap_or_else(|| "atif".into()),
            version: agent.string("version").unwrap_or_default(),
            forked_from: None,
            not_recorded: gaps.into_iter().filter_map(|(gap, applies)| applies.then_some(gap)).collect(),
            threads,
        };
        story.tell(out);
        Ok(())
    }
}

fn refusal(file: &SourceFile, reason: String) -> Error {
    Error::NotASession { path: file.path.clone(), reason }
}

/// The whole document, which is one record.
fn content(file: &SourceFile) -> Result<Vec<u8>> {
    let too_long = || refusal(file, format!("the trajectory has more than the {MAX_LINE_BYTES} bytes that are read"));
    if file.stored_bytes() > MAX_LINE_BYTES {
        return Err(too_long());
    }
    let mut bytes = Vec::with_capacity(file.stored_bytes() as usize + 1);
    file.content().and_then(|it| it.take(MAX_LINE_BYTES + 1).read_to_end(&mut bytes)).doing("read", &file.path)?;
    if bytes.len() as u64 > MAX_LINE_BYTES { Err(too_long()) } else { Ok(bytes) }
}

fn parse<'a>(file: &SourceFile, bytes: &'a [u8]) -> Result<Object<'a>> {
    if lines::is_too_deep(bytes) {
        return Err(refusal(file, format!("the trajectory nests more than {MAX_DEPTH} levels deep")));
    }
    let root: Object<'_> = serde_json::from_slice(json::without_bom(bytes))
        .map_err(|error| refusal(file, format!("it starts as an ATIF trajectory, but its JSON is broken: {error}")))?;
    match root.str("schema_version") {
        Some(version) if !version.starts_with("ATIF-v1.") => {
            Err(refusal(file, format!("it is in {version}, and this build reads ATIF-v1")))
        }
        _ => Ok(root),
    }
}

/// A trajectory's own ids are optional and often not unique, so any but a UUID gets a hash of the steps.
fn id_of(file: &SourceFile, root: &Object<'_>) -> String {
    let declared = root.str("trajectory_id").or_else(|| root.str("session_id")).unwrap_or(file.stem().into());
    if uuid::Uuid::try_parse(&declared).is_ok() {
        return declared.into();
    }
    // It is a hash of what they say, so that a file keeps its id when it is saved in another layout.
    let mut hasher = blake3::Hasher::new();
    for (_, step) in root.get("steps").into_iter().flat_map(json::objects) {
        hasher.update(&steps::time(&step).unwrap_or_default().0.to_le_bytes());
        let results = step.object("observation").get("results").into_iter().flat_map(json::objects);
        for text in step.get("message").into_iter().chain(results.filter_map(|(_, result)| result.get("content"))) {
            hasher.update(rollbook_core::items::text_of(text).as_bytes()).update(&[0]);
        }
    }
    // The hash comes first, because lists show only the start of an id.
    format!("{:.8}-{declared}", hasher.finalize().to_hex().as_str())
}

/// Adds the paths of the other trajectories that `document` names.
fn paths(document: &Object<'_>, depth: usize, named: &mut Vec<String>) {
    if document.get("steps").is_some_and(|steps| steps.get().contains("\"trajectory_path\"")) {
        let steps = document.array("steps").into_iter().filter_map(Object::of);
        let results = steps.flat_map(|step| step.object("observation").array("results")).filter_map(Object::of);
        let references = results.flat_map(|result| result.array("subagent_trajectory_ref")).filter_map(Object::of);
        named.extend(references.filter_map(|reference| reference.string("trajectory_path")));
    }
    named.extend(document.string("continued_trajectory_ref"));
    if depth < MAX_EMBEDDING {
        let embedded = document.array("subagent_trajectories").into_iter().filter_map(Object::of);
        embedded.for_each(|child| paths(&child, depth + 1, named));
    }
}
