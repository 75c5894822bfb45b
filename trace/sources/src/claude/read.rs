//! Reading a session's transcripts into threads of steps.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use rollbook_core::builder::SessionStart;
use rollbook_core::error::Result;
use rollbook_core::event::{CallStatus, Gap, InferenceStatus, ItemKind};

use super::detect::Head;
use super::key::Key;
use super::line::{self, Line, ParsedFile};
use super::requests::Requests;
use super::thread_lines::ThreadLines;
use super::{NAME, answers, sub_agents, tree};
use crate::derived::{At, Derived};
use crate::file::SourceFile;
use crate::transcript::{self, Body, Step, Thread};

/// No text has this many bytes to a token, so a reply with a lower count kept the placeholder from its stream's start.
const PLACEHOLDER_BYTES_PER_TOKEN: u64 = 30;

/// The first file is the session's own. The others are its sub-agents', and those of sessions that it copies.
pub(super) fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
    let mut own_files = Vec::<(u32, &SourceFile, Head)>::new();
    // The lines and replies that are another session's work.
    let mut counted = HashSet::<Key>::new();
    let mut copied_session = None;
    for (index, file) in (0..).zip(files) {
        let Some(head) = Head::of_file(file)? else { continue };
        if own_files.first().is_none_or(|(.., root)| head.is_agent_of(root)) {
            own_files.push((index, &**file, head));
        } else {
            counted.extend(line::keys(file)?.iter());
            copied_session = head.agent.is_none().then_some(head.id).or(copied_session);
        }
    }
    let (threads, lacks_files) = sub_agents::join(read_threads(&own_files, out)?, counted, out);

    let mut not_recorded = gaps_of_its_version(&threads);
    not_recorded.extend(threads.iter().flat_map(|it| &it.steps).any(undercounts).then_some(Gap::OutputTokens));
    not_recorded.extend(lacks_files.then_some(Gap::SubAgents));
    let head = own_files.into_iter().next().map(|(.., head)| head).unwrap_or_default();
    let is_copy = threads.first().is_some_and(|root| root.steps.iter().any(|step| !step.is_own));
    let forked_from = head.forked_from.or(copied_session.filter(|_| is_copy));
    let start = SessionStart { version: head.version, forked_from, ..SessionStart::new(id, NAME, not_recorded) };
    transcript::write_events(start, threads, out);
    Ok(())
}

/// The lines of each thread in `files`, the root's first.
fn read_threads(files: &[(u32, &SourceFile, Head)], out: &mut Derived) -> Result<Vec<ThreadLines>> {
    let agents_with_files: HashSet<&str> = files.iter().filter_map(|(.., head)| head.agent.as_deref()).collect();
    let mut threads = Vec::new();
    let mut copies = BTreeMap::new();
    for (index, file, head) in files {
        let ParsedFile { lines, cwd, requests, copied } = line::read(file, *index, &agents_with_files, out)?;
        let thread = |agent, is_copy, lines: Vec<Line>| {
            let start = lines.iter().map(|line| line.at).find(|at| at.time.is_some());
            let start = start.unwrap_or(At::start(*index, None));
            ThreadLines { start, cwd: cwd.clone(), agent, is_copy, lines, requests: Requests::default() }
        };
        let (mut main, inline) = tree::split_sidechains(lines);
        answers::settle(&mut main);
        threads.push(ThreadLines { requests, ..thread(head.agent.clone(), false, main) });
        threads.extend(inline.into_iter().map(|lines| thread(None, false, lines)));
        for (agent, lines) in copied {
            copies.entry(agent.clone()).or_insert(thread(Some(agent), true, lines));
        }
    }
    threads.extend(copies.into_values());
    Ok(threads)
}

/// What older versions do not write. One session may have been written by several.
fn gaps_of_its_version(threads: &[Thread]) -> Vec<Gap> {
    let mut has_requests = false;
    let mut lacks_requests = false;
    let mut has_decisions = false;
    let mut lacks_decisions = false;
    for step in threads.iter().flat_map(|thread| &thread.steps).filter(|step| step.is_own) {
        match &step.body {
            Body::Reply(reply) if reply.request.is_some() => has_requests = true,
            Body::Reply(reply) => lacks_requests |= reply.response.status == InferenceStatus::Completed,
            Body::Result(answer) if answer.permission.is_some() => has_decisions = true,
            // A call can fail before its permission is asked.
            Body::Result(answer) => {
                lacks_decisions |= matches!(answer.result.status, CallStatus::Succeeded | CallStatus::Denied);
            }
            _ => {}
        }
    }
    let mut gaps = vec![if has_requests { Gap::RequestMetadata } else { Gap::RequestBodies }];
    if lacks_requests || !has_requests {
        gaps.extend([Gap::Instructions, Gap::ToolSchemas]);
    }
    gaps.extend((lacks_decisions || !(has_decisions || has_requests)).then_some(Gap::Approvals));
    gaps
}

/// Whether a reply's count of output tokens is far too low for its size.
fn undercounts(step: &Step) -> bool {
    let Body::Reply(reply) = &step.body else { return false };
    let visible = reply.parts.iter().filter(|part| matches!(part.kind, ItemKind::Message(_) | ItemKind::Call(_)));
    let bytes: u64 = visible.map(|part| part.call.as_ref().map_or(&part.json, |call| &call.request.input).len()).sum();
    step.is_own && reply.response.usage.is_some_and(|usage| bytes / PLACEHOLDER_BYTES_PER_TOKEN > usage.output.max(10))
}
