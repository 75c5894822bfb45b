//! Reading a session's files into threads of steps.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use rollbook_core::build;
use rollbook_core::builder::SessionStart;
use rollbook_core::error::Result;
use rollbook_core::event::{Gap, Settings};

use super::NAME;
use super::conversation::{Conversation, OPENED, SubAgentTelemetry};
use super::detect::Head;
use crate::derived::{At, Derived};
use crate::detect::Detect;
use crate::file::SourceFile;
use crate::lines;
use crate::transcript::spawns::{self, SpawnCall, SubAgent};
use crate::transcript::{self, Thread};

const NOT_RECORDED: [Gap; 5] = [Gap::RequestBodies, Gap::Instructions, Gap::ToolSchemas, Gap::Retries, Gap::Approvals];
/// No type of sub-agent has more hyphens in its name.
const MAX_HYPHENS: usize = 16;

/// The first file is the session's own, and the others are its sub-agents'. An import may also have the file that a
/// fork was made from, which is not needed.
pub(super) fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
    let mut own_files = Vec::new();
    for (index, file) in (0..).zip(files) {
        let head = Head::recognise(file, &file.start()?)?.filter(|head| own_files.is_empty() || head.agent.is_some());
        own_files.extend(head.map(|head| (index, file, head)));
    }
    let mut telemetry = SubAgentTelemetry::default();
    telemetry.requests.extend(own_files.iter().filter_map(|(.., head)| Some((head.agent.clone()?, VecDeque::new()))));
    let mut start = SessionStart::new(id, NAME, NOT_RECORDED.to_vec());
    let mut threads = Vec::new();
    let mut sub_agents = Vec::new();
    let mut calls = Vec::new();
    for (index, file, head) in own_files {
        let thread = threads.len();
        let due = head.agent.as_ref().and_then(|agent| telemetry.requests.remove(agent));
        let mut conversation = Conversation::new(thread, head.agent.is_some(), due.unwrap_or_default());
        lines::records(file, index, OPENED, out, |line, record, out| {
            conversation.read(line, record, &mut telemetry, out)
        })?;
        calls.append(&mut conversation.spawns);
        match head.agent {
            Some(id) if thread > 0 => sub_agents.push(SubAgent { thread, id, prompt: conversation.prompt }),
            _ => start = SessionStart { version: head.version, forked_from: conversation.forked_from.take(), ..start },
        }
        let steps = conversation.finish();
        // A fork began with its own work, not with the copy before that.
        let started = steps.iter().filter(|step| step.is_own).find_map(|step| step.at.time).or(head.started);
        let settings = build!(Settings { cwd: head.cwd, ..Settings::default() });
        threads.push(Thread { name: head.agent_name, ..Thread::new(At::start(index, started), settings, steps) });
    }
    calls.retain(|call| threads[call.thread].steps[call.step].is_own);
    name_sub_agents(&mut calls, &sub_agents);
    start.not_recorded.extend(spawns::link(&mut threads, &sub_agents, &calls).then_some(Gap::SubAgents));
    transcript::write_events(start, threads, out);
    Ok(())
}

/// Gives each call the id of its sub-agent, which is that agent's type, a hyphen and the id of the call.
fn name_sub_agents(calls: &mut [SpawnCall], sub_agents: &[SubAgent]) {
    let mut by_ending = HashMap::new();
    for SubAgent { id, .. } in sub_agents {
        by_ending.extend(id.match_indices('-').take(MAX_HYPHENS).map(|(at, _)| (&id[at + 1..], id)));
    }
    for call in calls {
        call.agent = by_ending.remove(call.call_id.as_str()).cloned();
    }
}
