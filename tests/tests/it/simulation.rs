//! The seeded simulation, and properties of the machine over its histories.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rollbook_runtime::Settings;
use rollbook_runtime::machine::Machine;
use rollbook_tests::Stepper;
use rollbook_tests::simulation::{Bug, History, simulate};
use rollbook_trace::event::{CallResult, Event, Owner};
use rollbook_trace::wire::{self, Wire};

fn history(seed: u64) -> History {
    simulate(seed, None).unwrap_or_else(|problem| {
        panic!("{problem}\nrepeat it with: SEEDS={seed}..{} cargo test --workspace every_history", seed + 1)
    })
}

#[test]
fn every_history_resumes_replays_and_starts_no_command_twice() {
    let chosen = std::env::var("SEEDS").ok();
    let (from, to) = chosen.as_deref().unwrap_or("0..150").split_once("..").expect("SEEDS=FROM..TO");
    let mut seen = BTreeSet::new();
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        let trace = history(seed).trace;
        seen.extend(trace.records().iter().map(|record| record.event.kind().to_owned()));
        seen.extend(trace.session().calls.values().map(|call| format!("call {}", call.status)));
        seen.extend(trace.session().calls.values().map(|call| format!("{} {}", call.name, call.status)));
        let hooks = trace.session().hooks.values();
        seen.extend(hooks.flat_map(|it| {
            [format!("hook {}", it.point), format!("hook {:?}", it.result.as_ref().map(|it| it.verdict))]
        }));
        let answers = trace.session().approvals.values().filter_map(|approval| approval.answer);
        seen.extend(answers.map(|(verdict, by, _)| format!("{verdict} by {by}")));
        seen.extend(trace.session().turns.values().map(|turn| format!("turn {}", turn.outcome)));
        seen.extend(
            trace
                .session()
                .compactions
                .values()
                .filter(|it| it.succeeded())
                .map(|it| format!("compaction {}", it.trigger)),
        );
    }
    let expected = "session_resumed, cell_paused, timer_fired, retry_due, approval_resolved, output_received, call outcome_unknown, call interrupted, call denied, \
        call invalid, turn unfinished, turn failed, turn interrupted, compaction limit, compaction overflow, compaction manual, \
        thread_closed, result_delivered, send_input succeeded, wait_agent succeeded, close_agent succeeded, save succeeded, \
        find outcome_unknown, approved by reviewer, denied by program, denied by hook, hook pre_tool_use, hook post_tool_use, \
        hook stop, hook post_compact, hook None, hook Some(Cancelled), hook Some(Failed)";
    let missing: Vec<_> = expected.split(", ").filter(|what| !seen.contains(*what)).collect();
    assert!(chosen.is_some() || missing.is_empty(), "no history had {missing:?}");
}

#[test]
fn the_simulation_finds_a_missing_sync() {
    let problem = (0..50).find_map(|seed| simulate(seed, Some(Bug::MissingSync)).err()).expect("a failure");
    assert!(problem.contains("acknowledged, and is lost"), "{problem}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_prefix_folds_to_the_state_that_the_live_run_had(seed in any::<u32>()) {
        let History { trace, states, .. } = history(seed.into());
        let (mut machine, mut compared) = (Machine::default(), 0);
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
        let trace = history(seed.into()).trace;
        for inference in trace.session().inferences.values().filter(|it| matches!(it.owner, Owner::Turn(_))) {
            let Event::InferenceStarted { request: Some(request), .. } = &trace.record(inference.id.0).unwrap().event else { panic!() };
            let loaded = |entry: &rollbook_trace::Entry| rollbook_trace::event::Item::from_json(entry.item.origin, trace.read(&entry.item.json).unwrap()).unwrap();
            let items: Vec<_> = trace.session().seen_by(inference).map(loaded).collect();
            let pieces: Vec<_> = request.wire.unwrap().encode(&items).iter().map(|piece| piece.bytes().unwrap().clone()).collect();
            let from_scratch = wire::body(&trace.read(&request.head).unwrap(), &pieces, ",", &trace.read(&request.tail).unwrap());
            prop_assert_eq!(String::from_utf8(trace.request_body(inference.id).unwrap().unwrap()), String::from_utf8(from_scratch));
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
