//! A session reads the same in every form in which people save it, and what is not read is named.

use std::io::{Cursor, Write};
#[cfg(unix)]
use std::os::unix::ffi::OsStrExt;
#[cfg(unix)]
use std::os::unix::fs::symlink;
use std::path::MAIN_SEPARATOR;
#[cfg(unix)]
use std::path::Path;

use rollbook_trace::{OutputFormat, OutputGuard, Source, Stats, Trace, check};
use serde_json::{Value, json};

use crate::rollout::{Folder, Rollout};
use crate::support::{bundle_of, noise};
use crate::transcript::Transcript;

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, name, *bytes).unwrap();
    }
    tar.into_inner().unwrap()
}

fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes_of).collect()
}

fn pretty(lines: &[Value]) -> String {
    lines.iter().map(|line| format!("{line:#}\n")).collect()
}

fn text(lines: &[Value]) -> String {
    lines.iter().map(|line| format!("{line}\n")).collect()
}

/// Each form of a file with these `lines`, with the name that it would have.
fn forms(lines: &[Value]) -> Vec<(&'static str, Vec<u8>)> {
    let plain = text(lines);
    let member = [("runs/s.jsonl", plain.as_bytes()), ("notes.txt", b"It fails.")];
    vec![
        ("s.jsonl.gz", gzip(&plain)),
        ("s.jsonl", utf16(&format!("\u{feff}{}", plain.replace('\n', "\r\n")), u16::to_le_bytes)),
        ("s.jsonl", utf16(&plain, u16::to_be_bytes)),
        ("s.jsonl", pretty(lines).into()),
        ("s.json", json!(lines).to_string().into()),
        ("s.json.gz", gzip(utf16(&format!("\u{feff}{:#}", json!(lines)), u16::to_le_bytes))),
        ("s.zip", zip(&member)),
        ("s.tar", tar(&member)),
        ("s.tgz", gzip(tar(&member))),
        ("artifact.zip", zip(&[("s.tar.gz", &gzip(tar(&member)))])),
    ]
}

/// All that is read from a session, but for the places of its records.
fn outline(trace: &Trace) -> (Stats, Vec<String>, Vec<String>) {
    let items = trace.session().threads.values().flat_map(|thread| thread.items.iter());
    let findings = check(trace).findings.into_iter().map(|it| format!("{}: {}", it.rule, it.message));
    (Stats::of(trace.session()), items.map(|entry| trace.text(&entry.item.json)).collect(), findings.collect())
}

fn faulty_rollout() -> Rollout {
    Rollout::paginated("a").prompt("Grüße {\"x\": [1]} 😀").step("c", "ls", 0).output("lost", "orphan").answer("done")
}

/// The paths of the sessions in `folder`, and the errors of its search.
fn search(folder: &Folder) -> (Vec<String>, Vec<String>) {
    let (sources, errors) = Source::find(&[folder.path()]).unwrap();
    let local =
        |text: String| text.replace(&folder.path().join("").display().to_string(), "").replace(MAIN_SEPARATOR, "/");
    let paths = sources.iter().map(|source| local(source.path().display().to_string()));
    (paths.collect(), errors.iter().map(|error| local(error.to_string())).collect())
}

#[test]
fn every_form_reads_as_the_plain_file_does() {
    let transcript = Transcript::new("s").user("Grüße").bash("a").result("b", "orphan").says("done");
    for lines in [faulty_rollout().lines, transcript.lines] {
        let plain = Folder::of(&[]);
        let expected = outline(&Trace::open(plain.write("s.jsonl", text(&lines))).unwrap());
        assert!(!expected.2.is_empty());
        for (name, bytes) in forms(&lines) {
            let folder = Folder::of(&[]);
            let file = folder.write(name, &bytes);
            let piped = Source::find_in_stream("-", bytes.as_slice()).unwrap().0.remove(0);
            for trace in [Trace::open(&file), Trace::open(folder.path()), piped.read()] {
                let trace = trace.unwrap();
                assert_eq!(outline(&trace), expected, "{name}");
                assert_eq!(outline(&Trace::from_bytes("b", bundle_of(&trace)).unwrap()), expected, "{name}");
            }
            folder.write("copy.jsonl", text(&lines));
            let (sessions, errors) = search(&folder);
            assert_eq!((sessions.len(), errors), (1, vec![]), "a copy of {name} is the same session");
        }
    }
}

