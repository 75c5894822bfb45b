//! Running an agent again on one of its own sessions: headless, in a throwaway home, with Rollbook as its provider.
//!
//! A session may come from a stranger. So all that reaches the agent's arguments and settings from it is a
//! [`ModelName`], and prompts go to standard input. Approvals and the agent's own sandbox are off, since the caller's
//! sandbox confines it. The settings go where they beat those of the project, which come along in its copy.

use rollbook_core::{Payload, Session};

/// The size of the context that an agent is told its model has. No session records it, and this one is seldom reached.
pub(crate) const CONTEXT_TOKENS: u64 = 1_000_000;

/// Gives the text of one of a session's payloads.
pub type ReadText<'a> = &'a dyn Fn(&Payload) -> String;

/// One agent's `redrive.rs`.
pub struct Redriver {
    /// The npm package that installs it.
    pub package: &'static str,
    /// The name of its executable.
    pub program: &'static str,
    /// The folders below the home in which it keeps its state.
    pub state_folders: &'static [&'static str],
    /// The variables that move those folders elsewhere.
    pub folder_variables: &'static [&'static str],
    pub headless: fn(&Target<'_>) -> Headless,
    /// What its own sandbox kept the session's commands from doing.
    pub limits: fn(&Session, ReadText<'_>) -> Limits,
    /// The pattern of the result that it gives for a tool, a skill or a kind of sub-agent that it does not have.
    pub missing_tool: &'static str,
    /// The tools that need a person or the network.
    pub unrepeatable_tools: &'static [&'static str],
    /// The tools that list other tools, which the user's own settings add to.
    pub listing_tools: &'static [&'static str],
    /// The tools that search files, and give what they find in the order of its times or of their own threads.
    pub unordered_tools: &'static [&'static str],
    /// Whether its files have only a part of what the model was told of a failed call.
    pub shortens_errors: bool,
    /// The words with which it starts to quote the files that a prompt mentions, if its sessions hold that as the prompt's.
    pub mentioned_files: Option<&'static str>,
    /// How it quotes an instruction file, if its sessions record that.
    pub instruction_file: Option<Quotation>,
}

impl Redriver {
    pub(crate) const fn new(
        package: &'static str,
        program: &'static str,
        missing_tool: &'static str,
        headless: fn(&Target<'_>) -> Headless,
    ) -> Self {
        Self {
            package,
            program,
            state_folders: &[],
            folder_variables: &[],
            headless,
            limits: |_, _| Limits::default(),
            missing_tool,
            unrepeatable_tools: &[],
            listing_tools: &[],
            unordered_tools: &[],
            shortens_errors: false,
            mentioned_files: None,
            instruction_file: None,
        }
    }
}

/// The patterns of the words before and after a file's text. A group in `start` holds the file's path.
pub struct Quotation {
    pub start: &'static str,
    pub end: &'static str,
    /// How the message starts that would quote them, if sessions hold that although they lack the system prompt.
    pub message: Option<&'static str>,
    /// Whether the words that `start` matched show, in this version of the agent, that a file with no path is the project's.
    pub is_projects: fn(opening: &str, version: &str) -> bool,
}

impl Quotation {
    pub(crate) const NONE: Self = Self { start: "", end: "", message: None, is_projects: |_, _| false };
}

/// A model's name that can be neither an option, nor a path, nor an expression in a file of settings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ModelName(String);

impl ModelName {
    pub fn new(name: &str) -> Option<Self> {
        let is_plain = name.starts_with(|it: char| it.is_ascii_alphanumeric())
            && name.len() <= 200
            && !name.contains("..")
            && name.chars().all(|it| it.is_ascii_alphanumeric() || "._-:/@[]".contains(it));
        is_plain.then(|| Self(name.into()))
    }
}

/// What an agent is set up for.
pub struct Target<'a> {
    /// The scheme, host and port at which it reaches Rollbook.
    pub origin: &'a str,
    /// Its home, as it sees it.
    pub home: &'a str,
    /// The session's model. Agents choose their tools by it.
    pub model: Option<&'a ModelName>,
    /// Whether the session has calls to tools that take raw text, which only the Responses API can carry.
    pub has_raw_calls: bool,
    pub limits: &'a Limits,
}

