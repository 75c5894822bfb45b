//! The options of `run`, which are those of `codex exec`. They may stand before or after `resume`.

use std::path::PathBuf;

use crate::config::{self, read_text};
use crate::failure::{Failure, Result};

#[derive(clap::Args)]
#[command(disable_help_subcommand = true)]
pub(crate) struct Arguments {
    #[command(flatten)]
    options: Options,
    /// What to do. Without it, or with `-`, standard input is read
    prompt: Option<String>,
    #[command(subcommand)]
    continuation: Option<Continuation>,
}

#[derive(clap::Subcommand)]
enum Continuation {
    /// Run another turn of a session, under today's configuration
    Resume(Resumed),
    /// Replace a session's context by a summary
    Compact(Resumed),
}

#[derive(clap::Args)]
struct Resumed {
    /// The session's id, or the start of it
    #[arg(required_unless_present = "last")]
    id: Option<String>,
    /// What to do next; by default, to continue
    prompt: Option<String>,
    /// The session that was run last in this folder
    #[arg(long)]
    last: bool,
    /// With --last: in any folder
    #[arg(long, requires = "last")]
    all: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Options {
    /// The model's name
    #[arg(short, long)]
    model: Option<String>,
    /// The provider: openai, anthropic, ollama, or one from config.toml
    #[arg(long, value_name = "ID")]
    provider: Option<String>,
    /// The same as --provider ollama
    #[arg(long, conflicts_with = "provider")]
    oss: bool,
    /// Take the model's replies from this script, and call no provider
    #[arg(long, value_name = "FILE")]
    pub(super) script: Option<PathBuf>,
    /// What commands and patches may touch
    #[arg(short, long, value_name = "MODE", value_parser = ["read-only", "workspace-write", "danger-full-access"])]
    sandbox: Option<String>,
    /// Let them also write in this folder
    #[arg(long, value_name = "DIR")]
    pub(super) add_dir: Vec<PathBuf>,
    /// When to ask before a call runs
    #[arg(short, long, value_name = "POLICY", value_parser = ["untrusted", "on-request", "never"])]
    ask_for_approval: Option<String>,
    /// The same as --sandbox danger-full-access --ask-for-approval never
    #[arg(long, conflicts_with_all = ["sandbox", "ask_for_approval"])]
    dangerously_bypass_approvals_and_sandbox: bool,
    /// Attach an image to the prompt
    #[arg(short, long = "image", value_name = "FILE")]
    pub(super) images: Vec<PathBuf>,
    /// Ask the provider for a final answer that fits this JSON Schema
    #[arg(long, value_name = "FILE")]
    output_schema: Option<PathBuf>,
    /// Also write the final answer to this file
    #[arg(short, long, value_name = "FILE")]
    pub(super) output_last_message: Option<PathBuf>,
    /// Print events as JSON, one a line
    #[arg(long, alias = "experimental-json")]
    pub(super) json: bool,
    /// Keep no session
    #[arg(long)]
    pub(super) ephemeral: bool,
    /// Do not read rules files
    #[arg(long)]
    pub(super) ignore_rules: bool,
    #[command(flatten)]
    pub(super) config: config::Options,
    /// Accepted for scripts written for Codex: Rollbook runs in any folder
    #[arg(long, hide = true)]
    skip_git_repo_check: bool,
    /// Accepted for Codex's SDK, and not used
    #[arg(long, hide = true)]
    thread_source: Option<String>,
}

/// What a run is to do.
pub(super) struct Task {
    pub(super) session: Option<Which>,
    pub(super) prompt: Option<String>,
    pub(super) compacts: bool,
}

pub(super) enum Which {
    Named(String),
    Last { anywhere: bool },
}

impl Arguments {
    pub(super) fn resolve(self) -> Result<(Options, Task)> {
        let (compacts, Resumed { id, prompt, last, all, options }) = match self.continuation {
            None => return Ok((self.options, Task { session: None, prompt: self.prompt, compacts: false })),
            Some(Continuation::Resume(resumed)) => (false, resumed),
            Some(Continuation::Compact(resumed)) => (true, resumed),
        };
        // With --last, the first word is already the prompt.
        let (session, prompts) = match id {
            Some(id) if !last => (Which::Named(id), [self.prompt, prompt, None]),
            first => (Which::Last { anywhere: all }, [self.prompt, first, prompt]),
        };
        let mut prompts: Vec<_> = prompts.into_iter().flatten().collect();
        if prompts.len() > usize::from(!compacts) {
            return Err(Failure::new("there are too many arguments")
                .hint("give an id or --last; `resume` then takes one prompt, in quotes"));
        }
        Ok((self.options.then(options), Task { session: Some(session), prompt: prompts.pop(), compacts }))
    }
}

impl Options {
    fn then(self, later: Self) -> Self {
        Self {
            model: later.model.or(self.model),
            provider: later.provider.or(self.provider),
            oss: self.oss || later.oss,
            script: later.script.or(self.script),
            sandbox: later.sandbox.or(self.sandbox),
            add_dir: [self.add_dir, later.add_dir].concat(),
            ask_for_approval: later.ask_for_approval.or(self.ask_for_approval),
            dangerously_bypass_approvals_and_sandbox: self.dangerously_bypass_approvals_and_sandbox
                || later.dangerously_bypass_approvals_and_sandbox,
            images: [self.images, later.images].concat(),
            output_schema: later.output_schema.or(self.output_schema),
            output_last_message: later.output_last_message.or(self.output_last_message),
            json: self.json || later.json,
            ephemeral: self.ephemeral || later.ephemeral,
            ignore_rules: self.ignore_rules || later.ignore_rules,
            config: self.config.then(later.config),
            ..later
        }
    }

    /// The keys that these options set, each with its option's name.
    pub(super) fn flags(&self) -> Result<Vec<(&'static str, &'static str, toml::Value)>> {
        const BYPASS: &str = "--dangerously-bypass-approvals-and-sandbox";
        let bypass = |value: &str| self.dangerously_bypass_approvals_and_sandbox.then(|| value.to_owned());
        let flags = [
            (BYPASS, "sandbox_mode", bypass("danger-full-access")),
            (BYPASS, "approval_policy", bypass("never")),
            ("--oss", "model_provider", self.oss.then(|| "ollama".into())),
            ("--model", "model", self.model.clone()),
            ("--provider", "model_provider", self.provider.clone()),
            ("--sandbox", "sandbox_mode", self.sandbox.clone()),
            ("--ask-for-approval", "approval_policy", self.ask_for_approval.clone()),
            ("--output-schema", "output_schema", self.output_schema.as_deref().map(schema).transpose()?),
        ];
        Ok(flags.into_iter().filter_map(|(flag, key, value)| Some((flag, key, value?.into()))).collect())
    }
}

/// The text is kept as it is, since the order of a schema's properties is the order of the answer's.
fn schema(path: &std::path::Path) -> Result<String> {
    let text = read_text(path)?;
    match serde_json::from_str(&text) {
        Ok(serde_json::Value::Object(_)) => Ok(text.trim().to_owned()),
        Ok(_) => Err(Failure::new(format!("{} is not a JSON Schema: it must be an object", path.display()))),
        Err(error) => Err(Failure::new(format!("{} is not JSON: {error}", path.display()))),
    }
}
