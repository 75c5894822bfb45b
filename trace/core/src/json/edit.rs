//! Editing JSON as text. Whatever is not edited keeps its bytes, a lone surrogate included.

use std::collections::HashSet;
use std::ops::Range;

use super::{TokenKind, tokens, without_bom};

/// One value in a document.
#[derive(Debug, Clone)]
pub struct Node {
    pub value: Range<usize>,
    /// For a member of an object, its name without the quotes.
    pub key: Option<Range<usize>>,
    /// The index of its container among the nodes.
    pub parent: Option<usize>,
    pub depth: usize,
}

impl Node {
    /// The value, with its name if it has one.
    pub fn whole(&self) -> Range<usize> {
        self.key.as_ref().map_or(self.value.start, |key| key.start - 1)..self.value.end
    }

    pub fn name<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        self.key.clone().map_or(&[], |key| &text[key])
    }

    /// What is between the quotes, if it is a string.
    pub fn string(&self, text: &[u8]) -> Option<Range<usize>> {
        (text[self.value.start] == b'"').then(|| self.value.start + 1..self.value.end - 1)
    }

    pub fn is_container(&self, text: &[u8]) -> bool {
        matches!(text[self.value.start], b'{' | b'[')
    }

    pub fn number(&self, text: &[u8]) -> Option<u64> {
        serde_json::from_slice(&text[self.value.clone()]).ok()
    }
}

/// The values of `text` down to `max_depth`, each before those inside it. `None` unless `text` is one JSON value.
pub fn nodes(text: &[u8], max_depth: usize) -> Option<Vec<Node>> {
    let json = without_bom(text);
    serde_json::from_slice::<serde::de::IgnoredAny>(json).ok()?;
    let bom_bytes = text.len() - json.len();
    let mut nodes = Vec::<Node>::new();
    // The node of each open container, unless it is too deep to have one.
    let mut open = Vec::<Option<usize>>::new();
    let mut key = None;
    for (kind, place) in tokens(json) {
        let place = place.start + bom_bytes..place.end + bom_bytes;
        match kind {
            TokenKind::Key => key = Some(place),
            TokenKind::Close => {
                if let Some(Some(node)) = open.pop() {
                    nodes[node].value.end = place.end;
                }
            }
            _ => {
                let value = if kind == TokenKind::String { place.start - 1..place.end + 1 } else { place };
                let node = Node { value, key: key.take(), parent: open.last().copied().flatten(), depth: open.len() };
                let index = (node.depth <= max_depth).then_some(nodes.len());
                nodes.extend(index.map(|_| node));
                if matches!(kind, TokenKind::OpenObject | TokenKind::OpenArray) {
                    open.push(index);
                }
            }
        }
    }
    Some(nodes)
}

/// Where the value of the outermost object's member `name` is.
pub fn member_span(text: &[u8], nodes: &[Node], name: &str) -> Option<Range<usize>> {
    nodes.iter().find(|node| node.depth == 1 && node.name(text) == name.as_bytes()).map(|node| node.value.clone())
}

/// `text` with each span replaced. The spans are in order, and one inside an earlier one is passed over.
pub fn splice(text: &[u8], edits: impl IntoIterator<Item = (Range<usize>, impl AsRef<[u8]>)>) -> Vec<u8> {
    let mut result = Vec::with_capacity(text.len());
    let mut at = 0;
    for (span, replacement) in edits {
        if span.start >= at {
            result.extend_from_slice(&text[at..span.start]);
            result.extend_from_slice(replacement.as_ref());
            at = span.end;
        }
    }
    result.extend_from_slice(&text[at..]);
    result
}

/// `text` without the nodes at whose indexes `is_cut` holds, and without their commas.
pub fn without_nodes(text: &[u8], nodes: &[Node], is_cut: impl Fn(usize) -> bool) -> Vec<u8> {
    let mut spans = Vec::new();
    let mut has_kept = HashSet::new();
    let is_between = |byte: &&u8| byte.is_ascii_whitespace() || **byte == b',';
    for (at, node) in nodes.iter().enumerate() {
        let Range { start, end } = node.whole();
        if !is_cut(at) {
            has_kept.insert(node.parent);
        } else if has_kept.contains(&node.parent) {
            spans.push(start - text[..start].iter().rev().take_while(is_between).count()..end);
        } else {
            spans.push(start..end + text[end..].iter().take_while(is_between).count());
        }
    }
    splice(text, spans.into_iter().map(|span| (span, "")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_choice_of_members_and_elements_can_be_cut() {
        let text = br#"{ "a" : [1, "x,]" ,{"b":null}], "c\"":true , "d":[] }"#;
        let nodes = nodes(text, usize::MAX).unwrap();
        assert_eq!(nodes.len(), 8);
        for choice in (0..1 << nodes.len()).step_by(2) {
            let is_cut = |at: usize| choice >> at & 1 == 1;
            let is_left = |at: usize| !std::iter::successors(Some(at), |at| nodes[*at].parent).any(is_cut);
            let left = super::nodes(&without_nodes(text, &nodes, is_cut), usize::MAX).unwrap();
            assert_eq!(left.len(), (0..nodes.len()).filter(|at| is_left(*at)).count(), "{choice:b}");
        }
    }
}
