//! The parameters that clients send, and their translation into Rollbook's inputs and settings.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rollbook_runtime::config::{Key, parse_override};
use rollbook_runtime::conversation::{Answer, UserRequest};
use rollbook_runtime::{ApprovalPolicy, ApprovalRequest, Consent, Input, SandboxMode};
use rollbook_trace::event::Scope;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::accepted::refuse_unhonoured_key;
use super::rpc::{Capabilities, RpcError};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct InitializeParams {
    pub(super) client_info: ClientInfo,
    pub(super) capabilities: Option<Capabilities>,
}

#[derive(Deserialize)]
pub(super) struct ClientInfo {
    pub(super) name: String,
    pub(super) version: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ThreadParams {
    pub(super) thread_id: String,
}

/// The parameters of `thread/start` and `thread/fork`, besides [`Overrides`].
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CreateParams {
    pub(super) ephemeral: Option<bool>,
    last_turn_id: Option<String>,
    before_turn_id: Option<String>,
}

/// How much of its parent a fork keeps.
pub(super) enum Kept {
    All,
    ThroughTurn(String),
    BeforeTurn(String),
}

impl CreateParams {
    pub(super) fn kept(&self) -> Result<Kept, RpcError> {
        match (self.last_turn_id.clone(), self.before_turn_id.clone()) {
            (None, None) => Ok(Kept::All),
            (Some(turn), None) => Ok(Kept::ThroughTurn(turn)),
            (None, Some(turn)) => Ok(Kept::BeforeTurn(turn)),
            (Some(_), Some(_)) => Err(RpcError::params("beforeTurnId cannot be combined with lastTurnId")),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct InterruptParams {
    pub(super) turn_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SteerParams {
    pub(super) expected_turn_id: String,
}

/// The user's message in `turn/start` and `turn/steer`.
#[derive(Deserialize)]
pub(super) struct InputParams {
    input: Vec<Part>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum Part {
    Text { text: String },
    Image { url: String },
    LocalImage { path: PathBuf },
    Skill { name: String, path: String },
    Mention { name: String, path: String },
}

impl InputParams {
    /// Joins the text parts and attaches the images. An image's path is relative to `cwd`.
    pub(super) fn input(self, cwd: &std::path::Path) -> Result<Input, RpcError> {
        let texts = self.input.iter().filter_map(|part| match part {
            Part::Text { text } => Some(text.clone()),
            Part::Skill { name, path } => Some(format!("Use the skill {name} ({path}).")),
            Part::Mention { name, path } => Some(format!("{name} ({path})")),
            Part::Image { .. } | Part::LocalImage { .. } => None,
        });
        let texts: Vec<_> = texts.collect();
        if texts.len() == self.input.len() && texts.iter().all(|text| text.trim().is_empty()) {
            return Err(RpcError::params("input has no text and no image"));
        }
        let attach = |input: Input, part: &Part| match part {
            Part::Image { url } => input.image_url(url),
            Part::LocalImage { path } => input.image(cwd.join(path)),
            Part::Text { .. } | Part::Skill { .. } | Part::Mention { .. } => Ok(input),
        };
        let text = Input::from(texts.join("\n\n"));
        self.input.iter().try_fold(text, attach).map_err(|error| RpcError::params(error.to_string()))
    }
}

/// The settings that a request about a thread or a turn may carry.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Overrides {
    model: Option<String>,
    model_provider: Option<String>,
    cwd: Option<PathBuf>,
    approval_policy: Option<ApprovalPolicy>,
    approvals_reviewer: Option<String>,
    sandbox: Option<SandboxMode>,
    sandbox_policy: Option<SandboxPolicy>,
    permissions: Option<Profile>,
    collaboration_mode: Option<CollaborationMode>,
    config: Option<BTreeMap<String, Value>>,
    base_instructions: Option<String>,
    developer_instructions: Option<String>,
    effort: Option<String>,
    summary: Option<String>,
    output_schema: Option<Box<RawValue>>,
}

/// A member that is not known may restrict something, and so is refused.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
enum SandboxPolicy {
    ReadOnly {
        #[serde(rename = "networkAccess")]
        _network_access: Option<bool>,
    },
    WorkspaceWrite {
        writable_roots: Option<Vec<String>>,
        network_access: Option<bool>,
        exclude_slash_tmp: Option<bool>,
        exclude_tmpdir_env_var: Option<bool>,
    },
    DangerFullAccess {},
    /// The client has put the whole server in a sandbox of its own, which also decides about the network.
    ExternalSandbox {
        #[serde(rename = "networkAccess")]
        _network_access: Option<String>,
    },
}

/// Codex's built-in profiles of permissions. Rollbook has no others.
#[derive(Deserialize)]
enum Profile {
    #[serde(rename = ":read-only")]
    ReadOnly,
    #[serde(rename = ":workspace")]
    Workspace,
    #[serde(rename = ":danger-full-access")]
    DangerFullAccess,
}

/// Rollbook has only the default mode. Another, such as `plan`, would forbid changes.
#[derive(Deserialize)]
#[serde(tag = "mode", content = "settings", rename_all = "camelCase")]
enum CollaborationMode {
    Default { model: Option<String>, reasoning_effort: Option<String>, developer_instructions: Option<String> },
}

/// What a client has chosen for one thread, over the server's own configuration.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Choices {
    pub(super) cwd: Option<PathBuf>,
    /// The values in `config`, which are read as `-c` is. Tables are taken apart, so that a later request replaces
    /// only the values that it names, however it writes their keys.
    pub(super) config: BTreeMap<Key, toml::Value>,
    pub(super) keys: BTreeMap<&'static str, toml::Value>,
}

impl Choices {
    /// Applies `overrides` to a copy of these choices. An output schema lasts for one turn, and all the others stay.
    pub(super) fn with(&self, mut overrides: Overrides) -> Result<Self, RpcError> {
        if let Some(CollaborationMode::Default { model, reasoning_effort, developer_instructions }) =
            overrides.collaboration_mode.take()
        {
            overrides.model = model.or(overrides.model);
            overrides.effort = reasoning_effort.or(overrides.effort);
            overrides.developer_instructions = developer_instructions.or(overrides.developer_instructions);
        }
        let sandbox_policy = overrides.take_sandbox_policy()?;
        let mut keys = vec![
            ("model", json!(overrides.model)),
            ("model_provider", json!(overrides.model_provider)),
            ("approval_policy", json!(overrides.approval_policy)),
            ("approvals_reviewer", json!(overrides.approvals_reviewer)),
            ("sandbox_mode", json!(overrides.sandbox)),
            ("base_instructions", json!(overrides.base_instructions)),
            ("developer_instructions", json!(overrides.developer_instructions)),
            ("model_reasoning_effort", json!(overrides.effort)),
            ("model_reasoning_summary", json!(overrides.summary)),
            ("output_schema", json!(overrides.output_schema.as_deref().map(RawValue::get))),
        ];
        // A key in `config` must win over an earlier request's choice, and over the server's own flags.
        for (key, value) in keys.iter_mut().filter(|(_, value)| value.is_null()) {
            *value = overrides.config.as_ref().and_then(|config| config.get(*key)).cloned().unwrap_or_default();
        }
        keys.extend(sandbox_policy.map(SandboxPolicy::keys).unwrap_or_default());
        let toml = |key: &str, value: Value| {
            toml::Value::try_from(value).map_err(|error| RpcError::params(format!("{key} is no TOML value: {error}")))
        };
        let mut choices = self.clone();
        choices.keys.remove("output_schema");
        choices.cwd = overrides.cwd.or(choices.cwd);
        for (name, value) in overrides.config.into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            let values = parse_override(&format!("{name}={}", toml(&name, value)?));
            for (key, value) in values.map_err(|_| RpcError::params(format!("config: `{name}` is not a key")))? {
                refuse_unhonoured_key(&key, &value)?;
                choices.keys.remove(key.join(".").as_str());
                choices.config.insert(key, value);
            }
        }
        for (key, value) in keys.into_iter().filter(|(_, value)| !value.is_null()) {
            choices.keys.insert(key, toml(key, value)?);
        }
        Ok(choices)
    }

    /// The values of `config`, each as an argument of `-c`.
    pub(super) fn config_overrides(&self) -> impl Iterator<Item = String> {
        self.config.iter().map(|(key, value)| {
            let names: Vec<_> = key.iter().map(|name| json!(name).to_string()).collect();
            format!("{}={value}", names.join("."))
        })
    }
}

impl Overrides {
    /// The policy that the request gives as such, or by the name of a profile.
    fn take_sandbox_policy(&mut self) -> Result<Option<SandboxPolicy>, RpcError> {
        let in_config = self.config.as_mut().and_then(|config| config.remove("default_permissions"));
        let in_config = serde_json::from_value(in_config.unwrap_or_default());
        let in_config: Option<Profile> =
            in_config.map_err(|error| RpcError::params(format!("default_permissions: {error}")))?;
        let Some(profile) = self.permissions.take().or(in_config) else { return Ok(self.sandbox_policy.take()) };
        if self.sandbox.is_some() || self.sandbox_policy.is_some() {
            return Err(RpcError::params("permissions cannot be combined with sandbox or sandboxPolicy"));
        }
        Ok(Some(match profile {
            Profile::ReadOnly => SandboxPolicy::ReadOnly { _network_access: None },
            Profile::Workspace => SandboxPolicy::WorkspaceWrite {
                writable_roots: None,
                network_access: None,
                exclude_slash_tmp: None,
                exclude_tmpdir_env_var: None,
            },
            Profile::DangerFullAccess => SandboxPolicy::DangerFullAccess {},
        }))
    }
}

impl SandboxPolicy {
    fn keys(self) -> Vec<(&'static str, Value)> {
        let mode = |mode: SandboxMode| ("sandbox_mode", json!(mode));
        match self {
            Self::ReadOnly { .. } => vec![mode(SandboxMode::ReadOnly)],
            Self::DangerFullAccess {} | Self::ExternalSandbox { .. } => vec![mode(SandboxMode::DangerFullAccess)],
            Self::WorkspaceWrite { writable_roots, network_access, exclude_slash_tmp, exclude_tmpdir_env_var } => vec![
                mode(SandboxMode::WorkspaceWrite),
                ("sandbox_workspace_write.writable_roots", json!(writable_roots.unwrap_or_default())),
                ("sandbox_workspace_write.network_access", json!(network_access.unwrap_or_default())),
                ("sandbox_workspace_write.exclude_slash_tmp", json!(exclude_slash_tmp.unwrap_or_default())),
                ("sandbox_workspace_write.exclude_tmpdir_env_var", json!(exclude_tmpdir_env_var.unwrap_or_default())),
            ],
        }
    }
}

/// Reads a client's response as an answer to `asked`. Returns `None` if it is not understood.
pub(super) fn answer(asked: &UserRequest, result: &Value) -> Option<Answer> {
    match asked {
        UserRequest::Approval(request, _) => consent(request, result.get("decision")?).map(Answer::Consent),
        UserRequest::Question(question, _) => {
            let answers = result["answers"][&question.id]["answers"].as_array()?.iter().filter_map(Value::as_str);
            Some(answers.collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty()).map(Answer::Text)
        }
    }
}

fn consent(request: &ApprovalRequest, decision: &Value) -> Option<Consent> {
    Some(match decision.as_str() {
        Some("accept") => Consent::Approve(Scope::Once),
        Some("acceptForSession") => Consent::Approve(Scope::Session),
        Some("decline") => Consent::Deny(None),
        Some("cancel") => Consent::Abort,
        // Only the proposed rule can be saved, so an answer with any other rule is not understood.
        _ if decision["acceptWithExecpolicyAmendment"]["execpolicy_amendment"] == json!(request.rule.as_ref()?) => {
            Consent::Approve(Scope::Rule)
        }
        _ => return None,
    })
}
