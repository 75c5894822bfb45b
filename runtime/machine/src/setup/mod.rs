//! Everything that shapes a thread's requests and verdicts. It is one event, so replay needs nothing else.

mod roles;

use std::collections::BTreeMap;
use std::path::PathBuf;

use rollbook_core::event::{self, HookPoint};
use rollbook_core::wire::{Prompt, ToolSpec};
use rollbook_core::{Payload, Seq, ToolCall, build};
use serde::{Deserialize, Serialize};

use crate::instructions::Found;
use crate::payload::bytes;
use crate::role::Delegate;
use crate::tool::{self, ToolEntry, name};
use crate::{Backend, Behaviour, Confinement, Hook, Role, Rules, SandboxMode, Settings, mcp};

/// What a thread runs under: its settings, what was found around it, and this build's prompts and tools.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Setup {
    /// The user's settings.
    pub settings: Settings,
    /// What was found on the machine.
    pub surroundings: Surroundings,
    /// The rules for commands.
    pub rules: Rules,
    /// The hooks, in the order in which they run.
    #[serde(default)]
    pub hooks: Vec<Hook>,
    /// The kinds of sub-agent, by name.
    #[serde(default)]
    pub roles: BTreeMap<String, Role>,
    #[serde(default)]
    pub(crate) delegate: Option<Delegate>,
    /// The instruction files and skills that were found.
    pub found: Found,
    pub(crate) prompts: Prompts,
    /// Every tool, also those that the settings leave out, so that replay can try other settings.
    pub tools: Vec<ToolEntry>,
    /// The machine fills this in from the start, resume or fork before these settings.
    #[serde(skip)]
    pub(crate) behaviour: Behaviour,
}

/// What a start or resume found on its machine.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Surroundings {
    /// The working folder, with links resolved.
    pub cwd: PathBuf,
    /// The shell that runs commands.
    pub shell: String,
    /// The local date.
    pub date: String,
    /// The operating system.
    pub os: String,
    /// `$TMPDIR`.
    pub tmpdir: Option<PathBuf>,
    /// Rollbook's settings and store, which no sandboxed call may write to.
    pub protected: Vec<PathBuf>,
    /// The homes of credentials inside the working folder. No decision depends on them, so they are not recorded.
    #[serde(skip)]
    pub unreadable: Vec<PathBuf>,
    /// What enforces the sandbox.
    pub backend: Option<Backend>,
    /// Whether there is someone to put a question to.
    pub attended: bool,
    /// A short hash of the provider's host, which tells two providers of one name apart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_host: Option<String>,
    /// The events up to this one were imported, so the approvals among them grant nothing beyond their own call.
    pub imported_until: Option<Seq>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Prompts {
    pub(crate) base: String,
    pub(crate) compact: String,
    pub(crate) delegate: String,
    pub(crate) review: String,
}

impl Prompts {
    fn latest() -> Self {
        Self {
            base: include_str!("../prompts/base.md").into(),
            compact: include_str!("../prompts/compact.md").into(),
            delegate: include_str!("../prompts/delegate.md").into(),
            review: include_str!("../prompts/review.md").into(),
        }
    }
}

impl Setup {
    /// A setup with this build's prompts and built-in tools, and no rules or instruction files.
    pub fn new(settings: Settings, surroundings: Surroundings) -> Self {
        Self {
            settings,
            surroundings,
            rules: Rules::default(),
            hooks: Vec::new(),
            roles: BTreeMap::new(),
            delegate: None,
            found: Found::default(),
            prompts: Prompts::latest(),
            tools: tool::built_in(),
            behaviour: Behaviour::default(),
        }
    }

    /// Reads the settings of a `Configured` event whose payloads are loaded.
    ///
    /// # Errors
    /// If Rollbook's runtime did not write them.
    pub fn from_event(settings: &event::Settings) -> Result<Self, String> {
        serde_json::from_slice(settings.options.as_ref().map_or(&[], bytes))
            .map_err(|error| format!("its settings cannot be read: {error}"))
    }

    /// The settings of a `Configured` event.
    ///
    /// # Errors
    /// If a path in the setup is not UTF-8.
    pub fn to_event(&self) -> Result<event::Settings, serde_json::Error> {
        Ok(build!(event::Settings {
            model: Some(self.settings.model.clone()),
            provider: self.settings.provider_name(),
            cwd: Some(self.surroundings.cwd.to_string_lossy().into_owned()),
            context_window: self.settings.model_context_window,
            instructions: Some(self.instructions().into()),
            tools: Some(Payload::new(serde_json::to_vec(&self.specs())?)),
            options: Some(Payload::new(serde_json::to_vec(self)?)),
            ..event::Settings::default()
        }))
    }

