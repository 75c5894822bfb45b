//! The seeded simulation, and properties of the machine over its histories.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rollbook_core::wire::Wire;
use rollbook_machine::{Effect, Machine};
use rollbook_runtime::Settings;
use rollbook_runtime::cell::Engine;
use rollbook_runtime::driver::Report;
use rollbook_tests::Stepper;
use rollbook_tests::simulation::{Bug, Failure, History, Options, Oracle, simulate};
use rollbook_trace::InferenceId;
use rollbook_trace::event::{CallResult, Event, Outcome, Owner};

/// The seeds that every run of the tests tries.
const FIXED: Range<u64> = 0..200;

/// What they must reach between them.
const REACHED: &str = "\
    ordinary session, memory extraction, memory consolidation, memory given, memory withdrawn
    wire /responses, wire /chat/completions, wire /messages
    provider auth, provider context_overflow, provider network, provider quota, provider rate_limit, provider server
    provider stream_cut, provider timeout, stream cut at any byte, page in place of a stream, event retry_due
    request cancelled, request unfinished, calls ending out of order, report after a cancel, event output_received
    turn completed, turn failed, turn interrupted, turn unfinished, steering, exit, exit during a turn
    call denied, call failed, call interrupted, call invalid, call outcome_unknown
    tool apply_patch, tool exec_command, tool write_stdin, tool view_image, tool request_user_input, tool find, tool save
    sandbox that does not start, helper that refuses, helper that stalls, helper that answers late
    helper dying before its answer, helper dying under a command, helper dying between commands
    keeper dying under a command, running command cancelled
    approval approved, approval denied, approval aborted, approval for turn, approval for session, approval for rule
    approval by user, approval by reviewer, approval by program, approval by hook
    tool spawn_agent, tool send_input, tool wait_agent, tool close_agent, event result_delivered, child of a child
    child turn completed, child turn failed, child turn interrupted, child turn unfinished
    tool exec, event timer_fired, nested call succeeded, nested call interrupted, nested call outcome_unknown
    hook session_start, hook user_prompt_submit, hook pre_tool_use, hook permission_request, hook post_tool_use
    hook pre_compact, hook post_compact, hook stop, hook blocked, hook failed, hook cancelled, hook lost
    answer outside its schema
    compaction limit, compaction overflow, compaction manual, compaction failed, compaction lost, remote compaction
    failed write, failed write that arrived, short write, failed sync, failed snapshot, torn tail
    kill leaving unsynced bytes, power cut losing bytes, power cut leaving zeros, crash before the first event
    event session_resumed, fork inside a turn, fork between turns, fork of a fork, snapshot whole, snapshot of changes";

/// Of how many failures the whole story is told, and the log kept.
const TOLD: usize = 10;

fn repeat(seed: u64) -> String {
    format!("SEEDS={seed}..{} cargo test --workspace --test it every_history", seed + 1)
}

fn history(seed: u64, options: Options) -> History {
    simulate(seed, options).unwrap_or_else(|failure| panic!("{}\nrepeat it with: {}", failure.detail, repeat(seed)))
}

/// Past the harness, which shows what a test prints only once it has failed.
fn tell(text: &str) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

/// What the histories so far have shown.
#[derive(Default)]
struct Tally {
    /// How many had each feature and fault.
    reached: BTreeMap<String, u64>,
    events: usize,
    failures: Vec<String>,
}

impl Tally {
    fn add(&mut self, seed: u64, outcome: Result<History, Failure>) {
        match outcome {
            Ok(history) => {
                self.events += history.trace.records().len();
                history.reached.into_iter().for_each(|what| *self.reached.entry(what).or_default() += 1);
            }
            Err(Failure { oracle, detail, log }) => {
                let line = format!("{oracle:?}: {}", repeat(seed));
                tell(&line);
                if self.failures.len() < TOLD {
                    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("seed-{seed}.log"));
                    std::fs::write(&path, log).unwrap();
                    tell(&format!("{detail}\nits log is {}", path.display()));
                }
                self.failures.push(line);
            }
        }
    }
}

