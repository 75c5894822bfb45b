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
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rollbook_core::os::RealPath;
use rollbook_machine::spelling::nearest;
use serde_json::json;

use crate::{Hook, McpServer, Role, Rules, Settings};

pub use self::error::ConfigError;
use self::error::Result;
pub use self::layers::{Key, parse_override};
use self::layers::{Layers, dotted, parts, read_text};
pub use self::otel::{OtelSettings, otlp_endpoint};
pub use self::project::Project;

/// Keys that choose a provider, and are not among a thread's settings.
const OTHER_KEYS: [&str; 1] = ["openai_base_url"];

/// What chooses and overrides the files of a configuration.
#[derive(Debug, Clone, Default)]
pub struct LoadOptions {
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
    pub fn load(home: &Path, options: &LoadOptions, flags: Vec<(&str, &str, toml::Value)>) -> Result<Self> {
        let folder = options.folder.as_deref().unwrap_or(Path::new("."));
        let cwd = folder.real_path().map_err(|cause| ConfigError::io("work in", folder, &cause))?;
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
            let (table, origin) = profile(name, &profiles, home)?;
            layers.add(table, &origin);
        }
        for text in &options.overrides {
            parse_override(text)?.into_iter().for_each(|(key, value)| layers.set(key, value, "-c"));
        }
        flags.into_iter().for_each(|(flag, key, value)| layers.set(key.split('.'), value, flag));
        provider::add_implied(&mut layers);

        let settings = settings(&layers, &mut warnings)?;
        Ok(Self {
            cwd,
            mcp_servers: mcp::servers(&layers)?,
            otel: otel::settings(&layers)?,
            hooks: hooks::all(&layers)?,
            roles: roles::all(&layers, &settings.model_provider)?,
            settings,
            warnings,
            home: home.to_owned(),
            project,
            layers,
            program: options.program.clone(),
        })
    }

    /// Whether any layer gives the top-level `key` a value.
    pub fn is_set(&self, key: &str) -> bool {
        self.layers.get(&[key]).is_some()
    }

    /// Every key that has a value, with that value and where it came from. Values that may be credentials are hidden.
    pub fn effective(&self) -> Vec<(String, serde_json::Value, String)> {
        let Self { layers, settings, .. } = self;
        let with_origin = |(name, value): (String, _)| {
            let entry = layers.iter().find(|(key, _)| dotted(key) == name);
            (name, value, entry.map_or("default".into(), |(_, entry)| entry.origin.clone()))
        };
        let roles = layers.iter().filter(|(key, entry)| roles::is_role_key(key, entry));
        let hooks = layers.hooks().iter().map(|(key, entry)| (key, entry));
        let provider = layers.table(provider::TABLE).filter(|(key, _)| key.get(1) == Some(&settings.model_provider));
        let tables = provider.chain(layers.table(mcp::TABLE)).chain(layers.table(otel::TABLE));
        let added = roles.chain(hooks).chain(tables.filter(|(key, _)| suggestions(key, &[]).is_none()));
        let added = added.map(|(key, entry)| (dotted(key), shown(key, &entry.value), entry.origin.clone()));
        settings.entries().into_iter().map(with_origin).chain(added).collect()
    }

    /// The user's rules for commands, and those of a trusted project. A file that does not parse is an error.
    pub fn rules(&self) -> Result<Rules> {
        let mut rules = Rules::default();
        for folder in [self.home.join("rules")].into_iter().chain(self.project.as_ref().and_then(Project::rules)) {
            for file in toml_files(&folder).map_err(|cause| ConfigError::io("read", &folder, &cause))? {
                let unusable = |error| ConfigError::new(error).hint("nothing runs until the rules can be read");
                rules.extend(Rules::parse(&file.to_string_lossy(), &read_text(&file)?).map_err(unusable)?);
            }
        }
        Ok(rules)
    }

    /// The variables that hold the key of any provider, MCP server or collector, in use or not.
    pub fn key_variables(&self) -> Vec<String> {
        let of_providers = self.layers.texts(provider::TABLE, &["env_key", "env_http_headers"]);
        let of_servers = self.layers.texts(mcp::TABLE, &["bearer_token_env_var"]);
        [of_providers, of_servers, otel::key_variables(&self.layers)].concat()
    }
}

/// The settings of the profile `name` and their origin: its table among `profiles`, or else its own file in `home`.
fn profile(name: &str, profiles: &toml::Table, home: &Path) -> Result<(toml::Table, String)> {
    if let Some(table) = profiles.get(name).and_then(toml::Value::as_table) {
        return Ok((table.clone(), format!("profile {name}")));
    }
    let file = home.join(format!("{name}.config.toml"));
    if let Some(table) = layers::read(&file)? {
        return Ok((table, file.to_string_lossy().into_owned()));
    }
    let hint = format!("add [profiles.{name}] to {}, or create {}", home.join("config.toml").display(), file.display());
    let known = profiles.keys().map(|known| format!("there is `{known}`"));
    Err(ConfigError::new(format!("there is no profile `{name}`")).details(known).hint(hint))
}

/// A thread's settings from `layers`. Each key that nothing reads gets a warning.
fn settings(layers: &Layers, warnings: &mut Vec<String>) -> Result<Settings> {
    let mut settings = Settings::default();
    let known: Vec<_> = settings.entries().into_iter().map(|(key, _)| key).collect();
    for (key, entry) in layers.iter() {
        let name = dotted(key);
        if known.contains(&name) {
            settings.set(&name, json!(entry.value)).map_err(|error| ConfigError::new(error).within(&entry.origin))?;
        } else if let Some(candidates) = suggestions(key, &known).filter(|_| !roles::is_role_key(key, entry)) {
            let nearest = nearest(&name, candidates.into_iter().chain(OTHER_KEYS.map(String::from)));
            let warning =
                |nearest| format!("{}: unknown key `{name}`; the nearest known one is `{nearest}`", entry.origin);
            warnings.extend(nearest.filter(|nearest| *nearest != name).map(warning));
        }
    }
    Ok(settings)
}

/// The keys that could have been meant, unless `key` is known to one of the tables that have their own module.
fn suggestions(key: &Key, settings: &[String]) -> Option<Vec<String>> {
    match key[0].as_str() {
        provider::TABLE => provider::suggestions(key),
        mcp::TABLE => mcp::suggestions(key),
        otel::TABLE => otel::suggestions(key),
        // The commands that show costs read this table, and check it.
        "prices" => None,
        _ => Some(settings.to_vec()),
    }
}

/// The TOML files in `folder`, sorted by name. A folder that is missing has none.
fn toml_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = match std::fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Vec::new(),
        entries => entries?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?,
    };
    files.retain(|file| file.extension().is_some_and(|extension| extension == "toml"));
    files.sort();
    Ok(files)
}

/// A value as `rollbook config` prints it. Headers, parameters, variables and parts of a URL may be credentials.
fn shown(key: &Key, value: &toml::Value) -> serde_json::Value {
    let is_hidden = match parts(key)[..] {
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
