//! An import keeps every byte that it was ever given, once, and gives it back.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use rollbook_core::build;
use rollbook_trace::{Imported, Source, Stats, Trace};
use serde_json::json;

use crate::rollout::{Folder, Rollout};
use crate::support::*;

/// Text that compresses to three quarters, and no further.
fn text(seed: u64, len: usize) -> String {
    BASE64_STANDARD.encode(noise(seed, len / 4 * 3))
}

/// A rollout with `turns` kB of content that is not repeated, in short lines.
pub(crate) fn long(id: &str, seed: u64, turns: u64) -> Rollout {
    (0..turns).fold(Rollout::paginated(id), |rollout, turn| rollout.turn("Go on.", &text(seed << 32 | turn, 1000)))
}

impl Home {
    pub(crate) fn import(&self, path: &Path) -> Vec<(String, Imported)> {
        let importer = self.store.importer().unwrap();
        Source::find(&[path]).unwrap().0.iter().map(|source| importer.import(source).unwrap()).collect()
    }

    /// Imports one file, and says `name result`.
    fn take(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        let folder = Folder::of(&[]);
        let [(name, imported)] = &self.import(&folder.write(name, bytes))[..] else { panic!("not one session") };
        format!("{name} {imported:?}")
    }

    pub(crate) fn originals(&self, name: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let target = Folder::of(&[]);
        self.store.find(name).unwrap().read().unwrap().export_original(target.path()).unwrap();
        contents(target.path())
    }

    fn only_original(&self, name: &str) -> Vec<u8> {
        let [bytes] = Vec::from_iter(self.originals(name).into_values()).try_into().unwrap();
        bytes
    }

    pub(crate) fn size(&self) -> usize {
        contents(self.store.home()).values().map(Vec::len).sum()
    }
}

pub(crate) fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.map(|file| (file.path().strip_prefix(folder).unwrap().into(), std::fs::read(file.path()).unwrap())).collect()
}

#[test]
fn a_file_that_grew_costs_only_its_new_end_and_a_second_import_nothing() {
    let home = Home::new();
    let early = long("a", 1, 1000).text();
    let late = long("a", 1, 1010).text();
    let torn = &early[..early.len() - 9];
    assert_eq!(home.take("a.jsonl", torn), "a Added");
    let before = contents(home.store.home());
    assert_eq!(home.take("a.jsonl", torn), "a Unchanged");
    assert!(contents(home.store.home()) == before);

    let size = home.size();
    assert_eq!(home.take("a.jsonl", &late), "a Extended");
    assert!(home.size() - size < size / 5, "{size}, then {}", home.size());
    assert_eq!(home.take("a.jsonl", &early), "a Unchanged");
    assert_eq!(home.take("renamed.jsonl", &late), "a Unchanged");
    assert_eq!(home.take("a.jsonl.zst", zstd::encode_all(late.as_bytes(), 1).unwrap()), "a Unchanged");
    assert!(home.only_original("a") == late.as_bytes());
}

#[test]
fn a_new_sub_agent_is_added_and_a_deleted_one_is_kept() {
    let home = Home::new();
    let parent = Rollout::paginated("a").turn("Go.", "Done.");
    let child = |id| Rollout::paginated(id).child_of("a").turn("Help.", "Helped.");
    let first = child("b");
    let second = child("c");
    let grown = parent.clone().turn("More.", "No.");
    assert_eq!(home.import(Folder::of(&[&parent]).path())[0].1, Imported::Added);
    for files in [&[&parent, &first][..], &[&grown], &[&parent, &second]] {
        assert_eq!(home.import(Folder::of(files).path()), [("a".into(), Imported::Extended)]);
    }
    let all = Folder::of(&[&grown, &first, &second]);
    assert_eq!(home.import(all.path())[0].1, Imported::Unchanged);
    assert!(home.originals("a") == contents(all.path()));
    assert_eq!(Stats::of(home.store.find("a").unwrap().read().unwrap().session()), all.only().stats());
}

