//! Bad files, bad disks and bad text. Each gets a clear message, and nothing is lost.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::Place;

const READERS: [&[&str]; 7] = [&["show"], &["context"], &["graph"], &["why", "1"], &["stats"], &["check"], &["replay"]];

fn read_with_each(place: &Place, session: &str) -> Vec<crate::support::Ran> {
    READERS
        .iter()
        .map(|command| place.run(&[&[command[0], session], &command[1..]].concat()).neither_stream_contains("panicked"))
        .collect()
}

fn bundle(place: &Place) -> Vec<u8> {
    place.play("run echo first\n---\nrun echo second\n---\nsay The end.", &["The prompt."]).exits(0);
    place.run(&["export", "last", "-o", "s.rollbook"]).exits(0);
    std::fs::read(place.project().join("s.rollbook")).unwrap()
}

#[test]
fn what_is_no_session_gets_one_message_with_its_path() {
    let place = Place::new();
    let bundle = bundle(&place);
    place.write("empty.rollbook", "");
    place.write("picture.png", b"\x89PNG\r\n\x1a\n\0\0\0");
    place.write("other.jsonl", "{\"id\": 1}\n{\"id\": 2}\n");
    place.write("stub.rollbook", &bundle[..30]);
    place.write("folder/notes.txt", "text");
    for (name, reason) in [
        ("absent.rollbook", "No such file"),
        ("empty.rollbook", "is empty"),
        ("picture.png", "holds no session"),
        ("other.jsonl", "holds no session"),
        ("stub.rollbook", "at byte 16"),
        ("folder", "holds no session"),
        ("0000nothing", "no session in"),
    ] {
        for ran in read_with_each(&place, name) {
            let ran = ran.exits(2).stderr_contains(name).stderr_contains(reason).stderr_contains("hint: ");
            assert_eq!((ran.stdout.as_str(), ran.stderr.lines().count()), ("", 2), "{name}");
        }
    }
}

#[test]
fn damage_is_placed_and_the_rest_is_still_shown() {
    let place = Place::new();
    let whole = bundle(&place);
    let second = whole.windows(11).position(|window| window == b"echo second").unwrap();
    let mut flipped = whole.clone();
    flipped[second] ^= 4;
    place.write("flipped.rollbook", flipped);
    place.write("cut.rollbook", &whole[..second]);
    for name in ["flipped.rollbook", "cut.rollbook"] {
        place
            .run(&["show", name])
            .exits(0)
            .stderr_contains(&format!("warning: {name}, byte "))
            .stdout_contains("The prompt.")
            .stdout_contains("│ first");
        place
            .run(&["check", name])
            .exits(1)
            .stdout_contains("record-is-intact")
            .stdout_contains(&format!("{name}, byte "));
        place.run(&["replay", name]).exits(1).stdout_contains("Replay stopped at damage: at byte ");
        place
            .run(&["export", name, "-o", "copy.rollbook", "--keep-secrets"])
            .exits(2)
            .stderr_contains("is damaged at byte ");
        place.run(&["export", name, "-o", "copy.rollbook"]).exits(0).stderr_contains("the session is damaged");
    }
    place.run(&["show", "flipped.rollbook"]).stdout_contains("The end.");
    assert_eq!(place.read("copy.rollbook"), None);
    for at in (0..whole.len()).step_by(whole.len() / 12) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x10;
        place.write("damaged.rollbook", damaged);
        assert!(read_with_each(&place, "damaged.rollbook").iter().all(|ran| matches!(ran.status, Some(0..=2))));
    }
}