/// Runs `seeds` on all cores.
fn run_all(seeds: Range<u64>, stops_at_failure: bool) -> Tally {
    let waiting = Mutex::new(seeds);
    let tally = Mutex::new(Tally::default());
    let next_seed = || waiting.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next_seed() {
            let outcome = simulate(seed, Options::default());
            let mut tally = tally.lock().unwrap();
            tally.add(seed, outcome);
            if stops_at_failure && !tally.failures.is_empty() {
                break;
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
    tally.into_inner().unwrap()
}

#[test]
fn every_history_resumes_replays_and_starts_no_command_twice() {
    let chosen = std::env::var("SEEDS").ok().map(|text| {
        let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
        range.filter(|range: &Range<u64>| !range.is_empty()).expect("SEEDS is FROM..TO, such as 0..1000")
    });
    let seeds = chosen.clone().unwrap_or(FIXED);
    let Tally { reached, events, failures } = run_all(seeds.clone(), chosen.is_none());
    let tried = seeds.end - seeds.start;
    if chosen.is_some() {
        tell(&format!(
            "{} of {tried} histories held, with {events} events. So many had:",
            tried - failures.len() as u64
        ));
        reached.iter().for_each(|(what, histories)| tell(&format!("{histories:>8}  {what}")));
    }
    assert!(failures.is_empty(), "these histories failed:\n{}", failures.join("\n"));
    let missing: Vec<_> = REACHED.split([',', '\n']).map(str::trim).filter(|it| !reached.contains_key(*it)).collect();
    assert!(chosen.is_some() || missing.is_empty(), "no history had {missing:?}");
}

#[test]
fn each_oracle_fails_in_a_world_that_breaks_its_promise() {
    for (bug, oracle) in [
        (Bug::MissingSync, Oracle::Kept),
        (Bug::LateSync, Oracle::Durable),
        (Bug::SwallowedShortWrite, Oracle::Resumes),
        (Bug::RepeatedCommand, Oracle::Once),
        (Bug::StaleResume, Oracle::Replays),
        (Bug::AlteredDecision, Oracle::Replays),
        (Bug::DroppedDecision, Oracle::Replays),
        (Bug::WrongOwner, Oracle::Checks),
        (Bug::LostResult, Oracle::Ends),
        (Bug::SkippedStop, Oracle::Settles),
        (Bug::DroppedPiece, Oracle::Sendable),
        (Bug::DroppedSteering, Oracle::Heard),
        (Bug::MissedRemoval, Oracle::Files),
        (Bug::StaleMemory, Oracle::Recalled),
        (Bug::UnconfinedPhase, Oracle::Confined),
    ] {
        let options = Options { bug: Some(bug), ..Options::default() };
        let catches = |seed: &u64| simulate(*seed, options).is_err_and(|failure| failure.oracle == oracle);
        let seed = FIXED.into_iter().find(catches).unwrap_or_else(|| panic!("{oracle:?} never catches {bug:?}"));
        println!("{oracle:?} catches {bug:?} at seed {seed}");
        // The bug is to blame, and not the seed.
        history(seed, Options::default());
    }
}

#[test]
fn a_seed_always_writes_the_same_log() {
    let last_id = |seed| history(seed, Options::default()).trace.records().last().unwrap().id.unwrap();
    let ids: Vec<_> = (0..8).map(last_id).collect();
    assert_eq!(ids, Vec::from_iter((0..8).map(last_id)));
    assert_eq!(BTreeSet::from_iter(&ids).len(), ids.len());
}

#[test]
fn an_exit_during_a_retrys_pause_and_a_cells_command_leaves_a_session_that_resumes() {
    let mut settings = Settings::for_model("m");
    settings.features.code_mode = true;
    let setup = Stepper::setup(settings);
    let mut session = Stepper::start(&setup, "Go.");
    session.reply("cell notify('begun'); await tools.exec_command({cmd: 'make'});");
    for effect in session.take_all() {
        if let Effect::Step { step, wake, .. } = effect {
            session.driver.report(Report::Paused { step, pause: Engine::default().step(&wake).into() }).unwrap();
        }
    }
    session.reply("http 500 Oops");
    assert!(matches!(session.effects(), [Effect::Run { .. }, Effect::Pause { .. }]));
    session.driver.stop().unwrap();
    assert_eq!(session.verified().session().outcome(), Outcome::Interrupted);

    let mut session = session.resume(&setup, "Go on.");
    session.reply("say Done.");
    assert_eq!(session.verified().session().outcome(), Outcome::Completed);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_prefix_folds_to_the_state_that_the_live_run_had(seed in any::<u32>()) {
        let History { trace, states, .. } = history(seed.into(), Options { keep_states: true, ..Options::default() });
        let mut machine = Machine::default();
        let mut compared = 0;
        for record in trace.records() {
            machine.apply(&trace.load(record).unwrap()).unwrap();
            if let Some(live) = states.get(&record.seq) {
                prop_assert!(machine == *live, "after event {}", record.seq);
                compared += 1;
            }
        }
        prop_assert!(compared > 0 && compared == states.len());
    }

    #[test]
    fn the_incremental_request_equals_one_encoded_from_scratch(seed in any::<u32>()) {
        let trace = history(seed.into(), Options::default()).trace;
        let root = trace.session().root().map(|root| root.id);
        let mut machine = Machine::default();
        let mut settings = None;
        for record in trace.records() {
            let record = trace.load(record).unwrap();
            let is_of_root = trace.session().inferences.get(&InferenceId(record.seq)).map(|it| it.thread) == root;
            match &record.event {
                Event::Configured { thread, .. } if Some(*thread) == root => settings = Some(record.clone()),
                Event::InferenceStarted { owner: Owner::Turn(_), .. } if is_of_root => {
                    // Settings make a thread project and encode its whole context again, even if they are the same.
                    let mut from_scratch = machine.clone();
                    from_scratch.apply(settings.as_ref().unwrap()).unwrap();
                    prop_assert_eq!(from_scratch.next_decision(), Some(record.event.clone()));
                }
                _ => {}
            }
            machine.apply(&record).unwrap();
        }
    }

    #[test]
    fn any_completion_order_gives_the_same_next_request(
        order in (2_usize..7).prop_flat_map(|calls| Just(Vec::from_iter(0..calls)).prop_shuffle()),
        wire in prop::sample::select(vec![Wire::Responses, Wire::Chat, Wire::Messages]),
    ) {
        let next_request = |order: &[usize]| {
            let mut settings = Settings::for_model("m");
            settings.wire_api = wire;
            let mut session = Stepper::start(&Stepper::setup(settings), "Go.");
            session.reply(&(0..order.len()).map(|n| format!("run cat {n}\n")).collect::<String>());
            let calls = session.running();
            order.iter().for_each(|n| session.finish_call(calls[*n], CallResult::exited(0, format!("output {n}").as_str())));
            let request = crate::support::body(&session.reply("say Done."));
            let trace = session.verified();
            let finished = trace.records().iter().filter_map(|it| if let Event::CallFinished { call, .. } = it.event { Some(call) } else { None });
            assert!(finished.eq(order.iter().map(|n| calls[*n])), "results are logged as they arrive");
            request
        };
        let request = next_request(&order);
        prop_assert_eq!(&request, &next_request(&Vec::from_iter(0..order.len())));
        let places: Vec<_> = (0..order.len()).map(|n| request.find(&format!("output {n}")).unwrap()).collect();
        prop_assert!(places.is_sorted());
    }
}
