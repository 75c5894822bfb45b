//! The settings that shape a session. They have the names of `config.toml`'s keys, and are recorded in the log.

use std::path::PathBuf;

use rollbook_core::wire::Wire;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::schema::OutputSchema;
use crate::{SettingError, spelling};

const REQUEST_MAX_RETRIES: u32 = 4;
/// The pauses before this many attempts add up to about eight minutes.
const OVERLOAD_MAX_RETRIES: u32 = 15;

/// How a thread runs. It holds no endpoint and no secret: those belong to its `Provider`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Settings {
    /// The model's name. No feature is inferred from it.
    pub model: String,
    /// The provider's name, for the record.
    pub model_provider: String,
    /// The provider's API.
    pub wire_api: Wire,
    /// How hard the model should think, in the provider's words.
    pub model_reasoning_effort: Option<String>,
    /// What summary of its reasoning the model should send, in the provider's words.
    pub model_reasoning_summary: Option<String>,
    /// The most tokens that one answer may have.
    pub model_max_output_tokens: Option<u64>,
    /// How many tokens the model takes. The context is compacted at 90% of it.
    pub model_context_window: Option<u64>,
    /// A lower size at which to compact.
    pub model_auto_compact_token_limit: Option<u64>,
    /// Whether the model takes images. If not, a note stands in for each.
    pub model_takes_images: bool,
    /// Whether the provider compacts the context itself, into an opaque item. For the Responses API only.
    pub remote_compaction: bool,
    /// Whether the provider takes custom tools, whose input is raw text. If not, `apply_patch` and `exec` are offered
    /// as functions. For the Responses API only.
    pub custom_tools: bool,
    /// Whether the limit on an answer is sent as `max_completion_tokens`, and not as `max_tokens`. For Chat
    /// Completions only.
    pub use_max_completion_tokens: bool,
    /// Whether the provider cuts a long request without an error, so that its count of tokens must be checked.
    pub cuts_long_requests: bool,
    /// Whether the provider refuses a call without a thought signature, so that one that has none gets a placeholder.
    /// For Chat Completions only.
    pub needs_thought_signatures: bool,
    /// Whether the provider refuses an answer without `reasoning_content`, so that one that has none gets a blank one.
    /// For Chat Completions only.
    pub needs_reasoning_content: bool,
    /// What to ask for a summary with, in place of the built-in prompt.
    pub compact_prompt: Option<String>,
    /// How many tokens of the user's earlier messages a compaction keeps word for word.
    pub compact_user_token_budget: u64,
    /// How often to repeat a request that got no answer, or an HTTP error that may pass.
    pub request_max_retries: u32,
    /// How often to repeat a request whose stream broke.
    pub stream_max_retries: u32,
    /// How often to repeat a request that an overloaded provider turned away. The pauses grow to a minute each.
    /// By default it is 15, unless `request_max_retries` was lowered, or raised above that.
    pub overload_max_retries: Option<u32>,
    /// How long a provider may be silent.
    pub stream_idle_timeout_ms: u64,
    /// The most model requests that one turn may complete.
    pub max_turn_steps: Option<u64>,
    /// The tokens, in and out, after which a turn makes no further request.
    pub max_turn_tokens: Option<u64>,
    /// How many tokens of one tool's output the model sees. The log keeps more.
    pub tool_output_token_limit: u64,
    /// A JSON Schema, as text, that the provider is asked to hold the final answer to.
    pub output_schema: Option<String>,
    /// A system prompt in place of the built-in one.
    pub base_instructions: Option<String>,
    /// More instructions, sent as a developer message.
    pub developer_instructions: Option<String>,
    /// What commands and patches may touch.
    pub sandbox_mode: SandboxMode,
    /// The details of `workspace-write`.
    pub sandbox_workspace_write: WorkspaceWrite,
    /// Which credentials sandboxed calls may use, and which further paths they may not read.
    pub credentials: Credentials,
    /// Whether Landlock may stand in where no namespace can be made.
    pub sandbox_fallback: bool,
    /// When to ask a person.
    pub approval_policy: ApprovalPolicy,
    /// Who answers approval requests.
    pub approvals_reviewer: Reviewer,
    /// The details of [`Reviewer::AutoReview`].
    pub auto_review: AutoReview,
    /// The limits on sub-agents.
    pub agents: AgentLimits,
    /// Which of the optional built-in tools are offered.
    pub tools: ToolSettings,
    /// Which features are on.
    pub features: Features,
    /// How many bytes of AGENTS.md files are sent.
    pub project_doc_max_bytes: u64,
    /// File names to try in a folder that has no AGENTS.md.
    pub project_doc_fallback_filenames: Vec<String>,
    /// The names that mark a project's root folder.
    pub project_root_markers: Vec<String>,
    /// How many bytes the list of skills may have.
    pub skills_max_bytes: u64,
    /// How many bytes an outline of the project's files may have. With 0 none is sent.
    pub outline_max_bytes: u64,
    /// What is recorded of the working folder's files.
    pub snapshots: Snapshots,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            model: String::new(),
            model_provider: String::new(),
            wire_api: Wire::Responses,
            model_reasoning_effort: None,
            model_reasoning_summary: None,
            model_max_output_tokens: None,
            model_context_window: None,
            model_auto_compact_token_limit: None,
            model_takes_images: true,
            remote_compaction: false,
            custom_tools: false,
            use_max_completion_tokens: false,
            cuts_long_requests: false,
            needs_thought_signatures: false,
            needs_reasoning_content: false,
            compact_prompt: None,
            compact_user_token_budget: 20_000,
            request_max_retries: REQUEST_MAX_RETRIES,
            stream_max_retries: 5,
            overload_max_retries: None,
            stream_idle_timeout_ms: 300_000,
            max_turn_steps: None,
            max_turn_tokens: None,
            tool_output_token_limit: 10_000,
            output_schema: None,
            base_instructions: None,
            developer_instructions: None,
            sandbox_mode: SandboxMode::WorkspaceWrite,
            sandbox_workspace_write: WorkspaceWrite::default(),
            credentials: Credentials::default(),
            sandbox_fallback: true,
            approval_policy: ApprovalPolicy::OnRequest,
            approvals_reviewer: Reviewer::User,
            auto_review: AutoReview::default(),
            agents: AgentLimits::default(),
            tools: ToolSettings::default(),
            features: Features::default(),
            project_doc_max_bytes: 32 << 10,
            project_doc_fallback_filenames: Vec::new(),
            project_root_markers: vec![".git".into()],
            skills_max_bytes: 8_000,
            outline_max_bytes: 0,
            snapshots: Snapshots::default(),
        }
    }
}

