//! `--agent`: where ids and `last` are looked for, and whose sessions are meant when none is named.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use rollbook_trace::resume::Homes;
use rollbook_trace::{Discovery, Error, Prices, SessionFilter, Source, Summary};

use super::short_ids::ShortIds;
use super::{LOOKING, as_id, at_paths, skip_all_unreadable, summaries};
use crate::App;
use crate::failure::{Failure, Result};
use crate::view::{Meter, invocation};

/// The name that stands for Rollbook's own store.
const STORE: &str = "rollbook";
const ALL: &str = "all";
pub(super) const HELP: &str = "Look for sessions where this agent keeps them; `last` is then its latest";

pub(super) fn parser() -> impl TypedValueParser<Value = String> {
    // `claude` is the name of the program.
    let value = |name: &'static str| PossibleValue::new(name).aliases(name.strip_suffix("-code"));
    let mut agents: Vec<_> = Discovery::agents().collect();
    agents.sort_unstable();
    PossibleValuesParser::new(agents.into_iter().chain([STORE, ALL]).map(value)).map(|given| {
        Discovery::agents().find(|name| name.strip_suffix("-code") == Some(&given)).map_or(given, String::from)
    })
}

/// What decides where this user's agents keep their files.
pub(crate) fn homes() -> Result<Homes> {
    let home = std::env::home_dir().ok_or_else(|| Failure::new("your home folder is not known").hint("set HOME"))?;
    let cwd = std::env::current_dir().map_err(|error| Failure::io("find", "the current folder".as_ref(), &error))?;
    Ok(Homes { home, cwd, variable: |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty()) })
}

/// The agents that were asked for. With none, `last` and a listing mean the store, and an id may be any agent's.
#[derive(Clone, Default, clap::Args)]
pub(crate) struct Scope {
    #[arg(long = "agent", value_name = "NAME", value_delimiter = ',', value_parser = parser(), help = HELP)]
    pub(super) agents: Vec<String>,
}

/// The latest sessions. Each has its `short_id`.
pub(crate) struct Page {
    pub(crate) sessions: Vec<Summary>,
    pub(crate) has_more: bool,
}

impl Scope {
    /// The same agents, or all if none was asked for.
    pub(crate) fn or_all(&self) -> Self {
        if self.is_given() { self.clone() } else { Self { agents: vec![ALL.into()] } }
    }

    fn is_given(&self) -> bool {
        !self.agents.is_empty()
    }

    fn includes(&self, agent: &str) -> bool {
        self.agents.iter().any(|name| name == agent || name == ALL) || (agent == STORE && !self.is_given())
    }

    pub(crate) fn has_other_agents(&self) -> bool {
        Discovery::agents().any(|agent| self.includes(agent))
    }

    fn discovery(&self) -> Result<Discovery> {
        Ok(Discovery::of(|agent| self.includes(agent), &homes()?))
    }

    /// The sessions that other agents keep, and what could not be read there.
    fn discover(&self) -> Result<(Vec<Source>, Vec<Error>)> {
        let _meter = Meter::waiting(LOOKING);
        Ok(if self.has_other_agents() { self.discovery()?.sessions() } else { Default::default() })
    }

    /// The folders that are looked in, for a message.
    pub(crate) fn folders(&self, app: &App) -> Result<Vec<PathBuf>> {
        let store = self.includes(STORE).then(|| app.store.home().to_owned());
        Ok(store.into_iter().chain(self.discovery()?.folders().to_vec()).collect())
    }

    /// The failure for a command that needs a session, when there is none at all.
    pub(crate) fn none_found(&self, app: &App) -> Failure {
        let folders = self.folders(app).unwrap_or_default().into_iter().map(|folder| folder.display().to_string());
        let hint =
            "give a session's file or folder, or set the variable that moves the agent's own, such as CODEX_HOME";
        Failure::new("no session was found in").details(folders).hint(hint)
    }

    /// Every session, in no order. One that was imported, and that its agent still has, is taken from the agent.
    pub(crate) fn all(&self, app: &mut App) -> Result<Vec<Source>> {
        let (mut sources, unreadable) = self.discover()?;
        skip_all_unreadable(app, &unreadable);
        if self.includes(STORE) {
            let in_place: HashSet<_> = sources.iter().map(Source::id).collect();
            sources.extend(app.store.sources()?.into_iter().filter(|stored| !in_place.contains(&stored.id())));
        }
        Ok(sources)
    }

