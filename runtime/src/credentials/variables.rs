//! Which variables each kind of command gets, and which of their values are masked.
//!
//! | A variable that holds | Sandboxed commands | Other commands, hooks and MCP servers |
//! | --- | --- | --- |
//! | the key of a provider | withheld | withheld |
//! | another credential | withheld | given, and masked in their output |
//! | either, and is in `pass_variables` | given and masked | given and masked |

use std::ffi::{OsStr, OsString};
use std::path::Path;

use rollbook_core::secret::in_variable;

use crate::process::Environment;
use crate::{Credentials, Secrets};

/// A shorter secret, or one of letters alone, may well be a word of the project, such as its name.
const MIN_DISTINCTIVE_BYTES: usize = 12;

/// With such a word in its name, a variable says where packages come from.
const SOURCE_WORDS: [&str; 3] = ["INDEX", "REGISTRY", "PROXY"];

/// What one kind of command gets.
#[derive(Default)]
pub(crate) struct CommandEnv {
    pub env: Environment,
    /// The secrets in `env` that could be ordinary words. They are masked only in the output of commands that got them.
    pub masks: Secrets,
}

pub(crate) struct Variables {
    pub sandboxed: CommandEnv,
    pub unconfined: CommandEnv,
    /// The names of the variables that only an unconfined command gets.
    pub withheld: Vec<String>,
    /// The secrets that are masked wherever they turn up.
    pub secrets: Vec<String>,
}

impl Variables {
    /// Splits `env` for a session in `cwd`. `is_key` recognises a provider's key by a variable's name or value.
    pub(crate) fn new(
        settings: &Credentials,
        env: &Environment,
        cwd: &Path,
        is_key: impl Fn(&OsStr, &OsStr) -> bool,
    ) -> Self {
        let mut sandboxed = Environment::new();
        let mut unconfined = Environment::new();
        let mut withheld = Vec::new();
        let mut secrets = repository_secrets(cwd);
        let mut passed_words = Vec::new();
        let mut all_words = Vec::new();
        for (name, value) in env {
            let is_passed = settings.pass_variables.iter().any(|passed| name == passed.as_str());
            if !is_passed && is_key(name, value) {
                continue;
            }
            unconfined.push((name.clone(), value.clone()));
            let label = name.to_string_lossy();
            let text = value.to_string_lossy();
            let Some(parts) = in_variable(&label, &text) else {
                sandboxed.push((name.clone(), value.clone()));
                continue;
            };
            // Masking a part of the working folder's path would leave the model unable to name its files.
            let parts = parts.into_iter().filter(|part| !cwd.to_string_lossy().contains(part));
            let (distinct, mut words): (Vec<_>, Vec<_>) = parts.partition(|part| is_distinctive(part));
            // A value that is too short to be masked alone is still masked in a listing of the environment.
            words.extend(words.iter().any(|word| word.len() < 8).then(|| format!("{label}={text}")));
            secrets.extend(distinct);
            if is_passed {
                sandboxed.push((name.clone(), value.clone()));
                passed_words.extend_from_slice(&words);
            } else {
                sandboxed.extend(without_login(&label, &text).map(|rest| (name.clone(), rest)));
                withheld.push(label.into_owned());
            }
            all_words.extend(words);
        }
        Self {
            sandboxed: CommandEnv { env: sandboxed, masks: Secrets::new(passed_words) },
            unconfined: CommandEnv { env: unconfined, masks: Secrets::new(all_words) },
            withheld,
            secrets,
        }
    }
}

pub(super) fn is_distinctive(secret: &str) -> bool {
    let has = |kind: fn(&u8) -> bool| secret.as_bytes().iter().any(kind);
    let is_mixed = has(u8::is_ascii_digit) || (has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase));
    secret.len() >= MIN_DISTINCTIVE_BYTES && is_mixed
}

/// A harmless value for a withheld variable, if a sandboxed command would fail or misbehave without the variable.
fn without_login(name: &str, value: &str) -> Option<OsString> {
    // Git refuses to run while one of the settings that `GIT_CONFIG_COUNT` promises is missing.
    if name.starts_with("GIT_CONFIG_VALUE_") {
        return Some(OsString::new());
    }
    if name.starts_with("GIT_CONFIG_KEY_") {
        return Some("rollbook.withheld".into());
    }
    source_without_login(name, value)
}

/// A registry's or a proxy's URLs, less the login in each. Without the variable, a build would fall back to a public
/// registry, where anyone may have published the private packages' names.
fn source_without_login(name: &str, value: &str) -> Option<OsString> {
    SOURCE_WORDS.iter().find(|word| name.to_ascii_uppercase().contains(**word))?;
    let bare = |url: &str| {
        let (scheme, rest) = url.split_once("://")?;
        Some(format!("{scheme}://{}", rest.rsplit_once('@')?.1))
    };
    let urls = value.split_inclusive([' ', ',', '|']);
    let cleaned: String = urls.map(|url| bare(url).unwrap_or_else(|| url.to_owned())).collect();
    (cleaned != value && in_variable("URL", &cleaned).is_none()).then(|| cleaned.into())
}

/// The tokens that a clone or a CI job has left in the repository's own settings, which Git must be able to read.
fn repository_secrets(cwd: &Path) -> Vec<String> {
    let config = cwd.ancestors().find_map(|folder| std::fs::read_to_string(folder.join(".git/config")).ok());
    let mut secrets = Vec::new();
    for (key, value) in config.iter().flat_map(|config| config.lines()).filter_map(|line| line.split_once('=')) {
        match key.trim().to_ascii_lowercase().as_str() {
            "url" | "pushurl" if value.contains("://") => secrets.extend(in_variable("URL", value).unwrap_or_default()),
            "extraheader" => secrets.extend(value.split_whitespace().last().map(|it| it.trim_matches('"').to_owned())),
            _ => {}
        }
    }
    secrets.retain(|secret| is_distinctive(secret));
    secrets
}
