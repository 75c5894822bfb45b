//! Codex's provider, which its settings name. It reads no base URL from the environment.

use std::ffi::OsString;
use std::path::PathBuf;

use super::vendors::variable;

/// What Codex is told of its provider.
pub(in crate::command) struct CodexProvider {
    /// Whether it is to be taken for OpenAI, which alone is asked to compact.
    pub(in crate::command) is_openai: bool,
    /// More keys of the provider's table, each after a comma.
    pub(in crate::command) more: String,
    /// Other settings.
    pub(in crate::command) settings: &'static [&'static str],
}

impl CodexProvider {
    /// Adds the settings that lead to `origin` to the `words` of a Codex command.
    pub(super) fn add_to(&self, words: &mut Vec<OsString>, origin: &str) {
        let name = if self.is_openai { "OpenAI" } else { "rollbook" };
        let table = format!(r#"{{name="{name}",base_url="{origin}/v1",wire_api="responses"{}}}"#, self.more);
        let table = format!("model_providers.rollbook={table}");
        let settings = [r#"model_provider="rollbook""#, &table].into_iter().chain(self.settings.iter().copied());
        let at = after_last_setting(words);
        words.splice(at..at, settings.flat_map(|setting| ["-c", setting]).map(OsString::from));
    }
}

fn options(words: &[OsString]) -> impl Iterator<Item = &str> {
    words.iter().map(|word| word.to_str().unwrap_or_default()).take_while(|word| *word != "--")
}

/// Where settings go among Codex's arguments. Those after a subcommand replace all those before it.
fn after_last_setting(words: &[OsString]) -> usize {
    let ends = options(words).enumerate().filter_map(|(at, word)| match word {
        "-c" | "--config" => Some(at + 2),
        _ => (word.starts_with("--config=") || (word.starts_with("-c") && word.contains('='))).then_some(at + 1),
    });
    ends.last().unwrap_or(1).min(words.len())
}

/// The provider that Codex would call if it were left alone.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::command) enum OwnProvider {
    /// Its settings name none.
    Default,
    Named {
        base_url: String,
        key_variable: Option<String>,
    },
    /// A profile or an argument chooses it, or the settings cannot be read.
    Unknown,
}

impl OwnProvider {
    pub(in crate::command) fn of(words: &[OsString]) -> Self {
        let home = variable("CODEX_HOME").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".codex")));
        let text = home.and_then(|home| std::fs::read_to_string(home.join("config.toml")).ok());
        Self::from_settings(&text.unwrap_or_default(), words)
    }

    fn from_settings(text: &str, words: &[OsString]) -> Self {
        let chooses = |word: &str| {
            let setting = word.trim_start_matches("--config=").trim_start_matches("-c");
            ["-p", "--oss"].contains(&word)
                || word.starts_with("--profile")
                || ["model_provider", "openai_base_url", "profile="].iter().any(|key| setting.starts_with(key))
        };
        let Some(settings) = text.parse::<toml::Table>().ok().filter(|_| !options(words).any(chooses)) else {
            return Self::Unknown;
        };
        let profile = settings.get("profile").and_then(|name| settings.get("profiles")?.get(name.as_str()?));
        let setting = |key: &str| profile.and_then(|profile| profile.get(key)).or(settings.get(key))?.as_str();
        let id = setting("model_provider").unwrap_or("openai");
        let entry = |key: &str| settings.get("model_providers")?.get(id)?.get(key)?.as_str();
        match (entry("base_url"), id, setting("openai_base_url")) {
            (Some(url), ..) => Self::Named { base_url: url.into(), key_variable: entry("env_key").map(Into::into) },
            (None, "openai", Some(url)) => {
                Self::Named { base_url: url.into(), key_variable: Some("OPENAI_API_KEY".into()) }
            }
            (None, "openai", None) => Self::Default,
            (None, ..) => Self::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_provider_is_the_one_that_the_settings_name_or_else_is_not_guessed() {
        let provider = |text, words: &[&str]| {
            OwnProvider::from_settings(text, &words.iter().map(OsString::from).collect::<Vec<_>>())
        };
        let table = "model_providers.work = { base_url = 'http://127.0.0.1:1/v1', env_key = 'WORK_KEY' }\n";
        let work =
            OwnProvider::Named { base_url: "http://127.0.0.1:1/v1".into(), key_variable: Some("WORK_KEY".into()) };
        let chosen = format!("{table}model_provider = 'work'");
        let by_profile = format!("{table}profile = 'a'\nprofiles.a.model_provider = 'work'");
        assert_eq!(provider(table, &["codex", "exec", "Go."]), OwnProvider::Default);
        assert_eq!(provider(&chosen, &["codex"]), work);
        assert_eq!(provider(&by_profile, &["codex"]), work);
        assert_eq!(provider(table, &["codex", "-c", "model_provider=work"]), OwnProvider::Unknown);
        assert_eq!(provider("model_provider = 'ollama'", &["codex"]), OwnProvider::Unknown);
    }
}