#[test]
fn other_content_under_one_id_is_kept_beside_it() {
    let home = Home::new();
    let versions = [Rollout::legacy("a"), Rollout::paginated("a"), long("a", 1, 1)].map(|it| it.turn("Go.", "Done."));
    let taken = versions.each_ref().map(|version| home.take("a.jsonl", version.text()));
    assert_eq!(taken, ["a Added", "a-2 Variant", "a-3 Variant"]);
    assert_eq!(home.take("a.jsonl", Rollout::legacy("a-2").text()), "a-2-2 Variant");
    let grown = versions[1].clone().turn("More.", "No.").text();
    assert_eq!(home.take("a.jsonl", &grown), "a-2 Extended");
    assert_eq!(["a", "a-2"].map(|name| home.only_original(name)), [versions[0].text().into_bytes(), grown.into()]);

    home.store.remove("a").unwrap();
    home.store.remove("a-2").unwrap();
    assert_eq!(home.take("a.jsonl", versions[2].text()), "a-3 Unchanged");
}

#[test]
fn a_log_or_a_damaged_import_with_the_same_id_is_left_alone() {
    let home = Home::new();
    let rollout = long("a", 1, 2).text();
    home.write("a", &[]);
    assert_eq!(home.take("a.jsonl", &rollout), "a-2 Variant");
    let mut damaged = std::fs::read(home.log("a-2")).unwrap();
    *damaged.last_mut().unwrap() ^= 1;
    std::fs::write(home.log("a-2"), &damaged).unwrap();
    assert_eq!(home.take("a.jsonl", &rollout), "a-3 Variant");
    assert!(std::fs::read(home.log("a-2")).unwrap() == damaged && home.store.resume("a").is_ok());
}

#[test]
fn importing_again_brings_back_lost_content() {
    let home = Home::new();
    let rollout = long("a", 1, 100).text();
    home.take("a.jsonl", &rollout);
    std::fs::write(&home.files("blobs")[0], "damaged").unwrap();
    assert!(home.store.find("a").unwrap().read().is_err());
    assert_eq!(home.take("a.jsonl", &rollout), "a Unchanged");
    assert!(home.only_original("a") == rollout.as_bytes());
}

#[test]
fn an_image_costs_one_copy_however_many_compactions_and_sessions_repeat_it() {
    for image_bytes in [20_000, 600_000] {
        let url = format!("data:image/png;base64,{}", text(9, image_bytes));
        let image = json!({"type": "message", "role": "user", "content": [{"type": "input_image", "image_url": url}]});
        let repeating = |id, times| {
            let again = |rollout: Rollout, n| rollout.compacted(&format!("Summary {n}."), std::slice::from_ref(&image));
            (0..times).fold(Rollout::paginated(id).begin().item(image.clone()), again).text()
        };
        let once = Home::new();
        let often = Home::new();
        once.take("a.jsonl", repeating("a", 0));
        often.take("a.jsonl", repeating("a", 20));
        often.take("b.jsonl", repeating("b", 1));
        assert!(contents(&often.store.home().join("blobs")) == contents(&once.store.home().join("blobs")));
        assert!(often.size() < image_bytes * 3 / 4 + 30_000, "{}", often.size());
        assert!(often.only_original("a") == repeating("a", 20).as_bytes());
    }
}

#[test]
fn forks_share_the_history_that_they_copy_or_inherit() {
    let home = Home::new();
    let parent = long("a", 1, 1500);
    home.import(Folder::of(&[&parent]).path());
    let alone = home.size();
    let copy = parent.branch("b").with("forked_from_id", "a").copying(&parent).turn("Other.", "Way.");
    let heir = parent.continued("c", "a").with("forked_from_id", "a").turn("Third.", "Way.");
    let results: Vec<_> = home.import(Folder::of(&[&parent, &copy, &heir]).path()).into_iter().map(|it| it.1).collect();
    assert_eq!(results, [Imported::Unchanged, Imported::Added, Imported::Added]);
    // Unshared, the two forks would have three more copies: each has its parent's file too.
    assert!(home.size() - alone < alone / 2, "{alone}, then {}", home.size());

    home.store.remove("a").unwrap();
    home.store.collect(|| true).unwrap();
    assert!(home.originals("b") == contents(Folder::of(&[&parent, &copy]).path()));
    assert!(home.originals("c") == contents(Folder::of(&[&parent, &heir]).path()));
}