#[test]
fn a_finding_in_a_pretty_printed_file_has_the_line_of_that_file() {
    let text = pretty(&faulty_rollout().lines);
    let folder = Folder::of(&[]);
    let line = check(&Trace::open(folder.write("s.json", &text)).unwrap()).findings[0].line.unwrap();
    let record: Vec<_> = text.lines().skip(line as usize - 1).take_while(|line| *line != "}").collect();
    assert!(record[0] == "{" && record.concat().contains("orphan"), "{record:?}");
}

#[test]
fn a_redacted_file_keeps_the_form_that_its_name_promises() {
    let lines = faulty_rollout().lines;
    let folder = Folder::of(&[]);
    let trace = Trace::open(folder.write("s.json.gz", gzip(json!(lines).to_string()))).unwrap();
    let redacted = trace.with_redacted_originals(vec![text(&lines).into()], str::to_owned).unwrap();
    let file = std::fs::File::open(&redacted.export_original(folder.path().join("out/")).unwrap()[0]).unwrap();
    assert_eq!(serde_json::from_reader::<_, Value>(flate2::read::GzDecoder::new(file)).unwrap(), json!(lines));
}

#[test]
fn a_bundle_is_read_when_compressed_or_in_an_archive() {
    let read = faulty_rollout().read();
    let bundle = bundle_of(&read.trace);
    let folder = Folder::of(&[]);
    for file in [folder.write("a.rollbook.gz", gzip(&bundle)), folder.write("a.zip", zip(&[("a.rollbook", &bundle)]))] {
        assert_eq!(outline(&Trace::open(file).unwrap()), outline(&read.trace));
    }
}

#[test]
fn a_session_in_an_archive_opens_by_the_path_that_messages_give_and_protects_the_archive() {
    let [a, b] = ["a", "b"].map(|id| Rollout::paginated(id).turn("hi", "ho").text());
    let folder = Folder::of(&[]);
    let archive = folder.write("runs.zip", zip(&[("../../a.jsonl", a.as_bytes()), ("x\\b.jsonl", b.as_bytes())]));
    assert_eq!(search(&folder).0, ["runs.zip/a.jsonl", "runs.zip/x/b.jsonl"]);
    let trace = Trace::open(archive.join("x/b.jsonl")).unwrap();
    assert_eq!(trace.session().id, "b");
    assert!(Trace::open(archive.join("c.jsonl")).unwrap_err().to_string().contains("has no session by that name"));
    let refusal = OutputGuard::default().session(&trace).check(&archive, OutputFormat::Original).unwrap_err();
    assert!(refusal.to_string().contains("it is an input"), "{refusal}");
}

#[test]
#[cfg(unix)]
fn links_and_names_that_are_not_utf8_are_followed() {
    let rollouts = ["a", "b", "c"].map(|id| Rollout::paginated(id).turn("hi", "ho"));
    let elsewhere = Folder::of(&[&rollouts[0]]);
    let folder = Folder::of(&[]);
    let inner = folder.path().join(std::ffi::OsStr::from_bytes(b"caf\xE9"));
    std::fs::create_dir(&inner).unwrap();
    std::fs::write(inner.join(std::ffi::OsStr::from_bytes(b"\xFF.jsonl")), rollouts[2].text()).unwrap();
    let single = Folder::of(&[]);
    let links: [(&str, &Path); 6] = [
        ("linked", elsewhere.path()),
        ("again", elsewhere.path()),
        ("b.jsonl", &single.write("b", rollouts[1].text())),
        ("up", Path::new("..")),
        ("latest", Path::new("nowhere")),
        ("gone.jsonl", Path::new("nowhere")),
    ];
    links.iter().for_each(|(name, target)| symlink(target, folder.path().join(name)).unwrap());
    let (sources, errors) = Source::find(&[folder.path()]).unwrap();
    assert_eq!(Vec::from_iter(sources.iter().map(|it| it.read().unwrap().session().id.clone())), ["a", "b", "c"]);
    assert!(matches!(&errors[..], [error] if error.to_string().contains("gone.jsonl")), "{errors:?}");
}

