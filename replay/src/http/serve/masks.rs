//! Comparing a live request with a recorded one whose secrets were masked.
//!
//! Where a redacted recording has a replacement, its client sends the real secret, or a dummy of another length. Where
//! the proxy wrote `*` for the client's own key, the client now sends whichever key it was given. All else must be equal.

use std::sync::LazyLock;

use axum::http::HeaderMap;
use regex::Regex;
use serde_json::Value;

/// A replacement keeps its secret's spaces, quotes and slashes. Output may have cut or wrapped it.
static MASK: LazyLock<Regex> = LazyLock::new(|| {
    let kept = r#"[\s/\\"'×✕𝑥]*"#;
    let word = ["R", "E", "D", "A", "C", "T", "E", "D"].join(kept);
    let filler = format!("(?:{kept}[x×✕𝑥])");
    let masks = [
        format!(r"(?<whole>{word}(?:{kept}[0-9])+{filler}*|[x×✕𝑥]{filler}+[0-9]+{filler}*)"),
        r"(?<stars>\*{8,})".into(),
        format!(r"REDA(?:CTED|CTE|CT|C)?|[x×✕𝑥]{filler}+|\b900[0-9]+\b"),
    ];
    Regex::new(&masks.join("|")).expect("a valid pattern")
});

pub(super) struct Masks<'a> {
    /// Whether the recording was redacted. If not, its only masks are those of the client's key.
    is_redacted: bool,
    headers: &'a HeaderMap,
    /// Each numbered replacement, with what the client has in its place.
    pub(super) values: Vec<(String, String)>,
}

impl<'a> Masks<'a> {
    /// For one request, which has these `headers`.
    pub(super) fn new(is_redacted: bool, headers: &'a HeaderMap) -> Self {
        Self { is_redacted, headers, values: Vec::new() }
    }

    /// Whether `live` is `recorded` but for its masks.
    pub(super) fn fit(&mut self, recorded: &Value, live: &Value) -> bool {
        match (recorded, live) {
            (Value::String(recorded), Value::String(live)) => self.fit_text(recorded, live),
            (Value::Number(recorded), Value::Number(live)) => self.fit_text(&recorded.to_string(), &live.to_string()),
            (Value::Array(recorded), Value::Array(live)) => {
                recorded.len() == live.len() && recorded.iter().zip(live).all(|(old, new)| self.fit(old, new))
            }
            (Value::Object(recorded), Value::Object(live)) => {
                // A member's name may be a secret too.
                let mut renamed = live.iter().filter(|(name, _)| !recorded.contains_key(*name));
                recorded.len() == live.len()
                    && recorded.iter().all(|(name, old)| {
                        let member = live.get_key_value(name).or_else(|| renamed.next());
                        member.is_some_and(|(own, new)| self.fit_text(name, own) && self.fit(old, new))
                    })
            }
            _ => recorded == live,
        }
    }

    pub(super) fn fit_text(&mut self, recorded: &str, live: &str) -> bool {
        recorded == live || self.align(recorded, live).is_some()
    }

    fn align(&mut self, recorded: &str, live: &str) -> Option<()> {
        let masks = MASK.captures_iter(recorded).filter(|mask| self.is_redacted || mask.name("stars").is_some());
        let masks: Vec<_> = masks.collect();
        let mut rest = live.strip_prefix(&recorded[..masks.first()?.get_match().start()])?;
        for (at, groups) in masks.iter().enumerate() {
            let mask = groups.get_match();
            let next = masks.get(at + 1).map(|next| next.get_match().start());
            let after = &recorded[mask.end()..next.unwrap_or(recorded.len())];
            let is_whole = groups.name("whole").is_some();
            let is_key = groups.name("stars").is_some();
            let len = match next {
                None => rest.strip_suffix(after)?.len(),
                Some(_) if rest.get(mask.len()..).is_some_and(|rest| rest.starts_with(after)) => mask.len(),
                Some(_) => rest.find(after)?,
            };
            let value = &rest[..len];
            let spaces = |text: &str| text.matches(char::is_whitespace).count();
            let has_masks_shape = spaces(value) <= spaces(mask.as_str()) && (is_whole || is_key || len == mask.len());
            if !has_masks_shape || (is_key && !self.is_redacted && !self.is_own_key(value)) {
                return None;
            }
            if mask.as_str().starts_with("REDACTED") && is_whole && value != mask.as_str() {
                self.values.push((mask.as_str().into(), value.into()));
            }
            rest = &rest[len + after.len()..];
        }
        Some(())
    }

    fn is_own_key(&self, value: &str) -> bool {
        let mut words = self.headers.values().filter_map(|header| header.to_str().ok()).flat_map(str::split_whitespace);
        !value.is_empty() && (value.bytes().all(|byte| byte == b'*') || words.any(|word| word == value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_stands_for_any_value_and_nothing_else_does() {
        let headers = HeaderMap::from_iter([("x-api-key".parse().unwrap(), "dummy".parse().unwrap())]);
        let fits = |is_redacted, recorded, live| Masks::new(is_redacted, &headers).fit_text(recorded, live);
        let recorded = "3 keys: RED/ACTED1xxx, xxxxx2.";
        assert!(fits(true, recorded, "3 keys: abc/defghijkl, hunter."));
        assert!(fits(true, recorded, "3 keys: a, b."));
        assert!(!fits(true, recorded, "4 keys: a, b."));
        assert!(!fits(true, recorded, "3 keys: a and more, b."));
        assert!(!fits(false, recorded, "3 keys: a, b."));
        assert!(fits(false, "Use ************ now", "Use dummy now"));
        assert!(!fits(false, "Use ************ now", "Use that now"));
    }
}
