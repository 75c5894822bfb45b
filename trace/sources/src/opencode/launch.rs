//! OpenCode's settings in a variable beat those in its files, so it gets a base URL there for each provider in use.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use rollbook_core::text::read_text;
use serde_json::Value;

use crate::launch::{
    Api, DUMMY_KEY, JsonObject, Launch, Launcher, Redirect, Standing, expand, merge, read_settings, section,
    section_mut, text_at,
};

const CONTENT: &str = "OPENCODE_CONFIG_CONTENT";
const FILES: [&str; 2] = ["opencode.json", "opencode.jsonc"];
/// Common providers, each with a variable for its key and its base URL. Others are in the catalog that OpenCode caches.
const BUILT_IN: [(&str, &str, &str); 9] = [
    ("anthropic", "ANTHROPIC_API_KEY", "https://api.anthropic.com/v1"),
    ("openai", "OPENAI_API_KEY", "https://api.openai.com/v1"),
    ("google", "GOOGLE_GENERATIVE_AI_API_KEY", "https://generativelanguage.googleapis.com/v1beta"),
    ("openrouter", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1"),
    ("deepseek", "DEEPSEEK_API_KEY", "https://api.deepseek.com"),
    ("groq", "GROQ_API_KEY", "https://api.groq.com/openai/v1"),
    ("mistral", "MISTRAL_API_KEY", "https://api.mistral.ai/v1"),
    ("xai", "XAI_API_KEY", "https://api.x.ai/v1"),
    ("cerebras", "CEREBRAS_API_KEY", "https://api.cerebras.ai/v1"),
];

pub(super) const LAUNCHER: Launcher = Launcher::new("opencode", redirect);

fn redirect(launch: &mut Launch, redirect: &mut Redirect<'_>) -> io::Result<()> {
    let given = launch.variable(CONTENT).unwrap_or_default();
    let mut settings = JsonObject::new();
    for file in settings_files(launch) {
        let text = read_text(&file).map(|text| fill_in(&text, launch, file.parent().unwrap_or(&file)));
        settings = merge(settings, redirect.parse(&file, text)?);
    }
    let settings = merge(settings, redirect.parse(Path::new(CONTENT), Ok(fill_in(&given, launch, &launch.cwd)))?);
    let mut content = redirect.parse(Path::new(CONTENT), Ok(given))?;
    let catalog = read_settings(launch.homes().folder("XDG_CACHE_HOME", ".cache").join("opencode/models.json"));
    for (id, standing) in providers_in_use(launch, &settings, redirect.is_replay()) {
        let own = merge(section(&catalog, &id), section(&section(&settings, "provider"), &id));
        let ours = section_mut(&mut content, &["provider", &id]);
        redirect_provider(launch, redirect, (&id, standing), &own, ours);
    }
    launch.set(CONTENT, Value::Object(content).to_string());
    Ok(())
}

/// Fills `ours` with what replaces the URLs in `own`.
fn redirect_provider(
    launch: &Launch,
    redirect: &mut Redirect<'_>,
    (id, standing): (&str, Standing),
    own: &JsonObject,
    ours: &mut JsonObject,
) {
    let api = Api::named(&text_at(own, &["npm"]).unwrap_or_else(|| id.into())).versioned();
    let expanded = |url: String| expand(&url, launch.inherited);
    let stated = text_at(own, &["options", "baseURL"]);
    // These two SDKs read a variable of their own.
    let by_variable = || {
        launch.variable(&format!("{}_BASE_URL", id.to_uppercase())).filter(|_| ["openai", "anthropic"].contains(&id))
    };
    let built_in = || BUILT_IN.iter().find(|(name, ..)| *name == id).map(|(.., url)| (*url).into());
    let base_url = stated.clone().or_else(|| text_at(own, &["api"])).or_else(by_variable).or_else(built_in);
    let base_url =
        base_url.map(expanded).ok_or_else(|| format!("its settings give the provider `{id}` no `options.baseURL`"));
    // A model may have a URL of its own, which only `options.baseURL` beats.
    let models = section(own, "models");
    let own_urls = models.iter().filter_map(|(name, model)| Some((name, model.pointer("/provider/api")?.as_str()?)));
    let own_urls: Vec<_> = own_urls.filter(|_| stated.is_none() && !redirect.is_replay()).collect();
    if !own_urls.is_empty() {
        for (name, url) in own_urls {
            let url = redirect.url_for(Ok(expanded(url.into())), api, standing);
            section_mut(ours, &["models", name, "provider"]).insert("api".into(), url.into());
        }
        let url = redirect.url_for(base_url, api, standing.min(Standing::Configured));
        for name in models.keys().filter(|name| models[*name].pointer("/provider/api").is_none()) {
            section_mut(ours, &["models", name, "provider"]).insert("api".into(), url.as_str().into());
        }
        return;
    }
    let options = section_mut(ours, &["options"]);
    options.insert("baseURL".into(), redirect.url_for(base_url, api, standing).into());
    if redirect.is_replay() {
        options.insert("apiKey".into(), DUMMY_KEY.into());
    }
}

/// The providers that OpenCode may call. Naming any other in its settings would switch that one on.
fn providers_in_use(launch: &Launch, settings: &JsonObject, is_replay: bool) -> BTreeMap<String, Standing> {
    let provider_of = |model: String| Some(model.split_once('/')?.0.to_owned());
    let logins = read_settings(super::detect::data_folder(&launch.homes()).join("auth.json"));
    let with_key = BUILT_IN.iter().filter(|(_, key, _)| launch.variable(key).is_some()).map(|(id, ..)| (*id).into());
    let agents = section(settings, "agent");
    let agent_model = |name: &str| text_at(&agents, &[name, "model"]);
    let other_models = agents.keys().filter_map(|name| agent_model(name)).chain(text_at(settings, &["small_model"]));
    let available = logins.into_iter().map(|(id, _)| id).chain(with_key).chain(other_models.filter_map(provider_of));
    let mut all: BTreeMap<_, _> = available.map(|id| (id, Standing::BuiltIn)).collect();
    all.extend(section(settings, "provider").into_iter().map(|(id, _)| (id, Standing::Configured)));

    let agent = launch.option(&["--agent"]).or_else(|| text_at(settings, &["default_agent"])).unwrap_or("build".into());
    let model =
        launch.option(&["-m", "--model"]).or_else(|| agent_model(&agent)).or_else(|| text_at(settings, &["model"]));
    let recent = || {
        let state = read_settings(launch.homes().folder("XDG_STATE_HOME", ".local/state").join("opencode/model.json"));
        text_at(state.get("recent")?.get(0)?.as_object()?, &["providerID"])
    };
    all.extend(model.and_then(provider_of).or_else(recent).map(|id| (id, Standing::Selected)));
    if all.is_empty() && is_replay {
        all.extend(["anthropic", "openai"].map(|id| (id.into(), Standing::BuiltIn)));
    }
    all
}

/// The files of settings, from the weakest to the strongest.
fn settings_files(launch: &Launch) -> Vec<PathBuf> {
    let own = launch.homes().folder("XDG_CONFIG_HOME", ".config").join("opencode");
    let start = launch.cwd.join(launch.option(&["--dir"]).unwrap_or_default());
    // It looks no higher than the root of the repository.
    let depth = start.ancestors().position(|folder| folder.join(".git").exists()).map_or(usize::MAX, |root| root + 1);
    let reads_project = launch.variable("OPENCODE_DISABLE_PROJECT_CONFIG").is_none_or(|it| it == "0" || it == "false");
    let project: Vec<_> = start.ancestors().take(if reads_project { depth } else { 0 }).collect();
    let in_folder = |folder: &Path| FILES.map(|name| folder.join(name));
    let mut files = vec![own.join("config.json")];
    files.extend(in_folder(&own));
    files.extend(launch.variable("OPENCODE_CONFIG").map(|file| launch.cwd.join(file)));
    files.extend(project.iter().rev().flat_map(|folder| in_folder(folder)));
    files
        .extend(project.iter().chain([&launch.home.as_path()]).flat_map(|folder| in_folder(&folder.join(".opencode"))));
    files.extend(launch.variable("OPENCODE_CONFIG_DIR").iter().flat_map(|folder| in_folder(&launch.cwd.join(folder))));
    files
}

/// The text of settings with each `{env:NAME}` and `{file:PATH}` replaced, as OpenCode does before it parses them.
fn fill_in(text: &str, launch: &Launch, folder: &Path) -> String {
    static PLACEHOLDER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\{(env|file):([^}]+)\}").expect("the pattern is valid"));
    let value = |groups: &Captures<'_>| match groups.extract().1 {
        ["env", name] => launch.variable(name).unwrap_or_default(),
        [_, path] => {
            let path = path.strip_prefix("~/").map_or_else(|| folder.join(path), |rest| launch.home.join(rest));
            let content = path.is_file().then(|| read_text(&path).ok()).flatten().unwrap_or_default();
            let quoted = Value::from(content.trim()).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        }
    };
    PLACEHOLDER.replace_all(text, value).into()
}
