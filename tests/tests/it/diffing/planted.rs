//! One change is planted at a random step of a random session, amid fresh ids and times.

use std::fmt::Write;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use rollbook_core::build;
use rollbook_replay::Cause;
use rollbook_replay::diff::{Normalisers, diff};
use rollbook_trace::event::{CallResult, CallStatus, Failure, FailureKind, Outcome, Settings, Verdict};
use rollbook_trace::{Answer, Recorder, Trace};
use serde_json::{Value, json};

use crate::support::Place;

const SEEDS: u64 = 10;
const COMMANDS: [&str; 4] = ["cargo test", "git status", "cat src/lib.rs", "ls"];
const ACCOUNTS: [&str; 2] = ["01a2ad00-4a5e-7281-8713-4b79d7568741", "01a2ad00-4a5e-7281-8713-4b79d7568742"];
const DATE_FORMATS: [&str; 4] = ["%F", "%A, %B %-d, %Y", "%d/%m/%Y", "%a %b %d %Y"];
/// The runs start within three days of this date, which is also written in their prompt.
const FIXED_DATE: &str = "2026-03-01";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Planted {
    Nothing,
    Model,
    SystemPrompt,
    ProjectInstructions,
    Tool,
    UserMessage,
    Command,
    Wording,
    ExtraStep,
    Retry,
    Number,
    Path,
    Verdict,
    Compaction,
    Interruption,
    IdInPrompt,
    OtherAccount,
    EarlierJob,
    CutOff,
    DateInOutput,
    Order,
    EarlierAgent,
    EarlierFolder,
    AgentInPrompt,
    StatedDate,
}

/// Each change with its cause, and by how much the request that is named comes after the step's own.
const EXPECTED: [(Planted, Cause, u32); 24] = [
    (Planted::Model, Cause::Settings, 0),
    (Planted::SystemPrompt, Cause::Instructions, 0),
    (Planted::ProjectInstructions, Cause::Instructions, 0),
    (Planted::Tool, Cause::Tools, 0),
    (Planted::UserMessage, Cause::UserInput, 0),
    (Planted::Command, Cause::ModelOutput, 0),
    (Planted::Wording, Cause::ModelOutput, 0),
    (Planted::ExtraStep, Cause::ModelOutput, 0),
    (Planted::Retry, Cause::ModelOutput, 0),
    (Planted::Number, Cause::ToolOutput, 1),
    (Planted::Path, Cause::ToolOutput, 1),
    (Planted::Verdict, Cause::Approval, 1),
    (Planted::Compaction, Cause::Compaction, 0),
    (Planted::Interruption, Cause::Outcome, 0),
    (Planted::IdInPrompt, Cause::Instructions, 0),
    (Planted::OtherAccount, Cause::ModelOutput, 0),
    (Planted::EarlierJob, Cause::ModelOutput, 0),
    (Planted::CutOff, Cause::ModelOutput, 0),
    (Planted::DateInOutput, Cause::ToolOutput, 1),
    (Planted::Order, Cause::ModelOutput, 0),
    (Planted::EarlierAgent, Cause::ModelOutput, 0),
    (Planted::EarlierFolder, Cause::ModelOutput, 0),
    (Planted::AgentInPrompt, Cause::Instructions, 0),
    (Planted::StatedDate, Cause::Instructions, 0),
];

/// What a step is to do. Commands repeat often, which is what makes alignment hard.
struct Step {
    starts_turn: bool,
    commands: Vec<&'static str>,
    number: u32,
}

fn plan(rng: &mut Rng) -> Vec<Step> {
    let step = |at| {
        let mut commands = COMMANDS.to_vec();
        rng.shuffle(&mut commands);
        commands.truncate(rng.usize(2..=3));
        Step { starts_turn: at > 0 && rng.u8(..5) == 0, commands, number: rng.u32(..1000) }
    };
    (0..12).map(step).collect()
}

fn new_id(fresh: &mut Rng) -> String {
    format!("{:08x}-0000-4000-8000-000000000000", fresh.u32(..))
}

/// The names that a step is handed, and that the next one uses.
struct Job {
    id: String,
    agent: String,
    folder: String,
}

impl Job {
    fn new(fresh: &mut Rng) -> Self {
        let name: String = std::iter::repeat_with(|| fresh.alphanumeric()).take(10).collect();
        Self { id: new_id(fresh), agent: format!("a{:016x}", fresh.u64(..)), folder: format!("/tmp/tmp.{name}") }
    }

    fn line(&self) -> String {
        format!("job {} of agentId: {} in {}", self.id, self.agent, self.folder)
    }
}

