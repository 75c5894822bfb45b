//! Configuration: the user's file, a project's, a profile, then the command line. A later layer wins key by key.
#![allow(missing_docs, reason = "it serves Rollbook's own front ends")]

mod error;
mod hooks;
mod layers;
mod mcp;
mod otel;
mod project;
mod provider;
mod roles;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::{Hook, McpServer, Role, Rules, Settings};

pub use self::error::ConfigError;
use self::error::Result;
use self::layers::read_text;
pub use self::layers::{Key, parse_override};
use self::layers::{Layers, dotted};
pub use self::otel::{OtelSettings, otlp_endpoint};
pub use self::project::Project;
pub use self::provider::ProviderEntry;

/// Keys that choose a provider, and are not among a thread's settings.
const OTHER_KEYS: [&str; 1] = ["openai_base_url"];

/// What chooses and overrides the files of a configuration.
#[derive(Debug, Clone, Default)]
pub struct Choices {
    /// Each is `KEY=VALUE`, where the value is TOML or else a string.
    pub overrides: Vec<String>,
    /// The profile whose settings are added.
    pub profile: Option<String>,
    /// The working folder, if it is not the process's.
    pub folder: Option<PathBuf>,
    /// Whether the user's own config.toml is left out.
    pub ignore_user_config: bool,
    /// How the user calls Rollbook, for the commands that messages suggest.
    pub program: String,
}

/// The effective configuration.
pub struct Config {
    pub cwd: PathBuf,
    pub settings: Settings,
    pub mcp_servers: BTreeMap<String, McpServer>,
    pub hooks: Vec<Hook>,
    pub roles: BTreeMap<String, Role>,
    pub otel: OtelSettings,
    pub warnings: Vec<String>,
    home: PathBuf,
    project: Option<Project>,
    layers: Layers,
    program: String,
}

impl Config {
    /// Reads every layer. `flags` are keys that an option other than `-c` sets, each with that option's name.
    pub fn load(home: &Path, options: &Choices, flags: Vec<(&str, &str, toml::Value)>) -> Result<Self> {
        let folder = options.folder.as_deref().unwrap_or(Path::new("."));
        let cwd = folder.canonicalize().map_err(|cause| ConfigError::io("work in", folder, &cause))?;
        let mut layers = Layers::default();
        let mut warnings = Vec::new();
        provider::add_built_in(&mut layers);
        let file = home.join("config.toml");
        let mut own = if options.ignore_user_config { None } else { layers::read(&file)? }.unwrap_or_default();
        let profiles =
            own.remove("profiles").and_then(|profiles| profiles.try_into::<toml::Table>().ok()).unwrap_or_default();
        layers.add(own, &file.to_string_lossy());
        let project = Project::around(&cwd, home)?;
        if let Some(project) = &project {
            warnings.extend(project.add_to(&mut layers, &options.program)?);
        }
        if let Some(name) = &options.profile {
            let own_file = home.join(format!("{name}.config.toml"));
            let (table, origin) = match profiles.get(name).and_then(toml::Value::as_table) {
                Some(table) => (Some(table.clone()), format!("profile {name}")),
                None => (layers::read(&own_file)?, own_file.to_string_lossy().into_owned()),
            };
            let missing = ConfigError::new(format!("there is no profile `{name}`"))
                .details(profiles.keys().map(|known| format!("there is `{known}`")));
            layers.add(
                table.ok_or(missing.hint(format!(
                    "add [profiles.{name}] to {}, or create {}",
                    file.display(),
                    own_file.display()
                )))?,
                &origin,
            );
        }
        for text in &options.overrides {
            parse_override(text)?.into_iter().for_each(|(key, value)| layers.set(key, value, "-c"));
        }
        flags
            .into_iter()
            .for_each(|(flag, key, value)| layers.set(key.split('.').map(str::to_owned).collect(), value, flag));
        provider::add_implied(&mut layers);

        let mut settings = Settings::default();
        let known: Vec<_> = settings.entries().into_iter().map(|(key, _)| key).collect();
        for (key, entry) in layers.iter() {
            let name = dotted(key);
            if known.contains(&name) {
                settings
                    .set(&name, json!(entry.value))
                    .map_err(|error| ConfigError::new(error).within(&entry.origin))?;
            } else if let Some(candidates) = match key[0].as_str() {
                provider::TABLE => provider::unknown(key),
                mcp::TABLE => mcp::unknown(key),
                otel::TABLE => otel::unknown(key),
                _ if roles::is_of_role(key, entry) => None,
                _ => Some(known.clone()),
            } {
                let candidates = candidates.into_iter().chain(OTHER_KEYS.map(String::from));
                let nearest =
                    candidates.min_by_key(|known| strsim::damerau_levenshtein(known, &name)).unwrap_or_default();
                warnings.extend(
                    (nearest != name).then(|| {
                        format!("{}: unknown key `{name}`; the nearest known one is `{nearest}`", entry.origin)
                    }),
                );
            }
        }
        let mcp_servers = mcp::servers(&layers)?;
        let otel = otel::settings(&layers)?;
        let hooks = hooks::all(&layers)?;
        let roles = roles::all(&layers, &settings.model_provider)?;
        Ok(Self {
            cwd,
            settings,
            mcp_servers,
            hooks,
            roles,
            otel,
            warnings,
            home: home.to_owned(),
            project,
            layers,
            program: options.program.clone(),
        })
    }

