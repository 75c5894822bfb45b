//! Qwen Code's `modelProviders` beat its arguments and the environment, and its system settings beat the user's and the
//! project's. So it gets a file of those with other providers, and variables for a model that has no entry.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use serde_json::Value;

use crate::launch::{
    Api, DUMMY_KEY, JsonObject, Launch, Launcher, Redirect, Standing, expand, first_env_file, is_trusted_in, merge,
    section, section_mut, text_at, write_settings,
};

const SYSTEM_PATH: &str = "QWEN_CODE_SYSTEM_SETTINGS_PATH";
const DEFAULTS_PATH: &str = "QWEN_CODE_SYSTEM_DEFAULTS_PATH";
const SYSTEM_FILE: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/QwenCode/settings.json"
} else {
    "/etc/qwen-code/settings.json"
};
const PROVIDERS: &str = "modelProviders";
const AUTH: [&str; 2] = ["security", "auth"];
const LOGIN: &str = "qwen-oauth";

pub(super) const LAUNCHER: Launcher = Launcher::new("qwen", redirect);

/// What Qwen Code would go by if it were left alone.
struct Setup {
    /// All its settings, merged.
    settings: JsonObject,
    /// The variables that `.env` files and the settings give, where the environment has none.
    defaults: BTreeMap<String, String>,
    inherited: fn(&str) -> Option<String>,
    /// The value of `--openai-base-url`.
    given_url: Option<String>,
}

impl Setup {
    fn variable(&self, name: &str) -> Option<String> {
        (self.inherited)(name).or_else(|| self.defaults.get(name).cloned())
    }

    fn expand(&self, text: &str) -> String {
        expand(text, |name| self.variable(name))
    }

    fn text(&self, path: &[&str]) -> Option<String> {
        text_at(&self.settings, path).map(|text| self.expand(&text))
    }

    /// The base URL of a model that has none of its own.
    fn base_url(&self, api: Api) -> Result<String, String> {
        let (url_variable, _, default) = variables_of(api);
        let given = self.given_url.clone().filter(|_| api == Api::OPENAI);
        let named =
            given.or_else(|| self.variable(url_variable)).or_else(|| self.text(&["security", "auth", "baseUrl"]));
        named
            .or(default.map(Into::into))
            .ok_or_else(|| format!("neither its settings nor {url_variable} give a base URL"))
    }
}

/// The variables for an API's base URL and key, and the URL that holds without one.
fn variables_of(api: Api) -> (&'static str, &'static str, Option<&'static str>) {
    match api {
        Api::ANTHROPIC => ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", Some("https://api.anthropic.com")),
        Api::GOOGLE => ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY", Some("https://generativelanguage.googleapis.com")),
        // Its key may be for any of the many providers of this API.
        _ => ("OPENAI_BASE_URL", "OPENAI_API_KEY", None),
    }
}

fn redirect(launch: &mut Launch, redirect: &mut Redirect<'_>) -> io::Result<()> {
    let system_file = PathBuf::from(launch.variable(SYSTEM_PATH).unwrap_or(SYSTEM_FILE.into()));
    let defaults_file =
        launch.variable(DEFAULTS_PATH).map_or(system_file.with_file_name("system-defaults.json"), Into::into);
    let mut system = redirect.read(&system_file)?;
    let setup = read_setup(launch, redirect, redirect.read(&defaults_file)?, &system)?;

    let auth_type = launch.option(&["--auth-type"]).or_else(|| setup.text(&["security", "auth", "selectedType"]));
    let by_model = [("GEMINI_MODEL", "gemini"), ("ANTHROPIC_MODEL", "anthropic")];
    let by_variables =
        || by_model.into_iter().find(|(name, _)| setup.variable(name).is_some()).map(|(_, it)| it.into());
    let auth_type = auth_type.or_else(|| setup.variable("OPENAI_MODEL").map(|_| "openai".into())).or_else(by_variables);
    let api = Api::named(auth_type.as_deref().unwrap_or_default());
    let is_login = auth_type.as_deref() == Some(LOGIN);
    let model = launch.option(&["-m", "--model"]).or_else(|| setup.text(&["model", "name"]));
    let model = model.or_else(|| ["OPENAI_MODEL", "QWEN_MODEL"].into_iter().find_map(|name| setup.variable(name)));

    let (providers, has_entry) = redirect_entries(launch, redirect, &setup, model.as_deref().map(|model| (api, model)));
    if setup.settings.contains_key(PROVIDERS) {
        system.insert(PROVIDERS.into(), providers.into());
    }
    // This tells apart the entries of one model.
    if let Some(url) = setup.text(&["model", "baseUrl"]) {
        section_mut(&mut system, &["model"])
            .insert("baseUrl".into(), redirect.url_for(Ok(url), api, Standing::BuiltIn).into());
    }
    let (url_variable, key_variable, _) = variables_of(api);
    let base_url = match auth_type.as_deref() {
        Some(name @ (LOGIN | "vertex-ai")) if !has_entry => Err(format!("its login `{name}` has no base URL")),
        _ => setup.base_url(api),
    };
    let standing = if has_entry { Standing::BuiltIn } else { Standing::Selected };
    launch.set(url_variable, redirect.url_for(base_url, api, standing));
    if is_login || (auth_type.is_none() && redirect.is_replay()) {
        launch.take_option(&["--auth-type"]);
        section_mut(&mut system, &AUTH).insert("selectedType".into(), "openai".into());
    }
    if redirect.is_replay() {
        launch.set(key_variable, DUMMY_KEY);
        system.extend(setup.settings.contains_key("proxy").then(|| ("proxy".into(), "".into())));
    }
    let path = redirect.folder.join("settings.json");
    write_settings(&path, system)?;
    launch.set(SYSTEM_PATH, path);
    launch.set(DEFAULTS_PATH, defaults_file);
    Ok(())
}

