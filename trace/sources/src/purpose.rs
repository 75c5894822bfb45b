//! Telling from a request to a model which agent sent it, and what for.
//!
//! Each agent's `client.rs` describes its requests as a [`Client`]. What only the earlier requests can show, such as
//! which call started a sub-agent, is worked out by the proxy.

use std::sync::LazyLock;

use regex::Regex;
use rollbook_core::ToolCall;
use rollbook_core::event::{CallStatus, Origin, SidePurpose};
use rollbook_core::json::{Object, quote};

/// What the rules may look at in a request, on any wire.
#[derive(Default)]
pub struct RequestOutline<'a> {
    /// With lower-case names.
    pub headers: Vec<(&'a str, &'a str)>,
    pub system: String,
    /// The texts of the messages after the model's last output, without the results of calls.
    pub latest: Vec<String>,
    /// The JSON of the tools on offer.
    pub tools: &'a str,
}

impl<'a> RequestOutline<'a> {
    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.headers.iter().find(|(own, _)| *own == name).map(|(_, value)| *value)
    }

    pub fn offers_tools(&self) -> bool {
        self.tools.contains('"')
    }

    fn header_field(&self, name: &str, field: &str) -> Option<String> {
        Object::parse(self.header(name)?.as_bytes())?.string(field)
    }

    fn last_text(&self) -> &str {
        self.latest.last().map_or("", |text| text.trim_start())
    }

    /// Whether it offers no tools, and opens by asking for the title of a conversation.
    pub fn asks_for_title(&self) -> bool {
        static WORDS: LazyLock<Regex> = LazyLock::new(|| {
            let verb = r"\b(?:generate|write|create|suggest|give)\b";
            let pattern =
                format!(r"(?i-u){verb}[ -~]{{0,60}}\btitle\b[ -~]{{0,60}}\b(?:conversation|chat|session|thread)\b");
            Regex::new(&pattern).expect("the pattern is valid")
        });
        self.opens_with(&WORDS)
    }

    /// Whether it offers no tools, and opens by asking for a summary.
    pub fn asks_for_summary(&self) -> bool {
        static WORDS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?i-u)\bsummar(?:y|i[sz]e)\b").expect("the pattern is valid"));
        self.opens_with(&WORDS)
    }

    fn opens_with(&self, words: &Regex) -> bool {
        let opens = |text: &String| words.is_match(&text.chars().take(300).collect::<String>());
        !self.offers_tools() && self.latest.iter().chain([&self.system]).any(opens)
    }
}

/// Why a request was sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// For a step of the main conversation, or of a sub-agent that the request does not show to be one.
    Conversation,
    /// For a step of a sub-agent.
    SubAgent,
    /// For the summary that is to replace a conversation.
    Compaction,
    Side(SidePurpose),
}

