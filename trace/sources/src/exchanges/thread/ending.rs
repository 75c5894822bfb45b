//! Ending a thread's turn where no request shows its end.

use rollbook_core::builder::EventWriter;
use rollbook_core::event::{Item, Origin, Outcome, Role};

use super::Thread;

/// How a program stopped working on its runs. Its requests cannot show that, since no last result reaches the model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// It returned, or exited with success.
    Returned,
    /// It raised an exception, failed or was killed.
    Died,
}

impl Thread {
    /// The program has stopped working on its runs. Only the first word of that after a request counts. `is_latest` says
    /// that no other thread has sent a request since.
    pub(in crate::exchanges) fn note_stop(&mut self, stop: Stop, is_latest: bool, out: &mut dyn EventWriter) {
        let is_waiting = self.open_step.is_some() || !self.incomplete_attempts.is_empty();
        if self.client.is_some() || is_waiting {
            return;
        }
        let is_new = self.stopped_after.replace(self.latest_request) != Some(self.latest_request);
        let has_returned = self.parent.is_none() || self.has_returned;
        match stop {
            Stop::Returned if is_new && has_returned && self.calls.may_end_run() => self.complete_turn(out),
            Stop::Died if is_new && is_latest => self.undo_final_call(out),
            Stop::Returned | Stop::Died => {}
        }
    }

    /// The program's `function` has raised. If an open call has that name, the run has died unless it goes on.
    pub(in crate::exchanges) fn note_exception(&mut self, function: &str, out: &mut dyn EventWriter) {
        if self.calls.open().any(|call| call.call.name == function) {
            self.note_stop(Stop::Died, true, out);
        }
    }

    /// Ends the running turn at the calls of its last answer.
    pub(in crate::exchanges) fn complete_turn(&mut self, out: &mut dyn EventWriter) {
        if self.is_in_turn() {
            self.calls.make_final();
            self.final_answer = self.calls.final_answer().unwrap_or_else(|| self.last_answer.clone());
            self.builder.end_turn(out, Outcome::Completed, None);
        }
    }

    /// Takes back the end of a turn whose program died in its final call.
    pub(in crate::exchanges) fn undo_final_call(&mut self, out: &mut dyn EventWriter) {
        if let Some(turn) = self.last_turn.filter(|_| self.calls.has_open_final()) {
            self.calls.make_none_final();
            self.builder.reopen_turn(turn);
            self.builder.end_turn(out, Outcome::Unfinished, None);
        }
    }

    /// The call that started this sub-agent has its result. Says whether the sub-agent's work was over by then.
    pub(in crate::exchanges) fn hand_back(&mut self, out: &mut dyn EventWriter) -> bool {
        if !self.incomplete_attempts.is_empty() && self.open_step.is_none() {
            self.give_up_turn(out);
        }
        if self.is_in_turn() {
            return false;
        }
        self.calls.end_final(&mut self.builder, out);
        self.has_delivered = true;
        true
    }

    /// No more requests will come. A turn that waits for the results of its calls stays unfinished.
    pub(in crate::exchanges) fn close(&mut self, out: &mut dyn EventWriter) {
        if !self.is_in_turn() {
            self.calls.end_final(&mut self.builder, out);
        }
        let could_not_compact = self.compaction.as_ref().is_some_and(|it| it.incomplete_attempts > 0);
        let is_stuck = !self.incomplete_attempts.is_empty() || (could_not_compact && !self.compacts_in_background());
        if is_stuck {
            self.give_up_turn(out);
        }
        match self.compaction.as_ref().and_then(|it| it.summary.as_deref()).filter(|_| !could_not_compact) {
            // No request shows what else the client kept.
            Some(summary) => {
                let summary = Item::message(Role::User, Origin::Summary, summary, &[]);
                let kept = self.context.entries.iter().filter(|entry| self.preamble.contains(&entry.note.digest));
                self.finish_compaction(kept.cloned().collect(), vec![summary], out);
            }
            None => self.fail_compaction(out),
        }
    }
}