#[test]
fn a_full_disk_stops_the_run_before_the_next_effect_and_the_session_resumes() {
    let place = Place::new();
    place.write("script", (1..=60).map(|step| format!("run echo {step} >> ran\n---\n")).collect::<String>());
    // A limit on the size of files makes a write fail halfway, as a full disk does.
    let ran = place.shell(r#"trap '' XFSZ; ulimit -f 80; exec "$ROLLBOOK" run --script script Count."#);
    ran.exits(2)
        .stderr_contains("cannot append to")
        .stderr_contains("File too large")
        .stderr_contains("a session can be resumed");
    let commands = place.read("ran").unwrap().lines().count();
    let started = place.trace().session().calls.values().filter(|call| call.start.is_some()).count();
    assert!((1..60).contains(&commands) && commands == started, "{commands} ran, {started} are in the log");
    place.play("say Back.", &["resume", "--last"]).exits(0);
    assert_eq!((place.verified().flaws().len(), place.read("ran").unwrap().lines().count()), (0, commands));
}

#[test]
fn a_store_that_cannot_be_written_stops_the_run_before_anything_happens() {
    let place = Place::new();
    place.write(place.home().join("sessions"), "a file where the folder belongs");
    place
        .play("run touch made", &["Go."])
        .exits(2)
        .stderr_contains("cannot create the folder")
        .stderr_contains("sessions");
    assert_eq!(place.read("made"), None);
}

#[test]
fn the_store_is_private() {
    fn assert_private(path: &Path) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
        // What sled makes is behind its private folder.
        if path.is_dir() && !path.ends_with("catalog") {
            path.read_dir().unwrap().for_each(|entry| assert_private(&entry.unwrap().path()));
        }
    }
    let place = Place::new();
    std::fs::remove_dir_all(place.home()).unwrap();
    place.write("script", "run head -c 400000 /dev/urandom\n---\nsay Done.");
    place.shell(r#"umask 0; "$ROLLBOOK" run --script script -s danger-full-access Go. && "$ROLLBOOK" list"#).exits(0);
    assert!(place.home().join("blobs").is_dir() && place.home().join("catalog").is_dir());
    assert_private(&place.home());
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let place = Place::new();
    let hostile = "a\x1b]0;title\x07b\u{9b}2Jc\u{202e}d\x7f";
    place.write("hostile", hostile);
    let script = format!(
        "think {hostile}\nsay {hostile}\nrun cat hostile # {hostile}\npatch *** Add File: f{hostile}\n  +x\ncall {hostile}\n---\nsay {hostile}\n---\nhttp 400 {hostile}"
    );
    let mut outputs = vec![
        place.play(&script, &["-m", hostile, hostile]).exits(0),
        place.play(&format!("http 400 {hostile}"), &["resume", "--last", "--json"]).exits(1),
    ];
    for command in READERS.iter().chain(&[
        &["show", "--full"][..],
        &["context", "--full"],
        &["graph", "--format", "dot"],
        &["graph", "--format", "mermaid"],
    ]) {
        outputs.push(place.run(&[&[command[0], "last"], &command[1..]].concat()));
        outputs.extend((command.len() == 1).then(|| place.run(&[command[0], "last", "--json"])));
    }
    outputs.extend([place.run(&["list"]), place.run(&["show", hostile])]);
    for text in outputs.iter().map(|ran| format!("{}{}", ran.stdout, ran.stderr)) {
        assert!(!text.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'), "{text:?}");
    }
    place.run(&["show", "last"]).stdout_contains(r"a\x1b]0;title\x07b\x9b2Jc\u{202e}d\x7f");
    assert_eq!(place.run(&["list", "--json"]).json()["sessions"][0]["title"], hostile);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let place = Place::new();
    bundle(&place);
    let closed = || std::io::pipe().unwrap().1;
    for command in [&["show", "last", "--full"][..], &["list"], &["context", "last", "--json"], &["graph", "last"]] {
        let ran: crate::support::Ran = place.command(command).stdout(closed()).output().unwrap().into();
        assert_eq!(ran.exits(0).stderr, "");
    }
    let ran: crate::support::Ran =
        place.scripted("stall", &["--json", "Go."]).stdout(closed()).output().unwrap().into();
    assert_eq!(ran.exits(1).stderr, "");
    place.verified();
}

#[test]
fn a_mistake_in_a_script_names_its_line_and_a_script_from_windows_works() {
    let place = Place::new();
    for (script, expected) in [
        ("say Hi.\n\nrnu ls", "line 3: \"rnu\" is not a step"),
        ("# nothing\n", "the script has no reply"),
        ("  indented", "line 1: an indented line"),
        ("cut\nsay More.", "line 2: this reply has ended"),
        ("http 200", "a status from 400 to 599"),
        ("say", "`say` needs some text"),
    ] {
        place.play(script, &["Go."]).exits(2).stderr_contains(expected);
    }
    let ran = place
        .play("\u{feff}# Ünïcode\r\npatch\r\n  *** Add File: é\r\n  +a\r\n---\r\nsay One.\r\n\r\n  Two.\r\n", &["Go."])
        .exits(0);
    assert_eq!((ran.stdout.as_str(), place.read("é").unwrap().as_str()), ("One.\n\nTwo.\n", "a\n"));
    place.play("run true", &["Go."]).exits(1).stderr_contains("the script has no reply left for request 2");
    place.play("window 10\nsay Hi.", &["Go."]).exits(1).stderr_contains("context window exceeded");
}

#[test]
fn an_option_that_would_do_nothing_or_harm_is_refused() {
    let place = Place::new();
    let whole = bundle(&place);
    for (words, reason) in [
        ("show last --session 3f", "--session chooses within a folder"),
        ("view last --ignore port -o page.html", "<OTHER>"),
        ("run resume --last --ephemeral Again.", "run fork --ephemeral"),
        ("run compact last Shorter.", "unexpected argument"),
        ("import last", "No such file"),
        ("serve last --report s.rollbook", "holds a session"),
        ("replay s.rollbook --report s.rollbook -- true", "an input of this command"),
    ] {
        place.run(&Vec::from_iter(words.split(' '))).exits(2).stderr_contains(reason);
    }
    assert_eq!(std::fs::read(place.project().join("s.rollbook")).unwrap(), whole);
}