/// What commands and patches may touch, the narrowest first. In a sandbox they may read all but credentials.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SandboxMode {
    /// No writing and no network.
    ReadOnly,
    /// Writing in the working folder and the temporary folders.
    WorkspaceWrite,
    /// No sandbox.
    DangerFullAccess,
}

/// The details of [`SandboxMode::WorkspaceWrite`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct WorkspaceWrite {
    /// More folders that may be written to.
    pub writable_roots: Vec<PathBuf>,
    /// Whether commands may use the network.
    pub network_access: bool,
    /// Whether `/tmp` is left out.
    pub exclude_slash_tmp: bool,
    /// Whether `$TMPDIR` is left out.
    pub exclude_tmpdir_env_var: bool,
}

/// When to ask a person. This is apart from what the sandbox allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ApprovalPolicy {
    /// Before everything that is not known to only read.
    Untrusted,
    /// When a call is destructive, a rule says so, or the call wants more than the sandbox gives.
    #[serde(alias = "on-failure")]
    OnRequest,
    /// Never: what would need approval is refused.
    Never,
}

/// Who answers the approval requests that no hook does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reviewer {
    /// The agent's `Approver`.
    User,
    /// A model. If it fails, the request is denied.
    AutoReview,
}

/// The details of [`Reviewer::AutoReview`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AutoReview {
    /// Its model, on the session's provider. By default, that of the thread which asks.
    pub model: Option<String>,
    /// What the user wants allowed and denied, in words.
    pub policy: Option<String>,
}

