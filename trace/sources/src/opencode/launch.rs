//! OpenCode's settings in a variable beat those in its files, so a replay sets a base URL there for each provider.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::launch::{DUMMY_KEY, JsonObject, Launch, Launcher, Replay, read_settings, section};

const CONTENT: &str = "OPENCODE_CONFIG_CONTENT";

pub(super) const LAUNCHER: Launcher = Launcher::new("opencode", replay);

fn replay(launch: &mut Launch, _: &Replay<'_>) -> std::io::Result<()> {
    let mut content: JsonObject =
        launch.variable(CONTENT).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    let own = launch.folder("XDG_CONFIG_HOME", ".config").join("opencode");
    let folders = launch.cwd.ancestors().chain([own.as_path()]);
    let files = folders.flat_map(|folder| ["opencode.json", "opencode.jsonc"].map(|name| folder.join(name)));
    let files = files.chain(launch.variable("OPENCODE_CONFIG").map(PathBuf::from));
    let named = files.flat_map(|file| section(&read_settings(file), "provider")).map(|(id, _)| id);
    let mut providers = section(&content, "provider");
    for id in named.chain(["anthropic".into(), "openai".into()]) {
        providers.entry(id).or_insert_with(|| json!({}));
    }
    for provider in providers.values_mut().filter_map(Value::as_object_mut) {
        let mut options = section(provider, "options");
        options.insert("baseURL".into(), format!("{}/v1", launch.origin).into());
        options.insert("apiKey".into(), DUMMY_KEY.into());
        provider.insert("options".into(), options.into());
    }
    content.insert("provider".into(), providers.into());
    launch.set(CONTENT, Value::Object(content).to_string());
    Ok(())
}
