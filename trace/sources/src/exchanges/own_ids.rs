//! The members and headers in which a client names its request or its session.

use std::sync::LazyLock;

use regex::Regex;

use crate::agent::Agent;

/// The pattern of a UUID.
pub const UUID: &str = "[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}";
/// Agents give their session's id as this, but other programs give a customer's.
pub const CACHE_KEY: &str = "prompt_cache_key";
/// The option in which a proxy notes the agent's own ids, where a request's text mentions them. It is one of
/// [`ID_FIELDS`], and so is not compared.
pub const OWN_IDS_OPTION: &str = "metadata";

/// The members that name a request, an item or their session.
pub static ID_FIELDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let of_apis = ["id", "previous_response_id", CACHE_KEY, "metadata", "user", "safety_identifier"];
    of_apis.into_iter().chain(Agent::id_members()).collect()
});

static SESSION_ID: LazyLock<Regex> = LazyLock::new(|| {
    let name = format!("((?:session|thread|conversation)[-_]?(?:id)?|{CACHE_KEY})");
    Regex::new(&format!(r#"(?i-u){name}[\\"':_ ]*({UUID})"#)).expect("the pattern is valid")
});

/// The ids that a request's header or bookkeeping member `name` calls its session's, each with the word for it.
pub fn own_ids(name: &str, value: &str) -> Vec<(String, String)> {
    let field = format!("{name}:{value}");
    SESSION_ID.captures_iter(&field).map(|groups| (groups[1].to_owned(), groups[2].to_owned())).collect()
}
