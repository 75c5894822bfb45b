//! Pointing an agent at Rollbook when the agent's own settings name a provider, and so would beat the environment.
//!
//! The user's settings are only read. Whatever replaces them is in arguments, in variables or in a temporary folder.

mod env_file;
mod redirect;
mod settings;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

pub(crate) use self::env_file::{expand, first_env_file, is_trusted_in};
pub use self::redirect::{Api, GivenUpstream, Mode, Provider, Redirect, Standing};
pub(crate) use self::settings::{
    JsonObject, link_entries, merge, read_settings, section, section_mut, text_at, write_settings,
};
use crate::home::Homes;

/// What a replayed command gets in place of each key.
pub const DUMMY_KEY: &str = "rollbook-replay-needs-no-key";

/// The pattern of [`Redirect::folder`], for an agent that tells its model where its settings are.
pub(crate) const SETTINGS_FOLDER: &str = r"/rollbook-replay-([0-9A-Za-z]{6})\b";

/// A user's command, which is being prepared to call Rollbook in place of its provider.
pub struct Launch {
    pub words: Vec<OsString>,
    /// The variables that are set for it.
    pub variables: BTreeMap<String, OsString>,
    /// The scheme, host and port at which it reaches Rollbook.
    pub origin: String,
    /// Looks up a variable that it would inherit.
    pub inherited: fn(&str) -> Option<String>,
    pub home: PathBuf,
    pub cwd: PathBuf,
}

impl Launch {
    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.insert(name.to_owned(), value.into());
    }

    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        (self.inherited)(name)
    }

    /// What decides where the command's agent keeps its files.
    pub(crate) fn homes(&self) -> Homes {
        Homes { home: self.home.clone(), cwd: self.cwd.clone(), variable: self.inherited }
    }

    /// The command's words up to `--`. One that is not UTF-8 is empty.
    pub(crate) fn options(&self) -> impl Iterator<Item = &str> {
        self.words.iter().map(|word| word.to_str().unwrap_or_default()).take_while(|word| *word != "--")
    }

    /// The position of the last option that has one of these `names`, as a range of words, and its value.
    fn find_option(&self, names: &[&str]) -> Option<(std::ops::Range<usize>, String)> {
        let found = self.options().enumerate().filter_map(|(at, word)| match word.split_once('=') {
            Some((name, value)) if names.contains(&name) => Some((at..at + 1, value)),
            None if names.contains(&word) => Some((at..at + 2, self.words.get(at + 1)?.to_str()?)),
            _ => None,
        });
        found.last().map(|(range, value)| (range, value.to_owned()))
    }

    pub(crate) fn option(&self, names: &[&str]) -> Option<String> {
        self.find_option(names).map(|(_, value)| value)
    }

    /// Takes an option and its value out of the command.
    pub(crate) fn take_option(&mut self, names: &[&str]) -> Option<String> {
        let (range, value) = self.find_option(names)?;
        self.words.drain(range);
        Some(value)
    }
}

/// How one agent is pointed at Rollbook, beyond the variables that the vendors' SDKs read.
pub struct Launcher {
    /// The name of its executable.
    pub(crate) program: &'static str,
    /// A variable that shows that a command uses the agent, even through a wrapper with another name.
    pub(crate) marker_variable: Option<&'static str>,
    /// The vendor whose own agent it is, as `--upstream` names vendors.
    pub vendor: Option<&'static str>,
    /// Puts a URL from `Redirect::url_for` in the place of each provider that the agent might call.
    pub redirect: fn(&mut Launch, &mut Redirect<'_>) -> io::Result<()>,
}

impl Launcher {
    pub(crate) const fn new(
        program: &'static str,
        redirect: fn(&mut Launch, &mut Redirect<'_>) -> io::Result<()>,
    ) -> Self {
        Self { program, marker_variable: None, vendor: None, redirect }
    }

    pub(crate) fn is_run_by(&self, launch: &Launch) -> bool {
        launch.words.first().and_then(|program| Path::new(program).file_stem()).is_some_and(|it| it == self.program)
    }

    pub(crate) fn is_set_up_in(&self, launch: &Launch) -> bool {
        self.marker_variable.is_some_and(|name| launch.variable(name).is_some())
    }
}