fn read_setup(
    launch: &mut Launch,
    redirect: &Redirect<'_>,
    defaults: JsonObject,
    system: &JsonObject,
) -> io::Result<Setup> {
    let own = super::detect::own_folder(&launch.homes());
    let user = redirect.read(&own.join("settings.json"))?;
    let is_checked =
        [&defaults, &user, system].into_iter().rev().find_map(|it| it.get("security")?.pointer("/folderTrust/enabled"));
    let is_trusted = is_checked.is_none_or(|it| it != true)
        || is_trusted_in(&own.join("trustedFolders.json"), &launch.cwd) == Some(true);
    let project = if is_trusted { redirect.read(&launch.cwd.join(".qwen/settings.json"))? } else { JsonObject::new() };
    let settings = [defaults, user, project, system.clone()].into_iter().fold(JsonObject::new(), |mut lower, upper| {
        // A layer's providers replace those below it, and are not merged with them.
        lower.retain(|name, _| name != PROVIDERS || !upper.contains_key(PROVIDERS));
        merge(lower, upper)
    });

    let in_settings = section(&settings, "env").into_iter().filter_map(|(name, it)| Some((name, it.as_str()?.into())));
    let mut variables: BTreeMap<String, String> = in_settings.collect();
    let near = launch.cwd.ancestors().filter(|_| is_trusted).flat_map(|it| [it.join(".qwen/.env"), it.join(".env")]);
    variables.extend(first_env_file([launch.home.join(".env")]));
    variables.extend(first_env_file([own.join(".env")]));
    variables.extend(first_env_file(near));
    let given_url = launch.take_option(&["--openai-base-url", "--openaiBaseUrl"]);
    Ok(Setup { settings, defaults: variables, inherited: launch.inherited, given_url })
}

/// The providers with Rollbook's URL in each entry, and whether one of them is for the `selected` model.
fn redirect_entries(
    launch: &mut Launch,
    redirect: &mut Redirect<'_>,
    setup: &Setup,
    selected: Option<(Api, &str)>,
) -> (JsonObject, bool) {
    let mut providers = section(&setup.settings, PROVIDERS);
    let mut has_entry = false;
    for (id, models) in &mut providers {
        let api = Api::named(&setup.text(&["providerProtocol", id]).unwrap_or_else(|| id.clone()));
        for model in models.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
            let is_selected = text_at(model, &["id"]).is_some_and(|id| selected == Some((api, &id)));
            has_entry |= is_selected;
            let base_url =
                text_at(model, &["baseUrl"]).map_or_else(|| setup.base_url(api), |url| Ok(setup.expand(&url)));
            let standing = if is_selected { Standing::Selected } else { Standing::Configured };
            model.insert("baseUrl".into(), redirect.url_for(base_url, api, standing).into());
            // It does not start without the key. A project's settings may name any variable, so none is overwritten.
            let key =
                text_at(model, &["envKey"]).filter(|name| redirect.is_replay() && launch.variable(name).is_none());
            key.iter().filter(|name| !name.contains(['=', '\0'])).for_each(|name| launch.set(name, DUMMY_KEY));
        }
    }
    (providers, has_entry)
}
