//! Gemini CLI reads its base URL from the environment, but does not start without a key.

use crate::launch::{DUMMY_KEY, Launch, Launcher, Replay};

pub(super) const LAUNCHER: Launcher = Launcher { vendor: Some("google"), ..Launcher::new("gemini", replay) };

fn replay(launch: &mut Launch, _: &Replay<'_>) -> std::io::Result<()> {
    launch.set("GEMINI_API_KEY", DUMMY_KEY);
    Ok(())
}
