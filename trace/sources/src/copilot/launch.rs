//! Copilot CLI takes another provider from variables of its own, or else from `providers.json`.

use std::io;

use serde_json::Value;

use super::detect::own_folder;
use crate::launch::{Api, DUMMY_KEY, Launch, Launcher, Redirect, Standing, text_at, write_settings};

const BASE_URL: &str = "COPILOT_PROVIDER_BASE_URL";
const FILE: &str = "COPILOT_PROVIDERS_CONFIG";

pub(super) const LAUNCHER: Launcher =
    Launcher { marker_variable: Some(BASE_URL), ..Launcher::new("copilot", redirect) };

fn redirect(launch: &mut Launch, redirect: &mut Redirect<'_>) -> io::Result<()> {
    let named = launch.variable(BASE_URL);
    let has_providers = redirect_file(launch, redirect)?;
    if named.is_some() || !has_providers {
        let base_url = named.ok_or_else(|| format!("{BASE_URL} is not set, and a GitHub login cannot be recorded"));
        let api = api_of(launch.variable("COPILOT_PROVIDER_TYPE"));
        launch.set(BASE_URL, redirect.url_for(base_url, api, Standing::Selected));
        launch.set("COPILOT_PROVIDER_TRANSPORT", "http");
    }
    if redirect.is_replay() {
        launch.set("COPILOT_PROVIDER_API_KEY", DUMMY_KEY);
        launch.set("COPILOT_OFFLINE", "true");
    }
    Ok(())
}

fn api_of(kind: Option<String>) -> Api {
    match kind.as_deref() {
        // For Azure it adds the whole path to the host.
        Some("azure") => Api { version: "", ..Api::OPENAI },
        kind => Api::named(kind.unwrap_or_default()),
    }
}

/// Gives it a copy of `providers.json` with Rollbook's URLs, and says whether that has any provider.
fn redirect_file(launch: &mut Launch, redirect: &mut Redirect<'_>) -> io::Result<bool> {
    let home = launch.option(&["--config-dir"]).map_or_else(|| own_folder(&launch.homes()), Into::into);
    let mut file =
        redirect.read(&launch.cwd.join(launch.variable(FILE).map_or(home.join("providers.json"), Into::into)))?;
    let Some(providers) = file.get_mut("providers").and_then(Value::as_array_mut).filter(|it| !it.is_empty()) else {
        return Ok(false);
    };
    let model = launch.option(&["--model"]).or_else(|| launch.variable("COPILOT_MODEL")).unwrap_or_default();
    for provider in providers.iter_mut().filter_map(Value::as_object_mut) {
        let name = text_at(provider, &["name"]).unwrap_or_default();
        let base_url = text_at(provider, &["baseUrl"]).ok_or_else(|| format!("the provider `{name}` has no `baseUrl`"));
        let is_selected = model.split_once('/').is_some_and(|(chosen, _)| chosen == name);
        let standing = if is_selected { Standing::Selected } else { Standing::Configured };
        let url = redirect.url_for(base_url, api_of(text_at(provider, &["type"])), standing);
        provider.insert("baseUrl".into(), url.into());
    }
    let path = redirect.folder.join("providers.json");
    write_settings(&path, file)?;
    launch.set(FILE, path);
    Ok(true)
}
