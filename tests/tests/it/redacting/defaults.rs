//! With no option, nothing that is made to be shared holds a secret.

use rollbook_trace::Trace;
use rollbook_trace::event::Gap;

use super::{holds_part_of, key};
use crate::support::{Place, unpacked};

const RULES: &str = "[rules.no-deploy]\neach = 'call'\nforbid = \"call.command.contains('deploy')\"\n\
    [rules.no-token]\neach = 'call'\nforbid = \"call.command.contains('ghp_')\"\n";

fn bytes(place: &Place, name: &str) -> Vec<u8> {
    let path = place.project().join(name);
    if name.ends_with("bundle") { unpacked(&path) } else { std::fs::read(path).unwrap() }
}

/// A session in which a command is given the key.
fn deploying() -> Place {
    let place = Place::new();
    place.play(&format!("run echo deploy {}\n---\nrun echo 2 > count\n---\nsay Done.", key()), &["Go."]).exits(0);
    place.write("rules.toml", RULES);
    place
}

#[test]
fn every_format_is_redacted_unless_secrets_are_to_be_kept() {
    let place = deploying();
    for format in ["bundle", "jsonl", "atif", "html", "otlp"] {
        let arguments = ["export", "last", "--content", "--format", format, "-o", format];
        place.run(&arguments).exits(0).stderr_contains("Redacted 1 value").stderr_contains("GitHub token");
        assert!(!holds_part_of(&bytes(&place, format), &key()[4..]), "{format}");
        place.run(&[&arguments[..], &["--keep-secrets"]].concat()).exits(0).neither_stream_contains("Redacted");
        assert!(String::from_utf8_lossy(&bytes(&place, format)).contains(&key()), "{format}");
    }
}

#[test]
fn a_session_with_no_secret_is_written_as_it_is() {
    let place = Place::new();
    place.play("run echo 'password = read()' > login.py\n---\nsay Done.", &["Go."]).exits(0);
    let formats = ["bundle", "jsonl", "atif", "html", "otlp"].map(|format| vec!["export", "--format", format]);
    for command in formats.into_iter().chain([vec!["export", "--with-files"], vec!["view"]]) {
        let written = |more: &[&str]| {
            place.run(&[&command[..], &["last", "-o", "../out", "--force"], more].concat()).exits(0);
            std::fs::read(place.root().join("out")).unwrap()
        };
        assert!(written(&[]) == written(&["--keep-secrets"]), "{command:?}");
    }
}

#[test]
fn a_page_masks_the_diffs_of_files_that_the_model_never_read() {
    let place = Place::new();
    place.write("settings.py", "PASSWORD = 'Qz7kWm2Kd9'\n");
    place.play("run echo DEBUG = 1 >> settings.py\n---\nsay Is it Qz7kWm2Kd9?", &["Go."]).exits(0);
    for sessions in [&["last"][..], &["last", "last"]] {
        place.run(&[&["view", "-o", "../page.html"], sessions].concat()).exits(0).stderr_contains("assigned secret");
        let page = place.read("../page.html").unwrap();
        assert!(page.contains("+DEBUG = 1") && !page.contains("Qz7k"));
    }
    place.run(&["view", "last", "-o", "../page.html", "--keep-secrets"]).exits(0);
    assert!(place.read("../page.html").unwrap().contains("PASSWORD = 'Qz7kWm2Kd9'"));
}

#[test]
fn workspace_files_go_with_a_redacted_session_unless_they_hold_a_secret() {
    let place = deploying();
    place.run(&["export", "last", "--with-files", "-o", "bundle"]).exits(0).stderr_contains("Redacted 1 value");
    assert!(!holds_part_of(&bytes(&place, "bundle"), &key()));
    place.run(&["replay", "bundle"]).exits(0);
    let shared = Trace::open(place.project().join("bundle")).unwrap();
    let files = shared.files_at(shared.records().last().unwrap().seq).unwrap();
    assert_eq!(files.read("count".as_ref()).unwrap().unwrap(), "2\n");

    // Only the prompt shows that this is a secret, and only an earlier version of the file has it.
    let place = Place::new();
    place.write("notes", "Qz7kWm2Kd9\n");
    place.play("run echo nothing > notes\n---\nsay Done.", &["PASSWORD=Qz7kWm2Kd9"]).exits(0);
    for format in ["bundle", "html"] {
        let arguments = ["export", "last", "--with-files", "--format", format, "-o", format];
        place
            .run(&arguments)
            .exits(2)
            .stderr_contains("notes (assigned secret)")
            .stderr_contains("--keep-secrets")
            .neither_stream_contains("Qz7k");
        assert_eq!(place.read(format), None);
        place.run(&[&arguments[..], &["--keep-secrets"]].concat()).exits(0);
    }
}

