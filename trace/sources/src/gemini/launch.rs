//! Gemini CLI takes its base URL from the environment, or else from a `.env` file. It uses that URL only if its settings
//! choose an API key or Vertex AI, so with any other choice it gets a home of links, with other settings.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::detect::{self, HOME_VARIABLE};
use crate::launch::{
    Api, DUMMY_KEY, JsonObject, Launch, Launcher, Redirect, Standing, first_env_file, is_trusted_in, link_entries,
    merge, section_mut, text_at, write_settings,
};

const BASE_URL: &str = "GOOGLE_GEMINI_BASE_URL";
const VERTEX_URL: &str = "GOOGLE_VERTEX_BASE_URL";
const KEY: &str = "GEMINI_API_KEY";
const AUTH_TYPE: [&str; 3] = ["security", "auth", "selectedType"];
const BY_KEY: &str = "gemini-api-key";
const BY_VERTEX: &str = "vertex-ai";

pub(super) const LAUNCHER: Launcher = Launcher { vendor: Some("google"), ..Launcher::new("gemini", redirect) };

fn redirect(launch: &mut Launch, redirect: &mut Redirect<'_>) -> io::Result<()> {
    let home = detect::home(&launch.homes());
    let user = redirect.read(&home.join(".gemini/settings.json"))?;
    let is_trusted = is_trusted(launch, &home, &user);
    let project_file = launch.cwd.join(".gemini/settings.json");
    let project = if is_trusted && launch.cwd != home { redirect.read(&project_file)? } else { JsonObject::new() };
    let settings = merge(user.clone(), project.clone());
    let in_file = env_file(launch, &home, &settings, is_trusted);
    let inherited = launch.inherited;
    let variable = |name: &str| inherited(name).or_else(|| in_file.get(name).cloned());

    let by_variable = || variable("GOOGLE_GENAI_USE_VERTEXAI").filter(|it| it == "true").map(|_| BY_VERTEX.into());
    let auth_type = text_at(&settings, &AUTH_TYPE).or_else(by_variable);
    if auth_type.as_deref() == Some(BY_VERTEX) {
        let base_url = variable(VERTEX_URL).unwrap_or_else(|| vertex_url(&variable));
        launch.set(VERTEX_URL, redirect.url_for(Ok(base_url), Api::GOOGLE, Standing::Selected));
        // Otherwise the variable would choose the way to log in.
        launch.variables.remove(BASE_URL);
        if redirect.is_replay() {
            launch.set("GOOGLE_API_KEY", DUMMY_KEY);
        }
        return Ok(());
    }
    if auth_type.as_deref() != Some(BY_KEY) {
        if let Some(login) = text_at(&project, &AUTH_TYPE) {
            let file = project_file.display();
            return Err(io::Error::other(format!(
                "{file} chooses the login `{login}`, which has no base URL; choose `{BY_KEY}` there"
            )));
        }
        if !redirect.is_replay() && variable(KEY).is_none() {
            return Err(io::Error::other(format!("a Google login cannot be recorded; set {KEY}")));
        }
        let unused = auth_type.filter(|_| !redirect.is_replay());
        redirect
            .warnings
            .extend(unused.map(|login| format!("Gemini CLI uses {KEY} here, and not its login `{login}`")));
        choose_api_key(launch, &home, user, redirect.folder)?;
    }
    let base_url = variable(BASE_URL).unwrap_or_else(|| "https://generativelanguage.googleapis.com".into());
    launch.set(BASE_URL, redirect.url_for(Ok(base_url), Api::GOOGLE, Standing::Selected));
    if redirect.is_replay() {
        launch.set(KEY, DUMMY_KEY);
    }
    Ok(())
}

/// In a folder that is not trusted, neither the project's settings nor any `.env` file can choose a provider.
fn is_trusted(launch: &Launch, home: &Path, user: &JsonObject) -> bool {
    let is_checked =
        user.get("security").and_then(|it| it.pointer("/folderTrust/enabled")).is_none_or(|it| it != false);
    let rules = launch.variable("GEMINI_CLI_TRUSTED_FOLDERS_PATH");
    let rules = rules.map_or_else(|| home.join(".gemini/trustedFolders.json"), PathBuf::from);
    match launch.variable("GEMINI_CLI_TRUST_WORKSPACE").as_deref() {
        _ if launch.variable("GEMINI_RESTRICTED_MODE").is_some_and(|it| it == "true") => false,
        _ if launch.options().any(|word| word == "--skip-trust" || word == "--skip-trust=true") => true,
        Some("true") => true,
        Some("false") => false,
        _ => !is_checked || is_trusted_in(&rules, &launch.cwd) == Some(true),
    }
}

fn env_file(launch: &Launch, home: &Path, settings: &JsonObject, is_trusted: bool) -> BTreeMap<String, String> {
    let ignores_local = settings.get("advanced").is_some_and(|it| it["ignoreLocalEnv"] == true)
        || launch.options().any(|word| word == "--ignore-env");
    let files = launch.cwd.ancestors().chain([home]).flat_map(|folder| {
        let own = is_trusted.then(|| folder.join(".gemini/.env"));
        own.into_iter().chain((!ignores_local || folder == home).then(|| folder.join(".env")))
    });
    let mut variables = first_env_file(files);
    variables.retain(|name, _| is_trusted || name.ends_with("_API_KEY") || name.starts_with("GOOGLE_CLOUD_"));
    variables
}

fn vertex_url(variable: &dyn Fn(&str) -> Option<String>) -> String {
    // A key is for the global endpoint.
    match variable("GOOGLE_CLOUD_LOCATION").filter(|_| variable("GOOGLE_API_KEY").is_none()).as_deref() {
        None | Some("global") => "https://aiplatform.googleapis.com".into(),
        Some(area @ ("us" | "eu")) => format!("https://aiplatform.{area}.rep.googleapis.com"),
        Some(region) => format!("https://{region}-aiplatform.googleapis.com"),
    }
}

/// Only root may own a file of system settings, so the user's settings are the strongest that can be replaced.
fn choose_api_key(launch: &mut Launch, home: &Path, mut user: JsonObject, folder: &Path) -> io::Result<()> {
    link_entries(home, folder, &[".gemini"])?;
    link_entries(&home.join(".gemini"), &folder.join(".gemini"), &["settings.json"])?;
    section_mut(&mut user, &AUTH_TYPE[..2]).insert(AUTH_TYPE[2].into(), BY_KEY.into());
    write_settings(&folder.join(".gemini/settings.json"), user)?;
    launch.set(HOME_VARIABLE, folder);
    Ok(())
}
