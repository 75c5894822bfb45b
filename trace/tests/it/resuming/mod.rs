//! What `check` says a resume will do, and what `repair` makes of it.

mod causes;
mod random_damage;

use std::path::Path;

use rollbook_trace::event::{ItemKind, Origin};
use rollbook_trace::resume::{Attempt, Homes, repair};
use rollbook_trace::{Source, Trace, check};

fn attempt(path: &Path, home: &Path) -> Attempt {
    let homes = Homes { home: home.into(), cwd: home.into(), variable: |_| None };
    repair(&Source::one(path).unwrap(), &homes, |_| Err("these tests scale nothing".into())).unwrap().unwrap()
}

/// What was done to the session at `path`, and the copy, in which neither `check` nor a second repair finds a fault.
#[track_caller]
fn repaired(path: &Path, home: &Path) -> (Vec<String>, Trace) {
    let first = attempt(path, home);
    assert_eq!(first.unmended, [], "after {:?}", first.changes);
    let written = first.session.map(|session| {
        session.write().unwrap();
        session.destination.path
    });
    let path = written.as_deref().unwrap_or(path);
    let copy = Trace::open(path).unwrap();
    let report = check(&copy);
    assert!(report.ok && report.findings.iter().all(|it| it.on_resume.is_none()), "{:#?}", report.findings);
    let second = attempt(path, home);
    assert!(second.session.is_none() && second.changes.is_empty(), "{:?}", second.changes);
    (first.changes.into_iter().map(|change| change.action).collect(), copy)
}

/// The prompts and answers of the root thread, each with whether a resume sends it.
fn said(trace: &Trace) -> Vec<(String, bool)> {
    let root = trace.session().root().unwrap();
    let spoken = root.items.iter().enumerate().filter(|(_, entry)| {
        matches!((&entry.item.kind, entry.item.origin), (ItemKind::Message(_), Origin::User | Origin::Model(_)))
    });
    let texts = spoken.map(|(at, entry)| (trace.content(&entry.item.json).text, root.context.contains(at)));
    // Damage may add half a character, even in a block of its own, and that stays as U+FFFD.
    let undamaged = |text: String| text.replace('\u{fffd}', "").trim_end().to_owned();
    texts.map(|(text, is_sent)| (undamaged(text), is_sent)).filter(|(text, _)| !text.is_empty()).collect()
}
