//! What the path and the headers of an exchange say, whether the proxy sees them or a cassette has them.

use rollbook_core::wire::Wire;
use rollbook_core::wire::gemini::Route;

use crate::purpose::RequestOutline;

/// How the names start of the response headers that are logged. The rest may hold cookies or account details.
const LOGGED: [&str; 9] = [
    "content-type",
    "retry-after",
    "x-should-retry",
    "x-request-id",
    "request-id",
    "x-ratelimit-",
    "anthropic-ratelimit-",
    "openai-model",
    "x-reasoning-included",
];

/// Whether a response's header with this name, in lower case, is logged.
pub fn is_logged_header(name: &str) -> bool {
    LOGGED.iter().any(|start| name.starts_with(start))
}

/// The API of a POST to `path`, if that is a request to a model.
pub fn wire_of_path(path: &str) -> Option<Wire> {
    let path = path.trim_end_matches('/');
    // OpenAI has routes of its own that end in `/messages`.
    let is_route = |wire: &Wire| {
        if *wire == Wire::Gemini {
            return Route::parse(path).is_some();
        }
        let base = path.strip_suffix(wire.path());
        base.is_some_and(|base| *wire != Wire::Messages || base.is_empty() || base.ends_with("/v1"))
    };
    Wire::ALL.iter().copied().find(is_route)
}

impl RequestOutline<'_> {
    /// The client's name and version. An agent that sends only its SDK's `User-Agent` has no known version.
    pub fn agent_and_version(&self) -> (String, String) {
        let (name, version) = client_name_and_version(self.header("user-agent").unwrap_or_default());
        match self.sender() {
            Some((agent, client)) if client.is_named_in(self) => (agent.name.into(), version),
            Some((agent, _)) => (agent.name.into(), String::new()),
            None => {
                self.framework_and_version().map_or((name, version), |(name, version)| (name.into(), version.into()))
            }
        }
    }
}

/// The name and version that a `User-Agent` starts with. The official SDKs write `OpenAI/Python 3.0.0`.
fn client_name_and_version(user_agent: &str) -> (String, String) {
    let mut words = user_agent.split([' ', '/']).filter(|word| !word.is_empty()).take(3).peekable();
    let is_version = |word: &&str| word.starts_with(|first: char| first.is_ascii_digit());
    let name: Vec<_> = std::iter::from_fn(|| words.next_if(|word| !is_version(word))).collect();
    let name = if name.is_empty() { "unknown".into() } else { name.join("-").to_lowercase() };
    (name, words.next().unwrap_or_default().into())
}
