//! The URLs that take the place of an agent's providers.
//!
//! A recording gives each provider a URL of its own, so a request and its key go where the agent would have sent them,
//! whichever provider it chooses. A replay answers all of them at one URL.

use std::io;
use std::path::Path;

use rollbook_core::Session;
use rollbook_core::text::read_text;

use super::settings::{JsonObject, parse_settings};

/// The family of APIs that an agent speaks to a provider.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Api {
    /// The vendor whose API it is, as `--upstream` names vendors.
    pub vendor: &'static str,
    /// What the client expects at the end of a base URL, since it does not add the API's version itself.
    pub version: &'static str,
}

impl Api {
    pub const OPENAI: Self = Self { vendor: "openai", version: "/v1" };
    pub const ANTHROPIC: Self = Self { vendor: "anthropic", version: "" };
    pub const GOOGLE: Self = Self { vendor: "google", version: "" };

    /// The API that an agent's settings call `name`, through its vendor's own SDK.
    pub(crate) fn named(name: &str) -> Self {
        match name {
            _ if name.contains("anthropic") => Self::ANTHROPIC,
            _ if ["google", "gemini", "vertex"].iter().any(|word| name.contains(word)) => Self::GOOGLE,
            _ => Self::OPENAI,
        }
    }

    /// The same API through a client that takes the version as part of the base URL.
    pub(crate) fn versioned(self) -> Self {
        Self { version: if self.vendor == Self::GOOGLE.vendor { "/v1beta" } else { "/v1" }, ..self }
    }
}

/// How likely the agent is to call a provider, from the least to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    BuiltIn,
    /// The user's or the project's settings describe it.
    Configured,
    /// The settings or the arguments choose it.
    Selected,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Provider {
    /// Its base URL, or else a clause that says why that is not known.
    pub base_url: Result<String, String>,
    pub api: Api,
    pub standing: Standing,
}

/// What `--upstream` gives for the agent's vendor.
pub struct GivenUpstream<'a> {
    pub host: &'a str,
    /// Whether a base URL leads to it.
    pub is_at: &'a dyn Fn(&str) -> bool,
}

#[derive(Clone, Copy)]
pub enum Mode<'a> {
    Record(Option<&'a GivenUpstream<'a>>),
    Replay(&'a Session),
}

pub struct Redirect<'a> {
    pub mode: Mode<'a>,
    /// A private folder for settings, which lasts as long as the command runs.
    pub folder: &'a Path,
    origin: String,
    /// In a recording, the providers that were given a URL. That of the one at index N has `/via/N` after the origin.
    pub providers: Vec<Provider>,
    /// What the user should know of what was changed.
    pub warnings: Vec<String>,
}

impl<'a> Redirect<'a> {
    pub fn new(mode: Mode<'a>, origin: &str, folder: &'a Path) -> Self {
        Self { mode, folder, origin: origin.into(), providers: Vec::new(), warnings: Vec::new() }
    }

    pub(crate) fn is_replay(&self) -> bool {
        matches!(self.mode, Mode::Replay(_))
    }

    /// The base URL that the agent is to have in place of `base_url`.
    pub(crate) fn url_for(&mut self, base_url: Result<String, String>, api: Api, standing: Standing) -> String {
        if self.is_replay() {
            return format!("{}{}", self.origin, api.version);
        }
        let known = self.providers.iter().position(|known| known.base_url == base_url && known.api == api);
        let at = known.unwrap_or_else(|| {
            self.providers.push(Provider { base_url, api, standing });
            self.providers.len() - 1
        });
        self.providers[at].standing = self.providers[at].standing.max(standing);
        format!("{}/via/{at}{}", self.origin, api.version)
    }

    /// The settings in a JSON file. One that is absent has none.
    pub(crate) fn read(&self, path: &Path) -> io::Result<JsonObject> {
        self.parse(path, read_text(path))
    }

    /// The settings in `text`, which was read from `path`.
    ///
    /// Broken settings stop a recording, since the provider that they name is not known and its key must go to no other.
    pub(crate) fn parse(&self, path: &Path, text: io::Result<String>) -> io::Result<JsonObject> {
        let is_absent =
            |error: &io::Error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
        match text.and_then(|text| Ok(parse_settings(text)?)) {
            Err(error) if !is_absent(&error) && !self.is_replay() => {
                Err(io::Error::other(format!("{} cannot be read: {error}", path.display())))
            }
            read => Ok(read.unwrap_or_default()),
        }
    }
}
