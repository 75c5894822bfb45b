//! Pointing the command at the proxy. An agent that Rollbook knows keeps the providers that its own settings name.
//!
//! `--upstream` replaces one of them: the provider that is selected, or else the only one that the settings describe.
//! Any other keeps its own URL, and so its key.

use rollbook_replay::http::{Route, Upstream, Vendor};
use rollbook_sources::launch::{GivenUpstream, Launch, Mode, Provider, Redirect, Standing};
use rollbook_trace::TemporaryFolder;

use super::upstreams::{Choice, Environment, Given, cannot_tell};
use crate::command::client;
use crate::command::client::vendors::{VENDORS, variable};
use crate::failure::{Failure, Result};

pub(in crate::command) struct Plan {
    pub(in crate::command) choice: Choice,
    /// The upstreams in words, each with whose requests and keys it gets.
    pub(in crate::command) destinations: String,
    pub(in crate::command) warnings: Vec<String>,
    /// The agent's settings, which must last as long as it runs.
    pub(in crate::command) settings: Option<TemporaryFolder>,
}

/// Chooses the upstreams from the values of `--upstream`, and points the command at the proxy.
pub(in crate::command) fn plan(options: &[String], launch: &mut Launch) -> Result<Plan> {
    let given = Given::parse(options)?;
    let origin = launch.origin.clone();
    // The shell may have been set up for this very proxy already.
    let is_this_proxy = |url: &str| is_at(&url.replace("//localhost:", "//127.0.0.1:"), &origin);
    let variable = |name: &str| variable(name).filter(|value| !is_this_proxy(value));
    let environment = Environment { variable: &variable };
    let agent = launch.agent();
    // For a known agent, a plain `--upstream` is that agent's alone.
    let mut choice = environment.choose(&given.named, given.plain.as_ref().filter(|_| agent.is_none()))?;
    client::redirect_sdks(launch, &choice.redirected);
    let Some((first, launcher)) = launch.launchers().first().copied() else {
        if choice.redirected.is_empty() {
            return Err(cannot_tell("no key or base URL for it is set"));
        }
        let destinations = in_words(of_vendors(&choice, launch));
        return Ok(Plan { choice, destinations, warnings: Vec::new(), settings: None });
    };

    let folder = client::settings_folder()?;
    let own_vendors = launcher.vendor.and_then(|vendor| given.for_vendor(vendor));
    let leads_there = |url: &str| url.parse::<Upstream>().ok().as_ref() == own_vendors;
    let own_vendors = own_vendors.map(|upstream| GivenUpstream { host: upstream.host(), is_at: &leads_there });
    let mut redirect = Redirect::new(Mode::Record(own_vendors.as_ref()), &origin, folder.path());
    client::run_launchers(launch, &mut redirect)?;
    let Redirect { providers, mut warnings, .. } = redirect;

    let likeliest = providers.iter().map(|provider| provider.standing).max();
    let mut destinations = Vec::new();
    for provider in &providers {
        let is_likeliest = Some(provider.standing) == likeliest;
        let replacement = replacement(provider, &providers, &given, first.title)?.filter(|_| is_likeliest);
        let route = match (replacement, own_route(provider, &is_this_proxy)) {
            (Some(upstream), own) => {
                if let Some(own) = own.ok().filter(|_| provider.standing > Standing::BuiltIn) {
                    let own = own.upstream().origin();
                    let new = upstream.origin();
                    warnings.push(format!(
                        "{} would call {own}; --upstream sends its requests and its key to {new}",
                        first.title
                    ));
                }
                Some(Route::adapting(upstream.clone()))
            }
            (None, Err(reason)) if provider.standing == Standing::Selected => {
                return Err(cannot_tell(&format!("for {}, {reason}", first.title)));
            }
            (None, own) => own.ok(),
        };
        destinations.extend(route.iter().filter(|_| is_likeliest).map(|it| (it.upstream().origin(), first.title)));
        choice.upstreams.add_route(route);
    }
    if destinations.is_empty() {
        return Err(cannot_tell(&format!("the settings of {} name none with a base URL", first.title)));
    }
    let mut destinations = in_words(destinations);
    let of_sdks = of_vendors(&choice, launch);
    if !of_sdks.is_empty() {
        destinations += &format!(", and that of the programs that it runs to {}", in_words(of_sdks));
    }
    Ok(Plan { choice, destinations, warnings, settings: Some(folder) })
}

fn is_at(url: &str, other: &str) -> bool {
    url.parse::<Upstream>().is_ok_and(|url| other.parse().is_ok_and(|other: Upstream| url == other))
}

/// The route to where the agent would have sent a provider's requests, or why there is none.
fn own_route(provider: &Provider, is_this_proxy: &dyn Fn(&str) -> bool) -> Result<Route, String> {
    let url = provider.base_url.clone()?;
    if is_this_proxy(&url) {
        return Err("its base URL is this proxy's own".into());
    }
    let upstream = url.parse().map_err(|_| "its base URL does not start with http:// or https://")?;
    Ok(Route::exact(upstream, provider.api.version))
}

/// The upstream that `--upstream` gives in the place of `provider`, supposing that it is among the likeliest of `all`.
fn replacement<'a>(
    provider: &Provider,
    all: &[Provider],
    given: &'a Given,
    agent: &str,
) -> Result<Option<&'a Upstream>> {
    let Some(upstream) = given.for_vendor(provider.api.vendor) else { return Ok(None) };
    let is_there =
        |it: &Provider| it.base_url.as_ref().is_ok_and(|url| url.parse().is_ok_and(|own: Upstream| own == *upstream));
    // The URL of another of the agent's providers is meant for that one, and must not get this one's key.
    let is_a_default = provider.standing == Standing::BuiltIn || Vendor::of(upstream).is_some();
    if is_there(provider) || all.iter().any(|it| is_there(it) && (it.standing > Standing::BuiltIn || is_a_default)) {
        return Ok(None);
    }
    let is_rival = |it: &Provider| {
        it.standing == Standing::Configured
            && it.base_url != provider.base_url
            && given.for_vendor(it.api.vendor) == Some(upstream)
    };
    let is_undecided = all.iter().all(|it| it.standing < Standing::Selected);
    if is_undecided && provider.standing == Standing::Configured && all.iter().any(is_rival) {
        return Err(Failure::new(format!("cannot tell which of the providers of {agent} --upstream is for"))
            .hint("name the provider or the model in the command, or leave --upstream out"));
    }
    Ok(Some(upstream))
}

/// The origin and the name of each vendor whose SDK's variable leads to its upstream.
fn of_vendors(choice: &Choice, launch: &Launch) -> Vec<(String, &'static str)> {
    let redirected = VENDORS.into_iter().filter(|setup| {
        launch.variables.get(setup.url_variables[0]).is_some_and(|url| *url == *setup.base_url(&launch.origin))
    });
    redirected.filter_map(|setup| Some((choice.upstreams.get(setup.vendor)?.origin(), setup.vendor.name()))).collect()
}

/// `https://a.example (OpenAI, Anthropic) and https://b.example (Google)`
fn in_words(destinations: Vec<(String, &str)>) -> String {
    let mut all: Vec<(String, Vec<&str>)> = Vec::new();
    for (origin, name) in destinations {
        match all.iter_mut().find(|(known, _)| *known == origin) {
            Some((_, names)) if names.contains(&name) => {}
            Some((_, names)) => names.push(name),
            None => all.push((origin, vec![name])),
        }
    }
    all.iter().map(|(origin, names)| format!("{origin} ({})", names.join(", "))).collect::<Vec<_>>().join(" and ")
}
