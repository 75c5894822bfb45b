//! The agent that the phases of the memory run as.

use std::path::Path;

use rollbook_machine::Setup;
use rollbook_trace::Store;

use super::Agent;
use crate::{ApprovalPolicy, SandboxMode, Settings};

/// A phase fails if one of its turns needs more requests than this.
const MAX_STEPS: u64 = 12;

impl Agent {
    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// An agent with this one's model, store and keys, and nothing else of it. It may write only in `folder`.
    pub(crate) fn for_memory(&self, folder: &Path, instructions: &str, tools: &'static [&'static str]) -> Self {
        let mut settings = self.settings.clone();
        settings.base_instructions = Some(instructions.to_owned());
        settings.developer_instructions = None;
        settings.output_schema = None;
        settings.max_turn_steps = Some(MAX_STEPS);
        settings.sandbox_mode = SandboxMode::WorkspaceWrite;
        settings.approval_policy = ApprovalPolicy::Never;
        settings.project_doc_max_bytes = 0;
        settings.skills_max_bytes = 0;
        settings.outline_max_bytes = 0;
        settings.features.memories = false;
        settings.snapshots.enabled = false;
        let sandbox = &mut settings.sandbox_workspace_write;
        sandbox.writable_roots = Vec::new();
        sandbox.network_access = false;
        sandbox.exclude_slash_tmp = true;
        sandbox.exclude_tmpdir_env_var = true;
        Self {
            home: folder.to_owned(),
            cwd: folder.to_owned(),
            env: self.env.clone(),
            key_variables: self.key_variables.clone(),
            only_tools: Some(tools),
            ..Self::with_provider(self.store.clone(), self.provider.clone(), settings)
        }
    }

    pub(super) fn narrow_for_memory(&self, setup: &mut Setup) {
        if let Some(tools) = self.only_tools {
            setup.tools.retain(|entry| tools.contains(&entry.spec.name.as_str()));
            // Its folder is inside the store, and is the only place where it can write.
            setup.surroundings.protected.clear();
        }
    }
}
