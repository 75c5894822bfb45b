//! A session whose effects a test carries out itself, in the order that it chooses.

use rollbook_core::log::{Log, Medium, MemoryMedium};
use rollbook_machine::{Effect, Setup, Surroundings};
use rollbook_replay::FakeProvider;
use rollbook_runtime::driver::{Driver, Report, World};
use rollbook_runtime::{ApprovalRequest, Backend, Consent, Outgoing, Secrets, Settings};
use rollbook_trace::event::{CallResult, Decider, Ending};
use rollbook_trace::{CallId, Seq, Timestamp, Trace};

/// A driver over a log in memory, with a clock that ticks a millisecond each time it is read.
pub struct Stepper {
    /// The driver.
    pub driver: Driver<Queue>,
    medium: MemoryMedium,
}

/// The effects that have been started and not yet carried out.
#[derive(Default)]
pub struct Queue {
    effects: Vec<Effect>,
    now: i64,
}

impl World for Queue {
    fn now(&mut self) -> Timestamp {
        self.now += 1;
        Timestamp(self.now)
    }

    fn start(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    fn cancel(&mut self, id: Seq) {
        self.effects.retain(|effect| effect.id() != id || matches!(effect, Effect::Run { .. }));
    }
}

impl Stepper {
    /// A setup on a machine that has a sandbox and a person, in the folder `/project`.
    pub fn setup(settings: Settings) -> Setup {
        let mut surroundings = Surroundings::default();
        surroundings.cwd = "/project".into();
        surroundings.backend = Some(Backend::Bubblewrap);
        surroundings.attended = true;
        Setup::new(settings, surroundings)
    }

    /// Starts a session and its first turn.
    pub fn start(setup: &Setup, prompt: &str) -> Self {
        let medium = MemoryMedium::default();
        let driver = Driver::start(Log::new(medium.clone()), Queue::default(), Secrets::default(), "session", setup)
            .expect("a start");
        let mut this = Self { driver, medium };
        this.say(prompt);
        this
    }

    /// Kills the process, resumes the session, and starts a turn.
    pub fn resume(self, setup: &Setup, prompt: &str) -> Self {
        let trace = self.trace();
        let mut medium = MemoryMedium::default();
        medium.append(&self.medium.contents()).expect("memory");
        let log = trace.continue_log(medium.clone()).expect("an intact log");
        let driver = Driver::resume(log, Queue::default(), Secrets::default(), &trace, setup).expect("a resume");
        let mut this = Self { driver, medium };
        this.say(prompt);
        this
    }

    /// The user speaks.
    pub fn say(&mut self, text: &str) {
        self.driver.input(&text.into()).expect("memory");
    }

    /// The effects that are waiting.
    pub fn effects(&mut self) -> &[Effect] {
        &self.driver.world().effects
    }

    /// Takes them all, for a test that carries them out itself.
    pub fn take_all(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.driver.world().effects)
    }

    #[track_caller]
    fn take<T>(&mut self, pick: impl Fn(&Effect) -> Option<T>) -> T {
        let effects = &mut self.driver.world().effects;
        let found = effects.iter().enumerate().find_map(|(at, effect)| Some((at, pick(effect)?)));
        let Some((at, picked)) = found else { panic!("no such effect is waiting among {effects:#?}") };
        effects.remove(at);
        picked
    }

    fn report(&mut self, report: Report) {
        self.driver.report(report).expect("memory");
    }

    /// Answers the request that is out with one reply of a script, through the strict fake. Returns that request.
    #[track_caller]
    pub fn reply(&mut self, script: &str) -> Outgoing {
        let (inference, request) = self.take(|effect| match effect {
            Effect::Infer { inference, request, .. } => Some((*inference, request.clone())),
            _ => None,
        });
        let served = FakeProvider::new(script.parse().expect("a script")).answer(&request);
        assert!(
            served.status == 200 || script.contains("http ") || script.contains("window "),
            "refused: {}",
            served.body
        );
        self.report(Report::Head { inference, status: served.status, headers: served.headers });
        self.report(Report::Body { inference, bytes: served.body.into() });
        self.report(Report::End { inference, ending: if served.stalls { Ending::TimedOut } else { Ending::Closed } });
        request
    }

    /// Ends the pause before a retry, and says how long it was.
    #[track_caller]
    pub fn pause(&mut self) -> u64 {
        let (inference, delay_ms) = self.take(|effect| match effect {
            Effect::Pause { inference, delay_ms } => Some((*inference, *delay_ms)),
            _ => None,
        });
        self.report(Report::Due { inference });
        delay_ms
    }

    /// The calls that are running.
    pub fn running(&mut self) -> Vec<CallId> {
        self.effects()
            .iter()
            .filter_map(|effect| if let Effect::Run { call, .. } = effect { Some(*call) } else { None })
            .collect()
    }

    /// Ends a running call.
    #[track_caller]
    pub fn finish_call(&mut self, id: CallId, result: CallResult) {
        self.take(|effect| (effect.id() == id.0).then_some(()));
        self.report(Report::Finished { call: id, result: result.into() });
    }

    /// Ends the first running call as a command that printed `output`.
    #[track_caller]
    pub fn finish(&mut self, code: i32, output: &str) {
        let call = *self.running().first().expect("a running call");
        self.finish_call(call, CallResult::exited(code, output));
    }

    /// Answers the approval request that is open, and returns it.
    #[track_caller]
    pub fn consent(&mut self, consent: Consent) -> ApprovalRequest {
        let (approval, request) = self.take(|effect| match effect {
            Effect::Ask { approval, request } => Some((*approval, (**request).clone())),
            _ => None,
        });
        self.report(Report::Answered { approval, consent, by: Decider::User });
        request
    }

    /// The log so far.
    pub fn trace(&self) -> Trace {
        Trace::from_bytes("memory", self.medium.contents()).expect("a log")
    }

    /// The log so far, which must replay and break no rule whose findings are errors.
    #[track_caller]
    pub fn verified(&self) -> Trace {
        let trace = self.trace();
        crate::simulation::sound(&trace).unwrap_or_else(|problem| panic!("{problem}"));
        trace
    }
}
