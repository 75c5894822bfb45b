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
    let effective = config.effective().into_iter();
    if arguments.json {
        let entries = effective.map(|(key, value, origin)| (key, json!({"value": value, "origin": origin})));
        let values = serde_json::Map::from_iter(entries);
        let home = app.store.home().to_string_lossy();
        app.out.json(&json!({"home": home, "values": values, "warnings": config.warnings}));
        return Ok(Status::Holds);
    }
    let rows = effective.map(|(key, value, origin)| {
        let style = if origin == "default" { PLAIN } else { BOLD };
        let value = if value == Value::Null || value == "" {
            Line::styled(DIM, "not set")
        } else {
            Line::styled(style, value.to_string())
        };
        (Line::styled(style, key), value.fitted(60), origin)
    });
    let rows: Vec<_> = rows.collect();
    let key_width = rows.iter().map(|(key, ..)| key.width()).max().unwrap_or(0);
    let value_width = rows.iter().map(|(_, value, _)| value.width()).max().unwrap_or(0);
    for (key, value, origin) in rows {
        app.out.line(key.padded(key_width + 2).then(value.padded(value_width + 2)).with(DIM, origin));
    }
    Ok(Status::Holds)
}