    /// Takes this build's prompts and built-in tools in place of the recorded ones.
    pub fn use_latest(&mut self) {
        self.prompts = Prompts::latest();
        self.tools = tool::built_in().into_iter().chain(self.tools.drain(..).filter(|entry| entry.custom)).collect();
    }

    pub(crate) fn instructions(&self) -> &str {
        self.settings.base_instructions.as_deref().unwrap_or(&self.prompts.base)
    }

    /// The tools that the model is told of.
    pub(crate) fn offered(&self) -> impl Iterator<Item = &ToolEntry> {
        let Settings { tools, features, model_takes_images, .. } = &self.settings;
        self.tools.iter().filter(move |entry| match entry.spec.name.as_str() {
            name::EXEC | name::WAIT => features.code_mode,
            name::UPDATE_PLAN => tools.update_plan.enabled,
            name::VIEW_IMAGE => tools.view_image.enabled && *model_takes_images,
            name::REQUEST_USER_INPUT => tools.request_user_input.enabled && self.surroundings.attended,
            tool if !entry.custom && name::is_delegation(tool) => self.may_delegate(),
            _ => true,
        })
    }

    pub(crate) fn may_delegate(&self) -> bool {
        let Settings { features, agents, .. } = &self.settings;
        features.multi_agent && agents.max_threads > 0 && self.depth() < agents.max_depth
    }

    /// The hooks at `point`. A sub-agent skips those that surround the user's turn, and gets all others.
    pub(crate) fn hooks_at(&self, point: HookPoint) -> impl Iterator<Item = &Hook> {
        let of_user = matches!(point, HookPoint::SessionStart | HookPoint::UserPromptSubmit | HookPoint::Stop);
        self.hooks.iter().filter(move |hook| hook.point == point && !(of_user && self.delegate.is_some()))
    }

    /// The tool that `call` names. A name in an MCP namespace never means a built-in tool.
    pub(crate) fn tool_for(&self, call: &ToolCall) -> Option<&ToolEntry> {
        let in_server = call.namespace.as_deref().and_then(mcp::server_in).is_some();
        self.offered().find(|entry| match &entry.mcp {
            Some(tool) => tool.is_named_by(call) || entry.spec.name == call.name,
            None => !in_server && entry.spec.name == call.name,
        })
    }

    fn specs(&self) -> Vec<ToolSpec> {
        self.offered().map(|entry| entry.spec.clone()).collect()
    }

    /// What goes before and after the conversation. A summary's request keeps the tools, and so the cached prefix.
    pub(crate) fn envelope(&self, session: &str, summarising: bool) -> (Payload, Payload) {
        let settings = &self.settings;
        settings.wire_api.envelope(&Prompt {
            model: &settings.model,
            instructions: self.instructions(),
            tools: &self.specs(),
            reasoning_effort: settings.model_reasoning_effort.as_deref(),
            reasoning_summary: settings.model_reasoning_summary.as_deref(),
            max_output_tokens: settings.model_max_output_tokens,
            output_schema: settings.output_schema.as_deref().filter(|_| !summarising),
            cache_key: session,
            custom_tools: settings.custom_tools,
            max_completion_tokens: settings.use_max_completion_tokens,
            revision: self.behaviour.revision(),
        })
    }

    /// What the sandbox allows; `None` if there is no sandbox.
    pub(crate) fn confinement(&self) -> Option<Confinement> {
        let Surroundings { cwd, tmpdir, protected, backend, .. } = &self.surroundings;
        let details = &self.settings.sandbox_workspace_write;
        let mut confinement = Confinement { backend: *backend, protected: protected.clone(), ..Confinement::default() };
        match self.settings.sandbox_mode {
            SandboxMode::DangerFullAccess => return None,
            SandboxMode::ReadOnly => {}
            SandboxMode::WorkspaceWrite => {
                confinement.network = details.network_access;
                confinement.writable.push(cwd.clone());
                confinement.writable.extend(details.writable_roots.iter().map(|root| crate::path::resolve(cwd, root)));
                confinement.writable.extend((!details.exclude_slash_tmp).then(|| "/tmp".into()));
                confinement.writable.extend(tmpdir.clone().filter(|_| !details.exclude_tmpdir_env_var));
            }
        }
        Some(confinement)
    }
}
