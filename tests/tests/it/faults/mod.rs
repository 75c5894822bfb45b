//! Real faults against the real binary: kills, full and read-only disks, a broken catalog, and a crowd in one store.
//!
//! The measure is the same for all: what a command has printed as done is in the store afterwards.

mod catalog;
mod crowd;
mod full_disk;
#[cfg(target_os = "linux")]
mod killed_writers;
mod kills;
mod read_only;
#[cfg(target_os = "linux")]
mod syncs;
#[cfg(target_os = "linux")]
mod tracer;

use std::collections::BTreeSet;

use rollbook_tests::Rollout;
use rollbook_trace::event::Outcome;
use rollbook_trace::{Call, Store, Trace};
use serde_json::Value;

use crate::support::Place;

/// What the runs of one session have printed with `--json`.
#[derive(Default)]
struct Acknowledged(Vec<Value>);

impl Acknowledged {
    /// A line that a kill cut short promised nothing.
    fn hear(&mut self, stdout: &str) {
        let whole = stdout.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        self.0.extend(whole.map(|line| serde_json::from_str::<Value>(line).unwrap()));
    }

    fn session(&self) -> Option<&str> {
        self.0.iter().find_map(|event| event["thread_id"].as_str())
    }

    /// Reads the session, which must have all that was printed. Each command and message must be unlike the others.
    #[track_caller]
    fn kept(&self, place: &Place) -> Trace {
        let trace = Store::new(place.home()).find(self.session().unwrap()).unwrap().read().unwrap();
        let session = trace.session();
        let printed = |kind: &str| self.0.iter().filter(|event| event["type"] == kind).count();
        let completed = session.root_turns().filter(|turn| turn.outcome == Outcome::Completed).count();
        assert!(session.turns.len() >= printed("turn.started") && completed >= printed("turn.completed"));
        let outputs = session.inferences.values().flat_map(|inference| &inference.output);
        let said: BTreeSet<_> = outputs.map(|item| trace.content(&item.json).text).collect();
        for event in &self.0 {
            let item = &event["item"];
            let is_over = event["type"] == "item.completed";
            let is_kept = match item["type"].as_str() {
                Some("agent_message" | "reasoning") => said.contains(item["text"].as_str().unwrap()),
                Some("command_execution") => session.calls.values().any(|call| {
                    let output = || call.result.as_ref().map(|result| trace.text(&result.output));
                    let has_its_end = || match item["exit_code"] {
                        Value::Null => call.life.end.is_some(),
                        _ => output().as_deref() == item["aggregated_output"].as_str(),
                    };
                    item["command"] == command(&trace, call)
                        && if is_over { has_its_end() } else { call.start.is_some() }
                }),
                _ => true,
            };
            assert!(is_kept, "this was printed, and is not in the log: {:.300}", event.to_string());
        }
        trace
    }
}

fn command(trace: &Trace, call: &Call) -> String {
    call.command.as_ref().map(|command| trace.text(command)).unwrap_or_default()
}

/// A script's step whose command notes in the file `ran` that it ran, and goes on with `rest`.
fn step(name: &str, rest: &str) -> String {
    format!("run echo {name} >> ran; {rest}\n")
}

/// Each command that a [`step`] noted ran once, and only after the log had its start. Gives their number.
#[track_caller]
fn ran_once(place: &Place, trace: &Trace) -> usize {
    let started = trace.session().calls.values().filter(|call| call.start.is_some());
    let mut started: Vec<_> = started.map(|call| command(trace, call)).collect();
    let ran = place.read("ran").unwrap_or_default();
    for name in ran.lines() {
        let at = started.iter().position(|command| command.starts_with(&format!("echo {name} ")));
        started.swap_remove(at.unwrap_or_else(|| panic!("{name} ran twice, or the log lacks its start")));
    }
    ran.lines().count()
}

#[track_caller]
fn checks_and_replays(place: &Place, id: &str) {
    place.run(&["check", id]).exits(0);
    place.run(&["replay", id]).exits(0);
}

/// Text that compresses only by a quarter.
fn noise(seed: u64, bytes: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    (1..=bytes).map(|at| if at % 8 == 0 { ' ' } else { rng.alphanumeric() }).collect()
}

/// The lines of a Codex rollout with 100 kB for each step. Its outputs are the same for every seed.
fn rollout(seed: u64, steps: u64) -> Vec<String> {
    let mut rollout = Rollout::new(seed, "m", "Be brief.", "Go.");
    (0..steps).for_each(|step| rollout.step("Next.", &format!("cat {step}"), 0, &noise(step, 50_000)));
    rollout.answer("Done.").split_inclusive('\n').map(Into::into).collect()
}
