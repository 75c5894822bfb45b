//! Playing a session to its own agent, which is given the recorded prompts one at a time.
//!
//! The agent runs without the user's settings, so its requests are not compared whole. What must be as recorded is the
//! conversation: the prompts, the answers, the calls and their results, and the project's instruction files.

mod calls;
mod compare;
mod instructions;
mod outline;
mod progress;
mod steps;
mod token_count;

use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rollbook_sources::purpose::{Client, Purpose};
use rollbook_sources::redrive::{Limits, Redriver};
use rollbook_trace::event::{ItemKind, Origin, Owner, Role};
use rollbook_trace::{Content, InferenceId, Result, Trace};
use tokio::sync::watch;

use self::calls::{Calls, Verdict};
use self::instructions::Instructions;
use self::progress::Progress;
pub(crate) use self::steps::{Ending, Prompt};
use self::steps::{Step, Steps};
use super::Matching;
use super::answer::{AfterBody, Answer, AnswerFormat};
use super::playback::{Miss, Playback};
use crate::diff::Normalisers;
use crate::http::request::{IncomingRequest, Members, items, text_headers};
use crate::mismatch::Mismatch;
use crate::{Cause, Divergence};

/// What a request for a summary gets where the session has none. The recorded answers do not depend on it.
const SUMMARY: &str = "The work so far was summarised in a replay.";

