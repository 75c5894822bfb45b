//! The kinds of fault that can keep an agent from going on with a session.

use crate::words;

words! {
    /// What the agent that wrote a session does about a fault when it resumes that session.
    OnResume {
        /// It mends the fault by itself.
        Heals = "heals",
        /// It sends the fault on, and the provider refuses every request.
        Refused = "refused",
        /// It goes on without the earlier part of the conversation, and does not say so.
        LosesHistory = "loses-history",
    }
}

/// What is wrong. `check` finds each of these, and `repair` has a cure for each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Fault {
    // In one item.
    LoneSurrogate,
    IllegalName,
    BrokenImage,
    MislabelledImage,
    OversizedImage,
    FalsePdf,
    EmptyText,
    /// Healthy sessions hold such text too, so it counts only where a provider has named it.
    BlankText,
    EmptyError,
    UnsignedReasoning,
    ForeignReasoning,
    IllegalCallId,
    LongCallId,
    WrongItemId,
    LongArguments,
    LongKey,
    ForeignServerId,

    // Among the items of a conversation.
    /// The provider has refused reasoning in which no reader can see a fault.
    RefusedReasoning,
    LargeAmongMany,
    TooManyImages,
    UnansweredCall,
    StrayResult,
    SecondResult,
    RepeatedCallId,
    RepeatedItemId,
    SplitServerTool,

    // In a file.
    BrokenChain,
    DamagedLine,
    Disorder,
}

impl Fault {
    /// The fault as a sentence, without a capital or a full stop.
    pub fn describe(self) -> &'static str {
        match self {
            Self::LoneSurrogate => "a text holds half of a surrogate pair",
            Self::IllegalName => "a tool's name is not legal",
            Self::BrokenImage => "an image's data is not base64",
            Self::MislabelledImage => "an image is not of the type that its label says",
            Self::OversizedImage => "an image has a side of over 8,000 pixels, or over 5 MB",
            Self::FalsePdf => "a document that is labelled as a PDF is not one",
            Self::EmptyText => "a block of text is empty",
            Self::BlankText => "a block of text holds only white space",
            Self::EmptyError => "the result of a failed call is empty",
            Self::UnsignedReasoning => "reasoning lacks its whole signature or its encrypted content",
            Self::ForeignReasoning => "reasoning was written by another provider",
            Self::IllegalCallId => "a call's id is not made of letters, digits, `_` and `-`",
            Self::LongCallId => "a call's id has over 64 characters",
            Self::WrongItemId => "an item's id is too long, or does not start as ids of its type do",
            Self::LongArguments => "a call's arguments have over 1,048,576 characters",
            Self::LongKey => "a key of a call's arguments has over 256 characters",
            Self::ForeignServerId => "the id of a server tool's call does not start with `srvtoolu_`",
            Self::RefusedReasoning => "reasoning is not this provider's, or was written for another conversation",
            Self::LargeAmongMany => "an image has a side of over 2,000 pixels, in a conversation of over 20 images",
            Self::TooManyImages => "an image takes the conversation past 100 images or 32 MB",
            Self::UnansweredCall => "a call has no result",
            Self::StrayResult => "a result has no call",
            Self::SecondResult => "a call has two results",
            Self::RepeatedCallId => "a call has the id of an earlier one",
            Self::RepeatedItemId => "an item has the id of an earlier one",
            Self::SplitServerTool => "a message stands between a server tool's call and its result",
            Self::BrokenChain => "a record's parent is missing",
            Self::DamagedLine => "a line is damaged",
            Self::Disorder => "an ordinal repeats or goes back",
        }
    }

    /// Whether a provider's error has the words that it uses for this fault.
    pub fn is_named_in(self, error: &str) -> bool {
        let words: &[&str] = match self {
            Self::LoneSurrogate => &["surrogate"],
            Self::IllegalName => &[".name"],
            Self::BrokenImage => &["base64-encoded bytes", "invalid base64", "Could not process image"],
            Self::MislabelledImage => &["media type", "MIME type"],
            Self::OversizedImage => &["8000 pixels", "5 MB maximum"],
            Self::FalsePdf => &["PDF specified was not valid"],
            Self::EmptyText => &["must be non-empty"],
            Self::BlankText => &["non-whitespace text"],
            Self::EmptyError => &["cannot be empty if"],
            Self::UnsignedReasoning => &["Invalid `signature`", "thinking.signature", "Items are not persisted"],
            Self::ForeignReasoning => &["array_above_max_length", "array too long"],
            Self::IllegalCallId => &[".tool_use.id", "tool_result.tool_use_id"],
            Self::LongCallId => &[".call_id'"],
            Self::WrongItemId => &["ID that begins with", "].id'"],
            Self::LongArguments => &["maximum length 1048576"],
            Self::LongKey => &["maximum length 256"],
            Self::ForeignServerId => &["^srvtoolu_"],
            Self::RefusedReasoning => {
                &["Invalid `signature`", "bound to a different conversation", "encrypted content", "encrypted_content"]
            }
            Self::LargeAmongMany => &["many-image requests"],
            Self::TooManyImages => &["request_too_large", "Request too large", "too many images", "Too much media"],
            Self::UnansweredCall => &["without `tool_result`", "No tool output found"],
            Self::StrayResult => &["unexpected `tool_use_id`", "No tool call found"],
            Self::SecondResult => &["must have a single result", "Duplicate function_call_output"],
            Self::RepeatedCallId => &["ids must be unique"],
            Self::RepeatedItemId => &["Duplicate item found"],
            Self::SplitServerTool => &["corresponding `server_tool_use`"],
            Self::BrokenChain | Self::DamagedLine | Self::Disorder => &[],
        };
        words.iter().any(|words| error.contains(words))
    }
}
