//! `rollbook record`

use std::ffi::OsString;
use std::path::PathBuf;

use rollbook_replay::http::{Proxy, Recorded, Upstream};

use super::serve::client::{self, ANTHROPIC_URL, CodexProvider, OPENAI_URL};
use super::serve::{Listening, announce};
use crate::failure::{Failure, Result};
use crate::signals::Signals;
use crate::view::{count, invocation};
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The provider's base URL. With a command, the default is the one that its SDK would use
    #[arg(long, value_name = "URL", required_unless_present = "command")]
    upstream: Option<String>,
    #[command(flatten)]
    listening: Listening,
    /// Also write the session to this file, as a bundle
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// A client to run against the proxy. Without one, the proxy runs until it is signalled
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// How a vendor's clients find their provider.
struct Vendor {
    agent: &'static str,
    url_variable: &'static str,
    key_variables: &'static [&'static str],
    url: &'static str,
    hosts: &'static [&'static str],
}

const OPENAI: Vendor = Vendor {
    agent: "codex",
    url_variable: OPENAI_URL,
    key_variables: &["OPENAI_API_KEY"],
    url: "https://api.openai.com/v1",
    hosts: &["api.openai.com", "chatgpt.com"],
};
const ANTHROPIC: Vendor = Vendor {
    agent: "claude",
    url_variable: ANTHROPIC_URL,
    key_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
    url: "https://api.anthropic.com",
    hosts: &["api.anthropic.com"],
};
const VENDORS: [Vendor; 2] = [OPENAI, ANTHROPIC];

/// The upstream, and the variables that are to lead to it. One vendor's key must not be led to the other.
fn choose(
    given: Option<&str>,
    program: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<(Upstream, Vec<&'static str>)> {
    if let Some(url) = given {
        let upstream: Upstream = url.parse()?;
        let own = VENDORS.iter().find(|vendor| vendor.hosts.contains(&upstream.host()));
        return Ok((upstream, own.map_or(vec![OPENAI_URL, ANTHROPIC_URL], |vendor| vec![vendor.url_variable])));
    }
    let is_known = VENDORS.iter().any(|vendor| Some(vendor.agent) == program);
    let is_in_use = |vendor: &&Vendor| {
        let mut names = vendor.key_variables.iter().chain([&vendor.url_variable]);
        (!is_known || Some(vendor.agent) == program) && names.any(|name| variable(name).is_some())
    };
    let reason = match VENDORS.iter().filter(is_in_use).collect::<Vec<_>>().as_slice() {
        [vendor] => {
            let upstream = variable(vendor.url_variable).as_deref().unwrap_or(vendor.url).parse::<Upstream>();
            let upstream = upstream.map_err(|error| Failure::from(error).within(vendor.url_variable))?;
            return Ok((upstream, vec![vendor.url_variable]));
        }
        [] => "no key or base URL for it is set",
        _ => "keys or base URLs are set for both OpenAI and Anthropic",
    };
    Err(Failure::new(format!("cannot tell which provider the command uses: {reason}"))
        .hint(format!("give --upstream its base URL, such as {} or {}", OPENAI.url, ANTHROPIC.url)))
}

fn codex_provider(upstream: &Upstream) -> CodexProvider {
    let is_openai = OPENAI.hosts.contains(&upstream.host());
    let more = match (client::is_set("OPENAI_API_KEY") && upstream.host() != "chatgpt.com", is_openai) {
        (true, _) => r#",env_key="OPENAI_API_KEY""#,
        (false, true) => ",requires_openai_auth=true",
        (false, false) => "",
    };
    CodexProvider { is_openai, more, settings: &[] }
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let (upstream, variables) = choose(arguments.upstream.as_deref(), client::program(&arguments.command), variable)?;
    let (ran, recorded) = crate::agent::block_on(async {
        let mut signals = Signals::listen()?;
        let listener = arguments.listening.bind(app).await?;
        let proxy = Proxy::new(upstream.clone(), &app.store)?;
        let doing = format!("Recording the traffic to {}", upstream.origin());
        let ran = if arguments.command.is_empty() {
            announce(app, &listener, &doing);
            tokio::spawn(proxy.run(listener));
            signals.next().await;
            Ok(true)
        } else {
            app.err.line(format!("{doing}."));
            let command =
                client::command(&arguments.command, &listener.origin(), &variables, &codex_provider(&upstream));
            tokio::spawn(proxy.run(listener));
            client::run(app, command).await
        };
        Ok::<_, Failure>((ran, proxy.finish().await?))
    })?;
    let succeeded = ran?;
    Ok((tell(app, arguments, &recorded)? && succeeded).into())
}

/// Says what was recorded, and whether that is as it should be.
fn tell(app: &mut App, arguments: &Arguments, recorded: &Recorded) -> Result<bool> {
    let Some(id) = &recorded.session else {
        sessions::warn(app, "no request arrived, so there is no session");
        if !arguments.command.is_empty() {
            app.err.line(format!(
                "If the command reads neither {OPENAI_URL} nor {ANTHROPIC_URL}, give it $ROLLBOOK_BASE_URL."
            ));
        }
        return Ok(arguments.command.is_empty() && arguments.output.is_none());
    };
    let short = app.store.short_ids(&[id])?.concat();
    let others =
        if recorded.others > 0 { format!(", and {} to other routes,", recorded.others) } else { String::new() };
    app.err.line(format!("Recorded {}{others} as session {short}.", count(recorded.requests, "request")));
    if let Some(path) = &arguments.output {
        app.store.find(id)?.read()?.export_bundle(path)?;
        app.err.line(format!("Wrote {}", path.display()));
    }
    app.err.line(format!("Next: {} show {short}", invocation()));
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_led_only_to_its_own_vendor_or_to_an_upstream_that_was_named() {
        let chosen = |given, program, set: &[&str]| {
            let value = |name: &str| if name.ends_with("URL") { "http://127.0.0.1:1/v1" } else { "key" }.to_owned();
            let found = choose(given, Some(program), |name| set.contains(&name).then(|| value(name)));
            found.ok().map(|(upstream, variables)| format!("{} {}", upstream.host(), variables.join(" ")))
        };
        let both = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"];
        let cases: [(_, _, &[&str], _); 7] = [
            (None, "python", &both[..1], Some("api.openai.com OPENAI_BASE_URL")),
            (None, "python", &[ANTHROPIC_URL], Some("127.0.0.1 ANTHROPIC_BASE_URL")),
            (None, "claude", &both, Some("api.anthropic.com ANTHROPIC_BASE_URL")),
            (None, "python", &both, None),
            (None, "python", &[], None),
            (Some(OPENAI.url), "python", &both, Some("api.openai.com OPENAI_BASE_URL")),
            (Some("http://localhost:1"), "python", &[], Some("localhost OPENAI_BASE_URL ANTHROPIC_BASE_URL")),
        ];
        for (given, program, set, expected) in cases {
            assert_eq!(chosen(given, program, set).as_deref(), expected, "{given:?} {program} {set:?}");
        }
    }
}