impl Target<'_> {
    pub(crate) fn model(&self) -> Option<&str> {
        self.model.map(|model| model.0.as_str())
    }

    /// The model, for an agent that has no default behind another provider.
    pub(crate) fn model_or_any(&self) -> &str {
        self.model().unwrap_or("recorded-model")
    }

    pub(crate) fn base_url(&self) -> String {
        format!("{}/v1", self.origin)
    }
}

/// How to run one turn, whose prompt is the standard input.
#[derive(Debug, Default)]
pub struct Headless {
    /// The arguments for the first turn.
    pub first: Vec<String>,
    /// The arguments for a turn that goes on with the latest session.
    pub later: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// Each file of settings below the home, with its content.
    pub files: Vec<(&'static str, String)>,
}

impl Headless {
    /// A later turn has the same `arguments` as the first, followed by those that `resume`.
    pub(crate) fn new(arguments: &[&str], resume: &[&str]) -> Self {
        let first: Vec<_> = arguments.iter().map(|word| (*word).to_owned()).collect();
        let later = first.iter().cloned().chain(resume.iter().map(|word| (*word).to_owned())).collect();
        Self { first, later, ..Self::default() }
    }

    pub(crate) fn with_arguments(mut self, words: impl IntoIterator<Item = String>) -> Self {
        for word in words {
            self.first.push(word.clone());
            self.later.push(word);
        }
        self
    }

    pub(crate) fn with_variables(mut self, variables: &[(&str, &str)]) -> Self {
        self.variables.extend(variables.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
        self
    }

    pub(crate) fn with_file(mut self, path: &'static str, settings: &serde_json::Value) -> Self {
        self.files.push((path, settings.to_string()));
        self
    }
}

/// What is withheld from an agent, so that its commands fail where they did. None of it widens the caller's sandbox.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub writable: Writable,
    /// The folders at the top of the project that are read-only.
    pub protected: &'static [&'static str],
    /// The arguments with which a call asked to leave the agent's sandbox. They are taken out, since it has none now.
    pub dropped_arguments: &'static [&'static str],
    /// Whether a person may have approved what the agent refuses when it cannot ask.
    pub had_approvals: bool,
    /// Whether commands had no terminal, where the agent can give them one. Their output is laid out differently then.
    pub had_no_terminal: bool,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Writable {
    Nothing,
    Project,
    #[default]
    ProjectAndHome,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headless(agent: &str) -> Headless {
        let redriver = crate::Agent::by_name(agent).unwrap().redriver.as_ref().unwrap();
        let limits = &Limits::default();
        (redriver.headless)(&Target { origin: "ORIGIN", home: "/h", model: None, has_raw_calls: false, limits })
    }

    #[test]
    fn gemini_is_set_up_without_the_system_settings_that_only_root_can_give() {
        let Headless { files, variables, .. } = headless("gemini");
        assert!(files.iter().any(|(path, text)| *path == ".gemini/settings.json" && text.contains("gemini-api-key")));
        assert!(variables.contains(&("GOOGLE_VERTEX_BASE_URL".into(), "ORIGIN".into())));
    }

    #[test]
    fn no_project_can_choose_a_cloud_for_claude_code() {
        let arguments = headless("claude-code").first.join(" ");
        for cloud in ["BEDROCK", "MANTLE", "ANTHROPIC_AWS"] {
            assert!(arguments.contains(&format!(r#""CLAUDE_CODE_USE_{cloud}":"""#)), "{arguments}");
        }
    }

    #[test]
    fn only_a_plain_name_is_taken_for_a_model() {
        for name in ["gpt-5.5", "claude-opus-4-6[1m]", "qwen/qwen3:30b", "claude@20250514"] {
            assert!(ModelName::new(name).is_some(), "{name}");
        }
        for name in ["", "--settings=x", "/etc/passwd", "a/../b", "{file:x}", "!sh", "$HOME", "m\"\nx=1", "<synthetic>"]
        {
            assert_eq!(ModelName::new(name), None, "{name}");
        }
    }
}
