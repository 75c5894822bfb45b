//! The agent sends only what providers accept, and loses nothing that they would.
//!
//! [`Stepper::reply`] fails a test if the strict fake refuses a request. [`old_refusal`] shows that the fake does refuse
//! what behaviour version 1 would have sent in the same place.

mod errors;
mod forms;
mod images;
mod reasoning;
mod serving;
mod tools;

use rollbook_core::wire::Wire;
use rollbook_machine::{Effect, Machine, Setup};
use rollbook_replay::FakeProvider;
use rollbook_runtime::driver::Report;
use rollbook_runtime::{Outgoing, SandboxMode, Settings};
use rollbook_tests::Stepper;
use rollbook_trace::event::{Ending, Event, FailureKind, Outcome, Record};
use serde_json::Value;

const WIRES: [Wire; 3] = [Wire::Responses, Wire::Chat, Wire::Messages];

/// Without a sandbox, both behaviour versions have the same preamble.
fn setup(wire: Wire, provider: &str, change: impl FnOnce(&mut Settings)) -> Setup {
    let mut settings = Settings::for_model("m");
    settings.wire_api = wire;
    settings.model_provider = provider.into();
    settings.sandbox_mode = SandboxMode::DangerFullAccess;
    change(&mut settings);
    Stepper::setup(settings)
}

fn plain(wire: Wire, provider: &str) -> Setup {
    setup(wire, provider, |_| {})
}

fn json(request: &Outgoing) -> Value {
    serde_json::from_slice(&request.body()).unwrap()
}

/// What version 1 sends in the place of the request that is out.
fn old_request(session: &Stepper) -> Outgoing {
    let trace = session.trace();
    let last = trace.session().inferences.keys().next_back().unwrap().0;
    let mut machine = Machine::default();
    let mut settings = None;
    for record in trace.records().iter().take_while(|record| record.seq < last) {
        let mut record = trace.load(record).unwrap();
        match &mut record.event {
            Event::SessionStarted { behaviour, .. } | Event::SessionResumed { behaviour, .. } => *behaviour = Some(1),
            Event::Configured { .. } => settings = Some(record.clone()),
            _ => {}
        }
        machine.apply(&record).unwrap();
    }
    // The settings again, so that the request is not built on the pieces of today's last one.
    machine.apply(&settings.unwrap()).unwrap();
    let started = Record::new(last, None, machine.next_decision().unwrap());
    machine.apply(&started).unwrap();
    let Some(Effect::Infer { request, .. }) = machine.effects(&started).pop() else { panic!("{started:?}") };
    request
}

/// Why the fake, as `provider`, refuses that request. Empty if it does not.
fn old_refusal(session: &Stepper, provider: &str) -> String {
    let fake = FakeProvider::new(format!("provider {provider}\nsay Fine.").parse().unwrap());
    fake.answer(&old_request(session)).refusal.unwrap_or_default()
}

#[track_caller]
fn assert_old_is_refused(session: &Stepper, provider: &str, words: &str) {
    let refusal = old_refusal(session, provider);
    assert!(refusal.contains(words), "{provider} gave {refusal:?}");
}

/// Answers the request that is out with exactly these bytes, and returns that request.
#[track_caller]
fn respond(session: &mut Stepper, status: u16, body: impl ToString) -> Outgoing {
    let Some(Effect::Infer { inference, request, .. }) = session.take_all().pop() else { panic!("no request is out") };
    let reports = [
        Report::Head { inference, status, headers: Vec::new() },
        Report::Body { inference, bytes: body.to_string().into() },
        Report::End { inference, ending: Ending::Closed },
    ];
    reports.into_iter().for_each(|report| session.driver.report(report).unwrap());
    request
}

/// How the last turn ended. The session must verify.
#[track_caller]
fn ending(session: &Stepper) -> (Outcome, Option<FailureKind>) {
    let trace = session.verified();
    let turn = trace.session().root_turns().last().unwrap();
    (trace.session().outcome(), turn.error.as_ref().map(|error| error.kind))
}

const COMPLETED: (Outcome, Option<FailureKind>) = (Outcome::Completed, None);

fn warnings(session: &Stepper) -> Vec<String> {
    session.trace().session().warnings.iter().map(|warning| warning.message.clone()).collect()
}
