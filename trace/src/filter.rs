//! Choosing sessions by project, time, model and outcome.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rollbook_core::os::RealPath;

use crate::event::Outcome;
use crate::{Lifetime, Session, Source, Summary, Timestamp};

/// Which sessions are wanted. The default accepts all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionFilter {
    /// Those that worked in this folder, or below it. Its path has no link in it.
    pub project: Option<PathBuf>,
    /// Those that were at work at this time or later.
    pub since: Option<Timestamp>,
    /// Those that were at work before this time.
    pub before: Option<Timestamp>,
    /// Those that used a model whose name has this in it, in any letter case.
    pub model: Option<String>,
    /// Those whose last turn failed.
    pub failed: bool,
}

/// The project that the working folder `cwd` belongs to: the Git repository around it, or else the folder itself.
///
/// A repository that holds the user's whole home is for settings, and is no project.
pub fn project_of(cwd: &Path) -> PathBuf {
    // A session may be from another machine.
    let Some(cwd) = cwd.real_path().ok().filter(|_| cwd.is_absolute()) else { return cwd.to_owned() };
    let is_home =
        |folder: &Path| std::env::home_dir().and_then(|it| it.real_path().ok()).is_some_and(|it| it == folder);
    let repository = cwd.ancestors().find(|folder| folder.join(".git").exists());
    repository.filter(|folder| !is_home(folder)).unwrap_or(&cwd).to_owned()
}

impl SessionFilter {
    /// Whether it accepts every session.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// False if `source` is sure to be too old, which is known without reading it.
    pub fn may_accept(&self, source: &Source) -> bool {
        let Some(since) = self.since else { return true };
        let is_recent = |time: Option<Timestamp>| time.is_none_or(|time| time >= since);
        source.foreign_files().is_none_or(|files| {
            files.iter().any(|file| file.modified().is_some_and(|time| time >= since) || is_recent(file.last_active()))
        })
    }

    /// Whether the session is wanted.
    pub fn accepts(&self, session: &Summary) -> bool {
        let is_in = |project: &PathBuf| {
            let cwd = session.cwd.as_deref().map(Path::new).filter(|cwd| cwd.is_absolute());
            cwd.is_some_and(|cwd| cwd.starts_with(project) || cwd.real_path().is_ok_and(|it| it.starts_with(project)))
        };
        let mut models = session.models.iter().chain(&session.model);
        (!self.failed || session.conversations.contains(&Outcome::Failed))
            && self.since.is_none_or(|since| session.ended.is_some_and(|ended| ended >= since))
            && self.before.is_none_or(|before| session.started.is_some_and(|started| started < before))
            && (self.model.is_none() || models.any(|model| self.accepts_model(Some(model))))
            && self.project.as_ref().is_none_or(is_in)
    }

    /// Whether something that happened at `time` is wanted. With a limit on time, what has no time is not.
    pub fn accepts_time(&self, time: Option<Timestamp>) -> bool {
        self.since.is_none_or(|since| time.is_some_and(|time| time >= since))
            && self.before.is_none_or(|before| time.is_some_and(|time| time < before))
    }

    fn accepts_model(&self, model: Option<&String>) -> bool {
        let is_named = |part: &String| model.is_some_and(|model| model.to_lowercase().contains(&part.to_lowercase()));
        self.model.as_ref().is_none_or(is_named)
    }

    /// The work of `session` that was done in the wanted time, and by the wanted model. It is only good for counting.
    pub fn part_of<'a>(&self, session: &'a Session) -> Cow<'a, Session> {
        if self.since.is_none() && self.before.is_none() && self.model.is_none() {
            return Cow::Borrowed(session);
        }
        let mut part = session.clone();
        // These are the times by which a breakdown sorts them into days.
        let is_in_time = |time: Option<Timestamp>| self.accepts_time(time.or(session.life.started));
        let began_in_time = |life: &Lifetime| is_in_time(life.started);
        part.inferences.retain(|_, it| is_in_time(it.time()) && self.accepts_model(it.settings.model.as_ref()));
        part.embeddings.retain(|it| is_in_time(None) && self.accepts_model(it.model.as_ref()));
        let served: HashSet<_> = part.inferences.values().map(|request| request.turn).collect();
        let is_served = |turn| self.model.is_none() || served.contains(&turn);
        part.turns.retain(|id, turn| began_in_time(&turn.life) && is_served(Some(*id)));
        part.compactions.retain(|_, compaction| began_in_time(&compaction.life) && is_served(compaction.turn));
        part.calls.retain(|_, call| began_in_time(&call.life) && self.accepts_model(session.model_behind(call)));
        part.approvals.retain(|_, approval| part.calls.contains_key(&approval.call));
        let active: HashSet<_> = part.inferences.values().map(|request| request.thread).collect();
        part.threads.retain(|id, thread| thread.parent.is_none() || active.contains(id));
        part.life.started = part.life.started.max(self.since);
        part.life.ended = part.life.ended.map(|ended| self.before.map_or(ended, |before| ended.min(before)));
        Cow::Owned(part)
    }
}