/// The limits on sub-agents.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AgentLimits {
    /// How many may be open at once in a session. One that has finished counts until it is closed.
    pub max_threads: u32,
    /// How deep they may nest. With 1, a sub-agent has none of its own.
    pub max_depth: u32,
}

impl Default for AgentLimits {
    fn default() -> Self {
        Self { max_threads: 6, max_depth: 1 }
    }
}

/// Which of the optional built-in tools are offered.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ToolSettings {
    /// `update_plan`.
    pub update_plan: Switch,
    /// `view_image`, if the model takes images.
    pub view_image: Switch,
    /// `request_user_input`, if there is someone to ask.
    pub request_user_input: Switch,
}

/// Features that can be switched on or off.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Features {
    /// Offers `exec` and `wait`, with which the model runs JavaScript that calls the other tools.
    pub code_mode: bool,
    /// Offers the tools for sub-agents, which the model is told to use only when the user asks. It is on by default.
    pub multi_agent: bool,
    /// Gives each session the `Memory` of earlier ones.
    pub memories: bool,
}

impl Default for Features {
    fn default() -> Self {
        Self { code_mode: false, multi_agent: true, memories: false }
    }
}

/// Whether a tool is offered. By default it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Switch {
    /// Whether the tool is offered.
    pub enabled: bool,
}

impl Default for Switch {
    fn default() -> Self {
        Self { enabled: true }
    }
}

/// Whether the working folder's files are recorded, and how many of them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Snapshots {
    /// Whether snapshots are taken.
    pub enabled: bool,
    /// Of a larger file only the name, size and mode are kept.
    pub max_file_bytes: u64,
    /// How much new content one snapshot may keep.
    pub max_bytes: u64,
    /// How many files and folders a snapshot tracks.
    pub max_files: u64,
    /// How much may be copied of the files that snapshots leave out. The rest are read-only until a change is approved.
    pub max_private_bytes: u64,
    /// How many such files may be copied. Folders count too.
    pub max_private_files: u64,
}

impl Default for Snapshots {
    fn default() -> Self {
        Self {
            enabled: true,
            max_file_bytes: 8 << 20,
            max_bytes: 256 << 20,
            max_files: 50_000,
            max_private_bytes: 256 << 20,
            max_private_files: 5_000,
        }
    }
}

/// Exceptions and additions to the credentials that sandboxed calls cannot read. A path may start with `~`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Credentials {
    /// Files and folders that sandboxed calls may read, and Unix sockets that they may connect to.
    pub readable_paths: Vec<PathBuf>,
    /// Further files and folders that sandboxed calls may not read.
    pub unreadable_paths: Vec<PathBuf>,
    /// The names of credential variables that sandboxed calls are given.
    pub pass_variables: Vec<String>,
}

impl Settings {
    /// The defaults, with this model.
    pub fn for_model(model: impl Into<String>) -> Self {
        Self { model: model.into(), ..Self::default() }
    }

    /// Each dotted key with its value, which is null where it is not set.
    pub fn entries(&self) -> Vec<(String, Value)> {
        fn flatten(key: String, value: Value, entries: &mut Vec<(String, Value)>) {
            let Value::Object(members) = value else { return entries.push((key, value)) };
            for (name, value) in members {
                flatten(if key.is_empty() { name } else { format!("{key}.{name}") }, value, entries);
            }
        }
        let mut entries = Vec::new();
        flatten(String::new(), serde_json::to_value(self).unwrap_or_default(), &mut entries);
        entries.sort_by(|(a, _), (b, _)| a.cmp(b));
        entries
    }

