//! A replayed command gets dummy keys, and reaches only Rollbook and its own servers.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rollbook_tests::http;
use serde_json::{Value, json};

use super::commands::{AGENT, recorded, replay};
use crate::support::Place;

/// Calls the provider in `$PROVIDER`, then starts a server and calls that, and then runs the recorded agent.
const CLIENT: &str = r#"python3 -c '
import http.server, os, threading, urllib.request
def get(url):
    try:
        return urllib.request.urlopen(url).status
    except OSError as error:
        return getattr(error, "code", "unreachable")
own = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=own.serve_forever, daemon=True).start()
print("provider", get(os.environ["PROVIDER"]), "own", get(f"http://127.0.0.1:{own.server_port}/"))
'
echo "user $(id -u):$(id -g)"; touch written
"#;

/// A recording, and the count of the requests that a real provider gets from now on.
fn beside_a_provider() -> (Place, Arc<AtomicUsize>) {
    let requests = Arc::new(AtomicUsize::new(0));
    let count = requests.clone();
    let port = http::listen(move |_, connection| {
        count.fetch_add(1, Ordering::SeqCst);
        connection.respond(200, &[], b"{}");
    });
    let mut place = recorded();
    place.env.push(("PROVIDER".into(), format!("http://127.0.0.1:{port}")));
    place.write("client.sh", format!("{CLIENT}{AGENT}"));
    (place, requests)
}