#[test]
fn a_session_that_is_not_read_is_named_and_never_taken_for_another_agents() {
    let claude_like = |session: &str, message: Value| json!({"uuid": "u", "parentUuid": null, "sessionId": session, "type": "user", "message": message});
    let said = json!({"role": "user", "content": "hi"});
    let droid = [
        json!({"type": "session_start", "id": "d", "title": "hi"}),
        json!({"type": "message", "id": "m", "parentId": "d", "timestamp": "2026-01-01T00:00:00Z", "message": said}),
    ];
    let cases: [(Vec<u8>, &str); 8] = [
        (format!("// Saved.\n{}", json!({"steps": [{"step_id": 1, "source": "user"}]})).into(), "an ATIF trajectory"),
        (text(&[claude_like("session-0a1b2c3d-0000-4000-8000-000000000001", said.clone())]).into(), "iFlow"),
        (text(&droid).into(), "Droid"),
        (gzip(pretty(&droid)), "Droid"),
        (text(&[json!({"speaker": 1, "message": said})]).into(), "a conversation in an unknown format"),
        (b"\xFD7zXZ\0\0".into(), "compressed with xz"),
        (b"version https://git-lfs.github.com/spec/v1\n".into(), "Git LFS"),
        (b"{\"timestamp\":\"2026".into(), "none of its first lines is a JSON record"),
    ];
    for (bytes, what) in cases {
        let folder = Folder::of(&[&faulty_rollout()]);
        let file = folder.write("other.jsonl", bytes);
        folder.write("history.jsonl", text(&[json!({"session_id": "a", "ts": 1, "text": "hi"})]));
        folder.write("settings.json", format!("{:#}", json!({"role": "user", "model": "m"})));
        folder.write("request.json", json!({"model": "m", "messages": [said]}).to_string());
        folder.write("._other.jsonl", b"\0\x05\x16\x07");
        let (sessions, errors) = search(&folder);
        let is_named = |error: &String| error.starts_with("other.jsonl was not read") && error.contains(what);
        assert!(sessions.len() == 1 && matches!(&errors[..], [error] if is_named(error)), "{what}: {errors:?}");
        assert!(Trace::open(file).unwrap_err().to_string().contains(what));
    }
}

#[test]
fn a_damaged_archive_gives_what_it_can_and_an_error() {
    let session = faulty_rollout().text();
    let mut filler = b"{".to_vec();
    filler.extend(noise(1, 200_000));
    let members = [("a.jsonl", session.as_bytes()), ("b.json", filler.as_slice())];
    let cut = gzip(tar(&members))[..100_000].to_vec();
    let mut flipped = zip(&members);
    flipped[100_000] ^= 1;
    for (name, bytes) in [("runs.tgz", cut), ("runs.zip", flipped)] {
        let folder = Folder::of(&[]);
        folder.write(name, bytes);
        let (sessions, errors) = search(&folder);
        assert!(sessions.len() == 1 && matches!(&errors[..], [error] if error.contains(name)), "{errors:?}");
    }
}

#[test]
fn a_small_file_that_would_cost_far_more_than_a_session_is_refused() {
    let head = Rollout::paginated("a").prompt("hi").text();
    let with = |line: &str, count| format!("{head}{}", line.repeat(count));
    let packed = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    let padded = with(" ", 17_000_000);
    let cases = [
        (with("x\n", 100_001).into_bytes(), "of its lines are damaged"),
        (with("{}\n", 100_001).into_bytes(), "records of under 32 bytes"),
        (with("{}", 100_001).into_bytes(), "records of under 32 bytes"),
        (packed(padded.as_bytes()), "more than 1000 times its size"),
        (packed(&tar(&[("a.jsonl", padded.as_bytes())])), "more than 1000 times its size"),
        ((0..4).fold(head.clone().into_bytes(), |inner, _| zip(&[("a.zip", &inner)])), "an archive inside 3 others"),
    ];
    for (bytes, reason) in cases {
        let error = Trace::open(Folder::of(&[]).write("a", bytes)).unwrap_err().to_string();
        assert!(error.contains(reason), "{reason}: {error}");
    }
}