    /// Sets the value of a dotted key, such as `sandbox_workspace_write.network_access`. For a table, it sets
    /// the members that `value` has, and leaves the others.
    ///
    /// # Errors
    /// If there is no such key, or the value does not fit it. Nothing is changed then.
    pub fn set(&mut self, key: &str, value: Value) -> Result<(), SettingError> {
        let refuse = |problem: String| SettingError { key: key.to_owned(), problem };
        let mut all = serde_json::to_value(&*self).map_err(|error| refuse(error.to_string()))?;
        let Some(slot) = all.pointer_mut(&format!("/{}", key.replace('.', "/"))) else {
            let keys = self.entries().into_iter().map(|(key, _)| key);
            let nearest = spelling::nearest(key, keys).unwrap_or_default();
            return Err(refuse(format!("does not exist; the nearest that does is `{nearest}`")));
        };
        if let (Value::Object(_), Value::Object(members)) = (&*slot, &value) {
            let mut changed = self.clone();
            members.iter().try_for_each(|(name, value)| changed.set(&format!("{key}.{name}"), value.clone()))?;
            *self = changed;
            return Ok(());
        }
        let shown = value.to_string();
        *slot = value;
        *self = serde_json::from_value(all).map_err(|error| {
            let cause = error.to_string().replace("u64", "a whole number").replace("u32", "a whole number");
            refuse(format!("cannot be {shown}: {cause}"))
        })?;
        Ok(())
    }

    pub fn validate(&self) -> Result<(), SettingError> {
        let refuse = |key: &str, problem: &str| Err(SettingError { key: key.into(), problem: problem.into() });
        match self {
            _ if self.model.trim().is_empty() => refuse("model", "is not set"),
            _ if self.wire_api == Wire::Gemini => refuse(
                "wire_api",
                "cannot be \"gemini\", which only `record` and `serve` speak; for Gemini's models use \"chat\" with the \
                 base_url https://generativelanguage.googleapis.com/v1beta/openai",
            ),
            _ if self.remote_compaction && self.wire_api != Wire::Responses => {
                refuse("remote_compaction", "needs `wire_api = \"responses\"`")
            }
            _ if let Some(Err(problem)) = self.output_schema.as_deref().map(OutputSchema::new) => {
                refuse("output_schema", &problem)
            }
            _ if self.stream_idle_timeout_ms == 0 => refuse("stream_idle_timeout_ms", "must be more than 0"),
            _ => Ok(()),
        }
    }

    /// The provider's name, unless it is empty.
    pub(crate) fn provider_name(&self) -> Option<String> {
        Some(self.model_provider.clone()).filter(|name| !name.is_empty())
    }

    /// How many tokens of one output the model sees. One that filled the window would be compacted away unread.
    pub(crate) fn output_limit(&self) -> u64 {
        self.tool_output_token_limit.min(self.compaction_limit().map_or(u64::MAX, |limit| limit / 4))
    }

    /// How often an overloaded provider is tried again. Whoever has lowered the usual limit expects no minutes of waiting.
    pub(crate) fn overload_retries(&self) -> u32 {
        let usual = self.request_max_retries;
        self.overload_max_retries.unwrap_or(if usual < REQUEST_MAX_RETRIES {
            usual
        } else {
            usual.max(OVERLOAD_MAX_RETRIES)
        })
    }

    /// The size in tokens at which the context is compacted.
    pub fn compaction_limit(&self) -> Option<u64> {
        let of_window = self.model_context_window.map(|window| window / 10 * 9);
        of_window.into_iter().chain(self.model_auto_compact_token_limit).min()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Settings;

    #[test]
    fn setting_a_table_keeps_its_other_members_and_refuses_a_misspelt_one() {
        let mut settings = Settings::default();
        settings.set("sandbox_workspace_write.exclude_slash_tmp", json!(true)).unwrap();
        settings.set("sandbox_workspace_write", json!({"network_access": true})).unwrap();
        assert!(settings.sandbox_workspace_write.exclude_slash_tmp && settings.sandbox_workspace_write.network_access);

        let before = settings.clone();
        let error = settings.set("features", json!({"code_mode": true, "memorys": true})).unwrap_err();
        assert!(error.to_string().contains("`features.memories`"), "{error}");
        assert_eq!(settings, before);
    }
}
