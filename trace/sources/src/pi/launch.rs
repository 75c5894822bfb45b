//! pi's `models.json` names its providers, so a replay gives it a folder of links to the user's own, with another
//! `models.json`.

use rollbook_core::os;
use serde_json::{Value, json};

use crate::launch::{DUMMY_KEY, Launch, Launcher, Replay, read_settings, section, write_settings};

const MODELS: &str = "models.json";

pub(super) const LAUNCHER: Launcher = Launcher::new("pi", replay);

fn replay(launch: &mut Launch, replay: &Replay<'_>) -> std::io::Result<()> {
    let own = launch.folder("PI_CODING_AGENT_DIR", ".pi/agent");
    for entry in own.read_dir().into_iter().flatten().flatten().filter(|entry| entry.file_name() != MODELS) {
        os::symlink(entry.path(), &replay.folder.join(entry.file_name()))?;
    }
    let mut models = read_settings(own.join(MODELS));
    let mut providers = section(&models, "providers");
    for built_in in ["anthropic", "openai"] {
        providers.entry(built_in).or_insert_with(|| json!({}));
    }
    for (id, provider) in providers.iter_mut().filter(|(_, provider)| provider.is_object()) {
        let api = provider["api"].as_str().unwrap_or(id).to_owned();
        provider["baseUrl"] = launch.base_url(&api).into();
        if let Some(key) = provider.get_mut("apiKey") {
            *key = DUMMY_KEY.into();
        }
        let listed = provider.get_mut("models").and_then(Value::as_array_mut).into_iter().flatten();
        for model in listed.filter(|model| model.get("baseUrl").is_some()) {
            model["baseUrl"] = launch.base_url(model["api"].as_str().unwrap_or(&api)).into();
        }
    }
    models.insert("providers".into(), providers.into());
    write_settings(&replay.folder.join(MODELS), models)?;
    launch.set("PI_CODING_AGENT_DIR", replay.folder);
    launch.set("PI_OFFLINE", "1");
    Ok(())
}