#[test]
fn a_stream_of_events_is_read_unless_its_session_is() {
    let [read, missing] = [1, 2].map(|number| format!("0a1b2c3d-0000-7000-8000-00000000000{number}"));
    let folder = Folder::of(&[&Rollout::paginated(&read).turn("hi", "ho")]);
    for (name, id) in [("read.jsonl", read), ("missing.jsonl", missing)] {
        folder.write(name, text(&[json!({"type": "thread.started", "thread_id": id})]));
    }
    let (sources, errors) = rollbook_trace::Source::find(&[folder.path()]).unwrap();
    let turns = Vec::from_iter(sources.iter().map(|source| source.read().unwrap().session().turns.len()));
    assert_eq!((turns, errors.len()), (vec![1, 0], 0));
}

#[test]
fn what_is_named_in_a_folder_is_named_in_an_archive() {
    let session = faulty_rollout().text();
    let long = json!([{"note": "x".repeat(20_000)}, {"role": "user", "content": "hi"}]).to_string();
    let cases = [
        ("a.txz", [&b"\xFD7zXZ\0"[..], &noise(1, 20_000)].concat(), "compressed with xz"),
        ("a.zip", b"version https://git-lfs.github.com/spec/v1\n".into(), "Git LFS"),
        ("a.jsonl.gz.gz", gzip(gzip(&session)), "compressed twice"),
        ("a.tar.gz", gzip(tar(&[("a.jsonl", session.as_bytes())]))[..90].into(), "cannot read"),
        ("a.json", long.into(), "a conversation"),
    ];
    for (name, bytes, what) in cases {
        let [plain, packed] = [(); 2].map(|()| Folder::of(&[&faulty_rollout()]));
        plain.write(name, &bytes);
        packed.write("more.zip", zip(&[(name, &bytes)]));
        for (_, errors) in [search(&plain), search(&packed)] {
            assert!(matches!(&errors[..], [it] if it.contains(name) && it.contains(what)), "{name}: {errors:?}");
        }
    }
}

#[test]
#[cfg(unix)]
fn a_link_brings_the_sub_agents_beside_its_target() {
    let asking = Transcript::new("s").user("go").call("t", "Task", json!({"prompt": "look"}));
    let child = asking.agent("x").turn("look", "found");
    let home = crate::transcript::folder(&[&asking.result("t", "").with("toolUseResult/agentId", "x"), &child]);
    let folder = Folder::of(&[]);
    let link = folder.path().join("latest.jsonl");
    symlink(home.path().join("s.jsonl"), &link).unwrap();
    assert_eq!([&link, folder.path()].map(|path| Trace::open(path).unwrap().session().threads.len()), [2, 2]);
}

#[test]
fn an_export_says_that_records_were_lost() {
    let read = crate::rollout::Read::bytes(faulty_rollout().text().replacen("\"function_call\"", "\0", 1));
    let [mut lines, mut atif] = [Vec::new(), Vec::new()];
    read.trace.export_jsonl(&mut lines).unwrap();
    read.trace.export_atif(&mut atif).unwrap();
    for copy in [lines, atif].map(crate::rollout::Read::bytes) {
        assert!(copy.trace.query().require_complete().is_err());
        assert!(copy.trace.shortfalls().iter().any(|it| it == rollbook_trace::Shortfall::LostRecords));
    }
}

#[test]
fn a_trace_bundle_is_read_in_an_archive_and_with_each_file_compressed() {
    for bundle in crate::traced::Traced::both() {
        let [plain, archived] = [(); 2].map(|()| Folder::of(&[]));
        bundle.prompt("t1", "fix").step("c", "ls", 0).answer("ok").write(&plain);
        let expected = outline(&Trace::open(plain.path()).unwrap());
        let mut tar = tar::Builder::new(Vec::new());
        tar.append_dir_all("traces", plain.path()).unwrap();
        archived.write("traces.tar", tar.into_inner().unwrap());
        let files = walkdir::WalkDir::new(plain.path()).into_iter().map(|entry| entry.unwrap().into_path());
        for file in Vec::from_iter(files.filter(|path| path.is_file())) {
            std::fs::write(file.with_added_extension("gz"), gzip(std::fs::read(&file).unwrap())).unwrap();
            std::fs::remove_file(file).unwrap();
        }
        for folder in [plain, archived] {
            assert_eq!((outline(&Trace::open(folder.path()).unwrap()), search(&folder).1), (expected.clone(), vec![]));
        }
    }
}
