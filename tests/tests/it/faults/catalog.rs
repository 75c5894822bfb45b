//! Whatever has become of the catalog's files, a listing is right, quiet and ends.

use std::path::{Path, PathBuf};

use rollbook_trace::event::Outcome;
use rollbook_trace::{Recorder, Store};

use crate::support::Place;

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut content = std::fs::read(path).unwrap();
    change(&mut content);
    std::fs::write(path, content).unwrap();
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> std::io::Result<()>) {
    std::fs::remove_file(path).and_then(|()| make(path)).unwrap();
}

/// A place among the bytes that are in use, which are followed by zeros.
fn used(content: &[u8], rng: &mut fastrand::Rng) -> usize {
    rng.usize(..=content.iter().rposition(|byte| *byte != 0).unwrap_or(0))
}

type Damage = fn(&Path, &mut fastrand::Rng);

const DAMAGES: [(&str, Damage); 10] = [
    ("deleted", |path, _| replace(path, |_| Ok(()))),
    ("emptied", |path, _| edit(path, Vec::clear)),
    ("cut", |path, rng| edit(path, |bytes| bytes.truncate(used(bytes, rng)))),
    ("zeroed", |path, _| edit(path, |bytes| bytes.fill(0))),
    ("overwritten", |path, rng| edit(path, |bytes| rng.fill(bytes))),
    ("flipped", |path, rng| {
        edit(path, |bytes| {
            let at = used(bytes, rng);
            bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8));
        })
    }),
    ("smeared", |path, rng| {
        edit(path, |bytes| {
            let at = used(bytes, rng);
            bytes.iter_mut().skip(at).take(40).for_each(|byte| *byte = 0xFF);
        })
    }),
    ("made a folder", |path, _| replace(path, |path| std::fs::create_dir(path))),
    ("made a dead link", |path, _| replace(path, |path| std::os::unix::fs::symlink("no/where", path))),
    ("copied by a sync tool", |path, _| _ = std::fs::copy(path, format!("{} (copy)", path.display())).unwrap()),
];

#[test]
fn a_deleted_or_damaged_catalog_changes_no_listing_and_no_resume() {
    let place = Place::capped(512);
    let store = Store::new(place.home());
    let catalog = place.home().join("catalog");
    place.play("say Hello.", &["Hi."]).exits(0);
    for number in 0..20 {
        let mut recorder = Recorder::in_store(&store, "agent", "model").unwrap();
        let turn = recorder.start_turn(&format!("Prompt {number}.")).unwrap();
        recorder.end_turn(turn, Outcome::Completed).unwrap();
    }
    let list = || {
        let ran = place.run(&["list", "--json"]).exits(0);
        (ran.stdout, ran.stderr)
    };
    let expected = (list().0, String::new());
    assert_eq!(list(), expected);
    place.shell(r#"cp -pR "$ROLLBOOK_HOME/catalog" ../whole"#).exits(0);
    let files = catalog.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let mut files: Vec<PathBuf> = files.collect();
    files.sort();
    assert!(files.len() >= 2, "{files:?}");

    let mut rng = fastrand::Rng::with_seed(1);
    for (file, (name, damage)) in files.iter().flat_map(|file| DAMAGES.iter().map(move |damage| (file, damage))) {
        place.shell(r#"rm -r "$ROLLBOOK_HOME/catalog" && cp -pR ../whole "$ROLLBOOK_HOME/catalog""#).exits(0);
        damage(file, &mut rng);
        println!("{} was {name}", file.display());
        assert_eq!([list(), list()], [expected.clone(), expected.clone()]);
    }
    std::fs::remove_dir_all(&catalog).unwrap();
    assert_eq!(list(), expected);
    edit(&catalog.join("db"), |bytes| rng.fill(bytes));
    place.play("say Again.", &["resume", "--last"]).exits(0);
    assert_eq!(place.verified().session().turns.len(), 2);
}
