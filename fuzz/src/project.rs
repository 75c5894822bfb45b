//! The files that the agent reads in a repository that anyone may have made.

#[path = "../../runtime/src/instructions/front_matter.rs"]
mod front_matter;
#[path = "../../runtime/src/git_index.rs"]
mod git_index;

/// The input is Git's index.
pub(super) fn index(input: &[u8]) -> bool {
    let paths = git_index::paths(input);
    assert!(paths.is_empty() || git_index::stage_the_same(input, input));
    !paths.is_empty()
}

/// The input is a `SKILL.md`.
pub(super) fn skill(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let fields = |text: &str| {
        let block = front_matter::block(text)?;
        Some(["name", "description"].map(|key| front_matter::field(&block, key)))
    };
    let found = fields(&text);
    assert_eq!(fields(&text.replace('\n', "\r\n")), found, "with CRLF");
    let values = Vec::from_iter(found.into_iter().flatten().flatten());
    assert!(values.iter().all(|value| !value.is_empty() && !value.contains(['\n', '\r'])), "{values:?}");
    !values.is_empty()
}
