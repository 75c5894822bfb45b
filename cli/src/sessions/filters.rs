//! The options that narrow a list of sessions.

use std::ops::Range;

use rollbook_trace::{SessionFilter, Timestamp, project_of};

use super::dates;
use crate::failure::{Failure, Result};

#[derive(clap::Args)]
pub(crate) struct Filters {
    /// Only sessions of this project: the Git repository that you are in, or else the current folder
    #[arg(long, help_heading = "Filters")]
    here: bool,
    /// Only from this local time on: 2026-12-01, 20261201, "2026-12-01 14:30", today, yesterday, 12h, 7d or 2w
    #[arg(long, value_name = "WHEN", value_parser = dates::parse, help_heading = "Filters")]
    since: Option<Range<Timestamp>>,
    /// Only up to this time; a day is included
    #[arg(long, value_name = "WHEN", value_parser = dates::parse, help_heading = "Filters")]
    until: Option<Range<Timestamp>>,
    /// Only sessions that used a model with this in its name
    #[arg(long, value_name = "NAME", help_heading = "Filters")]
    model: Option<String>,
    /// Only sessions whose last turn failed
    #[arg(long, help_heading = "Filters")]
    failed: bool,
}

impl Filters {
    pub(crate) fn resolve(&self) -> Result<SessionFilter> {
        let mut filter = SessionFilter::default();
        if self.here {
            let cwd = std::env::current_dir().map_err(|it| Failure::io("find", "the current folder".as_ref(), &it))?;
            filter.project = Some(project_of(&cwd));
        }
        filter.since = self.since.as_ref().map(|time| time.start);
        filter.before = self.until.as_ref().map(|time| time.end);
        filter.model = self.model.clone();
        filter.failed = self.failed;
        if filter.since.zip(filter.before).is_some_and(|(since, before)| since >= before) {
            return Err(Failure::new("--since is later than --until, so no time is left").hint("swap them"));
        }
        Ok(filter)
    }
}
