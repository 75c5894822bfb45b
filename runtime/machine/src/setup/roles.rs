//! What a sub-agent runs under: its parent's setup, which a role can narrow and never widen.

use super::Setup;
use crate::role::{DEFAULT_ROLE, Delegate};
use crate::{Role, SettingError, mcp, spelling};

impl Role {
    /// Warnings about what the role `name` asks for and cannot have under `setup`.
    pub fn check(&self, name: &str, setup: &Setup) -> Result<Vec<String>, SettingError> {
        let refuse = |key: &str, problem: String| Err(SettingError { key: format!("agents.{name}{key}"), problem });
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-')) {
            return refuse("", "must have a name of letters, digits, `_` and `-`".into());
        }
        if self.model.as_ref().is_some_and(|model| model.trim().is_empty()) {
            return refuse(".model", "is empty".into());
        }
        // An MCP server may just be down, but a mistyped built-in tool would stay on offer.
        let names = || setup.tools.iter().map(|entry| entry.spec.name.as_str());
        let unknown = |tool: &&String| !tool.starts_with(mcp::PREFIX) && names().all(|name| name != *tool);
        if let Some(tool) = self.disabled_tools.iter().find(unknown) {
            let nearest = spelling::nearest(tool, names()).unwrap_or_default();
            return refuse(".disabled_tools", format!("names `{tool}`, which is no tool; the nearest is `{nearest}`"));
        }
        let wider = self.sandbox_mode.is_some_and(|mode| mode > setup.settings.sandbox_mode);
        let warning =
            || format!("the role `{name}` asks for a wider sandbox than this session has, and does not get it");
        Ok(Vec::from_iter(wider.then(warning)))
    }
}

impl Setup {
    pub(crate) fn depth(&self) -> u32 {
        self.delegate.as_ref().map_or(0, |delegate| delegate.depth)
    }

    /// The name of the sub-agent that runs under this setup, or `None` for the root thread.
    pub(crate) fn agent_name(&self) -> Option<&str> {
        self.delegate.as_ref().map(|delegate| delegate.name.as_str())
    }

    pub(crate) fn has_role(&self, name: &str) -> bool {
        name == DEFAULT_ROLE || self.roles.contains_key(name)
    }

    /// The setup of this thread's child `name`.
    pub(crate) fn for_child(&self, name: &str, role_name: &str) -> Self {
        let role = self.roles.get(role_name).cloned().unwrap_or_default();
        let delegate = Delegate { name: name.to_owned(), role: role_name.to_owned(), depth: self.depth() + 1 };
        let mut child = Self { delegate: Some(delegate), ..self.clone() };
        child.tools.retain(|entry| !role.disabled_tools.contains(&entry.spec.name));
        // A sub-agent cannot ask the user. It puts its questions to its parent, in its last message.
        child.surroundings.attended = false;
        let settings = &mut child.settings;
        settings.output_schema = None;
        settings.sandbox_mode = settings.sandbox_mode.min(role.sandbox_mode.unwrap_or(settings.sandbox_mode));
        settings.model = role.model.unwrap_or_else(|| settings.model.clone());
        settings.model_reasoning_effort = role.model_reasoning_effort.or(settings.model_reasoning_effort.take());
        settings.model_context_window = role.model_context_window.or(settings.model_context_window);
        settings.model_takes_images = role.model_takes_images.unwrap_or(settings.model_takes_images);
        child
    }
}