    /// How many sessions each agent has that is left out.
    pub(crate) fn others(&self, app: &App) -> Result<BTreeMap<&'static str, u64>> {
        let agents = Discovery::agents().filter(|agent| !self.includes(agent)).map(String::from).collect();
        let mut counts = BTreeMap::new();
        let found = Self { agents }.discover()?.0;
        found.iter().filter_map(Source::agent).for_each(|agent| *counts.entry(agent).or_default() += 1);
        let stored = if self.includes(STORE) { 0 } else { app.store.ids()?.len() as u64 };
        counts.extend((stored > 0).then_some((STORE, stored)));
        Ok(counts)
    }

    /// Up to `limit` sessions that `filter` accepts, the latest first. With `prices`, each has its cost.
    pub(crate) fn page(
        &self,
        app: &mut App,
        limit: usize,
        filter: &SessionFilter,
        prices: Option<&Prices>,
    ) -> Result<Page> {
        let wanted = limit.saturating_add(1);
        let mut sessions = Vec::new();
        let mut ids = HashSet::new();
        if self.has_other_agents() {
            let mut meter = Some(Meter::waiting(LOOKING));
            let latest = self.discovery()?.latest(wanted, filter, |sources| {
                meter.take();
                summaries(sources, prices)
            });
            drop(meter);
            skip_all_unreadable(app, &latest.unreadable);
            sessions = latest.sessions;
            ids = latest.ids;
        }
        if self.includes(STORE) {
            let _meter = Meter::waiting("Reading the store");
            let store = prices.iter().fold(app.store.clone(), |store, prices| store.with_prices((*prices).clone()));
            sessions.extend(store.list(wanted, |stored| !ids.contains(&stored.id) && filter.accepts(stored))?);
        }
        if self.has_other_agents() {
            sessions.sort_by_key(|session| Reverse(session.ended));
            let short_ids = ShortIds::among(ids.into_iter().chain(app.store.ids()?));
            sessions.iter_mut().for_each(|session| session.short_id = short_ids.of(&session.id).to_owned());
        }
        let has_more = sessions.len() > limit;
        sessions.truncate(limit);
        Ok(Page { sessions, has_more })
    }

    /// The session that `query` names: an id, the start of one, or `last`.
    pub(crate) fn find(&self, app: &mut App, query: &str) -> Result<Source> {
        self.find_among(app, query, &mut None)
    }

    /// `discovered` keeps the other agents' sessions, once they have been looked for.
    fn find_among(&self, app: &mut App, query: &str, discovered: &mut Option<Vec<Source>>) -> Result<Source> {
        if query == "last" {
            return self.last(app);
        }
        let not_stored = match self.includes(STORE).then(|| app.store.find(query)) {
            Some(Err(error @ Error::NoSuchSession { .. })) => Some(error),
            Some(found) => return Ok(found?),
            None => None,
        };
        let mut unreadable = Vec::new();
        if discovered.is_none() {
            let (sources, errors) = self.or_all().discover()?;
            *discovered = Some(sources);
            unreadable = errors;
        }
        let is_named = |source: &&Source| !query.is_empty() && source.id().starts_with(query);
        let mut named: Vec<_> = discovered.iter().flatten().filter(is_named).collect();
        if named.iter().any(|source| source.id() == query) {
            named.retain(|source| source.id() == query);
        }
        match named[..] {
            [source] => Ok(source.clone()),
            [] => {
                // One of these may be the session.
                skip_all_unreadable(app, &unreadable);
                Err(self.no_such_session(query, not_stored))
            }
            _ => Err(Failure::new(format!("`{query}` is the start of {} session ids", named.len()))
                .details(named.iter().map(|source| format!("{}  {}", source.id(), source.path().display())))
                .hint("give more of the id, or the session's file")),
        }
    }

    fn no_such_session(&self, query: &str, not_stored: Option<Error>) -> Failure {
        let agents = self.or_all().agents.join(",");
        let list = format!("`{} list --agent {agents}` shows the sessions", invocation());
        match not_stored {
            Some(error) if !self.or_all().has_other_agents() => error.into(),
            Some(error) => Failure::new(error)
                .hint(format!("no other agent's session does, and no file has that name either. {list}")),
            None => Failure::new(format!("no session of {agents} matches `{query}`")).hint(list),
        }
    }

    fn last(&self, app: &mut App) -> Result<Source> {
        if !self.has_other_agents() {
            return app.store.find("last").map_err(|error| match error {
                Error::NoSuchSession { .. } => Failure::new(error).hint(format!(
                    "`--agent all` makes it any agent's latest, and `{} list` shows the sessions",
                    invocation()
                )),
                error => error.into(),
            });
        }
        let unread = app.unread.len();
        let last =
            self.page(app, 1, &SessionFilter::default(), None)?.sessions.pop().ok_or_else(|| self.none_found(app))?;
        // The files that could not be read are not among those that were asked for.
        app.unread.truncate(unread);
        // It is found again among all files, so that its events are numbered as they are when its id is given.
        let in_place = self.discover()?.0.into_iter().find(|source| source.path().to_string_lossy() == last.path);
        Ok(in_place.map_or_else(|| app.store.find(&last.id), Ok)?)
    }

    /// Those of `sources`, which were named by their paths, that these agents wrote.
    pub(super) fn among(&self, mut sources: Vec<Source>) -> Result<Vec<Source>> {
        let had_some = !sources.is_empty();
        sources.retain(|source| self.or_all().includes(source.agent().unwrap_or(STORE)));
        if had_some && sources.is_empty() {
            return Err(Failure::new(format!("no session there is one of {}", self.agents.join(", ")))
                .hint("leave out `--agent`: a file's format is recognised by its content"));
        }
        Ok(sources)
    }

    /// Every session that `names` name.
    pub(crate) fn find_all(&self, app: &mut App, names: &[impl AsRef<Path>]) -> Result<Vec<Source>> {
        let names = || names.iter().map(AsRef::as_ref);
        let mut sources = self.among(at_paths(app, &Vec::from_iter(names().filter(|name| as_id(name).is_none())))?)?;
        let mut discovered = None;
        for id in names().filter_map(as_id) {
            let source = self.find_among(app, id, &mut discovered)?;
            if sources.iter().all(|known| known.path() != source.path()) {
                sources.push(source);
            }
        }
        Ok(sources)
    }
}
