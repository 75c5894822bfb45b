//! Hooks: `[[hooks.EVENT]]`. Each layer's are added to those before it, so a project cannot take a user's guard away.

use std::time::Duration;

use rollbook_trace::event::HookPoint;
use serde::Deserialize;

use super::layers::{Entry, Layers, dotted};
use super::{ConfigError, Result};
use crate::Hook;

/// One hook, or in Codex's form several hooks with one matcher. An unknown key is an error, since a typing mistake
/// could switch a guard off.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HookTable {
    matcher: Option<String>,
    command: Option<String>,
    timeout: Option<f64>,
    #[serde(default)]
    hooks: Vec<Self>,
    #[serde(rename = "type")]
    _kind: Option<Kind>,
    #[serde(rename = "statusMessage")]
    _status: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Command,
}

/// Every hook, in the order of the layers.
pub(super) fn all(layers: &Layers) -> Result<Vec<Hook>> {
    let mut hooks = Vec::new();
    for (key, Entry { value, origin }) in layers.hooks() {
        let name = dotted(&key[..key.len().min(2)]);
        let unusable = |problem: String| ConfigError::new(format!("`{name}`: {problem}")).within(origin);
        if key.len() == 1 && value.is_table() {
            continue;
        }
        let names = || HookPoint::ALL.iter().map(|point| Hook::event_name(*point));
        let Some(point) = HookPoint::ALL.iter().find(|point| key.get(1) == Some(&Hook::event_name(**point))) else {
            let known = names().collect::<Vec<_>>().join(", ");
            return Err(unusable("hooks run at no such event".into()).hint(format!("the events are {known}")));
        };
        if key.len() > 2 || !value.is_array() {
            return Err(unusable("it must be a list of hooks".into()).hint(format!("write [[{name}]] above each")));
        }
        let tables: Vec<HookTable> = value.clone().try_into().map_err(|error| unusable(error.message().to_owned()))?;
        tables.iter().try_for_each(|it| it.add_to(&mut hooks, *point, "")).map_err(unusable)?;
    }
    Ok(hooks)
}

impl HookTable {
    fn add_to(&self, hooks: &mut Vec<Hook>, point: HookPoint, outer_matcher: &str) -> Result<(), String> {
        let matcher = self.matcher.as_deref().unwrap_or(outer_matcher);
        let command = match &self.command {
            None if !self.hooks.is_empty() => {
                return self.hooks.iter().try_for_each(|it| it.add_to(hooks, point, matcher));
            }
            Some(command) if !command.trim().is_empty() && self.hooks.is_empty() => command,
            _ => return Err("each hook needs either a `command` or a list of `hooks`".into()),
        };
        let mut hook = Hook::new(point, command).matching(matcher).map_err(|error| error.to_string())?;
        if let Some(seconds) = self.timeout {
            let timeout = Duration::try_from_secs_f64(seconds).ok().filter(|timeout| !timeout.is_zero());
            hook = hook.timeout(timeout.ok_or("`timeout` must be a number of seconds above 0")?);
        }
        hooks.push(hook);
        Ok(())
    }
}
