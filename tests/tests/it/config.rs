//! Layers of configuration, mistakes in them, and what a repository may set.

use serde_json::json;

use crate::support::{Place, Server};

#[test]
fn later_layers_win_and_each_value_says_where_it_came_from() {
    let place = Place::new();
    let file = "\u{feff}model = 'file'\r\nmax_turn_steps = 1\r\nmax_turn_tokens = 1\r\nmodel_provider = 'mine'\r\n\
        [profiles.p]\r\nmax_turn_steps = 2\r\nmax_turn_tokens = 2\r\n\
        [model_providers.mine]\r\nwire_api = 'chat'\r\nhttp_headers.token = 'hush-hush'\r\nmodels.file = { context_window = 8000, modalities = ['text'] }\r\n";
    place.write(place.home().join("config.toml"), file);
    let ran = place
        .run(&["config", "--json", "-p", "p", "-c", "max_turn_tokens=3", "-c", "developer_instructions=Be brief."])
        .exits(0)
        .neither_stream_contains("hush-hush");
    let values = ran.json()["values"].take();
    let file = place.home().join("config.toml").display().to_string();
    for (key, value, origin) in [
        ("model", json!("file"), file.clone()),
        ("max_turn_steps", json!(2), "profile p".into()),
        ("max_turn_tokens", json!(3), "-c".into()),
        ("developer_instructions", json!("Be brief."), "-c".into()),
        ("sandbox_mode", json!("workspace-write"), "default".into()),
        ("wire_api", json!("chat"), format!("provider mine, {file}")),
        ("model_context_window", json!(8000), format!("provider mine, {file}")),
        ("model_takes_images", json!(false), format!("provider mine, {file}")),
    ] {
        assert_eq!(values[key], json!({"value": value, "origin": origin}), "{key}");
    }
    assert_eq!(ran.stderr, "");
    place.write(place.home().join("q.config.toml"), "model = 'from-q'");
    place.run(&["config", "-p", "q"]).exits(0).stdout_contains("\"from-q\"");
    place
        .run(&["config", "-p", "r"])
        .exits(2)
        .stderr_contains("there is no profile `r`")
        .stderr_contains("there is `p`");
}

#[test]
fn an_unknown_key_warns_with_the_nearest_and_is_recorded() {
    let place = Place::new();
    place.configure("aproval_policy = 'never'\n[model_providers.x]\nbase_ulr = 'y'");
    let ran = place
        .play("say Ok.", &["Go."])
        .exits(0)
        .stderr_contains("unknown key `aproval_policy`; the nearest known one is `approval_policy`");
    ran.stderr_contains("the nearest known one is `model_providers.x.base_url`");
    assert_eq!(place.verified().session().warnings.len(), 2);
}

#[test]
fn a_mistake_fails_before_any_request_with_its_fix() {
    let server = Server::new(&[]);
    let local = server.config("responses");
    for (config, expected) in [
        ("model = 'm'".into(), "set OPENAI_API_KEY or ANTHROPIC_API_KEY"),
        (local.replace("model = 'm'", ""), "pass --model NAME"),
        (
            local.replace("= 'local'", "= 'lokal'"),
            "there is no provider `lokal`; there are anthropic, local, ollama, openai",
        ),
        (server.config("chats"), "expected one of `responses`, `chat`, `messages`"),
        (local.clone() + "env_key = 'ABSENT_KEY'", "export ABSENT_KEY="),
        (local.clone() + "env_key = 'sk-pasted-here'", "it takes the variable's name, not the key"),
        (
            local.replace("model = 'm'", "model = 'qwen3.5-codr'") + "models = { 'qwen3.5-coder' = {}, llama = {} }",
            "the nearest that it declares is `qwen3.5-coder`",
        ),
        (local.replace("http://", ""), "must be a URL that starts with http://"),
        (server.config("chat") + "remote_compaction = true", "needs `wire_api = \"responses\"`"),
        (format!("max_turn_steps = 'many'\n{local}"), "expected a whole number"),
        (format!("model_provider = sk-pasted-here\n{local}"), "config.toml, line 2"),
        (format!("sandbox_workspace_write.writable_roots = ['absent']\n{local}"), "absent: No such file"),
    ] {
        let place = Place::new();
        place.configure(&config);
        place.run(&["run", "Go."]).exits(2).stderr_contains(expected).neither_stream_contains("sk-pasted");
        assert!(!place.home().join("sessions").exists(), "{expected}");
    }
    assert!(server.seen().is_empty());
}

