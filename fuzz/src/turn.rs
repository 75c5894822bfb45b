//! What reaches the machine from outside during a turn: a call's arguments, a tool's result, a hook's output, and an
//! answer that must fit a schema.

use std::collections::VecDeque;

use rollbook_core::build;
use rollbook_core::event::{CallResult, CallStatus, Event, HookPoint, Item, Origin, Record, Role};
use rollbook_core::wire::{Reply, ReplyEnd, Wire};
use rollbook_machine::{BEHAVIOUR, Backend, Effect, Hook, Machine, Settings, Setup, Surroundings, mcp};
use rollbook_trace::{Seq, ToolCall};

use super::{halves, stream};

/// A hook may send the model back to work for ever.
const MAX_EFFECTS: usize = 40;

/// The input is a tool's name, a space and its arguments, a line `=====`, and what the tool gives back.
pub(super) fn call(input: &[u8]) -> bool {
    let (call, output) = halves(input);
    let (name, arguments) = call.split_once(' ').unwrap_or((&call, ""));
    let _ = mcp::result::readable(&output);
    let _ = mcp::result::original(&CallResult::new(CallStatus::Succeeded, &*output));
    let call = Item::call(Origin::Carried, &ToolCall::new("call_1", name, arguments));
    run(&setup(), vec![call], &output).iter().any(|event| matches!(event, Event::CallStarted { .. }))
}

/// The input is what a hook prints, at every point.
pub(super) fn hook(input: &[u8]) -> bool {
    let output = String::from_utf8_lossy(input);
    let call = Item::call(Origin::Carried, &ToolCall::new("call_1", "exec_command", r#"{"cmd": "rm -rf build"}"#));
    let mut is_understood = false;
    for point in HookPoint::ALL {
        let mut setup = setup();
        setup.hooks.push(Hook::new(*point, "hook"));
        let events = run(&setup, vec![call.clone()], &output);
        is_understood |= events.iter().any(|event| match event {
            Event::HookFinished { result, .. } => result.verdict != rollbook_core::event::HookVerdict::Failed,
            _ => false,
        });
    }
    is_understood
}

/// The input is a JSON Schema, a line `=====`, and the model's final answer.
pub(super) fn answer(input: &[u8]) -> bool {
    let (schema, answer) = halves(input);
    let mut setup = setup();
    setup.settings.output_schema = Some(schema.into());
    let said = Item::message(Role::Assistant, Origin::Carried, &answer, &[]);
    run(&setup, vec![said], "").iter().any(|event| matches!(event, Event::TurnEnded { .. }))
}

fn setup() -> Setup {
    let mut surroundings = Surroundings::default();
    surroundings.cwd = "/project".into();
    surroundings.backend = Some(Backend::Bubblewrap);
    surroundings.attended = true;
    let mut settings = Settings::for_model("m");
    settings.features.code_mode = true;
    Setup::new(settings, surroundings)
}

/// The events of a turn, as far as it gets without a person, a timer or a code cell. The model first gives `items`, and
/// each tool and hook gives `output`. There are none if the machine refuses the setup.
fn run(setup: &Setup, mut items: Vec<Item>, output: &str) -> Vec<Event> {
    let mut session = Session::default();
    session.observe(build!(Event::SessionStarted {
        id: "fuzzed".into(),
        agent: "rollbook".into(),
        version: "0".into(),
        behaviour: Some(BEHAVIOUR),
        forked_from: None,
        not_recorded: Vec::new(),
    }));
    let thread = session.machine.root().unwrap();
    if session.apply(build!(Event::Configured { thread, settings: setup.to_event().unwrap().into() })).is_err() {
        return Vec::new();
    }
    let message = Item::message(Role::User, Origin::User, "Go.", &[]).json;
    session.observe(build!(Event::InputReceived { thread, message }));
    for _ in 0..MAX_EFFECTS {
        let Some(effect) = session.effects.pop_front() else { break };
        if !session.machine.open_effects().any(|open| open == effect.id()) {
            continue;
        }
        session.observe(match effect {
            Effect::Infer { inference, request, .. } => {
                assert_eq!(request.wire.refusal(&request.pieces), None);
                let done = Item::message(Role::Assistant, Origin::Carried, "Done.", &[]);
                let items = std::mem::replace(&mut items, vec![done]);
                let reply = Reply { id: "r", items: &items, end: ReplyEnd::Completed(Default::default()) };
                let response = stream::response_to(inference, Wire::Responses.stream(&reply).as_bytes()).into();
                build!(Event::InferenceFinished { inference, response, exchange: None })
            }
            Effect::Run { call, .. } => {
                build!(Event::CallFinished { call, result: CallResult::exited(0, output).into() })
            }
            Effect::Hook { hook, job } => {
                build!(Event::HookFinished { hook, result: job.exited(0, output, "").into() })
            }
            _ => continue,
        });
    }
    session.events
}

#[derive(Default)]
struct Session {
    machine: Machine,
    events: Vec<Event>,
    effects: VecDeque<Effect>,
}

impl Session {
    fn apply(&mut self, event: Event) -> Result<(), rollbook_machine::Error> {
        let record = Record::new(Seq(self.events.len() as u64 + 1), None, event);
        self.machine.apply(&record)?;
        self.effects.extend(self.machine.effects(&record));
        self.events.push(record.event);
        Ok(())
    }

    /// The machine must accept the observation, and each decision of its own.
    fn observe(&mut self, observation: Event) {
        self.apply(observation).unwrap();
        while let Some(decision) = self.machine.next_decision() {
            self.apply(decision).unwrap();
        }
    }
}
