//! Pointing an agent at Rollbook when the agent's own settings name a provider, and so would beat the environment.
//!
//! The user's settings are only read. Whatever replaces them is in arguments, in variables or in a temporary folder.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use rollbook_core::Session;
use rollbook_core::text::read_text;
use serde_json::{Map, Value};

/// What a replayed command gets in place of each key.
pub const DUMMY_KEY: &str = "rollbook-replay-needs-no-key";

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

    /// The folder that the variable `name` gives, or else `in_home` below the user's home.
    pub(crate) fn folder(&self, name: &str, in_home: &str) -> PathBuf {
        self.variable(name).map_or_else(|| self.home.join(in_home), |folder| self.cwd.join(folder))
    }

    /// The command's words up to `--`. One that is not UTF-8 is empty.
    pub(crate) fn options(&self) -> impl Iterator<Item = &str> {
        self.words.iter().map(|word| word.to_str().unwrap_or_default()).take_while(|word| *word != "--")
    }

    /// Rollbook's base URL for a client of the API that has this name. Anthropic's SDKs add the version themselves.
    pub(crate) fn base_url(&self, api: &str) -> String {
        if api.contains("anthropic") { self.origin.clone() } else { format!("{}/v1", self.origin) }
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
    pub own_provider: fn(&Launch) -> OwnProvider,
    pub record: fn(&mut Launch, &Recording<'_>),
    pub replay: fn(&mut Launch, &Replay<'_>) -> io::Result<()>,
}

impl Launcher {
    /// A launcher for an agent that needs help only for a replay.
    pub(crate) const fn new(program: &'static str, replay: fn(&mut Launch, &Replay<'_>) -> io::Result<()>) -> Self {
        let own_provider = |_: &Launch| OwnProvider::Default;
        Self { program, marker_variable: None, vendor: None, own_provider, record: |_, _| {}, replay }
    }

    pub(crate) fn is_run_by(&self, launch: &Launch) -> bool {
        launch.words.first().and_then(|program| Path::new(program).file_stem()).is_some_and(|it| it == self.program)
    }

    pub(crate) fn is_set_up_in(&self, launch: &Launch) -> bool {
        self.marker_variable.is_some_and(|name| launch.variable(name).is_some())
    }
}

/// The provider that an agent would call if it were left alone.
#[derive(Debug, PartialEq, Eq)]
pub enum OwnProvider {
    /// Its settings name none.
    Default,
    Named {
        base_url: String,
        key_variable: Option<String>,
    },
    /// A profile or an argument chooses it, or the settings cannot be read.
    Unknown,
}

/// Where a recording passes the agent's requests on to.
pub struct Recording<'a> {
    pub upstream_host: &'a str,
    pub own_provider: &'a OwnProvider,
    /// Whether the upstream is the one that `own_provider` names.
    pub is_own_upstream: bool,
}

pub struct Replay<'a> {
    pub session: &'a Session,
    /// A private folder for settings, which lasts as long as the command runs.
    pub folder: &'a Path,
}

pub(crate) type JsonObject = Map<String, Value>;

/// The settings in a JSON file, which may have lines of comments. A file that is absent or broken has none.
pub(crate) fn read_settings(path: impl AsRef<Path>) -> JsonObject {
    let text = read_text(path.as_ref()).unwrap_or_default();
    let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    serde_json::from_str(&code.join("\n")).unwrap_or_default()
}

pub(crate) fn write_settings(path: &Path, settings: JsonObject) -> io::Result<()> {
    std::fs::write(path, Value::Object(settings).to_string())
}

/// A copy of the object under `name`, or an empty one.
pub(crate) fn section(settings: &JsonObject, name: &str) -> JsonObject {
    settings.get(name).and_then(Value::as_object).cloned().unwrap_or_default()
}
