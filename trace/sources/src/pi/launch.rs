//! pi's `models.json` names its providers, so it gets a folder of links to the user's own, with another `models.json`.

use std::io;

use serde_json::Value;

use super::detect::{FOLDER_VARIABLE, own_folder};
use crate::launch::{
    Api, DUMMY_KEY, JsonObject, Launch, Launcher, Redirect, Standing, link_entries, merge, read_settings, section_mut,
    text_at, write_settings,
};

const MODELS: &str = "models.json";
const SKILLS: &str = "skills";
/// The built-in providers that have one base URL for all their models, each with its API.
const BUILT_IN: [(&str, &str, &str); 17] = [
    ("anthropic", "anthropic", "https://api.anthropic.com"),
    ("openai", "openai", "https://api.openai.com/v1"),
    ("openai-codex", "openai", "https://chatgpt.com/backend-api"),
    ("google", "google", "https://generativelanguage.googleapis.com/v1beta"),
    ("cerebras", "openai", "https://api.cerebras.ai/v1"),
    ("deepseek", "openai", "https://api.deepseek.com"),
    ("fireworks", "anthropic", "https://api.fireworks.ai/inference"),
    ("groq", "openai", "https://api.groq.com/openai/v1"),
    ("huggingface", "openai", "https://router.huggingface.co/v1"),
    ("kimi-coding", "anthropic", "https://api.kimi.com/coding"),
    ("minimax", "anthropic", "https://api.minimax.io/anthropic"),
    ("mistral", "openai", "https://api.mistral.ai"),
    ("moonshotai", "openai", "https://api.moonshot.ai/v1"),
    ("openrouter", "openai", "https://openrouter.ai/api/v1"),
    ("vercel-ai-gateway", "anthropic", "https://ai-gateway.vercel.sh"),
    ("xai", "openai", "https://api.x.ai/v1"),
    ("zai", "openai", "https://api.z.ai/api/coding/paas/v4"),
];

pub(super) const LAUNCHER: Launcher = Launcher::new("pi", redirect);

fn redirect(launch: &mut Launch, redirect: &mut Redirect<'_>) -> io::Result<()> {
    let own = own_folder(&launch.homes());
    let mut models = redirect.read(&own.join(MODELS))?;
    let providers = section_mut(&mut models, &["providers"]);
    let settings = merge(read_settings(own.join("settings.json")), read_settings(launch.cwd.join(".pi/settings.json")));
    let selected = selected_provider(launch, &settings, providers);
    let configured: Vec<_> = providers.keys().cloned().collect();
    for id in BUILT_IN.iter().map(|(id, ..)| *id).chain(selected.as_deref()) {
        section_mut(providers, &[id]);
    }
    for (id, provider) in providers.iter_mut() {
        let standing = match id {
            _ if selected.as_ref() == Some(id) => Standing::Selected,
            _ if configured.contains(id) => Standing::Configured,
            _ => Standing::BuiltIn,
        };
        provider.as_object_mut().into_iter().for_each(|provider| redirect_provider(redirect, id, standing, provider));
    }
    if redirect.is_replay() {
        launch.set("PI_OFFLINE", "1");
    } else if own.is_dir() {
        // pi would make this folder itself, and then among the links, where the session would be lost.
        std::fs::create_dir_all(own.join("sessions"))?;
    }
    link_entries(&own, redirect.folder, &[MODELS, SKILLS])?;
    // The model reads a skill by its path, which must still lead there when a recording is replayed.
    if own.join(SKILLS).is_dir() && !launch.options().any(|word| word == "--no-skills" || word == "-ns") {
        launch.words.splice(1..1, ["--skill".into(), own.join(SKILLS).into()]);
    }
    write_settings(&redirect.folder.join(MODELS), models)?;
    launch.set(FOLDER_VARIABLE, redirect.folder);
    Ok(())
}

fn selected_provider(launch: &Launch, settings: &JsonObject, providers: &JsonObject) -> Option<String> {
    let by_model = |model: String| match model.split_once('/') {
        Some((id, _)) if providers.contains_key(id) || BUILT_IN.iter().any(|(known, ..)| *known == id) => {
            Some(id.into())
        }
        _ => {
            let lists =
                |provider: &Value| provider["models"].as_array().into_iter().flatten().any(|it| it["id"] == model);
            providers.iter().find(|(_, provider)| lists(provider)).map(|(id, _)| id.clone())
        }
    };
    match (launch.option(&["--provider"]), launch.option(&["--model"])) {
        (Some(id), _) => Some(id),
        (None, Some(model)) => by_model(model),
        (None, None) => text_at(settings, &["defaultProvider"]),
    }
}

fn redirect_provider(redirect: &mut Redirect<'_>, id: &str, standing: Standing, provider: &mut JsonObject) {
    let built_in = BUILT_IN.iter().find(|(known, ..)| *known == id);
    let api = text_at(provider, &["api"]).or(built_in.map(|(_, api, _)| (*api).into())).unwrap_or_default();
    let api_named = |name: &str| match Api::named(name) {
        Api::GOOGLE => Api::GOOGLE.versioned(),
        api => api,
    };
    let base_url = text_at(provider, &["baseUrl"]).or(built_in.map(|(.., url)| (*url).into()));
    let base_url = base_url.ok_or_else(|| format!("its {MODELS} gives the provider `{id}` no `baseUrl`"));
    provider.insert("baseUrl".into(), redirect.url_for(base_url.clone(), api_named(&api), standing).into());
    if redirect.is_replay() && (provider.contains_key("apiKey") || standing == Standing::Selected) {
        provider.insert("apiKey".into(), DUMMY_KEY.into());
    }
    let listed = provider.get_mut("models").and_then(Value::as_array_mut).into_iter().flatten();
    for model in listed.filter_map(Value::as_object_mut) {
        let api = api_named(&text_at(model, &["api"]).unwrap_or_else(|| api.clone()));
        let own_url = text_at(model, &["baseUrl"]).map_or_else(|| base_url.clone(), Ok);
        model.insert("baseUrl".into(), redirect.url_for(own_url, api, standing).into());
    }
}
