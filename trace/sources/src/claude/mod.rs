//! Claude Code transcripts: a tree of JSON Lines for each session, and one for each sub-agent.
//!
//! A transcript has every message, cut into one line a block, but no system prompt, tools or requests.

mod agents;
mod beats;
mod family;
mod line;
mod steps;
mod tools;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use rollbook_core::build;
use rollbook_core::error::Result;
use rollbook_core::event::{Gap, ItemKind, Settings};

use self::beats::Links;
use self::family::Head;
use self::line::{Key, Line, LineContent, Transcript};
use super::story::{Body, Step, Story, Thread};
use super::{At, Candidate, Derived, Format, Group, SkippedCopies, SourceFile};

/// No text has this many bytes to a token, so a reply that claims as much kept the count from the start of its stream.
const PLACEHOLDER_BYTES_PER_TOKEN: u64 = 30;

pub(super) struct ClaudeCode;

impl Format for ClaudeCode {
    type Head = Head;

    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Head>> {
        Head::read(file, start)
    }

    fn group(candidates: Vec<Candidate<Head>>, skipped_copies: &mut SkippedCopies) -> Vec<Group> {
        family::group(candidates, skipped_copies)
    }

    /// The first file is the session's own. The others are its sub-agents', and those of sessions that it copies.
    fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
        let mut own = Vec::new();
        let mut counted = HashSet::new();
        let mut source = None;
        for (index, file) in (0..).zip(files) {
            let Some(head) = Head::read(file, &file.start()?)? else { continue };
            if own.is_empty() || head.agent.is_some() {
                own.push((index, file, head));
            } else {
                line::keys(file, &mut counted)?;
                source = Some(head.id);
            }
        }
        let in_files: HashSet<&str> = own.iter().filter_map(|(.., head)| head.agent.as_deref()).collect();
        let mut strands = Vec::new();
        let mut copies = BTreeMap::new();
        for (index, file, head) in &own {
            let Transcript { lines, cwd, copied } = line::read(file, *index, &in_files, out)?;
            let strand = |agent, is_copy, lines: Vec<Line>| {
                let start = lines.iter().map(|line| line.at).find(|at| at.time.is_some());
                ThreadLines { start: start.unwrap_or(At::start(*index, None)), cwd: cwd.clone(), agent, is_copy, lines }
            };
            let (main, inline) = beats::split_sidechains(lines);
            strands.push(strand(head.agent.clone(), false, main));
            strands.extend(inline.into_iter().map(|lines| strand(None, false, lines)));
            for (agent, lines) in copied {
                copies.entry(agent.clone()).or_insert(strand(Some(agent), true, lines));
            }
        }
        strands.extend(copies.into_values());
        let agents::Family { threads, lacks_files } = agents::assemble(strands, counted, out);

        let mut not_recorded = vec![Gap::RequestBodies, Gap::Instructions, Gap::ToolSchemas, Gap::Approvals];
        not_recorded.extend(threads.iter().flat_map(|it| &it.steps).any(undercounts).then_some(Gap::OutputTokens));
        not_recorded.extend(lacks_files.then_some(Gap::SubAgents));
        let head = own.into_iter().next().map(|(.., head)| head).unwrap_or_default();
        let is_copy = threads.first().is_some_and(|root| root.steps.iter().any(|step| !step.own));
        let forked_from = head.forked_from.or(source.filter(|_| is_copy));
        let agent = "claude-code".into();
        Story { id: id.into(), agent, version: head.version, forked_from, not_recorded, threads }.tell(out);
        Ok(())
    }
}

/// The lines of one thread.
struct ThreadLines {
    start: At,
    cwd: Option<String>,
    /// A sub-agent's id, in the versions that give one.
    agent: Option<String>,
    /// The lines are the partial copy that its parent's progress lines carry.
    is_copy: bool,
    lines: Vec<Line>,
}

impl ThreadLines {
    fn writes_summary(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.starts_with("acompact"))
    }

    /// What it was first asked.
    fn prompt(&self) -> Option<Key> {
        self.lines.iter().find_map(|line| if let LineContent::User(user) = &line.said { user.text } else { None })
    }

    fn into_thread(self, counted: &mut HashSet<Key>, out: &mut Derived) -> Thread {
        let links = if self.is_copy || self.writes_summary() { Links::Lost } else { Links::Kept };
        let steps = steps::of(self.lines, links, counted, out);
        // A fork began with its own work, not with the copy before that.
        let first_own = steps.iter().find(|step| step.own && step.at.time.is_some());
        let start = first_own.filter(|_| steps.first().is_some_and(|step| !step.own)).map_or(self.start, |it| it.at);
        Thread::new(start, build!(Settings { cwd: self.cwd, ..Settings::default() }), steps)
    }
}

fn undercounts(step: &Step) -> bool {
    let Body::Reply(reply) = &step.body else { return false };
    let visible = reply.parts.iter().filter(|part| matches!(part.kind, ItemKind::Message(_) | ItemKind::Call(_)));
    let bytes: u64 = visible.map(|part| part.call.as_ref().map_or(&part.json, |call| &call.input).len()).sum();
    step.own && reply.response.usage.is_some_and(|usage| bytes / PLACEHOLDER_BYTES_PER_TOKEN > usage.output.max(10))
}
