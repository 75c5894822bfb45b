//! How two requests differ: in which [`Part`], at which JSON path, and what each side has there.
//!
//! `replay`, `serve`, `diff --requests` and the rule `prefix-is-stable` all compare requests through this module. The
//! caller decides what is masked, by normalising the values first or by passing its own test of equality. Only
//! [`items`] decides which item of one conversation corresponds to which item of the other.

mod aligner;

use std::collections::BTreeSet;

use serde_json::Value;

use self::aligner::Aligner;

/// The members that come before the conversation in the key of a provider's prompt cache, in that order.
pub const CACHE_PREFIX: [&str; 6] =
    ["model", "tools", "instructions", "system", "systemInstruction", "system_instruction"];

/// A part of a request, on any wire.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// The model, or any other option.
    Settings,
    Instructions,
    Tools,
    /// The conversation as a whole.
    Conversation,
    /// The element of the conversation at this index.
    Item(usize),
}

impl Part {
    /// The part that a top-level member belongs to.
    pub fn of_member(name: &str) -> Self {
        match name {
            "instructions" | "system" | "systemInstruction" | "system_instruction" => Self::Instructions,
            "tools" => Self::Tools,
            "input" | "messages" | "contents" => Self::Conversation,
            _ => Self::Settings,
        }
    }
}

/// A place at which two requests, or any two JSON values, differ.
pub struct Difference<T> {
    /// The JSON path, such as `input[7].output`.
    pub path: String,
    /// The old and the new value. `None` is for a side that has nothing there.
    pub sides: [Option<T>; 2],
}

/// Whether items that the new conversation adds at its end are differences.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Appended {
    Differs,
    /// They are not. This is how a prompt cache compares.
    Ignored,
}

/// A stored request's JSON with `0` in place of its pieces.
///
/// The placeholder is needed because the head of a chat request ends with the system message and a comma.
pub fn envelope(head: &[u8], tail: &[u8]) -> Vec<u8> {
    [head, b"0", tail].concat()
}

/// The members among `names` that differ, in that order. `sides` looks a member up in both requests.
pub fn members<'a, T: PartialEq>(
    names: impl IntoIterator<Item = &'a str>,
    sides: impl Fn(&str) -> [Option<T>; 2],
) -> impl Iterator<Item = Difference<T>> {
    names.into_iter().filter_map(move |name| {
        let sides = sides(name);
        (sides[0] != sides[1]).then(|| Difference { path: name.into(), sides })
    })
}

/// The items that differ between two lists at `path`, each with its index: in the new list, or in the old one if it was
/// removed. An item that was inserted or removed has only one side, and the items after it are paired again.
///
/// Where several items could be the counterpart of one that changed, it is the one whose `text` is most like its own.
pub fn items<'a, T: Clone + 'a>(
    path: &'a str,
    lists: [Vec<T>; 2],
    appended: Appended,
    is_same: impl Fn(&T, &T) -> bool + 'a,
    text: impl Fn(&T) -> Vec<u8> + 'a,
) -> impl Iterator<Item = (usize, Difference<T>)> + 'a {
    let mut aligner = Aligner::new(lists, appended, is_same, text);
    std::iter::from_fn(move || {
        let (at, sides) = aligner.next_difference()?;
        Some((at, Difference { path: format!("{path}[{at}]"), sides }))
    })
}

/// The elements that differ between two JSON arrays.
pub fn elements<'a>(path: &str, old: &'a [Value], new: &'a [Value]) -> Vec<(usize, Difference<&'a Value>)> {
    let lists = [old, new].map(Vec::from_iter);
    items(path, lists, Appended::Differs, PartialEq::eq, |value| value.to_string().into_bytes()).collect()
}

/// The members and items in which two request bodies differ, by the members' names and then in the items' order.
///
/// The items end with the first that was replaced by one of [another kind](Difference::of_one_kind), since the
/// conversations have parted there.
pub fn requests<'a>(old: &'a Value, new: &'a Value) -> Vec<(Part, Difference<&'a Value>)> {
    let mut found = Vec::new();
    for member in object_members(old, new) {
        match (Part::of_member(&member.path), member.sides) {
            (Part::Conversation, [Some(Value::Array(old)), Some(Value::Array(new))]) => {
                for (at, item) in elements(&member.path, old, new) {
                    let is_replaced = !item.sides.contains(&None) && item.of_one_kind().is_none();
                    found.push((Part::Item(at), item));
                    if is_replaced {
                        break;
                    }
                }
            }
            (part, _) => found.push((part, member)),
        }
    }
    found
}

