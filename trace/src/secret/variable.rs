//! Telling the environment variables that hold a credential from the ordinary ones.

use super::name::{self, Credential};
use super::{Finder, value};

/// Passwords that are common words. Masking one would damage ordinary text and hide nothing.
const DEFAULT_PASSWORDS: &str = "changeit changeme database development localhost minioadmin password placeholder \
    postgres postgresql rabbitmq";

/// The secrets in an environment variable, or `None` if it does not look like a credential.
///
/// They are the whole value under a name such as `GITHUB_TOKEN`, and only the secret part of a value such as a URL with
/// a password. The list is empty if the variable should be withheld but its text is no secret, as for the path in
/// `GOOGLE_APPLICATION_CREDENTIALS`.
///
/// ```
/// use rollbook_trace::secret::in_variable;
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
        None => false,
    };
    let may_hold_one =
        value.len() >= 12 && !value::is_path(bytes) && value.contains(|it: char| it.is_ascii_digit() || it == '@');
    let found = if may_hold_one { Finder::default().find(bytes) } else { Vec::new() };
    let mut secrets: Vec<String> =
        found.into_iter().filter_map(|found| value.get(found.range)).map(Into::into).collect();
    if !is_named && secrets.is_empty() {
        return None;
    }
    if is_named && !value::is_path(bytes) && !secrets.iter().any(|secret| secret == value) {
        secrets.insert(0, value.into());
    }
    secrets.retain(|secret| !name::is_among(secret.as_bytes(), DEFAULT_PASSWORDS));
    Some(secrets)
}
