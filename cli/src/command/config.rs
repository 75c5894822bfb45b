//! `rollbook config`

use rollbook_report::text::{BOLD, DIM, Line, PLAIN};
use serde_json::{Value, json};

use crate::config::Options;
use crate::failure::Result;
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    options: Options,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let config = arguments.options.load(app.store.home(), Vec::new())?;
    config.rules()?;
    config.warnings.iter().for_each(|warning| sessions::warn(app, warning));
    if arguments.json {
        let values: serde_json::Map<_, _> = config
            .effective()
            .into_iter()
            .map(|(key, value, origin)| (key, json!({"value": value, "origin": origin})))
            .collect();
        app.out
            .json(&json!({"home": app.store.home().to_string_lossy(), "values": values, "warnings": config.warnings}));
        return Ok(Status::Holds);
    }
    let rows = config.effective().into_iter().map(|(key, value, origin)| {
        let style = if origin == "default" { PLAIN } else { BOLD };
        let value = if value == Value::Null || value == "" {
            Line::styled(DIM, "not set")
        } else {
            Line::styled(style, value.to_string())
        };
        (Line::styled(style, key), value.fitted(60), origin)
    });
    let rows: Vec<_> = rows.collect();
    let (keys, values) =
        rows.iter().fold((0, 0), |(keys, values), (key, value, _)| (key.width().max(keys), value.width().max(values)));
    rows.into_iter().for_each(|(key, value, origin)| {
        app.out.line(key.padded(keys + 2).then(value.padded(values + 2)).with(DIM, origin))
    });
    Ok(Status::Holds)
}
