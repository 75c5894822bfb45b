//! Copilot CLI takes another provider from variables of its own.

use crate::launch::{DUMMY_KEY, Launch, Launcher, Replay};

const BASE_URL: &str = "COPILOT_PROVIDER_BASE_URL";

pub(super) const LAUNCHER: Launcher = Launcher { marker_variable: Some(BASE_URL), ..Launcher::new("copilot", replay) };

fn replay(launch: &mut Launch, _: &Replay<'_>) -> std::io::Result<()> {
    let api = launch.variable("COPILOT_PROVIDER_TYPE").unwrap_or_default();
    launch.set(BASE_URL, launch.base_url(&api));
    launch.set("COPILOT_PROVIDER_API_KEY", DUMMY_KEY);
    launch.set("COPILOT_OFFLINE", "true");
    Ok(())
}
