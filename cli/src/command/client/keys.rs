//! The dummy keys of a replayed command.

use rollbook_core::secret;
use rollbook_sources::launch::{DUMMY_KEY, Launch};

use super::vendors::{ANTHROPIC, OPENAI, variable};

/// The SDKs do not start without a key, and the server reads none.
pub(in crate::command) fn add_missing(launch: &mut Launch) {
    if variable(OPENAI.key_variables[0]).is_none() {
        launch.set(OPENAI.key_variables[0], DUMMY_KEY);
    }
    if ANTHROPIC.key_variables.iter().all(|name| variable(name).is_none()) {
        launch.set(ANTHROPIC.key_variables[0], DUMMY_KEY);
    }
}

/// Puts a dummy in the place of every key and token in the environment.
pub(in crate::command) fn replace_real(launch: &mut Launch) {
    for (name, value) in std::env::vars_os() {
        let (Some(name), Some(value)) = (name.to_str(), value.to_str()) else { continue };
        if let Some(dummy) = without_keys(name, value) {
            launch.set(name, dummy);
        }
    }
}

/// `value` with dummies for its keys, if it has any. A password is left, since it may be for the command's own server.
fn without_keys(name: &str, value: &str) -> Option<String> {
    let upper = name.to_ascii_uppercase();
    let endings = ["API_KEY", "APIKEY", "AUTH_TOKEN", "BEARER_TOKEN"];
    if !value.is_empty() && endings.iter().any(|ending| upper.ends_with(ending)) {
        return Some(DUMMY_KEY.into());
    }
    if upper.contains("PASS") || (value.contains("://") && value.contains('@')) {
        return None;
    }
    let secrets = secret::in_variable(name, value).filter(|secrets| !secrets.is_empty())?;
    Some(secrets.iter().fold(value.to_owned(), |value, secret| value.replace(secret, DUMMY_KEY)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_tokens_are_replaced_and_other_variables_are_left() {
        let replaced = [
            ("OPENAI_API_KEY", "x"),
            ("groq_api_key", "made-up"),
            ("AWS_BEARER_TOKEN_BEDROCK", "made-up-0123456789"),
            ("AWS_SECRET_ACCESS_KEY", "made-up-0123456789"),
            ("HF_TOKEN", "made-up-0123456789"),
        ];
        for (name, value) in replaced {
            assert_eq!(without_keys(name, value).as_deref(), Some(DUMMY_KEY), "{name}");
        }
        let left = [
            ("MAX_TOKENS", "4096"),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/key.json"),
            ("PGPASSWORD", "made-up-0123456789"),
            ("DATABASE_URL", "postgres://app:tr0ub4dor@localhost/shop"),
        ];
        for (name, value) in left {
            assert_eq!(without_keys(name, value), None, "{name}");
        }
    }
}
