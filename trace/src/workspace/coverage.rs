//! Where a session's snapshots saw every change to its files, and where they may have missed one.

use std::collections::BTreeSet;

use rollbook_core::words;

use crate::event::{CallStatus, Event, Snapshot};
use crate::not_recorded::Known;
use crate::{Call, NotRecorded, Seq, Trace};

words! {
    /// Why a snapshot may have missed a change.
    SnapshotGap {
        /// A folder was not listed to its end.
        TooManyFiles = "too_many_files",
        /// Some ignored files were past the limit on their number.
        TooManyIgnoredFiles = "too_many_ignored_files",
        /// It was taken by a release that did not watch ignored files.
        IgnoredFilesNotWatched = "ignored_files_not_watched",
    }
}

impl SnapshotGap {
    /// The gap as a clause.
    pub fn describe(self) -> &'static str {
        match self {
            Self::TooManyFiles => "the folder has more files than its snapshots cover (snapshots.max_files)",
            Self::TooManyIgnoredFiles => "the folder has more ignored files than are watched (snapshots.max_files)",
            Self::IgnoredFilesNotWatched => "the release that recorded the session did not watch ignored files",
        }
    }

    /// Whether `reason` says no more than that a change to an ignored file may have been missed.
    pub fn is_about_ignored_files(reason: NotRecorded) -> bool {
        [Self::TooManyIgnoredFiles, Self::IgnoredFilesNotWatched].iter().any(|gap| gap.describe() == reason.0)
    }

    /// The gaps of one snapshot, the widest first.
    fn of(snapshot: &Snapshot) -> impl Iterator<Item = Self> + use<> {
        let ignored = match snapshot.all_ignored_watched {
            Some(true) => None,
            Some(false) => Some(Self::TooManyIgnoredFiles),
            None => Some(Self::IgnoredFilesNotWatched),
        };
        snapshot.partial.then_some(Self::TooManyFiles).into_iter().chain(ignored)
    }
}

impl Trace {
    /// The reasons why [`Trace::file_changes`] may lack a change although snapshots were taken.
    pub fn snapshot_gaps(&self) -> BTreeSet<SnapshotGap> {
        self.snapshots().flat_map(|(_, snapshot)| SnapshotGap::of(snapshot)).collect()
    }
}

const OFF: Known<()> = Err(NotRecorded("a shell command ran, and there are no snapshots of the files"));
const CUT_SHORT: Known<()> = Err(NotRecorded("the agent was killed before it saw what a command had changed"));

/// Whether snapshots were recording every change, from each of these events on.
#[derive(Default)]
pub(crate) struct SnapshotCoverage(Vec<(Seq, Known<()>)>);

impl SnapshotCoverage {
    pub(crate) fn of(trace: &Trace) -> Self {
        let states = trace.records().iter().filter_map(|record| match &record.event {
            Event::SnapshotTaken { snapshot, .. } => {
                let state = SnapshotGap::of(snapshot).next().map_or(Ok(()), |gap| Err(NotRecorded(gap.describe())));
                Some((snapshot.as_of.unwrap_or(record.seq), state))
            }
            Event::SessionResumed { .. } | Event::Forked { .. } => Some((record.seq, OFF)),
            _ => None,
        });
        Self(states.collect())
    }

    /// Whether there were snapshots when `call` started.
    pub(crate) fn was_on(&self, call: &Call) -> bool {
        self.states(call).next().is_some_and(|state| state != OFF)
    }

    /// Whether every change that `call` made in the working folder was seen.
    pub(crate) fn saw_all_of(&self, call: &Call, trace: &Trace) -> Known<()> {
        let lives_on = call.result.as_ref().is_some_and(|it| it.process.is_some() && it.exit_code.is_none());
        let turn_ended = call.turn.and_then(|turn| trace.session().turns.get(&turn)?.life.end).is_some();
        match call.status {
            _ if !self.was_on(call) => OFF,
            CallStatus::Unfinished | CallStatus::OutcomeUnknown => CUT_SHORT,
            _ if lives_on && !turn_ended => CUT_SHORT,
            _ => self.states(call).collect(),
        }
    }

    /// The state that was in force when `call` started, followed by each later state up to its end.
    fn states(&self, call: &Call) -> impl Iterator<Item = Known<()>> {
        let start = call.start.map_or(call.id.0, |(seq, _)| seq);
        let end = call.life.end.unwrap_or(start).max(start);
        let first = self.0.partition_point(|(from, _)| *from <= start).checked_sub(1);
        let later = first.map_or(&[][..], |first| &self.0[first..]);
        later.iter().take_while(move |(from, _)| *from <= end).map(|(_, state)| *state)
    }
}
