//! The options of a command that reads any number of sessions, and means all on this machine when none is named.

use std::path::{Path, PathBuf};

use rollbook_trace::{SessionFilter, Source};

use super::filters::Filters;
use super::scope::Scope;
use super::{Choices, SessionArgument, summaries};
use crate::App;
use crate::failure::{Failure, Result};

#[derive(clap::Args)]
pub(crate) struct Selection {
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    filters: Filters,
}

impl Selection {
    pub(crate) fn filter(&self) -> Result<SessionFilter> {
        self.filters.resolve()
    }

    /// The one session that `name` names, with these options.
    pub(crate) fn argument(&self, name: &Path) -> SessionArgument {
        SessionArgument::named(name).choosing(self.choices.choices.first()).within(&self.scope)
    }

    /// The sessions that `names` name, or else all of the chosen agents'. The caller applies [`Self::filter`].
    pub(crate) fn candidates(&self, app: &mut App, names: &[PathBuf]) -> Result<Vec<Source>> {
        if !names.is_empty() {
            let sources = self.scope.find_all(app, names)?;
            return self.choices.among(app, names, sources);
        }
        let sources = self.scope.or_all().all(app)?;
        self.choices.among(app, &["the agents' folders"], sources)
    }

    /// The failure for when there are no [`Self::candidates`].
    pub(crate) fn none_found(&self, app: &App) -> Failure {
        self.scope.or_all().none_found(app)
    }

    /// The [`Self::candidates`] that the filters accept, and those that cannot be read. It fails if there is no candidate.
    pub(crate) fn sessions(&self, app: &mut App, names: &[PathBuf]) -> Result<Vec<Source>> {
        let filter = self.filter()?;
        let mut sources = self.candidates(app, names)?;
        if sources.is_empty() {
            return Err(self.none_found(app));
        }
        if !filter.is_empty() {
            sources.retain(|source| filter.may_accept(source));
            let mut summaries = summaries(&sources, None).into_iter();
            sources.retain(|_| summaries.next().is_some_and(|it| it.error.is_some() || filter.accepts(&it)));
        }
        Ok(sources)
    }
}