#[test]
fn a_bundle_of_an_import_is_that_of_its_source() {
    let home = Home::new();
    let folder = Folder::of(&[&long("a", 1, 100)]);
    home.import(folder.path());
    let bundle = bundle_of(&home.store.find("a").unwrap().read().unwrap());
    assert!(bundle == bundle_of(&Trace::open(folder.path()).unwrap()));
    let other = Home::new();
    assert_eq!(other.take("a.rollbook", bundle), "a Added");
    assert!(other.originals("a") == contents(folder.path()));
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn any_bytes_come_back(parts in prop::collection::vec((0..12_usize, prop::sample::select(vec![1, 1, 3, 70, 17_000])), 0..20)) {
        let pieces: [&[u8]; 12] = [
            b"\"timestamp\":", b"\"ordinal\":7,", b"\"sessionId\":", b",", b"}", b"\"", b"\\", b"\n", b"\r\n", b"\0", b"\xff", b"x",
        ];
        let mut file = Rollout::paginated("a").text().into_bytes();
        parts.into_iter().for_each(|(at, times)| file.extend(pieces[at].repeat(times)));
        let home = Home::new();
        home.take("a.jsonl", &file);
        prop_assert!(home.only_original("a") == file);
    }
}

/// An import whose files have these names, as a bundle from anywhere might.
fn with_names(names: &[&str]) -> Trace {
    let rollout = Rollout::paginated("a").text();
    let file = |name: &&str| {
        build!(Event::FileStored {
            name: (*name).into(),
            chunks: vec![rollout.as_str().into()],
            stamps: Vec::new(),
            sizes: Vec::new(),
        })
    };
    Written::new([started("a")].into_iter().chain(names.iter().map(file))).trace()
}

#[test]
fn originals_stay_inside_their_target() {
    let root = Folder::of(&[]);
    let absolute = root.path().join("absolute");
    with_names(&["../up", "x/../../y", "", "up", absolute.to_str().unwrap()])
        .export_original(root.path().join("t"))
        .unwrap();
    let below = Path::new("t").join(absolute.strip_prefix(absolute.ancestors().last().unwrap()).unwrap());
    let mut expected = ["t/up", "t/x/y", "t/file", "t/2/up", below.to_str().unwrap()].map(PathBuf::from);
    expected.sort();
    assert!(contents(root.path()).into_keys().eq(expected));
}

#[test]
#[cfg(unix)]
fn originals_replace_nothing_and_follow_no_link() {
    let target = Folder::of(&[]);
    let elsewhere = Folder::of(&[]);
    let mine = target.write("mine", "my file");
    std::os::unix::fs::symlink(elsewhere.path(), target.path().join("link")).unwrap();
    std::os::unix::fs::symlink(elsewhere.path().join("new"), target.path().join("dangling")).unwrap();
    for name in ["mine", "link/x", "link", "dangling", "mine/x"] {
        assert!(with_names(&["first", name]).export_original(target.path()).is_err(), "{name}");
    }
    assert!(with_names(&["one"]).export_original(&mine).is_err());
    assert_eq!(contents(target.path()), BTreeMap::from([("mine".into(), b"my file".to_vec())]));
    assert!(contents(elsewhere.path()).is_empty());

    for _twice in 0..2 {
        assert_eq!(with_names(&["one"]).export_original(target.path().join("as")).unwrap(), [target.path().join("as")]);
    }
    let log = Written::new(session(&[])).trace();
    assert!(log.export_original(target.path()).unwrap_err().to_string().contains("export a bundle"));
}
