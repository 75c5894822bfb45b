//! Telling the environment variables that hold a credential from the ordinary ones.

use percent_encoding::percent_decode_str;

use super::name::{self, Credential};
use super::{Finder, url, value};

/// The secrets in an environment variable, or `None` if it does not look like a credential.
///
/// They are the whole value under a name such as `GITHUB_TOKEN`, and only the secret part of a value such as a URL with
/// a password. The list is empty if the variable should be withheld but its text is no secret, as for the path in
/// `GOOGLE_APPLICATION_CREDENTIALS`.
///
/// ```
/// use rollbook_core::secret::in_variable;
///
/// assert_eq!(in_variable("DATABASE_URL", "postgres://app:tr0ub4dor@db/shop"), Some(vec!["tr0ub4dor".into()]));
/// assert_eq!(in_variable("MAX_TOKENS", "4096"), None);
/// ```
pub fn in_variable(name: &str, value: &str) -> Option<Vec<String>> {
    let value = value.trim();
    let bytes = value.as_bytes();
    if value.is_empty() || value::is_switch(bytes) {
        return None;
    }
    let is_named = match name::credential(name.as_bytes()) {
        Some(Credential::Password) => true,
        Some(Credential::Token) => value.len() > 9 || value.parse::<f64>().is_err(),
        // Providers' keys are often called `SOMETHING_KEY`, whatever they look like.
        Some(Credential::Ambiguous) if name.ends_with("_KEY") => value.len() >= 8 && !value::is_path(bytes),
        Some(Credential::Ambiguous) => value::looks_generated(bytes) && !value::is_path(bytes),
        // A password manager keeps the key of an open vault in such a variable.
        None if name.ends_with("_SESSION") || name.starts_with("OP_SESSION_") => {
            value.len() >= 32 && value::looks_generated(bytes) && !value::is_path(bytes)
        }
        None => false,
    };
    let mut secrets = if value::is_path(bytes) { Vec::new() } else { Finder::default().find_strings(value) };
    if secrets.is_empty() {
        secrets = find_with_name(name, value);
    }
    if !is_named && secrets.is_empty() {
        return None;
    }
    // A document shares its member names and addresses with ordinary text.
    let is_document = value.starts_with('{') && !secrets.is_empty();
    if is_named && !is_document && !value::is_path(bytes) && !secrets.iter().any(|secret| secret == value) {
        secrets.insert(0, value.into());
    }
    if value::is_url(bytes) {
        // A program prints a URL's password as it uses it.
        let decoded =
            secrets.iter().filter_map(|secret| Some(percent_decode_str(secret).decode_utf8().ok()?.into_owned()));
        let decoded: Vec<_> = decoded.filter(|plain| !secrets.contains(plain)).collect();
        secrets.extend(decoded);
    }
    secrets.retain(|secret| !value::is_default_password(secret.as_bytes()));
    Some(secrets)
}

/// The secrets in a value whose syntax is known only from the variable's name.
fn find_with_name(name: &str, value: &str) -> Vec<String> {
    if let Some(token) = url::webhook_token(name.as_bytes(), value.as_bytes()) {
        return vec![value[token].into()];
    }
    if name.starts_with("BUNDLE_") && name.contains("__") {
        return Finder::default().find_strings(&format!("{name}={value}"));
    }
    if !name.ends_with("_HEADERS") {
        return Vec::new();
    }
    let headers = value.split([',', '\n']).filter_map(|header| header.split_once(['=', ':']));
    let is_secret = |(name, value): &(&str, &str)| {
        name::credential(name.as_bytes()).is_some() || (value.len() >= 16 && value::looks_generated(value.as_bytes()))
    };
    headers.map(|(name, value)| (name, value.trim())).filter(is_secret).map(|(_, value)| value.into()).collect()
}
