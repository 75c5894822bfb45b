//! The `.env` files and the trusted folders of Gemini CLI, and of Qwen Code, which descends from it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use rollbook_core::text::read_text;

use super::settings::read_settings;

/// The variables in the first of `files` that exists. As in Node's `dotenv`, a value refers to no other variable.
pub(crate) fn first_env_file(files: impl IntoIterator<Item = PathBuf>) -> BTreeMap<String, String> {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        let value = r#""([^"]*)"|'([^']*)'|`([^`]*)`|([^#\r\n]*)"#;
        let name = r"[ \t]*(?:export[ \t]+)?([A-Za-z0-9_.-]+)(?:[ \t]*=|:[ \t])[ \t]*";
        Regex::new(&format!("(?m)^{name}(?:{value})")).expect("the pattern is valid")
    });
    let text = files.into_iter().find_map(|file| read_text(&file).ok()).unwrap_or_default();
    let pairs = LINE.captures_iter(&text).map(|groups| groups.extract()).map(|(_, [name, value])| (name, value.trim()));
    pairs.filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.into(), value.into())).collect()
}

/// `text` with each `$NAME` and `${NAME}` replaced, if that variable is set.
pub(crate) fn expand(text: &str, variable: impl Fn(&str) -> Option<String>) -> String {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$(?:([A-Za-z0-9_]+)|\{([^}]+)\})").expect("the pattern is valid"));
    let value = |groups: &Captures<'_>| {
        let (whole, [name]) = groups.extract();
        variable(name).unwrap_or_else(|| whole.into())
    };
    NAME.replace_all(text, value).into()
}

/// Whether the longest rule in `trustedFolders.json` that covers `folder` trusts it. `None` if none covers it.
pub(crate) fn is_trusted_in(rules_file: &Path, folder: &Path) -> Option<bool> {
    let rules = read_settings(rules_file);
    let covering = rules.iter().filter_map(|(path, level)| {
        let path = Path::new(path);
        let root = if level == "TRUST_PARENT" { path.parent()? } else { path };
        folder.starts_with(root).then_some((path.as_os_str().len(), level == "DO_NOT_TRUST"))
    });
    covering.max().map(|(_, is_distrusted)| !is_distrusted)
}
