//! The options of `run`, which are those of `codex exec`. They may stand before or after `resume`.

use std::path::PathBuf;

use super::fork::Folder;
use crate::agent;
use crate::config::{Flag, read_text};
use crate::failure::{Failure, Result};
use crate::sessions::Scope;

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
    Resume(ResumeArguments),
    /// Run another turn in a copy of a session, which may be a bundle or another agent's
    Fork {
        #[command(flatten)]
        parent: ResumeArguments,
        /// Work in a checkout of its files, in this new or empty folder
        #[arg(long, value_name = "DIR")]
        into: Option<PathBuf>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Replace a session's context by a summary
    Compact {
        #[command(flatten)]
        session: SessionArguments,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
struct SessionArguments {
    /// The session: an id, the start of one, or `last`
    #[arg(value_name = "SESSION", required_unless_present = "last")]
    id: Option<String>,
    /// The session that was run last in this folder
    #[arg(long)]
    last: bool,
    /// With --last: in any folder
    #[arg(long, requires = "last")]
    all: bool,
}

#[derive(clap::Args)]
struct ResumeArguments {
    #[command(flatten)]
    session: SessionArguments,
    /// What to do next; by default, to continue
    prompt: Option<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    #[command(flatten)]
    pub(crate) agent: agent::Options,
    /// Attach an image to the prompt
    #[arg(short, long = "image", value_name = "FILE")]
    pub(super) images: Vec<PathBuf>,
    /// Require a final answer that fits this JSON Schema; one that does not is retried once
    #[arg(long, value_name = "FILE")]
    output_schema: Option<PathBuf>,
    /// Also write the final answer to this file
    #[arg(short, long, value_name = "FILE")]
    pub(in crate::command) output_last_message: Option<PathBuf>,
    /// Print events as JSON, one a line
    #[arg(long, alias = "experimental-json")]
    pub(in crate::command) json: bool,
    /// Keep no session
    #[arg(long)]
    pub(super) ephemeral: bool,
    /// Accepted for scripts written for Codex: Rollbook runs in any folder
    #[arg(long, hide = true)]
    skip_git_repo_check: bool,
    /// Accepted for Codex's SDK, and not used
    #[arg(long, hide = true)]
    thread_source: Option<String>,
}

/// What a run is to do.
pub(super) struct Task {
    pub(super) session: Option<SessionChoice>,
    pub(super) prompt: Option<String>,
    pub(super) compacts: bool,
    /// Set for `run fork`: where the copy of the session is to work, and where the session is looked for.
    pub(super) fork: Option<(Folder, Scope)>,
}

pub(super) enum SessionChoice {
    Named(String),
    Last { anywhere: bool },
}

impl Arguments {
    pub(super) fn resolve(self) -> Result<(Options, Task)> {
        let mut fork = None;
        let (compacts, ResumeArguments { session: SessionArguments { id, last, all }, prompt, options }) =
            match self.continuation {
                None => return Ok((self.options, Task { session: None, prompt: self.prompt, compacts: false, fork })),
                Some(Continuation::Resume(resumed)) => (false, resumed),
                Some(Continuation::Fork { parent, into, scope }) => {
                    fork = Some((into.map_or(Folder::Current, Folder::Into), scope));
                    (false, parent)
                }
                Some(Continuation::Compact { session, options }) => {
                    (true, ResumeArguments { session, prompt: None, options })
                }
            };
        // With --last, the first word is already the prompt.
        let (session, prompts) = match id {
            Some(id) if !last => (SessionChoice::Named(id), [self.prompt, prompt, None]),
            first => (SessionChoice::Last { anywhere: all }, [self.prompt, first, prompt]),
        };
        let mut prompts: Vec<_> = prompts.into_iter().flatten().collect();
        if prompts.len() > usize::from(!compacts) {
            return Err(Failure::new("there are too many arguments")
                .hint("give a session or --last; `resume` or `fork` then takes one prompt, in quotes"));
        }
        let options = self.options.then(options);
        if options.ephemeral && fork.is_none() {
            return Err(Failure::new("--ephemeral keeps no session, so it cannot add to one")
                .hint("`run fork --ephemeral` goes on in a copy, and keeps nothing"));
        }
        Ok((options, Task { session: Some(session), prompt: prompts.pop(), compacts, fork }))
    }
}

impl Options {
    fn then(self, later: Self) -> Self {
        Self {
            agent: self.agent.then(later.agent),
            images: [self.images, later.images].concat(),
            output_schema: later.output_schema.or(self.output_schema),
            output_last_message: later.output_last_message.or(self.output_last_message),
            json: self.json || later.json,
            ephemeral: self.ephemeral || later.ephemeral,
            ..later
        }
    }

    /// The files that a run with these options reads.
    pub(super) fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.images.iter().chain(&self.output_schema).chain(&self.agent.script)
    }

    /// The configuration keys that only `run`'s own options set.
    pub(super) fn flags(&self) -> Result<Vec<Flag<'static>>> {
        let schema = self.output_schema.as_deref().map(schema).transpose()?;
        Ok(schema.into_iter().map(|schema| ("--output-schema", "output_schema", schema.into())).collect())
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
