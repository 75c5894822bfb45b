//! Qwen Code's system settings beat the user's and the project's, so a replay gives it a file of those with other
//! providers.

use crate::launch::{DUMMY_KEY, JsonObject, Launch, Launcher, Replay, read_settings, section, write_settings};

const SYSTEM_PATH: &str = "QWEN_CODE_SYSTEM_SETTINGS_PATH";
const PROVIDERS: &str = "modelProviders";

pub(super) const LAUNCHER: Launcher = Launcher::new("qwen", replay);

fn replay(launch: &mut Launch, replay: &Replay<'_>) -> std::io::Result<()> {
    let mut system = read_settings(launch.variable(SYSTEM_PATH).unwrap_or("/etc/qwen-code/settings.json".into()));
    let [user, project] = [&launch.home, &launch.cwd].map(|folder| read_settings(folder.join(".qwen/settings.json")));
    let mut providers: JsonObject =
        [&user, &project, &system].into_iter().flat_map(|layer| section(layer, PROVIDERS)).collect();
    for (api, models) in &mut providers {
        for model in models.as_array_mut().into_iter().flatten().filter(|model| model.is_object()) {
            model["baseUrl"] = launch.base_url(api).into();
            if let Some(name) = model["envKey"].as_str() {
                launch.set(name, DUMMY_KEY);
            }
        }
    }
    if providers.is_empty() {
        return Ok(());
    }
    system.insert(PROVIDERS.into(), providers.into());
    let path = replay.folder.join("settings.json");
    write_settings(&path, system)?;
    launch.set(SYSTEM_PATH, path);
    Ok(())
}