pub(crate) struct TurnPlayback {
    playback: Playback,
    client: &'static Client,
    calls: Calls,
    instructions: Option<Instructions>,
    pub(crate) prompts: Vec<Prompt>,
    progress: Mutex<Progress>,
    /// How many side requests of each kind were answered.
    side_requests: Mutex<BTreeMap<&'static str, u32>>,
    /// Changes with each step that the agent takes. It is true once the agent waits for an answer that was never given.
    has_reached_the_cut: watch::Sender<bool>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl TurnPlayback {
    pub(crate) fn new(
        trace: Trace,
        normalisers: Normalisers,
        (redriver, client): (&'static Redriver, &'static Client),
        limits: &Limits,
        is_whole_project: bool,
    ) -> Result<Self> {
        let playback = Playback::new(trace, Matching { normalisers, loose: false })?;
        let trace = &playback.recording.trace;
        let session = trace.session();
        let Steps { prompts, by_thread } = Steps::of(trace, redriver);
        let progress = Progress::new(trace, &playback.state().matcher.keys, &prompts, by_thread)?;
        let first = progress.awaited().min().and_then(|id| session.inferences.get(&id));
        let quoted = first.zip(redriver.instruction_file.as_ref());
        let turns = Self {
            client,
            calls: Calls::new(session, redriver, limits.dropped_arguments),
            instructions: quoted
                .and_then(|(first, quotation)| Instructions::of(trace, first, quotation, is_whole_project)),
            prompts,
            progress: progress.into(),
            side_requests: Mutex::default(),
            has_reached_the_cut: watch::Sender::new(false),
            playback,
        };
        turns.await_only_steps();
        Ok(turns)
    }

    pub(crate) fn trace(&self) -> &Trace {
        &self.playback.recording.trace
    }

    /// Keeps answers from being held back for recorded requests that the agent need not send.
    fn await_only_steps(&self) {
        let awaited: HashSet<_> = lock(&self.progress).awaited().map(|id| id.0).collect();
        let expected = &self.playback.recording.expected;
        self.playback.state().matcher.unanswered.retain(|at| awaited.contains(&expected[*at].event));
        self.playback.wake_held_answers();
    }

    /// Expects the requests that follow `prompt`.
    pub(crate) fn begin(&self, prompt: &Prompt) {
        lock(&self.progress).begin(prompt);
        self.has_reached_the_cut.send_replace(false);
    }

    /// Sees each step that the agent takes, and whether it has come to where the turn was cut.
    pub(crate) fn steps(&self) -> watch::Receiver<bool> {
        self.has_reached_the_cut.subscribe()
    }

    /// Whether the session went on after the answer with which the agent has just ended its turn. What made it, such as
    /// a hook in the user's settings, may be absent now. This is true once for each such answer.
    pub(crate) fn goes_on_after_answer(&self, prompt: &Prompt) -> bool {
        lock(&self.progress).goes_on_after_answer(self.trace().session(), prompt)
    }

    pub(super) async fn answer(
        &self,
        arrival: &IncomingRequest,
        request: Option<&Members<'_>>,
    ) -> Result<Answer, Miss> {
        let Some(request) = request else {
            let answer = token_count::answer(arrival).ok_or(Miss::UnknownRoute)?;
            return Ok(self.counted("token count", answer));
        };
        let labels = self.client.labels(&request.outline(text_headers(&arrival.headers)));
        if let Purpose::Side(purpose) = labels.purpose {
            return Ok(
                self.counted(purpose.as_str(), Answer::saying(labels.harmless_answer, &AnswerFormat::of(request)))
            );
        }
        self.playback.state().matcher.keys.note_request(&arrival.headers, Some(request));
        if labels.purpose == Purpose::Compaction {
            return Ok(self.counted("compaction", self.summary(request)));
        }
        let step = self.take_step(request)?;
        let Some(at) = step.inference.and_then(|id| self.position(id)) else {
            return Ok(self.end_turn(&step, request));
        };
        let answer = self.recorded_answer(at, request)?;
        self.has_reached_the_cut.send_modify(|_| {});
        self.playback.wait_until_due(at).await;
        Ok(answer)
    }

    fn counted(&self, kind: &'static str, answer: Answer) -> Answer {
        *lock(&self.side_requests).entry(kind).or_default() += 1;
        answer
    }

    fn position(&self, inference: InferenceId) -> Option<usize> {
        self.playback.recording.expected.binary_search_by_key(&inference.0, |it| it.event).ok()
    }

    fn unreadable(&self, error: &rollbook_trace::Error) -> Miss {
        let mismatch = Mismatch::new("content", error.to_string(), "a request that needs it");
        self.playback.recording.divergence(None, Cause::Outcome, mismatch).into()
    }

    fn take_step(&self, request: &Members<'_>) -> Result<Step, Miss> {
        let mut progress = lock(&self.progress);
        match (progress.answered() == 0).then(|| self.compare_instructions(request)).flatten() {
            Some(Verdict::Differs(mismatch)) => {
                let first = progress.awaited().min().and_then(|id| self.position(id));
                return Err(self.playback.recording.divergence(first, Cause::Instructions, mismatch).into());
            }
            Some(Verdict::NotCompared(reason)) => {
                progress
                    .not_compared
                    .push(format!("an instruction file that the session had and is gone, since {reason}"));
                progress.not_compared.dedup();
            }
            Some(Verdict::Same) | None => {}
        }
        let taken = progress.take(self.trace(), &self.playback.state().matcher.keys, &self.calls, request);
        drop(progress);
        self.await_only_steps();
        Ok(taken.map_err(|error| self.unreadable(&error))??)
    }

    fn compare_instructions(&self, request: &Members<'_>) -> Option<Verdict> {
        let instructions = self.instructions.as_ref()?;
        let contents = request.pieces().into_iter().flat_map(|piece| items(request.wire, piece));
        let texts = contents.map(|item| Content::parse(&item).text).chain(request.instructions());
        let typed = self.prompts.first().map(|prompt| prompt.text.trim()).unwrap_or_default();
        // A prompt may quote such a file too.
        let texts: Vec<_> =
            texts.map(|text| text.trim_end().strip_suffix(typed).map_or(text.clone(), Into::into)).collect();
        Some(instructions.compare(texts.iter().map(String::as_str)))
    }

    fn recorded_answer(&self, at: usize, request: &Members<'_>) -> Result<Answer, Miss> {
        let recording = &self.playback.recording;
        let edit = |item: &str| self.calls.edit(self.trace().session(), recording.inference(at)?, item);
        let ids = &self.playback.state().matcher.keys.ids.to_live;
        let answer = recording.answer(at, Some(&AnswerFormat::of(request)), ids, Some(&edit));
        answer.map_err(|error| self.unreadable(&error))
    }

    /// The session's latest summary up to its next request, if it has one in words.
    fn summary(&self, request: &Members<'_>) -> Answer {
        let mut progress = lock(&self.progress);
        progress.note_compaction(&self.playback.state().matcher.keys, request);
        let next = progress.awaited().min().map_or(progress.horizon, |id| id.0);
        let earlier = self.trace().session().inferences.range(..InferenceId(next)).map(|(_, it)| it);
        let mut outputs = earlier.filter(|it| matches!(it.owner, Owner::Compaction(_))).flat_map(|it| &it.output);
        let recorded = outputs.rfind(|item| item.kind == ItemKind::Message(Role::Assistant));
        let text = recorded.map_or(SUMMARY.into(), |item| self.trace().content(&item.json).text);
        Answer::saying(&text, &AnswerFormat::of(request))
    }

    /// The answer to a request after the last that a turn recorded: its failure, or silence.
    fn end_turn(&self, step: &Step, request: &Members<'_>) -> Answer {
        let session = self.trace().session();
        let turn = &session.turns[&step.turn];
        let has_failed = steps::ending(turn, None) == Ending::Failed;
        let is_cut = !has_failed && session.root().is_some_and(|root| root.id == turn.thread);
        // Trying the same request again and again is no progress.
        self.has_reached_the_cut
            .send_if_modified(|reached| (is_cut && !std::mem::replace(reached, true)) || step.is_required);
        if has_failed {
            let message = turn.error.as_ref().map_or("The recorded turn failed here.", |error| &error.message);
            return Answer::new(400, request.wire.error_body(400, "invalid_prompt", message), AfterBody::Close);
        }
        Answer { status: None, ..Answer::new(200, "", AfterBody::Hold) }
    }

    /// Whether any thread still owes a request of the turns so far.
    pub(crate) fn awaits_more(&self) -> bool {
        lock(&self.progress).first_missing(None).is_some()
    }

    /// The divergence for the first request that is still owed, by the root or by any thread. `now` says what came of it.
    pub(crate) fn missing_request(&self, of_root: bool, now: &str) -> Option<Divergence> {
        let session = self.trace().session();
        let progress = lock(&self.progress);
        let step = progress.first_missing(session.root().map(|root| root.id).filter(|_| of_root))?;
        let mismatch = Mismatch::new("next request", "one more request", now);
        Some(match step.inference {
            Some(id) => self.playback.recording.divergence(self.position(id), Cause::Outcome, mismatch),
            None => mismatch.in_trace(self.trace(), step.turn.0, Some(step.turn), Cause::Outcome),
        })
    }

    /// The divergence for an agent that did not end as the turn of `prompt` did.
    pub(crate) fn wrong_end(&self, prompt: &Prompt, now: &str) -> Divergence {
        let turn = &self.trace().session().turns[&prompt.turn];
        let mismatch = Mismatch::new("the end of the turn", format!("it {}", turn.outcome), now);
        mismatch.in_trace(self.trace(), turn.life.end.unwrap_or(turn.id.0), Some(turn.id), Cause::Outcome)
    }

    /// How many recorded requests were answered, and how many the session's turns have.
    pub(crate) fn requests(&self) -> (u32, u32) {
        let requests = self.trace().session().inferences.values().filter(|it| matches!(it.owner, Owner::Turn(_)));
        (lock(&self.progress).answered(), requests.count() as u32)
    }

    pub(crate) fn side_requests(&self) -> BTreeMap<&'static str, u32> {
        lock(&self.side_requests).clone()
    }

