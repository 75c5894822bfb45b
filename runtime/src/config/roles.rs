//! The roles of sub-agents: `[agents.NAME]`.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::layers::{Entry, Layers, dotted};
use super::{ConfigError, Result, provider};
use crate::Role;

pub(super) const TABLE: &str = "agents";

/// The roles by name. A role whose model the provider declares gets that model's context window and modalities.
pub(super) fn all(layers: &Layers, provider: &str) -> Result<BTreeMap<String, Role>> {
    let mut roles: BTreeMap<String, Map<String, Value>> = BTreeMap::new();
    let keys = json!(Role::default());
    for (key, Entry { value, origin }) in layers.iter().filter(|(key, entry)| is_role_key(key, entry)) {
        let unusable = |problem: String| ConfigError::new(format!("`{}` {problem}", dotted(key))).within(origin);
        let role = roles.entry(key[1].clone()).or_default();
        let Some(field) = key.get(2) else { continue };
        // A mistyped key would leave a child with more than its role was meant to have.
        if key.len() > 3 || keys.get(field).is_none() {
            let known: Vec<_> = keys.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
            return Err(unusable("is no key of a role".into()).hint(format!("a role has {}", known.join(", "))));
        }
        serde_json::from_value::<Role>(json!({field: value}))
            .map_err(|error| unusable(format!("cannot be {value}: {error}")))?;
        role.insert(field.clone(), json!(value));
    }
    let role = |(name, fields): (String, Map<_, _>)| {
        let mut role: Role = serde_json::from_value(fields.into()).unwrap_or_default();
        let declared = |key| layers.get(&[provider::TABLE, provider, "models", role.model.as_deref()?, key]);
        let window = declared("context_window").and_then(|entry| entry.value.clone().try_into().ok());
        let takes_images = declared("modalities").map(provider::takes_images);
        role.model_context_window = role.model_context_window.or(window);
        role.model_takes_images = role.model_takes_images.or(takes_images);
        (name, role)
    };
    Ok(roles.into_iter().map(role).collect())
}

/// Whether `key` belongs to a role, and not to the limits on sub-agents, which are in the same table.
pub(super) fn is_role_key(key: &[String], entry: &Entry) -> bool {
    key[0] == TABLE && (key.len() > 2 || (key.len() == 2 && entry.value.is_table()))
}
