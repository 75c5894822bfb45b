//! The shape of what is known of one framework.

use rollbook_core::event::SidePurpose;

use crate::purpose::RequestOutline;

/// The parts of a request that show which framework sent it.
pub(crate) struct Opening<'a> {
    pub(crate) user_agent: &'a str,
    pub(crate) system: &'a str,
    /// The first message in the user's role.
    pub(crate) prompt: &'a str,
    pub(crate) offers_tools: bool,
}

impl<'a> Opening<'a> {
    pub(crate) fn of(request: &'a RequestOutline<'_>, prompt: &'a str) -> Self {
        let user_agent = request.header("user-agent").unwrap_or_default();
        Self { user_agent, system: &request.system, prompt, offers_tools: request.offers_tools() }
    }
}

/// Something that is true of a framework's requests.
pub(super) enum Sign {
    /// One of the products in the `User-Agent` has this name.
    Product(&'static str),
    SystemStarts(&'static str),
    PromptStarts(&'static str),
    /// The system prompt or the first prompt holds this.
    Mentions(&'static str),
}

/// Whether a result that is not marked as an error is known to be none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MarksErrors {
    /// It marks every error, on every API.
    Always,
    /// It sets `is_error` on Anthropic's API, and lets the program word an error freely elsewhere.
    OnMessages,
    Never,
}

/// Which of the tools on offer only carry a structured answer, when the model is made to call some tool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OutputTools {
    None,
    /// The last, whatever its name.
    Last,
    /// Those at the end that are named as classes are.
    LastClasses,
}

/// How the model acts where it is not offered tools through the API.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Acts {
    /// Only as its instructions say, if at all.
    AsInstructed,
    /// By one shell command in each answer.
    ByCommand,
    /// By a Python program that calls the tools.
    ByProgram,
}

/// How to tell a person's messages from the framework's, after the first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Prompts {
    /// Every message is a prompt, unless it is a known notice or answers an action.
    Unmarked,
    /// A prompt starts with one of these, and every other message is the framework's.
    Start(&'static [&'static str]),
}

/// A framework as the client of a provider.
pub(crate) struct Framework {
    /// The session's agent, unless that is the name in the `User-Agent`.
    pub(crate) name: Option<&'static str>,
    /// A request is this framework's if it has all the signs of any one list.
    pub(super) signs: &'static [&'static [Sign]],
    /// Set if these signs are those of a side request.
    pub(crate) side: Option<SidePurpose>,
    pub(super) marks_errors: MarksErrors,
    pub(super) output_tools: OutputTools,
    pub(super) acts: Acts,
    pub(super) prompts: Prompts,
    /// Whether it writes calls and results into the history as text, and joins neighbouring messages of one role.
    pub(crate) flattens_history: bool,
    /// Whether only a final call ends a run. After an answer without a call it asks again.
    pub(crate) ends_by_call: bool,
    /// Whether it adds no message in the user's role to a run, so that one which comes with a result starts another.
    pub(crate) adds_no_prompts: bool,
}

impl Framework {
    /// A program of which nothing is known.
    pub(crate) const NONE: Self = Self {
        name: None,
        signs: &[],
        side: None,
        marks_errors: MarksErrors::OnMessages,
        output_tools: OutputTools::LastClasses,
        acts: Acts::AsInstructed,
        prompts: Prompts::Unmarked,
        flattens_history: false,
        ends_by_call: false,
        adds_no_prompts: false,
    };

    pub(super) fn sent(&self, request: &Opening<'_>) -> bool {
        self.signs.iter().any(|signs| signs.iter().all(|sign| sign.holds(request)))
    }

    /// Its version, if `user_agent` has that.
    pub(super) fn version<'a>(&self, user_agent: &'a str) -> Option<&'a str> {
        self.signs.iter().copied().flatten().find_map(|sign| match sign {
            Sign::Product(name) => after_product(user_agent, name),
            _ => None,
        })
    }
}

impl Sign {
    fn holds(&self, request: &Opening<'_>) -> bool {
        match *self {
            Self::Product(name) => after_product(request.user_agent, name).is_some(),
            Self::SystemStarts(text) => request.system.starts_with(text),
            Self::PromptStarts(text) => request.prompt.starts_with(text),
            Self::Mentions(text) => request.system.contains(text) || request.prompt.contains(text),
        }
    }
}

/// The word that follows the product `name`, which is its version.
fn after_product<'a>(user_agent: &'a str, name: &str) -> Option<&'a str> {
    user_agent.match_indices(name).find_map(|(at, _)| {
        let rest = &user_agent[at + name.len()..];
        let is_whole =
            (at == 0 || user_agent[..at].ends_with(' ')) && (rest.is_empty() || rest.starts_with([' ', '/']));
        is_whole.then(|| rest.split([' ', '/']).nth(1).unwrap_or_default())
    })
}
