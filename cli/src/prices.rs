//! The prices that commands show costs by.

use std::io::ErrorKind;
use std::path::PathBuf;

use rollbook_trace::Prices;

use crate::App;
use crate::failure::{Failure, Result};

/// The list prices, overridden by `[prices]` in the user's config.toml.
pub(crate) fn load(app: &App) -> Result<Prices> {
    let (path, text) = read_settings(app)?;
    // A mistake in the agent's own settings should not keep anyone from reading sessions.
    if !text.contains("prices") {
        return Ok(Prices::default());
    }
    Prices::from_settings(&text).map_err(|error| {
        let hint =
            "write [prices.\"MODEL\"], and below it `input = 3` and `output = 15`, in dollars for a million tokens";
        Failure::new(error).within(&path.display().to_string()).hint(hint)
    })
}

/// The user's `[prices]` for another machine to use, without the other settings, which may hold keys.
pub(crate) fn own_as_toml(app: &App) -> Result<String> {
    load(app)?;
    let mut settings: toml::Table = read_settings(app)?.1.parse().unwrap_or_default();
    settings.retain(|key, _| key == "prices");
    Ok(settings.to_string())
}

fn read_settings(app: &App) -> Result<(PathBuf, String)> {
    let path = app.store.home().join("config.toml");
    let text = match rollbook_core::text::read_text(&path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => String::new(),
        text => text.map_err(|cause| Failure::io("read", &path, &cause))?,
    };
    Ok((path, text))
}