/// Something that is true of some requests.
pub(crate) enum Sign {
    HasHeader(&'static str),
    /// The header's value starts so, in any letter case.
    Header(&'static str, &'static str),
    /// The header is a JSON object, whose field has this value.
    HeaderField(&'static str, &'static str, &'static str),
    SystemHas(&'static str),
    /// The last message starts so.
    LastStarts(&'static str),
    LastHas(&'static str),
    /// The first message after the model's last output starts so.
    FirstStarts(&'static str),
    NoTools,
    /// A tool of this name is on offer.
    Offers(&'static str),
}

impl Sign {
    fn holds(&self, request: &RequestOutline<'_>) -> bool {
        match *self {
            Self::HasHeader(name) => request.header(name).is_some(),
            Self::Header(name, start) => request
                .header(name)
                .and_then(|it| it.get(..start.len()))
                .is_some_and(|it| it.eq_ignore_ascii_case(start)),
            Self::HeaderField(name, field, value) => request.header_field(name, field).is_some_and(|it| it == value),
            Self::SystemHas(text) => request.system.contains(text),
            Self::LastStarts(text) => request.last_text().starts_with(text),
            Self::LastHas(text) => request.last_text().contains(text),
            Self::FirstStarts(text) => request.latest.first().is_some_and(|first| first.starts_with(text)),
            Self::NoTools => !request.offers_tools(),
            Self::Offers(name) => request.tools.contains(&quote(name)),
        }
    }
}

/// A request that has all of `signs` was sent for `purpose`.
pub(crate) struct Rule {
    signs: &'static [Sign],
    purpose: Purpose,
    answer: &'static str,
}

/// What a side request is answered with if no answer was recorded, unless its rule has another.
pub const HARMLESS_ANSWER: &str = "Nothing to add.";

impl Rule {
    pub(crate) const fn new(purpose: Purpose, signs: &'static [Sign]) -> Self {
        Self { signs, purpose, answer: HARMLESS_ANSWER }
    }

    pub(crate) const fn side(purpose: SidePurpose, signs: &'static [Sign]) -> Self {
        Self::new(Purpose::Side(purpose), signs)
    }

    /// For a side request whose answer the agent parses: one that makes it go on as if it had not asked.
    pub(crate) const fn answered(self, answer: &'static str) -> Self {
        Self { answer, ..self }
    }
}

/// An agent as the client of a provider.
pub struct Client {
    /// How its `User-Agent` starts, if that is its own and not an SDK's.
    pub(crate) user_agent: Option<&'static str>,
    /// Any of these also shows that a request is this agent's.
    pub(crate) signs: &'static [Sign],
    /// The first that fits decides. A request that fits none is a step of a conversation.
    pub(crate) rules: &'static [Rule],
    /// The first of these headers that is there names the request's thread.
    pub(crate) thread_headers: &'static [&'static str],
    /// The same for the thread's parent. A thread is not its own parent.
    pub(crate) parent_headers: &'static [&'static str],
    /// A header with a JSON object, and its field that names the turn.
    pub(crate) turn_field: Option<(&'static str, &'static str)>,
    /// Where a text in the user's role came from, if the agent wrote it itself.
    pub injected: fn(&str) -> Option<Origin>,
    /// How a call ended, if the text of its result shows that.
    pub(crate) stated_end: fn(&ToolCall, &str) -> Option<StatedEnd>,
    /// The tool that a sub-agent calls in place of a final answer.
    pub final_tool: Option<&'static str>,
    /// Whether a conversation goes on while it is being summarised.
    pub compacts_in_background: bool,
}

/// What the text of a result says of how its call ended.
#[derive(Clone, Copy)]
pub(crate) enum StatedEnd {
    Exited(i32),
    Status(CallStatus),
}

/// What a request says about itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestLabels {
    pub purpose: Purpose,
    /// For a side request, a text to answer it with that changes nothing in the conversation.
    pub harmless_answer: &'static str,
    /// The client's names for the thread, for that thread's parent and for the turn.
    pub thread: Option<String>,
    pub parent: Option<String>,
    pub turn: Option<String>,
}

impl Client {
    /// A client of which nothing is known. It may name its threads in a `thread-id` header.
    pub const UNKNOWN: Self = Self {
        user_agent: None,
        signs: &[],
        rules: &[],
        thread_headers: &["thread-id"],
        parent_headers: &[],
        turn_field: None,
        injected: |_| None,
        stated_end: |_, _| None,
        final_tool: None,
        compacts_in_background: false,
    };

    /// Whether the request's `User-Agent` is this agent's own, and so has its version.
    pub fn is_named_in(&self, request: &RequestOutline<'_>) -> bool {
        self.user_agent.is_some_and(|start| Sign::Header("user-agent", start).holds(request))
    }

    pub(crate) fn sent(&self, request: &RequestOutline<'_>) -> bool {
        self.is_named_in(request) || self.signs.iter().any(|sign| sign.holds(request))
    }

    pub fn labels(&self, request: &RequestOutline<'_>) -> RequestLabels {
        let first = |names: &[&str]| names.iter().find_map(|name| request.header(name)).map(String::from);
        let thread = first(self.thread_headers);
        let parent = first(self.parent_headers).filter(|parent| Some(parent) != thread.as_ref());
        let rule = self.rules.iter().find(|rule| rule.signs.iter().all(|sign| sign.holds(request)));
        let purpose = match rule.map_or(Purpose::Conversation, |rule| rule.purpose) {
            Purpose::Conversation if parent.is_some() => Purpose::SubAgent,
            purpose => purpose,
        };
        RequestLabels {
            purpose,
            harmless_answer: rule.map_or(HARMLESS_ANSWER, |rule| rule.answer),
            thread,
            parent,
            turn: self.turn_field.and_then(|(name, field)| request.header_field(name, field)),
        }
    }
}

/// The origin that goes with the first of `starts` that `text` starts with.
pub(crate) fn origin_by_start(text: &str, starts: &[(&str, Origin)]) -> Option<Origin> {
    starts.iter().find(|(start, _)| text.trim_start().starts_with(start)).map(|(_, origin)| *origin)
}

/// Success, if `text` has one of the `starts` that an agent gives only the results of tools that did their work.
pub(crate) fn success_by_start(text: &str, starts: &[&str]) -> Option<StatedEnd> {
    starts.iter().any(|start| text.starts_with(start)).then_some(StatedEnd::Status(CallStatus::Succeeded))
}