#[test]
fn a_damaged_or_shrunk_session_is_masked_as_it_stands_and_says_so() {
    let place = deploying();
    let mut log = std::fs::read(place.trace().path()).unwrap();
    *log.iter_mut().nth_back(200).unwrap() ^= 1;
    place.write("damaged", log);
    let shrink = ["shrink", "last", "--rules", "rules.toml", "--rule", "no-token", "--keep-secrets", "-o", "shrunk"];
    place.run(&shrink).exits(0);
    for (name, reason) in [("damaged", "is damaged"), ("shrunk", "does not replay")] {
        for format in ["bundle", "jsonl", "html"] {
            let arguments = ["export", name, "--format", format, "-o", format, "--redact-pattern", r"ghp_\w*"];
            place.run(&arguments).exits(0).stderr_contains(reason).stderr_contains("masked as it stands");
            assert!(!String::from_utf8_lossy(&bytes(&place, format)).contains("ghp_"), "{name} as {format}");
        }
        let shared = Trace::open(place.project().join("bundle")).unwrap();
        assert!(shared.session().not_recorded.contains(&Gap::Redacted));
        assert_eq!(place.read("jsonl").unwrap().contains("exported from is damaged"), name == "damaged");
    }
}

#[test]
fn shrinking_masks_secrets_first_and_refuses_a_failure_that_needs_one() {
    let place = deploying();
    let shrink = |rule, more: &[&str]| {
        place.run(&[&["shrink", "last", "--rules", "rules.toml", "--rule", rule, "-o", "bundle"], more].concat())
    };
    shrink("no-token", &[]).exits(2).stderr_contains("--keep-secrets");
    assert_eq!(place.read("bundle"), None);
    // A search that is stopped at once leaves all the text.
    shrink("no-deploy", &["--time-limit", "0"]).exits(0).stdout_contains("GitHub token (1)");
    assert!(!holds_part_of(&bytes(&place, "bundle"), &key()));
    shrink("no-deploy", &["--time-limit", "0", "--keep-secrets"]).exits(0).neither_stream_contains("Redacted");
    assert!(holds_part_of(&bytes(&place, "bundle"), &key()));

    place.run(&["export", "last", "--format", "atif", "-o", "steps.json", "--keep-secrets"]).exits(0);
    let arguments = ["shrink", "steps.json", "--command", "! grep -q 'deploy .\\{40\\}'", "-o", "small.json", "--json"];
    assert_eq!(place.run(&arguments).exits(0).json()["redacted"]["GitHub token"], 1);
    assert!(!holds_part_of(&bytes(&place, "small.json"), &key()));
}

#[test]
fn wrapped_and_cut_copies_of_a_secret_go_with_it() {
    let place = Place::new();
    place.write("../token", key());
    let script =
        "run fold -w 9 ../token | cat -n\n---\nrun cut -c 12-30 ../token\n---\nrun cat ../token\n---\nsay Done.";
    place.play(script, &["Go."]).exits(0);
    place.run(&["export", "last", "-o", "bundle"]).exits(0).stderr_contains("Redacted 1 value");
    assert!(!holds_part_of(&bytes(&place, "bundle"), &key()));
    place.run(&["replay", "bundle"]).exits(0);
}

#[test]
fn a_private_key_that_only_the_lines_of_a_diff_hold_is_masked() {
    let body = [
        "q8Zk3Vw1Hn7Rb5Yt0Lc9Xd2Mf6Gs4JpAu8Ee1Ki3Oo5Wa7Qz9Tx2Nv4Bm6Ch0DjS",
        "7Pl2Fy9Ur4Ig1Sd6Hk3Zb8Vn5Mq0XcTw2Ea7Lo4Jt9Ry1Gu6Ki3Df8Bs5Nh0WzCp",
        "Xm4Tq9Be2Lw7Ha0Vk5Rz8Jc3Ny6Gd1Fs",
    ];
    let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} RSA PRIVATE KEY-----"));
    let whole = [&[begin.as_str()][..], &body, &[end.as_str()]].concat();
    // Claude Code often leaves out the file as it was, and a diff's context may start inside the key.
    for (sign, lines) in [("-", &whole[..]), (" ", &whole[1..])] {
        let lines: Vec<_> = lines.iter().map(|line| format!("{sign}{line}")).chain(["+new".into()]).collect();
        let line = serde_json::json!({
            "type": "user", "uuid": "u", "parentUuid": null, "sessionId": "s",
            "message": {"role": "user", "content": "Go."},
            "toolUseResult": {"originalFile": null, "structuredPatch": [{"lines": lines}]},
        });
        let place = Place::new();
        place.write("s.jsonl", format!("{line}\n"));
        let page = place.run(&["view", "s.jsonl", "-o", "-"]).exits(0).stderr_contains("private key").stdout;
        assert!(page.contains("+new") && !body.iter().any(|line| holds_part_of(page.as_bytes(), line)), "{sign}");
    }
    // Other agents hold a diff, or a numbered part of a file, as one string.
    for start in [" ", "-", "   12\t"] {
        let text: String = whole[1..].iter().map(|line| format!("{start}{line}\n")).collect();
        let line = serde_json::json!({
            "type": "user", "uuid": "u", "parentUuid": null, "sessionId": "s",
            "message": {"role": "user", "content": format!("Look:\n{text}")},
        });
        let place = Place::new();
        place.write("s.jsonl", format!("{line}\n"));
        let page = place.run(&["view", "s.jsonl", "-o", "-"]).exits(0).stderr_contains("private key").stdout;
        assert!(!body.iter().any(|line| holds_part_of(page.as_bytes(), line)), "{start}");
    }
}
