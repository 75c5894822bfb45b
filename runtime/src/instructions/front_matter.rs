//! Reads text fields from the YAML block at the top of a `SKILL.md`.
//!
//! A YAML parser would refuse `description: Use when: ...`, which skills often contain and other agents accept.

/// The lines between the opening and the closing `---`.
pub(super) fn block(text: &str) -> Option<Vec<&str>> {
    let lines: Vec<_> = text.lines().map(str::trim_end).skip_while(|line| line.is_empty()).collect();
    let rest = lines.strip_prefix(&["---"])?;
    Some(rest[..rest.iter().position(|line| *line == "---")?].to_vec())
}

/// The value of a top-level `key` on one line, whether it is plain, quoted or a block.
pub(super) fn field(block: &[&str], key: &str) -> Option<String> {
    let mut lines = block.iter();
    let first = lines.find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix(':'))?.trim();
    let is_block = first.starts_with(['|', '>']);
    let continued = lines.copied().take_while(|line| line.is_empty() || line.starts_with([' ', '\t']));
    let all: Vec<_> = (!is_block).then_some(first).into_iter().chain(continued).collect();
    let joined = all.join(" ");
    let value = if is_block { joined } else { scalar(joined.trim()) };
    let words: Vec<_> = value.split_whitespace().collect();
    (!words.is_empty()).then(|| words.join(" "))
}

fn scalar(source: &str) -> String {
    let uncommented = source.split_once(" #").map_or(source, |(value, _)| value.trim_end());
    for text in [source, uncommented] {
        if let Some(inside) = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
            return inside.replace("''", "'");
        }
        if let Some(inside) = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            // The usual escapes of a double-quoted scalar are JSON's.
            return serde_json::from_str(text).unwrap_or_else(|_| inside.to_owned());
        }
    }
    uncommented.to_owned()
}