fn object_members<'a>(old: &'a Value, new: &'a Value) -> impl Iterator<Item = Difference<&'a Value>> {
    let names = [old, new].into_iter().filter_map(Value::as_object).flat_map(|members| members.keys());
    members(BTreeSet::from_iter(names.map(String::as_str)), |name| [old.get(name), new.get(name)])
}

impl<'a> Difference<&'a Value> {
    pub fn new(path: impl Into<String>, old: &'a Value, new: &'a Value) -> Self {
        Self { path: path.into(), sides: [Some(old), Some(new)] }
    }

    /// Both sides, if they are items with the same type and role.
    pub fn of_one_kind(&self) -> Option<[&'a Value; 2]> {
        let [old, new] = [self.sides[0]?, self.sides[1]?];
        (old["type"] == new["type"] && old["role"] == new["role"]).then_some([old, new])
    }

    /// The differences one level down. `None` unless both sides are objects, or both are arrays.
    pub fn children(&self) -> Option<Vec<Self>> {
        match [self.sides[0]?, self.sides[1]?] {
            [old @ Value::Object(_), new @ Value::Object(_)] => {
                let dot = if self.path.is_empty() { "" } else { "." };
                let nested = |member: Self| Self { path: format!("{}{dot}{}", self.path, member.path), ..member };
                Some(object_members(old, new).map(nested).collect())
            }
            [Value::Array(old), Value::Array(new)] => {
                Some(elements(&self.path, old, new).into_iter().map(|(_, element)| element).collect())
            }
            _ => None,
        }
    }

    /// The first of the innermost differences. A null counts as absent, so there may be none.
    pub fn first_leaf(self) -> Option<Self> {
        if let Some(children) = self.children() {
            return children.into_iter().find_map(Self::first_leaf);
        }
        let sides = self.sides.map(|side| side.filter(|value| !value.is_null()));
        (sides[0] != sides[1]).then_some(Self { sides, ..self })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_difference_has_its_part_and_path_until_the_items_are_misaligned() {
        let user = |text| json!({"role": "user", "content": [{"text": text}]});
        let old = json!({"model": "a", "input": [user("1"), user("2"), user("3")], "tools": null});
        let new = json!({"model": "b", "input": [user("one"), {"type": "reasoning"}, user("three")]});
        let leaves = requests(&old, &new).into_iter().filter_map(|(part, it)| Some((part, it.first_leaf()?.path)));
        let expected = [
            (Part::Item(0), "input[0].content[0].text"),
            (Part::Item(1), "input[1].content"),
            (Part::Settings, "model"),
        ];
        assert_eq!(Vec::from_iter(leaves), expected.map(|(part, path)| (part, path.to_owned())));
    }

    /// The differences between two lists of words, such as `1:b>x` for a change at index 1.
    fn differing(old: &str, new: &str, appended: Appended) -> String {
        let lists = [old, new].map(|list| Vec::from_iter(list.split(' ')));
        let found = items("", lists, appended, PartialEq::eq, |word| word.as_bytes().to_vec());
        let shown = found.map(|(at, it)| format!("{at}:{}", it.sides.map(Option::unwrap_or_default).join(">")));
        Vec::from_iter(shown).join(" ")
    }

    #[test]
    fn an_inserted_or_removed_item_is_named_as_itself() {
        let many = "x ".repeat(100);
        let cases = [
            ("a b c", "x a b c", "0:>x"),
            ("a b c", "a c", "1:b>"),
            ("a b c d", "a x b d y", "1:>x 2:c> 4:>y"),
            ("go ok go", "stop ok go", "0:go>stop"),
            ("a env1 c", "a agents env2 c", "1:>agents 2:env1>env2"),
            ("a agents env1", "a env2", "1:agents> 1:env1>env2"),
        ];
        for (old, new, expected) in cases {
            assert_eq!(differing(old, new, Appended::Differs), expected, "{old} | {new}");
        }
        let found = differing("a b", &format!("a {many}b"), Appended::Differs);
        assert_eq!(found.matches(":>x").count(), found.split(' ').count());
    }

    #[test]
    fn appended_items_differ_only_when_asked() {
        assert_eq!(differing("a b", "a b c", Appended::Differs), "2:>c");
        assert_eq!(differing("a b", "a b c", Appended::Ignored), "");
        assert_eq!(differing("a b", "a", Appended::Ignored), "1:b>");
        assert_eq!(differing("a b", "a x b c", Appended::Ignored), "1:>x");
        assert_eq!(differing("a b1", "a c b2", Appended::Ignored), "1:b1>c");
    }
}