    /// Every key that has a value, with that value and where it came from. Values that may be credentials are hidden.
    pub fn effective(&self) -> Vec<(String, serde_json::Value, String)> {
        let origin = |name: &str| {
            self.layers
                .iter()
                .find(|(key, _)| dotted(key) == name)
                .map_or("default".into(), |(_, entry)| entry.origin.clone())
        };
        let settings = self
            .settings
            .entries()
            .into_iter()
            .map(|(name, value)| (origin(&name), name, value))
            .map(|(origin, name, value)| (name, value, origin));
        let chosen = |key: &Key| key[0] == provider::TABLE && key.get(1) == Some(&self.settings.model_provider);
        let provider = self.layers.iter().filter(|(key, _)| chosen(key) && provider::unknown(key).is_none());
        let servers = self.layers.iter().filter(|(key, _)| key[0] == mcp::TABLE && mcp::unknown(key).is_none());
        let roles = self.layers.iter().filter(|(key, entry)| roles::is_of_role(key, entry));
        let otel = self.layers.iter().filter(|(key, _)| key[0] == otel::TABLE && otel::unknown(key).is_none());
        let hooks = self.layers.hooks().iter().map(|(key, entry)| (key, entry));
        let added = roles.chain(hooks).chain(provider).chain(servers).chain(otel);
        settings
            .chain(added.map(|(key, entry)| (dotted(key), shown(key, &entry.value), entry.origin.clone())))
            .collect()
    }

    /// The user's rules for commands, and those of a trusted project. A file that does not parse is an error.
    pub fn rules(&self) -> Result<Rules> {
        let mut rules = Rules::default();
        for folder in [self.home.join("rules")].into_iter().chain(self.project.as_ref().and_then(Project::rules)) {
            let entries = match std::fs::read_dir(&folder) {
                Err(error)
                    if matches!(error.kind(), std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory) =>
                {
                    continue;
                }
                entries => entries
                    .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()),
            };
            let mut files = entries.map_err(|cause| ConfigError::io("read", &folder, &cause))?;
            files.sort();
            for file in files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "toml")) {
                let parsed = Rules::parse(&file.to_string_lossy(), &read_text(file)?);
                rules.extend(
                    parsed.map_err(|error| ConfigError::new(error).hint("nothing runs until the rules can be read"))?,
                );
            }
        }
        Ok(rules)
    }

    /// The chosen provider, once it is known to have the models that are named.
    pub fn provider(&self) -> Result<ProviderEntry> {
        let others = self.roles.values().map(|role| &role.model).chain([&self.settings.auto_review.model]);
        provider::chosen(
            &self.layers,
            &self.settings,
            &Vec::from_iter(others.flatten()),
            &self.home.join("config.toml"),
            &self.program,
        )
    }

    /// The variables that hold the key of any provider, MCP server or collector, in use or not.
    pub fn key_variables(&self) -> Vec<String> {
        provider::key_variables(&self.layers)
            .into_iter()
            .chain(mcp::key_variables(&self.layers))
            .chain(otel::key_variables(&self.layers))
            .collect()
    }
}

/// A value as `rollbook config` prints it. Headers, parameters, variables and parts of a URL may be credentials.
fn shown(key: &Key, value: &toml::Value) -> serde_json::Value {
    let is_hidden = match key.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [provider::TABLE, _, "http_headers" | "query_params", ..]
        | [mcp::TABLE, _, "env", _]
        | [otel::TABLE, "headers", _] => true,
        [provider::TABLE, _, "base_url"] | [mcp::TABLE, _, "url"] | [otel::TABLE, "endpoint"] => {
            value.as_str().is_some_and(|url| url.contains(['@', '?']))
        }
        _ => false,
    };
    if is_hidden { "(hidden)".into() } else { json!(value) }
}
