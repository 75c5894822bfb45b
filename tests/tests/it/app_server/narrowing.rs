//! A parameter that narrows what a thread may do or know is honoured or refused, and never passed over.

use serde_json::{Value, json};

use super::{Client, input, verified};
use crate::support::{Place, Server};

#[test]
fn a_profile_of_permissions_is_the_threads_sandbox() {
    let place = Place::new();
    place.configure("sandbox_workspace_write.network_access = true");
    let script = "run touch made\n---\nsay Done.";
    let mut client = Client::scripted(&place, script, &["--sandbox", "danger-full-access"]);
    let mut sandbox = |params| client.call("thread/start", params)["sandbox"].clone();
    assert_eq!(sandbox(json!({"permissions": null}))["type"], "dangerFullAccess");
    assert_eq!(sandbox(json!({"config": {"sandbox_mode": "read-only"}}))["type"], "readOnly");
    assert_eq!(sandbox(json!({"config": {"default_permissions": ":read-only"}}))["type"], "readOnly");
    let workspace = sandbox(json!({"permissions": ":workspace"}));
    assert_eq!((&workspace["type"], &workspace["networkAccess"]), (&json!("workspaceWrite"), &json!(false)));

    for (permissions, is_made) in [(":read-only", false), (":danger-full-access", true)] {
        let thread = client.thread(json!({"approvalPolicy": "never"}));
        client.call("turn/start", json!({"threadId": thread, "input": input("Go."), "permissions": permissions}));
        client.ends(&thread, "completed");
        assert_eq!(place.read("made").is_some(), is_made, "{permissions}");
    }
    client.leave();
}

#[test]
fn what_is_not_honoured_is_refused_by_name() {
    let place = Place::new();
    let mut client = Client::scripted(&place, "say Done.", &[]);
    let refused = [
        (json!({"permissions": "my-profile"}), "permissions"),
        (json!({"permissions": ":workspace", "sandbox": "read-only"}), "cannot be combined"),
        (json!({"environments": []}), "environments"),
        (json!({"runtimeWorkspaceRoots": ["/src"]}), "runtimeWorkspaceRoots"),
        (json!({"sandboxPolicy": {"type": "readOnly", "access": {"type": "restricted"}}}), "access"),
        (json!({"collaborationMode": {"mode": "plan", "settings": {"model": "m"}}}), "collaborationMode"),
        (json!({"config": {"features.shell_tool": false}}), "features.shell_tool"),
        (json!({"config": {"shell_environment_policy": {"inherit": "none"}}}), "shell_environment_policy.inherit"),
        (json!({"aLimitOfNextYear": true}), "aLimitOfNextYear"),
    ];
    let thread = client.thread(json!({"personality": "none", "dynamicTools": [], "environments": null}));
    client.thread(json!({"config": {"features.shell_tool": true, "web_search": "disabled"}}));
    for (params, words) in refused {
        client.refuses("thread/start", params.clone(), -32602, words);
        for method in ["thread/resume", "thread/fork", "turn/start"] {
            let mut params = params.clone();
            params["threadId"] = thread.clone();
            params["input"] = if method == "turn/start" { input("Go.") } else { Value::Null };
            client.refuses(method, params, -32602, words);
        }
    }
    let mode = json!({"mode": "default", "settings": {"model": "another"}});
    assert_eq!(
        client.call("thread/resume", json!({"threadId": thread, "collaborationMode": mode}))["model"],
        "another"
    );
    client.leave();
}

#[test]
fn a_fork_before_a_turn_knows_nothing_of_it() {
    let place = Place::new();
    let provider = Server::answering(|seen| format!("say Reply {}.", seen.number));
    place.configure(&provider.config("responses"));
    let mut client = Client::start(&place, &[]);
    let parent = client.thread(json!({}));
    let prompts = ["The first.", "The second."];
    let turns = prompts.map(|prompt| {
        client.say(&parent, prompt);
        client.ends(&parent, "completed")["id"].clone()
    });
    for (kept, turn) in turns.iter().enumerate() {
        let fork = client.call("thread/fork", json!({"threadId": parent, "beforeTurnId": turn}))["thread"].clone();
        assert_eq!(fork["turns"].as_array().unwrap().len(), kept);
        client.say(&fork["id"], "Instead.");
        client.ends(&fork["id"], "completed");
        let sent = provider.seen().pop().unwrap().body;
        assert_eq!(prompts.map(|prompt| sent.contains(prompt)), [kept > 0, false]);
        client.call("thread/unsubscribe", json!({"threadId": fork["id"]}));
        verified(&place, &fork["id"]);
    }
    let both = json!({"threadId": parent, "beforeTurnId": turns[1], "lastTurnId": turns[0]});
    client.refuses("thread/fork", both, -32602, "cannot be combined");
    client.refuses("thread/fork", json!({"threadId": parent, "beforeTurnId": "1"}), -32600, "has no turn 1");
    client.leave();
}

#[test]
fn a_later_config_replaces_the_values_that_it_names_and_no_other() {
    let place = Place::new();
    place.configure("sandbox_workspace_write.network_access = true");
    let mut client = Client::scripted(&place, "say Done.", &["--sandbox", "workspace-write"]);
    let table = |members: Value| json!({"sandbox_workspace_write": members});
    for (first, later) in [
        (json!({"config": {"sandbox_workspace_write.network_access": true}}), table(json!({"network_access": false}))),
        (json!({"config": table(json!({"network_access": false}))}), table(json!({"exclude_slash_tmp": true}))),
        (json!({"permissions": ":workspace"}), table(json!({"exclude_slash_tmp": true}))),
    ] {
        let thread = client.thread(first.clone());
        let resumed = client.call("thread/resume", json!({"threadId": thread, "config": later}));
        assert_eq!(resumed["sandbox"]["networkAccess"], false, "{first}");
    }
    client.leave();
}
