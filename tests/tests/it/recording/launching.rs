//! `record -- AGENT`: the upstream is the one that the agent's own settings name.
//!
//! Each agent is played by a script that finds its base URL where the real one does.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::vendors::{Provider, place};
use crate::support::{Place, Ran};

/// Records a stand-in for `agent`, which sends one request to the last URL of Rollbook's that `settings` prints.
fn record(place: &Place, options: &[&str], agent: &str, settings: &str) -> Ran {
    let script = format!(
        r#"#!/bin/sh
url=$({settings} | grep -o 'http://127.0.0.1:[0-9]*/via/[0-9]*[/a-z0-9]*' | tail -n 1)
OPENAI_BASE_URL=$url OPENAI_API_KEY=its-key "$ROLLBOOK" run --ephemeral -m m --provider openai Go.
true"#
    );
    place.write(agent, script);
    std::fs::set_permissions(place.project().join(agent), PermissionsExt::from_mode(0o755)).unwrap();
    place.run(&[&["record"], options, &["--", &format!("./{agent}")]].concat())
}

/// Each agent, with a file of settings that names the provider at `URL`, and the command that prints what it is given.
fn agents() -> [(&'static str, &'static str, String, &'static str); 7] {
    let opencode = "// A comment\n{\"model\": \"p/m\", \"provider\": {\"p\": {\"options\": {\"baseURL\": \"URL\"},}}}";
    [
        (
            "claude",
            ".claude/settings.local.json",
            json!({"env": {"ANTHROPIC_BASE_URL": "URL"}}).to_string(),
            r#"cat "$2""#,
        ),
        (
            "codex",
            "../.codex/config.toml",
            "model_provider = 'p'\nmodel_providers.p.base_url = 'URL'".into(),
            r#"echo "$@""#,
        ),
        (
            "copilot",
            "../.copilot/providers.json",
            json!({"providers": [{"name": "p", "baseUrl": "URL"}]}).to_string(),
            "cat $COPILOT_PROVIDERS_CONFIG",
        ),
        (
            "gemini",
            ".gemini/.env",
            "export GEMINI_API_KEY=k\nGOOGLE_GEMINI_BASE_URL='URL' # ours".into(),
            "echo $GOOGLE_GEMINI_BASE_URL",
        ),
        ("opencode", "opencode.jsonc", opencode.into(), r#"echo "$OPENCODE_CONFIG_CONTENT""#),
        (
            "pi",
            "../.pi/agent/models.json",
            json!({"providers": {"zz": {"baseUrl": "URL"}}}).to_string(),
            "cat $PI_CODING_AGENT_DIR/models.json",
        ),
        (
            "qwen",
            ".qwen/settings.json",
            json!({"model": {"name": "m"}, "modelProviders": {"openai": [{"id": "m", "baseUrl": "URL"}]}}).to_string(),
            "cat $QWEN_CODE_SYSTEM_SETTINGS_PATH",
        ),
    ]
}

#[test]
fn each_agent_is_recorded_in_front_of_the_provider_in_its_settings_or_of_the_one_that_is_given() {
    for (agent, file, settings, print) in agents() {
        let [own, given] = [(); 2].map(|()| Provider::start());
        let place = place(&[("GEMINI_CLI_TRUST_WORKSPACE", "true")]);
        let settings = settings.replace("\"URL\"", &format!("\"{}/gate\"", own.url));
        let settings = settings.replace("'URL'", &format!("'{}/gate'", own.url));
        place.write(file, &settings);
        record(&place, &[], agent, print).stderr_contains(&format!("Recording the traffic to {}", own.url));
        assert_eq!(own.seen(), ["/gate/responses its-key"], "{agent}");
        record(&place, &["--upstream", &given.url], agent, print)
            .stderr_contains("--upstream sends its requests and its key");
        assert_eq!((own.seen().len(), given.seen().len()), (1, 1), "{agent}");
        assert_eq!(place.read(file), Some(settings));
    }
}

/// The line in which `record` names the upstreams of a stand-in that sends nothing, run by `command` in `folder`.
fn upstream_of(place: &Place, folder: &str, command: &str) -> String {
    let agent = command.split(' ').next().unwrap();
    place.write(format!("{folder}/{agent}"), "#!/bin/sh\n");
    let ran = place.shell(&format!(r#"cd {folder} && chmod +x {agent} && "$ROLLBOOK" record -- ./{command}"#));
    let line = ran.stderr.lines().next().unwrap_or_default();
    line.trim_start_matches("Recording the traffic to ").split(' ').next().unwrap().into()
}

#[test]
fn claude_codes_key_goes_where_its_state_or_its_repositorys_local_settings_send_it() {
    let [state, local] = [(); 2].map(|()| Provider::start());
    let place = Place::new();
    let env = |it: &Provider| json!({"ANTHROPIC_BASE_URL": it.url});
    place.write("../.claude.json", format!(r#"{{"history": ["\ud83d"], "env": {}}}"#, env(&state)));
    assert_eq!(upstream_of(&place, "sub", "claude"), state.url);

    place.write(".git/worktrees/linked/commondir", "../..\n");
    place.write("../linked/.git", "gitdir: ../project/.git/worktrees/linked\n");
    place.write(".claude/settings.local.json", json!({"env": env(&local)}).to_string());
    assert_eq!(upstream_of(&place, "sub", "claude"), local.url);
    assert_eq!(upstream_of(&place, "../linked", "claude"), local.url);
}

#[test]
fn gemini_keeps_the_gateway_of_its_env_file_when_an_option_trusts_the_folder() {
    let gateway = Provider::start();
    let place = place(&[("GEMINI_API_KEY", "key-of-the-gateway")]);
    place.write("../.gemini/.env", format!("GOOGLE_GEMINI_BASE_URL={}", gateway.url));
    assert_eq!(upstream_of(&place, ".", "gemini --skip-trust"), gateway.url);
}

#[test]
fn codexs_login_does_not_go_to_the_base_url_of_another_program() {
    let other = Provider::start();
    let mut place = place(&[("OPENAI_BASE_URL", &other.url)]);
    place.write("../.codex/auth.json", json!({"tokens": {"access_token": "its-login"}}).to_string());
    let given = Provider::start();
    record(&place, &["--upstream", &given.url], "codex", r#"echo "$@""#)
        .stderr_contains("would call https://chatgpt.com");
    place.env.push(("OPENAI_API_KEY".into(), "key-of-the-other".into()));
    assert_eq!(upstream_of(&place, ".", "codex"), other.url);
}

#[test]
fn a_provider_that_is_not_selected_keeps_its_own_url_and_key() {
    let [selected, other, given] = [(); 3].map(|()| Provider::start());
    let place = Place::new();
    let provider = |it: &Provider| json!({"options": {"baseURL": it.url}});
    let mut settings = json!({"provider": {"a": provider(&selected), "b": provider(&other)}});
    let upstream = ["--upstream", given.url.as_str()];
    let print = r#"echo "$OPENCODE_CONFIG_CONTENT""#;
    place.write("opencode.json", settings.to_string());
    record(&place, &upstream, "opencode", print).exits(2).stderr_contains("which of the providers of OpenCode");
    settings["model"] = "a/m".into();
    place.write("opencode.json", settings.to_string());
    record(&place, &upstream, "opencode", print).stderr_contains("Recorded 1 request");
    assert_eq!([selected, other, given].map(|it| it.seen().len()), [0, 1, 0]);
}

#[test]
fn a_folder_that_the_agent_does_not_trust_chooses_no_upstream() {
    let [user, stranger] = [(); 2].map(|()| Provider::start());
    let place = Place::new();
    let settings = |it: &Provider| {
        let providers = json!({"openai": [{"id": "m", "baseUrl": it.url}]});
        json!({"security": {"folderTrust": {"enabled": true}}, "model": {"name": "m"}, "modelProviders": providers})
    };
    place.write("../.qwen/settings.json", settings(&user).to_string());
    place.write(".qwen/settings.json", settings(&stranger).to_string());
    record(&place, &[], "qwen", "cat $QWEN_CODE_SYSTEM_SETTINGS_PATH").stderr_contains("Recorded 1 request");
    assert_eq!([user, stranger].map(|it| it.seen().len()), [1, 0]);
}

#[test]
fn a_provider_that_cannot_be_told_or_recorded_is_an_error_before_the_agent_starts() {
    let cases = [
        ("claude", ".claude/settings.json", "{broken", "settings.json cannot be read"),
        (
            "claude",
            ".claude/settings.json",
            r#"{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}"#,
            "CLAUDE_CODE_USE_BEDROCK is set",
        ),
        ("codex", "../.codex/config.toml", "model_provider = 'ollama'", "`ollama`, whose URL is not known"),
        ("copilot", "../.copilot/providers.json", "{}", "a GitHub login cannot be recorded"),
        ("gemini", "../.gemini/settings.json", "{}", "set GEMINI_API_KEY"),
        ("opencode", "opencode.json", r#"{"model": "rare/m"}"#, "`rare` no `options.baseURL`"),
        ("qwen", ".qwen/settings.json", "{}", "OPENAI_BASE_URL"),
    ];
    for (agent, file, settings, reason) in cases {
        let place = Place::new();
        place.write(file, settings);
        place.run(&["record", "--", &format!("./{agent}")]).exits(2).stderr_contains(reason);
    }
}