#[test]
fn a_repository_cannot_widen_access_until_it_is_trusted() {
    let place = Place::new();
    place.configure("sandbox_mode = 'read-only'");
    place.write(".git/HEAD", "");
    place.write(
        ".rollbook/config.toml",
        "sandbox_mode = 'danger-full-access'\nmodel_reasoning_effort = 'high'\nopenai_base_url = 'http://127.0.0.1:1'",
    );
    place.write(".rollbook/rules/all.toml", "not rules");
    place.write("deep/file", "");
    let untrusted = || {
        let ran = place
            .run(&["config", "--json", "-C", "deep"])
            .exits(0)
            .stdout_contains("`openai_base_url`, `sandbox_mode`, its rules did not apply");
        let values = &ran.json()["values"];
        assert_eq!(
            (&values["sandbox_mode"]["value"], &values["model_reasoning_effort"]["value"]),
            (&json!("read-only"), &json!("high"))
        );
    };
    untrusted();
    place.run(&["trust", "deep"]).exits(0).stdout_contains("project is trusted");
    place.run(&["config"]).exits(2).stderr_contains("all.toml");
    place.write(".rollbook/rules/all.toml", "");
    assert_eq!(place.run(&["config", "--json"]).json()["values"]["sandbox_mode"]["value"], "danger-full-access");
    place.run(&["trust", "--revoke"]).exits(0);
    untrusted();
}

#[test]
fn debug_logs_can_go_to_a_file() {
    let place = Place::new();
    place.play("say Ok.", &["--log-file", "debug.log", "Go."]).exits(0).neither_stream_contains("appending");
    assert!(place.read("debug.log").unwrap().contains("turn_ended"));
    place.shell(r#"ROLLBOOK_LOG= ROLLBOOK_LOG_FILE= "$ROLLBOOK" list"#).exits(0);
}

#[test]
fn context_says_what_became_of_each_instruction_file() {
    let place = Place::new();
    place.write(".git/HEAD", "");
    place.write("AGENTS.md", "Root rule. ".repeat(100));
    place.write("sub/AGENTS.md", "Hidden rule.");
    place.write("sub/AGENTS.override.md", "Override rule.");
    place
        .play("say Ok.", &["-C", "sub", "-c", "project_doc_max_bytes=200", "-c", "outline_max_bytes=500", "Go."])
        .exits(0);
    let context = place
        .run(&["context", "last", "--json"])
        .stdout_contains("Override rule.")
        .neither_stream_contains("Hidden rule.")
        .json();
    let sources: Vec<_> =
        context["sources"].as_array().unwrap().iter().map(|share| share["source"].as_str().unwrap()).collect();
    assert_eq!(
        sources,
        [
            "system prompt",
            "tool schemas",
            "permissions",
            "project instructions",
            "project outline",
            "environment",
            "user messages"
        ]
    );
    let fates: Vec<_> = context["candidates"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {} {}", it["path"], it["in_request"], it["note"]))
        .collect();
    insta::assert_snapshot!(fates.join("\n").replace(place.project().to_str().unwrap(), "."), @r#"
    "./AGENTS.md" true "cut to 186 bytes by the budget"
    "./sub/AGENTS.override.md" true "loaded"
    "./sub/AGENTS.md" false "shadowed by ./sub/AGENTS.override.md"
    "#);
}

#[test]
fn trust_in_a_folder_that_is_gone_can_be_taken_back() {
    let place = Place::new();
    let widen = || place.write("../shop/.rollbook/config.toml", "approval_policy = 'never'");
    widen();
    place.run(&["trust", "../shop"]).exits(0);
    place.run(&["config", "-C", "../shop"]).exits(0).neither_stream_contains("not trusted");
    std::fs::remove_dir_all(place.root().join("shop")).unwrap();
    place.run(&["trust", "../shop"]).exits(2);
    place.run(&["trust", "--revoke", "../shop"]).exits(0);
    widen();
    place.run(&["config", "-C", "../shop"]).exits(0).stderr_contains("not trusted");
}

#[test]
fn a_config_file_that_leads_nowhere_stops_the_run() {
    let place = Place::new();
    let file = place.home().join("config.toml");
    std::fs::remove_file(&file).unwrap();
    std::os::unix::fs::symlink("moved.toml", &file).unwrap();
    place.play("say Hello.", &["Go."]).exits(2).stderr_contains("config.toml").neither_stream_contains("Hello.");
}

#[test]
fn config_hides_what_may_be_a_credential() {
    let place = Place::new();
    place.configure(
        "model_provider = 'p'
        model_providers.p = { base_url = 'http://u:private@127.0.0.1:1', http_headers.a = 'private', query_params.b = 'private' }
        mcp_servers.far.url = 'http://127.0.0.1:1/?key=private'
        mcp_servers.near = { command = 'plain-command', env.KEY = 'private' }
        otel = { endpoint = 'http://127.0.0.1:1/?key=private', headers.c = 'private' }",
    );
    let ran =
        place.run(&["config", "--json"]).exits(0).stdout_contains("plain-command").neither_stream_contains(":private@");
    let ran = ran.neither_stream_contains("=private").neither_stream_contains("\"private\"");
    assert_eq!(ran.stdout.matches("(hidden)").count(), 7);
}
