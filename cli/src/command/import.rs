//! `rollbook import`

use rollbook_trace::Imported;
use serde_json::json;

use crate::failure::{Failure, Result};
use crate::view::{BOLD, DIM, Line};
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Bundles, or other agents' files and folders. They are only read
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let (mut done, mut refused) = (Vec::new(), Vec::new());
    let all_read = sessions::each(app, &arguments.paths, |app, trace| {
        match app.store.import(&trace) {
            Ok(imported) => {
                done.push((trace.session().id.clone(), imported, trace.path().to_string_lossy().into_owned()))
            }
            Err(error) => refused.push(Failure::from(error)),
        }
        Ok(())
    })?;
    let fatal = if done.is_empty() { refused.pop() } else { None };
    refused.iter().for_each(|failure| failure.print(&mut app.err));
    fatal.map_or(Ok(()), Err)?;
    if arguments.json {
        let sessions: Vec<_> =
            done.iter().map(|(id, imported, path)| json!({"id": id, "result": imported, "source": path})).collect();
        app.out.json(&json!({"sessions": sessions}));
    } else {
        let ids = app.store.short_ids(&done.iter().map(|(id, ..)| id.as_str()).collect::<Vec<_>>())?;
        let word = |imported: &Imported| match imported {
            Imported::Added => "added",
            Imported::Extended => "extended",
            Imported::Unchanged => "unchanged",
        };
        let rows = done.iter().zip(ids).map(|((_, imported, path), id)| {
            vec![Line::styled(BOLD, id), word(imported).into(), Line::styled(DIM, path)]
        });
        app.out.table(rows.collect(), &[]);
    }
    Ok((all_read && refused.is_empty()).into())
}
