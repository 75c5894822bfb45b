//! How to reach one MCP server. None of this is recorded, except each tool's approval mode.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;
use rollbook_machine::McpApproval;

use crate::http::web_url;
use crate::{Error, Result};

/// A variable whose name ends in one of these words holds a credential.
const CREDENTIAL_WORDS: [&str; 7] = ["KEY", "APIKEY", "TOKEN", "SECRET", "PASSWORD", "PASS", "PAT"];

/// A server of the Model Context Protocol, for [`Agent::mcp_server`](crate::Agent::mcp_server).
///
/// It has either a `command` or a `url`, and runs outside the sandbox.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct McpServer {
    /// The program to start, which speaks the protocol on its standard streams.
    pub command: Option<String>,
    /// Its arguments.
    pub args: Vec<String>,
    /// Variables that it gets on top of those that commands get.
    pub env: BTreeMap<String, String>,
    /// Where it runs, from the agent's working folder.
    pub cwd: Option<PathBuf>,
    /// The endpoint of a server that speaks streamable HTTP.
    pub url: Option<String>,
    /// The variable of the agent's environment that holds the endpoint's bearer token. It is treated as a key.
    pub bearer_token_env_var: Option<String>,
    /// If given, the only tools that are offered.
    pub enabled_tools: Option<Vec<String>>,
    /// Tools that are never offered.
    pub disabled_tools: Vec<String>,
    /// How long it may take to start and list its tools.
    pub startup_timeout: Duration,
    /// How long one call may take.
    pub tool_timeout: Duration,
    /// When its tools need approval.
    pub approval: McpApproval,
    /// The approval modes of single tools, by the server's names for them.
    pub tool_approvals: BTreeMap<String, McpApproval>,
}

impl Default for McpServer {
    fn default() -> Self {
        Self {
            command: None,
            args: Vec::new(),
            env: BTreeMap::new(),
            cwd: None,
            url: None,
            bearer_token_env_var: None,
            enabled_tools: None,
            disabled_tools: Vec::new(),
            startup_timeout: Duration::from_secs(10),
            tool_timeout: Duration::from_secs(60),
            approval: McpApproval::Auto,
            tool_approvals: BTreeMap::new(),
        }
    }
}

impl McpServer {
    /// A server that is started as this program.
    pub fn stdio(command: impl Into<String>, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { command: Some(command.into()), args: args.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// A server at this URL.
    pub fn http(url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..Self::default() }
    }

    /// Checks that it could be started under the name `id`. A start and a resume do this too.
    ///
    /// # Errors
    /// If the name is not letters, digits, `_` and `-`, or the fields do not describe one transport.
    pub fn validate(&self, id: &str) -> Result<()> {
        let problem = match (&self.command, &self.url) {
            _ if id.is_empty() || !id.chars().all(super::catalog::is_legal) => {
                "must have a name of letters, digits, `_` and `-`"
            }
            (None, None) => "needs a `command` or a `url`",
            (Some(_), Some(_)) => "has both a `command` and a `url`; keep one",
            (Some(command), None) if command.trim().is_empty() => "has an empty `command`",
            (Some(_), None) if self.bearer_token_env_var.is_some() => {
                "has `bearer_token_env_var`, which goes with a `url`; a `command` takes `env`"
            }
            (None, Some(url)) if web_url(url).is_none() => "needs a `url` that starts with http:// or https://",
            (None, Some(_)) if !self.args.is_empty() || !self.env.is_empty() || self.cwd.is_some() => {
                "has `args`, `env` or `cwd`, which go with a `command` and not with a `url`"
            }
            _ => return Ok(()),
        };
        Err(Error::Setting { key: format!("mcp_servers.{id}"), problem: problem.into() })
    }

    pub(super) fn is_enabled(&self, tool: &str) -> bool {
        let lists = |names: &Vec<String>| names.iter().any(|name| name == tool);
        self.enabled_tools.as_ref().is_none_or(lists) && !lists(&self.disabled_tools)
    }

    /// The values to mask all over the log. Masking any value of `env` would also blot out paths and common words.
    pub(crate) fn credentials(&self) -> impl Iterator<Item = String> {
        let has_password = |value: &str| Url::parse(value).is_ok_and(|url| url.password().is_some());
        let has_secret_name = |name: &str| {
            let last = name.rsplit('_').next().unwrap_or(name);
            CREDENTIAL_WORDS.iter().any(|word| last.eq_ignore_ascii_case(word))
        };
        let variables = self.env.iter().filter(move |(name, value)| has_secret_name(name) || has_password(value));
        variables.map(|(_, value)| value).chain(self.url.iter().filter(move |url| has_password(url))).cloned()
    }

    /// `text` with the name of a setting in place of its value. Errors tend to quote how a server was started.
    pub(super) fn redact(&self, text: &str) -> String {
        let mut values: Vec<(String, String)> = Vec::new();
        values.extend(self.command.clone().map(|command| (command, "command".into())));
        values.extend(self.args.iter().enumerate().map(|(at, arg)| (arg.clone(), format!("args[{at}]"))));
        values.extend(self.env.iter().map(|(name, value)| (value.clone(), format!("env.{name}"))));
        if let Some(url) = self.url.as_deref().and_then(|url| Url::parse(url).ok()) {
            let parameters = url.query_pairs().map(|(_, value)| value.into_owned());
            let parts = [url.as_str(), url.path(), url.query().unwrap_or_default()].map(str::to_owned);
            values.extend(parts.into_iter().chain(parameters).map(|part| (part, "url".into())));
        }
        // A short value, such as `1` or `node`, also turns up by chance.
        values.retain(|(value, _)| value.len() >= 8);
        values.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
        values.iter().fold(text.to_owned(), |text, (value, name)| text.replace(value, &format!("<{name}>")))
    }
}

impl std::fmt::Debug for McpServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("McpServer").field("command", &self.command).finish_non_exhaustive()
    }
}
