//! The files that users write mean the same however an editor saved them, and wherever they lie.

use rollbook_tests::Rollout;

use crate::support::Place;

/// A name for the file, and what saving does to its text.
type Saving = (&'static str, fn(&str) -> String);

const SAVINGS: [Saving; 5] = [
    ("clean", str::to_owned),
    ("with CRLF", |text| text.replace('\n', "\r\n")),
    ("with CR", |text| text.replace('\n', "\r")),
    ("größe 日本語", |text| format!("\u{feff}{}", text.trim_end())),
    ("re\u{301}sume\u{301} (1)", |text| format!("\u{feff}{}", text.replace('\n', "\r\n"))),
];

const CONFIG: &str = r#"# Mine.
developer_instructions = """
Sei höflich.
Be brief."""

[[hooks.UserPromptSubmit]]
command = '''
echo one > hooked
echo two >> hooked
'''

[agents."prüfer"]
description = "Reads."
developer_instructions = """
Only look.
Touch nothing."""
"#;

const SCRIPT: &str = r#"# A comment.
call spawn_agent {"message": "Look.", "agent_type": "prüfer"}
run touch verboten
patch
  *** Add File: é
  +a
---
for prüfer_1
say Seen.
---
call wait_agent {"targets": ["prüfer_1"]}
---
say One.

  Two.
"#;

const COMMAND_RULES: &str =
    "# Mine.\n[[rule]]\nprefix = ['touch']\ndecision = 'forbid'\nreason = '''\nNö.\nNever.'''\n";

fn rollout(output: &str) -> String {
    let mut rollout = Rollout::new(1, "m", "Be brief.", "Go.");
    rollout.step("Look.", "cat größe", 0, output);
    rollout.answer("Done.")
}

#[test]
fn config_roles_hooks_command_rules_and_scripts() {
    for (name, save) in SAVINGS {
        let place = Place::new();
        place.write(place.home().join(format!("{name}.config.toml")), save(CONFIG));
        place.write(place.home().join(format!("rules/{name}.toml")), save(COMMAND_RULES));
        place.write(name, save(SCRIPT));
        let ran =
            place.run(&["run", "--profile", name, "--script", name, "Go."]).exits(0).neither_stream_contains("warning");
        let files = ["hooked", "é", "verboten"].map(|file| place.read(file));
        assert_eq!((&*ran.stdout, files), ("One.\n\nTwo.\n", [Some("one\ntwo\n".into()), Some("a\n".into()), None]));
        let trace = place.verified();
        let bodies = trace.session().inferences.keys().map(|id| trace.request_body(*id).unwrap().unwrap());
        let sent = String::from_utf8(bodies.collect::<Vec<_>>().concat()).unwrap();
        for text in [r"Sei höflich.\nBe brief.", r"Only look.\nTouch nothing.", r"Nö.\nNever."] {
            assert!(sent.contains(text), "{name}: {text}");
        }
    }
}

#[test]
fn check_rules_normalisers_labels_and_redaction_patterns() {
    let rules = "# Mine.\n[rules.kein-cat]\neach = 'call'\nforbid = '''\ncall.command.contains('größe')\n&& true'''\n";
    let normalisers = "# Mine.\n[[normaliser]]\nname = 'kunde'\npattern = '''(?x)\nKunde-\\d+'''\n";
    let place = Place::new();
    place.write("runs/a.jsonl", rollout("Kunde-1234 wohnt in Überlingen\n"));
    place.write("runs/ä.jsonl", rollout("Kunde-5678 wohnt in Überlingen\n").replace("-7000-", "-7001-"));
    place.run(&["diff", "runs/a.jsonl", "runs/ä.jsonl"]).exits(1);
    for (name, save) in SAVINGS {
        place.write(name, save(rules));
        place
            .run(&["check", "runs/a.jsonl", "--rules", name])
            .exits(1)
            .stdout_contains("error[kein-cat]")
            .stdout_contains(&format!("{name}:2"));
        place.write(name, save(normalisers));
        place.run(&["diff", "runs/a.jsonl", "runs/ä.jsonl", "--normalisers", name]).exits(0);
        place.write(name, save("runs/a.jsonl,pass\nruns/ä.jsonl,fail\n"));
        place.run(&["diff", "--batch", "runs", "runs", "--labels", name]).stdout_contains("Pass rate 50.0%");
        for patterns in ["Kunde-\\d+\nÜberlingen\n", "# Customers.\nKunde-\\d+\n\nÜberlingen\n"] {
            place.write(name, save(patterns));
            let ran = place.run(&["export", "runs/a.jsonl", "--format", "jsonl", "-o", "-", "--redact-patterns", name]);
            ran.exits(0)
                .stdout_contains("wohnt in")
                .neither_stream_contains("Kunde-1234")
                .neither_stream_contains("berlingen");
        }
    }
}

#[test]
fn spaces_at_the_end_of_a_line_are_no_part_of_a_message_and_an_empty_normaliser_is_refused() {
    let place = Place::new();
    assert_eq!(place.play("say One. \n  Two.\t\n", &["Go."]).exits(0).stdout, "One.\nTwo.\n");
    for table in ["name = ''\npattern = 'a'", "name = 'a'\npattern = ''", "name = 'a'\nfield = ' '"] {
        place.write("n.toml", format!("[[normaliser]]\n{table}\n"));
        place.run(&["diff", "last", "last", "--normalisers", "n.toml"]).exits(2).stderr_contains("has an empty");
    }
}

#[test]
fn utf_16_with_a_byte_order_mark_reads_as_utf_8_does() {
    let place = Place::new();
    place.write("s.jsonl", rollout("Grüße an Zoë\n"));
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        place.write("file", "\u{feff}# names\r\nZoë\r\n".encode_utf16().flat_map(to_bytes).collect::<Vec<_>>());
        let ran = place.run(&["export", "s.jsonl", "--format", "jsonl", "-o", "-", "--redact-patterns", "file"]);
        ran.exits(0).stdout_contains("Grüße an").neither_stream_contains("Zoë");
    }
}

#[test]
fn a_file_in_another_encoding_or_with_no_pattern_is_refused_and_never_misread() {
    let place = Place::new();
    place.write("s.jsonl", rollout("Kunde-1234\n"));
    let wide = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for (content, line) in [
        ([wide("\u{feff}# a\n"), vec![0, 0xD8]].concat(), 2),
        (wide("Kunde-1234\n"), 1),
        (b"# a\r# gr\xF6\xDFe\r".into(), 2),
    ] {
        place.write("file", content);
        for command in [
            "export s.jsonl -o out --redact-patterns file",
            "check s.jsonl --rules file",
            "diff s.jsonl s.jsonl --normalisers file",
            "run --script file Go.",
        ] {
            place
                .run(&Vec::from_iter(command.split(' ')))
                .exits(2)
                .stderr_contains(&format!("line {line}"))
                .stderr_contains("as UTF-8");
        }
    }
    place.write("file", "# Kunde-1234\n");
    place
        .run(&["export", "s.jsonl", "-o", "out", "--redact-patterns", "file"])
        .exits(2)
        .stderr_contains("has no pattern");
    assert_eq!(place.read("out"), None);
}
