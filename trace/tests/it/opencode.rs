//! OpenCode's database is read whatever state it is in, is never written to, and gives up only a session's own rows.

use std::path::{Path, PathBuf};

use rollbook_trace::event::Outcome;
use rollbook_trace::{Imported, Source, Stats, Trace};
use rusqlite::Connection;

use crate::importing::contents;
use crate::real_agents::{copy_of, fixture};
use crate::rollout::{Folder, Read};
use crate::support::Home;

const DATABASE: &str = "opencode.db";

/// Adds a prompt that is later than every other message.
const ADD_PROMPT: &str = r#"
    INSERT INTO message SELECT 'msg_z', id, 1900000000000, 0, '{"role":"user","time":{"created":1900000000000}}' FROM session;
    INSERT INTO part SELECT 'prt_z', 'msg_z', id, 0, 0, '{"type":"text","text":"More."}' FROM session;"#;

/// A copy of a real database with one session of two turns.
fn database() -> (Folder, PathBuf) {
    let folder = copy_of("opencode/two-turns");
    let path = folder.path().join(DATABASE);
    (folder, path)
}

/// Runs `sql` as OpenCode would. The log stays beside the database until the connection is dropped.
fn write(path: &Path, sql: &str) -> Connection {
    let connection = Connection::open(path).unwrap();
    connection.execute_batch(sql).unwrap();
    connection
}

fn turns(path: &Path) -> u64 {
    Stats::of(Trace::open(path).unwrap().session()).turns.values().sum()
}

fn after(sql: &str) -> Read {
    let (folder, path) = database();
    write(&path, sql);
    folder.only()
}

#[test]
fn a_database_is_read_in_every_state_and_nothing_in_or_beside_it_changes() {
    let read_unchanged = |folder: &Folder| {
        let before = contents(folder.path());
        let turns = turns(folder.path());
        assert!(contents(folder.path()) == before, "a file was changed or made");
        turns
    };
    let (folder, path) = database();
    assert_eq!(read_unchanged(&folder), 2);

    let _running = write(&path, ADD_PROMPT);
    let [killed, copied] = [&["", "-wal", "-shm"][..], &["", "-wal"]].map(|suffixes| {
        let copy = Folder::of(&[]);
        for name in suffixes.iter().map(|suffix| format!("{DATABASE}{suffix}")) {
            copy.write(&name, std::fs::read(folder.path().join(&name)).unwrap());
        }
        copy
    });
    assert_eq!([read_unchanged(&killed), read_unchanged(&copied), turns(&path)], [3; 3]);
}

#[test]
fn a_change_that_is_not_committed_is_not_read() {
    let (_folder, path) = database();
    let _writing = write(&path, &format!("BEGIN IMMEDIATE; {ADD_PROMPT}"));
    assert_eq!(turns(&path), 2);
}

#[test]
fn a_locked_or_damaged_database_is_an_error_that_says_so() {
    let error = |path: &Path| Trace::open(path).err().unwrap().to_string();
    let (folder, path) = database();
    let lock = write(&path, "PRAGMA journal_mode = DELETE; BEGIN EXCLUSIVE");
    assert!(error(&path).contains("another program has locked the database"), "{}", error(&path));
    drop(lock);

    let whole = std::fs::read(&path).unwrap();
    for damaged in [&whole[..whole.len() / 2], &whole[100..]] {
        folder.write(DATABASE, damaged);
        assert!(error(&path).contains("the database is damaged"), "{}", error(&path));
        assert!(contents(folder.path()).into_values().eq([damaged]));
    }
}

#[test]
fn an_import_holds_no_credential_and_no_other_session_and_grows_with_its_own() {
    let (_folder, path) = database();
    let secrets = "
        INSERT INTO credential (id, label, value, time_created, time_updated) VALUES ('c', 'key', 'PRIVATE', 0, 0);
        UPDATE session SET share_url = 'https://example.com/PRIVATE';";
    let other = "
        INSERT INTO session (id, project_id, slug, directory, title, version, time_created, time_updated)
        SELECT 'ses_other', project_id, slug, directory, 'PRIVATE', version, 0, 0 FROM session;";
    write(&path, secrets);
    let home = Home::new();
    let [(id, Imported::Added)] = &home.import(&path)[..] else { panic!("not one new session") };

    write(&path, &format!("{ADD_PROMPT} {other}"));
    assert_eq!(Source::find(&[&path]).unwrap().0.len(), 2);
    assert_eq!(home.import(&path.join(format!("{id}.json"))), [(id.clone(), Imported::Extended)]);
    let originals = Vec::from_iter(home.originals(id).into_values().map(|bytes| String::from_utf8(bytes).unwrap()));
    assert!(originals.last().unwrap().contains("More."));
    assert!(originals.iter().all(|text| !text.contains("PRIVATE")));
}

#[test]
fn a_database_is_read_from_a_stream() {
    let bytes = std::fs::read(fixture("opencode/sub-agent").join(DATABASE)).unwrap();
    let (sources, errors) = Source::find_in_stream("-", bytes.as_slice()).unwrap();
    assert_eq!((sources.len(), errors.len()), (1, 0));
    assert_eq!(sources[0].read().unwrap().session().threads.len(), 2);
}

#[test]
fn a_damaged_row_costs_its_message_and_an_unknown_part_is_counted() {
    let first = |kind: &str| format!("id = (SELECT min(id) FROM part WHERE data ->> 'type' = '{kind}')");
    let damaged = after(&format!("UPDATE part SET data = '{{\"type\":' WHERE {}", first("tool")));
    assert_eq!(damaged.findings(), ["error record-is-intact:3"]);
    assert_eq!(damaged.outcomes(), ["completed"; 2]);

    let newer = after(&format!("UPDATE part SET data = '{{\"type\":\"hologram\"}}' WHERE {}", first("step-finish")));
    assert_eq!(newer.stats().unknown_records, [("part/hologram".into(), 1)].into());
    newer.assert_clean();
}

#[test]
fn an_aborted_or_refused_request_ends_its_turn_so() {
    for (error, outcome) in [
        (r#"{"name":"MessageAbortedError"}"#, Outcome::Interrupted),
        (r#"{"name":"APIError","data":{"message":"Bad request","statusCode":400}}"#, Outcome::Failed),
    ] {
        let last = "id = (SELECT max(id) FROM message)";
        let read = after(&format!("UPDATE message SET data = json_set(data, '$.error', json('{error}')) WHERE {last}"));
        assert_eq!(read.outcomes(), ["completed", outcome.as_str()]);
    }
}

#[test]
fn an_export_reads_as_its_rows_do_and_beside_them_counts_once() {
    let (folder, path) = database();
    let stored = Trace::open(&path).unwrap();
    let export: serde_json::Value =
        serde_json::from_reader(stored.original_contents().next().unwrap().unwrap()).unwrap();
    let printed = folder.write("export.json", format!("{export:#}"));
    assert_eq!(Stats::of(Trace::open(printed).unwrap().session()), Stats::of(stored.session()));
    folder.only().assert_clean();
}
