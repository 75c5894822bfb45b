//! Recognising trajectories, and following the paths by which they name each other.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::PathBuf;

use rollbook_core::error::Result;
use rollbook_core::json::{self, Object};

use super::document::{MAX_EMBEDDING, load, parse};
use super::steps;
use crate::copies::SkippedCopies;
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::file::SourceFile;
use crate::form::Compression;
use crate::lines;
use crate::tie::Tie;

pub(super) struct Head {
    id: String,
    /// The paths that it names, as written.
    named: Vec<String>,
}

impl Detect for Head {
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Head>> {
        let mentions = |sign| lines::mentions(start, sign);
        let is_declared = mentions("\"schema_version\"") && mentions("\"ATIF-v");
        // The version is optional, and it and the steps may come after `start`.
        let is_likely = mentions("\"step_id\"")
            || starts_with_tools(start)
            || (mentions("\"agent\"") && file.plain_name().ends_with(".json"));
        if members(start).is_none() || !(is_declared || is_likely) {
            return Ok(None);
        }
        let head = load(file).and_then(|bytes| {
            let root = parse(file, &bytes)?;
            let first_step = root.get("steps").and_then(|steps| json::objects(steps).next());
            let has_steps = first_step.is_some_and(|(_, step)| step.get("source").or(step.get("step_id")).is_some());
            let mut named = Vec::new();
            add_named_paths(&root, 0, &mut named);
            Ok((has_steps && root.get("agent").is_some()).then(|| Head { id: id_of(file, &root), named }))
        });
        if is_declared { head } else { Ok(head.unwrap_or(None)) }
    }

    fn ties(file: &SourceFile, start: &[u8], may_read_whole: bool) -> Result<Vec<Tie>> {
        if !may_read_whole {
            // The paths that it names may be anywhere in it, and may lead to any folder.
            let mentions = |sign| lines::mentions(start, sign);
            let is_likely = members(start).is_some()
                && (mentions("\"ATIF-v") || mentions("\"step_id\"") || starts_with_tools(start));
            return Ok(Vec::from_iter(is_likely.then_some(Tie::NeedsWholeFile)));
        }
        let Some(head) = Self::recognise(file, start)? else { return Ok(Vec::new()) };
        let extensions = || [""].into_iter().chain(Compression::EXTENSIONS);
        let names = head.named.iter().flat_map(|name| extensions().map(move |extension| format!("{name}{extension}")));
        let paths = names.filter_map(|name| file.path_beside(&name)).map(Tie::Path);
        Ok(paths.chain([Tie::Name(head.id.clone())]).collect())
    }

    fn group(mut candidates: Vec<Candidate<Head>>, _: &mut SkippedCopies) -> Vec<SessionFiles> {
        candidates.sort_by(|a, b| a.file.path.cmp(&b.file.path));
        let mut index_of: HashMap<_, _> =
            candidates.iter().zip(0..).map(|(it, at)| (plain_path(&it.file), at)).collect();
        let given = candidates.len();
        let mut links = Vec::<Vec<usize>>::new();
        while let Some(Candidate { file, head, .. }) = candidates.get(links.len()) {
            let file = file.clone();
            let named = head.named.clone();
            let place = |relative: &String| {
                let path = file.path_beside(relative)?;
                if !index_of.contains_key(&path) {
                    let mut extensions = [""].into_iter().chain(Compression::EXTENSIONS);
                    let file = extensions.find_map(|extension| file.companion(&format!("{relative}{extension}")))?;
                    let head = Self::recognise(&file, &file.start().ok()?).ok()??;
                    index_of.insert(path.clone(), candidates.len());
                    candidates.push(Candidate { file, head, is_named: false });
                }
                index_of.get(&path).copied()
            };
            links.push(named.iter().filter_map(place).collect());
        }
        // A file that another names is not a session of its own, unless only a cycle leads to it.
        let is_linked: HashSet<_> = links.iter().flatten().collect();
        let (named, roots): (Vec<_>, Vec<_>) = (0..given).partition(|index| is_linked.contains(index));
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
}

/// What follows the opening brace, if `start` is that of an object.
fn members(start: &[u8]) -> Option<&[u8]> {
    json::without_bom(start).trim_ascii_start().strip_prefix(b"{").map(<[u8]>::trim_ascii_start)
}

/// Whether the agent and its tools come first, as they do with sorted keys. The list may fill all of `start`.
fn starts_with_tools(start: &[u8]) -> bool {
    members(start).is_some_and(|it| it.starts_with(b"\"agent\"")) && lines::mentions(start, "\"tool_definitions\"")
}

/// The path by which other trajectories name `file`, which may have been compressed since.
fn plain_path(file: &SourceFile) -> PathBuf {
    if file.plain_name() == file.name { file.path.clone() } else { file.path.with_extension("") }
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
fn add_named_paths(document: &Object<'_>, depth: usize, named: &mut Vec<String>) {
    if document.get("steps").is_some_and(|steps| steps.get().contains("\"trajectory_path\"")) {
        let steps = document.array("steps").into_iter().filter_map(Object::of);
        let results = steps.flat_map(|step| step.object("observation").array("results")).filter_map(Object::of);
        let references = results.flat_map(|result| result.array("subagent_trajectory_ref")).filter_map(Object::of);
        named.extend(references.filter_map(|reference| reference.string("trajectory_path")));
    }
    named.extend(document.string("continued_trajectory_ref"));
    if depth < MAX_EMBEDDING {
        let embedded = document.array("subagent_trajectories").into_iter().filter_map(Object::of);
        embedded.for_each(|child| add_named_paths(&child, depth + 1, named));
    }
}