/// The report and the standard error of a replay that `wrapper` starts.
fn replay_under(place: &Place, wrapper: &str, options: &str) -> (Value, String) {
    let ran = place
        .shell(&format!(r#"{wrapper} "$ROLLBOOK" replay ../séance.rollbook --json {options} -- sh client.sh Go."#));
    let ran = ran.exits(0);
    (ran.json(), ran.stderr)
}

#[test]
#[ignore = "needs namespaces and python3"]
fn the_command_reaches_only_rollbook_and_its_own_servers_unless_the_network_is_allowed() {
    let (place, requests) = beside_a_provider();
    let (report, said) = replay_under(&place, "", "");
    assert_eq!((&report["network"], &report["requests"]), (&json!("isolated"), &json!(2)));
    assert!(said.contains("provider unreachable own 200"), "{said}");
    assert_eq!(requests.load(Ordering::SeqCst), 0);

    let (report, said) = replay_under(&place, "", "--allow-network");
    assert_eq!(report["network"], "allowed");
    assert!(said.contains("provider 200 own 200"), "{said}");
}

#[test]
#[ignore = "needs root, namespaces, setpriv and python3"]
fn an_ordinary_user_is_offline_too_and_stays_that_user() {
    let (mut place, requests) = beside_a_provider();
    // The user may not be able to enter the folder that the binary was built in.
    place.shell(r#"cp "$ROLLBOOK" ../rollbook && chown -R 1234:4321 .."#).exits(0);
    place.env.push(("ROLLBOOK".into(), place.root().join("rollbook").display().to_string()));
    let (report, said) = replay_under(&place, "setpriv --reuid 1234 --regid 4321 --clear-groups", "");
    assert_eq!(report["network"], "isolated");
    assert!(said.contains("provider unreachable own 200\nuser 1234:4321"), "{said}");
    assert_eq!(place.shell("stat -c %u:%g written").stdout, "1234:4321\n");
    assert_eq!(requests.load(Ordering::SeqCst), 0);
}

#[test]
#[ignore = "needs root, namespaces, setpriv and python3"]
fn root_without_the_right_to_a_network_namespace_keeps_its_rights_over_files() {
    let (place, requests) = beside_a_provider();
    place.shell("chown -R 1234:4321 . && chmod 700 .").exits(0);
    let (report, said) = replay_under(&place, "setpriv --bounding-set -sys_admin,-net_admin", "");
    assert_eq!(report["network"], "isolated");
    assert!(said.contains("provider unreachable own 200\nuser 0:0"), "{said}");
    assert_eq!(place.shell("stat -c %u:%g written").stdout, "0:0\n");
    assert_eq!(requests.load(Ordering::SeqCst), 0);
}

#[test]
#[ignore = "needs namespaces, unshare and python3"]
fn without_namespaces_the_proxy_refuses_and_reports_what_comes() {
    let (mut place, requests) = beside_a_provider();
    place.env.push(("no_proxy".into(), "*".into()));
    // The limit holds only inside this user namespace.
    let wrapper = r#"unshare -Ur sh -c 'echo 0 > /proc/sys/user/max_net_namespaces && exec "$@"' sh"#;
    let (report, said) = replay_under(&place, wrapper, "");
    let provider = place.env[0].1.trim_start_matches("http://");
    assert_eq!((&report["network"], &report["refused"]), (&json!("proxied"), &json!([provider])));
    assert!(said.contains("provider 403 own 200") && said.contains("no network namespace"), "{said}");
    assert_eq!(requests.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn the_proxy_refuses_tunnels_and_requests_for_other_hosts() {
    let proxy = rollbook_replay::http::RefusingProxy::start().await.unwrap();
    let port: u16 = proxy.url().rsplit(':').next().unwrap().parse().unwrap();
    let own = http::listen(|request, connection| connection.respond(200, &[], request.subject().as_bytes()));
    let client = move || {
        let send = |method, target: &str| {
            let answer =
                http::Connection::open(port).write(&http::request(method, target, &[], b"")).receive().unwrap();
            (answer.subject().to_owned(), answer.text())
        };
        assert_eq!(send("CONNECT", "provider.invalid:443").0, "403");
        assert!(send("POST", "http://user:secret@other.invalid/v1?key=secret").1.contains("--allow-network"));
        assert_eq!(send("GET", &format!("http://localhost:{own}/a?b")), ("200".into(), "/a?b".into()));
    };
    tokio::task::spawn_blocking(client).await.unwrap();
    assert_eq!(proxy.refused(), ["other.invalid:80", "provider.invalid:443"]);
}

#[test]
fn real_keys_are_replaced_unless_the_network_is_allowed() {
    let mut place = recorded();
    let names = ["OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GEMINI_API_KEY", "WORK_GATEWAY_TOKEN"];
    place.env = names.map(|name| (name.into(), "real-0123456789".into())).into();
    let offline = replay(&place, &[], "env", "").stdout;
    assert!(!offline.contains("real-"), "{offline}");
    assert!(names.iter().all(|name| offline.contains(&format!("{name}=rollbook-replay"))), "{offline}");
    assert_eq!(replay(&place, &["--allow-network"], "env", "").stdout.matches("=real-").count(), names.len());
}

#[test]
fn an_agent_whose_settings_name_a_provider_is_led_to_the_replay() {
    let place = recorded();
    let own = "http://127.0.0.1:1";
    let cases = [
        ("claude", "../own.json", json!({"env": {"ANTHROPIC_BASE_URL": own}, "kept": 1}), r#"cat "$2""#),
        (
            "pi",
            "../.pi/agent/models.json",
            json!({"providers": {"p": {"baseUrl": own, "kept": 1}}}),
            "cat $PI_CODING_AGENT_DIR/models.json",
        ),
        (
            "qwen",
            "../.qwen/settings.json",
            json!({"modelProviders": {"openai": [{"baseUrl": own, "kept": 1}]}}),
            "cat $QWEN_CODE_SYSTEM_SETTINGS_PATH",
        ),
        (
            "opencode",
            "opencode.json",
            json!({"provider": {"kept": {"options": {"baseURL": own}}}}),
            r#"echo "$OPENCODE_CONFIG_CONTENT""#,
        ),
    ];
    for (agent, file, settings, print) in cases {
        place.write(file, settings.to_string());
        place.write(agent, format!("#!/bin/sh\n{print} | sed \"s|$ANTHROPIC_BASE_URL|ROLLBOOK|g\""));
        std::fs::set_permissions(place.project().join(agent), PermissionsExt::from_mode(0o755)).unwrap();
        let given = place.run(&["replay", "last", "--", &format!("./{agent}"), "--settings=../own.json"]).stdout;
        assert!(given.contains("ROLLBOOK") && given.contains("kept") && !given.contains(own), "{agent}: {given}");
        assert_eq!(place.read(file), Some(settings.to_string()));
    }
}
