//! `rollbook import`

use std::collections::{BTreeMap, HashMap};

use rollbook_core::parallel;
use rollbook_report::text::{BOLD, DIM, Line, count, number};
use rollbook_trace::{Imported, Source};
use serde_json::json;

use crate::failure::{Failure, Result};
use crate::view::Meter;
use crate::{App, Status, sessions};

/// When more sessions than this are imported, the unchanged ones are counted and not listed.
const MAX_UNCHANGED: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Bundles, or other agents' files and folders. They are only read
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<std::path::PathBuf>,
    #[command(flatten)]
    choices: sessions::Choices,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Done<'a> {
    name: String,
    imported: Imported,
    source: &'a Source,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let sources = sessions::at_paths(app, &arguments.paths)?;
    let sources = arguments.choices.among(app, &arguments.paths, sources)?;
    let (done, refused) = import(app, &sources)?;
    let all_imported = app.unread.is_empty() && refused.is_empty();
    Failure::print_or_fail(refused, !done.is_empty(), &mut app.err)?;
    if arguments.json {
        let describe = |done: &Done<'_>| {
            let source = done.source.path().to_string_lossy();
            json!({"id": done.name, "result": done.imported, "source": source})
        };
        app.out.json(&json!({"sessions": done.iter().map(describe).collect::<Vec<_>>()}));
    } else {
        print(app, &done)?;
    }
    Ok(all_imported.into())
}

fn import<'a>(app: &App, sources: &'a [Source]) -> Result<(Vec<Done<'a>>, Vec<Failure>)> {
    // Sessions that share an id go to one worker, so that the same session always gets the name without a number.
    let mut groups = Vec::<Vec<&Source>>::new();
    let mut group_of = HashMap::new();
    for source in sources {
        let at = *group_of.entry(source.id()).or_insert(groups.len());
        groups.resize(groups.len().max(at + 1), Vec::new());
        groups[at].push(source);
    }
    let meter = Meter::reading("Importing", sources);
    let importer = app.store.importer()?;
    let import_one = |source: &'a Source| {
        let result = importer.import(source).map(|(name, imported)| Done { name, imported, source });
        meter.finished(source);
        result
    };
    let mut done = Vec::new();
    let mut refused = Vec::new();
    parallel::in_order(
        &groups,
        |group| group.iter().copied().map(sessions::weight).max().unwrap_or(0),
        |group| group.iter().copied().map(import_one).collect::<Vec<_>>(),
        |_, results| {
            for result in results {
                match result {
                    Ok(session) => done.push(session),
                    Err(error) => refused.push(error.into()),
                }
            }
            Ok::<_, Failure>(())
        },
    )?;
    Ok((done, refused))
}

fn print(app: &mut App, done: &[Done<'_>]) -> Result<()> {
    let word = |imported| match imported {
        Imported::Added => "added",
        Imported::Extended => "extended",
        Imported::Variant => "variant",
        Imported::Unchanged => "unchanged",
        _ => "imported",
    };
    let listed: Vec<_> =
        done.iter().filter(|it| it.imported != Imported::Unchanged || done.len() <= MAX_UNCHANGED).collect();
    let ids = app.store.short_ids(&listed.iter().map(|it| it.name.as_str()).collect::<Vec<_>>())?;
    let rows = listed.iter().zip(ids).map(|(it, id)| {
        vec![Line::styled(BOLD, id), word(it.imported).into(), Line::styled(DIM, it.source.path().to_string_lossy())]
    });
    app.out.table(rows.collect(), &[]);
    let mut counts = BTreeMap::<_, u64>::new();
    done.iter().for_each(|it| *counts.entry(it.imported).or_default() += 1);
    if done.len() > 1 {
        let parts: Vec<_> = counts.iter().map(|(result, n)| format!("{} {}", number(*n), word(*result))).collect();
        app.out.line(format!("{}: {}", count(done.len(), "session"), parts.join(", ")));
    }
    if counts.contains_key(&Imported::Variant) {
        let note =
            "A variant has the id of a stored session and other content. Both are kept; its name ends in a number.";
        app.out.note(note);
    }
    Ok(())
}