    /// A phrase for each thing that a pass says nothing about.
    pub(crate) fn not_compared(&self) -> Vec<String> {
        let session = self.trace().session();
        let progress = lock(&self.progress);
        let mut all = vec![
            "the system prompt, the tools on offer, the options, and the reminders and files that the agent adds to a \
             prompt, since they depend on the user's settings"
                .to_owned(),
        ];
        if self.instructions.is_none() {
            all.push("the project's instruction files, since the session does not record them".into());
        }
        if !session.compactions.is_empty() || progress.compactions > 0 {
            all.push("when and how the agent compacts, since that depends on the user's settings".into());
        }
        all.extend(progress.history_ends_at.and_then(|id| session.inferences.get(&id)).map(|request| {
            let cause = "a compaction, a rewind or a turn that was not answered";
            format!("the history before each step from request {} on, since {cause} changed it", request.number)
        }));
        all.extend(self.unsent_input());
        all.extend(progress.not_compared.iter().cloned());
        all
    }

    /// What the root thread was told, and a headless agent cannot be.
    fn unsent_input(&self) -> Vec<String> {
        let items = self.trace().session().root().map_or(&[][..], |root| &root.items);
        let first = self.prompts.first().map_or(0, |prompt| prompt.item);
        let typed = items.iter().filter(|entry| entry.item.origin == Origin::User).count();
        let has_image = |prompt: &Prompt| !self.trace().content(&items[prompt.item].item.json).images.is_empty();
        let all = [
            (typed > self.prompts.len(), "what was typed while a turn ran, or got no request, since it was not sent"),
            (self.prompts.iter().any(has_image), "the images in prompts, since they were not sent"),
            (
                items[..first].iter().any(|entry| entry.item.origin == Origin::Carried),
                "the history that the session was forked from, since it was not run",
            ),
            (
                items.iter().any(|entry| entry.item.origin == Origin::Agent),
                "the notices of sub-agents and background jobs, since their place depends on timing",
            ),
        ];
        all.into_iter().filter(|(applies, _)| *applies).map(|(_, phrase)| phrase.into()).collect()
    }
}