/// The session as if it had run at `start`, by way of a file in `place`.
fn run_at(recorder: Recorder, start: Timestamp, place: &Place) -> rollbook_trace::Result<Trace> {
    let mut export = Vec::new();
    let recorded = recorder.finish()?;
    recorded.export_jsonl(&mut export)?;
    let rows = serde_json::Deserializer::from_slice(&export).into_iter::<Value>().zip(0..).map(|(row, at)| {
        let mut row = row.unwrap();
        row["time_ms"] = json!(start.as_millisecond() + at);
        format!("{row}\n")
    });
    let name = format!("{}.jsonl", recorded.session().id);
    place.write(&name, rows.collect::<String>());
    Trace::open(place.project().join(name))
}

/// What a command prints, with all that differs between runs.
fn output(fresh: &mut Rng, cwd: &str, job: &Job, number: u32, path: &str) -> String {
    let mut text = format!("Chunk ID: {:06x}\nWall time: {:.4} seconds\n", fresh.u32(..1 << 24), fresh.f32());
    let _ = writeln!(text, "{}/{path}", job.line());
    let _ = writeln!(text, "{cwd}/src/lib.rs took {number} seconds\n3 passed in {:.2}s", fresh.f32());
    text
}

/// Runs `plan` with `planted` at step `at`. Returns the session, that step's request, and its first call's id.
fn record(
    plan: &[Step],
    planted: Planted,
    at: usize,
    fresh: &mut Rng,
    files: &Place,
) -> rollbook_trace::Result<(Trace, u32, String)> {
    let cwd = format!("/tmp/work-{:08x}", fresh.u32(..));
    let first_day: Timestamp = format!("{FIXED_DATE}T00:00Z").parse().unwrap();
    // No run starts on a quarter of an hour, as the cut-off times do.
    let start = first_day + SignedDuration::from_secs(900 * fresh.i64(0..288) + fresh.i64(100..800));
    let local = start + SignedDuration::from_hours(fresh.i64(-12..=14));
    let today = local.strftime(DATE_FORMATS[plan[0].number as usize % DATE_FORMATS.len()]);
    let mut jobs = vec![Job::new(fresh), Job::new(fresh)];
    let settings = |is: &dyn Fn(Planted) -> bool| {
        let manner = if is(Planted::SystemPrompt) { "bold" } else { "brief" };
        let owner = format!("01a2ad00-4a5e-7281-8713-00000000000{}", u8::from(is(Planted::IdInPrompt)));
        let agent = if is(Planted::AgentInPrompt) { "a1b2c3d4" } else { "a1b2c3d5" };
        let date = if is(Planted::StatedDate) { "2019-03-01".into() } else { local.strftime("%F").to_string() };
        let instructions = format!(
            "Be {manner}. Today is {today}. You work for {owner} and agentId: {agent}. <current_date>{date}</current_date>"
        );
        build!(Settings {
            model: Some(if is(Planted::Model) { "model-2" } else { "model-1" }.into()),
            cwd: Some(cwd.clone()),
            instructions: Some(instructions.as_str().into()),
            tools: Some(json!([{"name": "shell", "strict": is(Planted::Tool)}]).to_string().as_str().into()),
            ..Settings::default()
        })
    };
    let mut recorder = Recorder::in_memory("agent", "model-1")?;
    recorder.configure(settings(&|_| false))?;
    let mut turn = recorder.start_turn(&format!("Fix the tests of {ACCOUNTS:?} by {FIXED_DATE}."))?;
    let first = recorder.start_inference(turn)?;
    let listing = recorder.finish_inference(first, Answer::new().call("first", "shell", r#"{"cmd":"jobs"}"#))?;
    recorder.finish_call(
        listing[0],
        CallResult::exited(0, Vec::from_iter(jobs.iter().map(Job::line)).join("\n").as_str()),
    )?;
    let mut requests = 1;
    let mut found = (0, String::new());
    for (index, step) in plan.iter().enumerate() {
        let is = |change| index == at && planted == change;
        if step.starts_turn {
            let last = recorder.start_inference(turn)?;
            recorder.finish_inference(last, Answer::new().text("Done."))?;
            recorder.end_turn(turn, Outcome::Completed)?;
            turn = recorder.start_turn("Go on.")?;
            requests += 1;
        }
        match planted {
            _ if index != at => {}
            Planted::Model
            | Planted::SystemPrompt
            | Planted::Tool
            | Planted::IdInPrompt
            | Planted::AgentInPrompt
            | Planted::StatedDate => recorder.configure(settings(&is))?,
            Planted::ProjectInstructions => recorder.instructions("Never push.")?,
            Planted::UserMessage => recorder.user_message("Mind the docs.")?,
            Planted::Compaction => drop(recorder.compact("So far, so good.", 1)?),
            Planted::Retry => {
                let attempt = recorder.start_inference(turn)?;
                recorder.fail_inference(attempt, Failure::new(FailureKind::Server, "Busy."))?;
            }
            Planted::ExtraStep => {
                let extra = recorder.start_inference(turn)?;
                let calls =
                    recorder.finish_inference(extra, Answer::new().call("extra", "shell", r#"{"cmd":"pwd"}"#))?;
                recorder.finish_call(calls[0], CallResult::exited(0, "here"))?;
            }
            _ => {}
        }
        let request = recorder.start_inference(turn)?;
        let ids = [(); 3].map(|()| format!("call_{:x}", fresh.u64(..)));
        requests += 1;
        found = if index == at { (requests, ids[0].clone()) } else { found };
        let mut answer = Answer::new().text(if is(Planted::Wording) { "Let me see." } else { "Looking." });
        let mut commands = step.commands.clone();
        commands.rotate_left(usize::from(is(Planted::Order)));
        for (place, command) in commands.into_iter().enumerate() {
            let is = |change| place == 0 && is(change);
            let job = |earlier| &jobs[jobs.len() - 1 - usize::from(is(earlier))];
            let arguments = json!({
                "cmd": if is(Planted::Command) { "make" } else { command },
                "account": ACCOUNTS[usize::from(is(Planted::OtherAccount))],
                "job": job(Planted::EarlierJob).id,
                "agent": job(Planted::EarlierAgent).agent,
                "folder": job(Planted::EarlierFolder).folder,
                "before": format!("{} {}", local.strftime("%F"), if is(Planted::CutOff) { "17:00:00" } else { "09:00:00" }),
                "request_key": new_id(fresh),
            });
            answer = answer.call(&ids[place], "shell", arguments.to_string());
        }
        let mut calls: Vec<_> = recorder.finish_inference(request, answer)?.into_iter().enumerate().collect();
        fresh.shuffle(&mut calls);
        let job = Job::new(fresh);
        for (place, call) in calls {
            let is = |change| place == 0 && is(change);
            let approval = recorder.request_approval(call, "It may write.")?;
            recorder
                .resolve_approval(approval, if is(Planted::Verdict) { Verdict::Denied } else { Verdict::Approved })?;
            let path = if is(Planted::Path) { "b.o" } else { "a.o" };
            let mut printed = output(fresh, &cwd, &job, step.number + u32::from(is(Planted::Number)), path);
            let due = if is(Planted::DateInOutput) { "2026-04-02" } else { "2026-04-01" };
            let _ = writeln!(printed, "done at {start} ({}), due {due}", local.strftime("%F %T"));
            let status = if is(Planted::Verdict) { CallStatus::Denied } else { CallStatus::Succeeded };
            recorder.finish_call(call, CallResult::new(status, printed.as_str()))?;
        }
        jobs.push(job);
        if is(Planted::Interruption) {
            recorder.end_turn(turn, Outcome::Interrupted)?;
            return Ok((run_at(recorder, start, files)?, found.0, found.1));
        }
    }
    let last = recorder.start_inference(turn)?;
    recorder.finish_inference(last, Answer::new().text("Done."))?;
    recorder.end_turn(turn, Outcome::Completed)?;
    Ok((run_at(recorder, start, files)?, found.0, found.1))
}

#[test]
fn one_planted_change_is_named_by_its_step_and_cause_and_none_is_the_same() {
    let normalisers = Normalisers::default();
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let plan = plan(&mut rng);
        let files = Place::new();
        let run = |planted, at, rng: &mut Rng| record(&plan, planted, at, rng, &files).unwrap();
        let base = run(Planted::Nothing, 0, &mut rng).0;
        let again = run(Planted::Nothing, 0, &mut rng).0;
        let found = diff(&base, &again, &normalisers);
        assert!(found.same, "seed {seed}: {:#?}", found.first);
        assert!(!diff(&base, &again, &normalisers.clone().without("all").unwrap()).same);

        for (planted, cause, later) in EXPECTED {
            let (changed, request, call_id) = run(planted, rng.usize(..plan.len()), &mut rng);
            for (a, b, is_first) in [(&changed, &base, true), (&base, &changed, false)] {
                let found = diff(a, b, &normalisers);
                let first = found.first.unwrap_or_else(|| panic!("seed {seed}: {planted:?} was not seen"));
                let context = format!("seed {seed}, {planted:?}: {first:#?}");
                assert_eq!((first.cause, first.request), (cause, Some(request + later)), "{context}");
                assert!(later == 0 || !is_first || first.call_id.as_ref() == Some(&call_id), "{context}");
                // Everything after the change is aligned again.
                assert!(found.differences.len() == 1 || planted == Planted::Interruption, "{:#?}", found.differences);
            }
        }
    }
}
