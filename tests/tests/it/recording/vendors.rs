//! A key goes only to its own provider.

use std::sync::{Arc, Mutex};

use rollbook_tests::http;

use super::{CHAT, prompt};
use crate::serving::rig::Running;
use crate::support::Place;

const MESSAGES: &str = "/v1/messages";
const OPENAI_KEY: &str = "authorization: Bearer key-of-openai";
const ANTHROPIC_KEY: &str = "x-api-key: key-of-anthropic";

/// A provider that notes the path and the key of each request.
pub(super) struct Provider {
    pub(super) url: String,
    seen: Arc<Mutex<Vec<String>>>,
}

impl Provider {
    pub(super) fn start() -> Self {
        let seen = Arc::<Mutex<Vec<String>>>::default();
        let log = seen.clone();
        let port = http::listen(move |request, connection| {
            let keys =
                ["authorization", "x-api-key", "x-goog-api-key"].iter().filter_map(|name| request.headers.get(*name));
            let keys: String = keys.map(|key| key.replace("Bearer ", "")).collect();
            log.lock().unwrap().push(format!("{} {keys}", request.subject()));
            connection.respond(400, &[], b"{}");
        });
        Self { url: format!("http://127.0.0.1:{port}"), seen }
    }

    pub(super) fn seen(&self) -> Vec<String> {
        self.seen.lock().unwrap().clone()
    }
}

pub(super) fn place(variables: &[(&str, &str)]) -> Place {
    let mut place = Place::new();
    place.env = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    place
}

#[test]
fn one_run_uses_several_vendors_and_each_sees_only_its_own_key() {
    let [openai, anthropic, google] = [(); 3].map(|()| Provider::start());
    let place = place(&[
        ("OPENAI_API_KEY", "key-of-openai"),
        ("ANTHROPIC_API_KEY", "key-of-anthropic"),
        ("ANTHROPIC_BASE_URL", &anthropic.url),
        ("GOOGLE_GEMINI_BASE_URL", &google.url),
    ]);
    let proxy = Running::start(&place, &["record", "--upstream", &openai.url]);
    proxy.send("POST", CHAT, &[OPENAI_KEY], &prompt("one"));
    proxy.send("POST", MESSAGES, &[ANTHROPIC_KEY], &prompt("two"));
    proxy.send("GET", "/v1/models", &[OPENAI_KEY], b"");
    proxy.send("GET", "/v1/models", &["x-api-key: unknown"], b"");
    proxy.send("POST", "/v1/messages/count_tokens", &["authorization: Bearer unknown"], b"{}");
    proxy.send("POST", "/v1beta/models/m:generateContent", &["x-goog-api-key: unknown"], br#"{"contents":[]}"#);
    // The key counts for more than the route.
    proxy.send("POST", CHAT, &["authorization: Bearer key-of-anthropic"], &prompt("three"));
    proxy.send("POST", CHAT, &["authorization: Bearer sk-ant-unknown"], &prompt("four"));
    let mixed = proxy.send("POST", CHAT, &[OPENAI_KEY, ANTHROPIC_KEY], &prompt("five"));
    assert!(mixed.text().contains("keys of two providers"), "{}", mixed.text());
    proxy.stop().exits(1).stderr_contains("Recorded 5 requests");

    assert_eq!(openai.seen(), ["/v1/chat/completions key-of-openai", "/v1/models key-of-openai"]);
    let expected = [
        "/v1/messages key-of-anthropic",
        "/v1/models unknown",
        "/v1/messages/count_tokens unknown",
        "/v1/chat/completions key-of-anthropic",
        "/v1/chat/completions sk-ant-unknown",
    ];
    assert_eq!(anthropic.seen(), expected);
    assert_eq!(google.seen(), ["/v1beta/models/m:generateContent unknown"]);
}

#[test]
fn a_key_whose_vendor_has_no_upstream_is_refused() {
    let openai = Provider::start();
    let proxy = Running::start(&Place::new(), &["record", "--upstream", &format!("openai={}", openai.url)]);
    let refused = proxy.send("POST", MESSAGES, &[ANTHROPIC_KEY], &prompt("one"));
    assert_eq!(refused.subject(), "400");
    proxy.stop().exits(1).stderr_contains("refused 1 request").stderr_contains("--upstream anthropic=URL");
    assert_eq!(openai.seen(), [""; 0]);
}

#[test]
fn one_gateway_serves_both_vendors() {
    let gateway = Provider::start();
    let place = place(&[("OPENAI_API_KEY", "key-of-openai"), ("ANTHROPIC_API_KEY", "key-of-anthropic")]);
    let proxy = Running::start(&place, &["record", "--upstream", &gateway.url]);
    proxy.send("POST", CHAT, &[OPENAI_KEY], &prompt("one"));
    proxy.send("POST", MESSAGES, &[ANTHROPIC_KEY], &prompt("two"));
    proxy.stop().exits(0).stderr_contains("(OpenAI, Anthropic)");
    assert_eq!(gateway.seen(), ["/v1/chat/completions key-of-openai", "/v1/messages key-of-anthropic"]);
}

#[test]
fn a_command_and_the_agent_itself_find_each_upstream_in_the_environment() {
    let [openai, anthropic] = [(); 2].map(|()| Provider::start());
    let place = place(&[
        ("OPENAI_API_KEY", "key-of-openai"),
        ("OPENAI_BASE_URL", &format!("{}/v1", openai.url)),
        ("ANTHROPIC_API_KEY", "key-of-anthropic"),
        ("ANTHROPIC_BASE_URL", &anthropic.url),
    ]);
    // This must hold first, or the agent below would call the vendors themselves.
    place.run(&["config", "-c", "model_provider=openai"]).exits(0).stdout_contains(&openai.url);
    place.run(&["config", "-c", "model_provider=anthropic"]).exits(0).stdout_contains(&anthropic.url);
    let both = r#"for p in openai anthropic; do "$ROLLBOOK" run --ephemeral -m m --provider $p Go.; done; true"#;
    place.run(&["record", "--", "sh", "-c", both]).exits(0).stderr_contains("Recorded 2 requests");
    assert_eq!(openai.seen(), ["/v1/responses key-of-openai"]);
    assert_eq!(anthropic.seen(), ["/v1/messages key-of-anthropic"]);
}
