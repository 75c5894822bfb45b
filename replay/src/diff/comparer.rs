//! Comparing one text, value or item of each session, through the normalisers.
//!
//! Most pairs are equal or nearly so. They are first compared as stored, and decoded only as far as they differ.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeSet;

use rollbook_trace::event::Gap;
use rollbook_trace::{Payload, Trace};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::normalise::built_in::{IDS, TIMES};
use super::normalise::{Masked, Pairing, SessionFacts};
use super::side::Side;
use super::{Change, Normalisers, change};

pub(super) struct Comparer<'a> {
    pub(super) sides: [Side<'a>; 2],
    pub(super) normalisers: &'a Normalisers,
    /// Whether a built-in normaliser is off, so that every field of an item counts.
    pub(super) strict: bool,
    pub(super) same_agent: bool,
    /// The indexes of the normalisers that hid a difference.
    applied: RefCell<BTreeSet<usize>>,
    pairing: RefCell<Pairing>,
}

/// The members of an item, or of a vendor's block, that the model reads.
#[derive(Deserialize)]
struct Body<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    output: Option<&'a RawValue>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    summary: Option<&'a RawValue>,
    #[serde(borrow)]
    thinking: Option<&'a RawValue>,
}

impl<'a> Body<'a> {
    fn parts(json: &'a str) -> Option<[&'a str; 4]> {
        let Self { kind, output, content, summary, thinking } = serde_json::from_str(json).ok()?;
        let is_whole = matches!(kind, "message" | "reasoning" | "thinking") || kind.ends_with("_call_output");
        is_whole.then(|| [output, content, summary, thinking].map(|part| part.map_or("", RawValue::get)))
    }
}

impl<'a> Comparer<'a> {
    pub(super) fn new(a: &'a Trace, b: &'a Trace, normalisers: &'a Normalisers) -> Self {
        let mut comparer = Self {
            sides: [Side::new(a, b.session(), normalisers), Side::new(b, a.session(), normalisers)],
            normalisers,
            strict: normalisers.list().iter().any(|it| it.built_in && !it.on),
            same_agent: a.session().agent == b.session().agent,
            applied: RefCell::default(),
            pairing: RefCell::default(),
        };
        let [first, second] = &mut comparer.sides;
        first.other_fresh = Some(second.fresh.clone());
        second.other_fresh = Some(first.fresh.clone());
        let folders = SessionFacts::moved_between([a, b]);
        comparer.sides.iter_mut().for_each(|side| side.facts.fork_folders.clone_from(&folders));
        // The ids and times of the events themselves are never compared.
        comparer.apply_if_on(IDS);
        comparer.apply_if_on(TIMES);
        comparer
    }

    /// Applies `read` to each side with that side's element of `things`.
    pub(super) fn each<T, R>(&self, things: [T; 2], read: impl Fn(&Side<'a>, T) -> R) -> [R; 2] {
        let [a, b] = things;
        [read(&self.sides[0], a), read(&self.sides[1], b)]
    }

    /// Whether both sessions are Rollbook logs.
    pub(super) fn are_logs(&self) -> bool {
        self.sides.iter().all(Side::is_log)
    }

    pub(super) fn either_lacks(&self, gap: Gap) -> bool {
        self.sides.iter().any(|side| side.lacks(gap))
    }

    /// Whether both sessions come from the same kind of source, so that what only one has is really absent from the
    /// other. An export that leaves out the bytes of requests is of the same kind as its session.
    pub(super) fn same_source(&self) -> bool {
        let traits = |side: &Side<'_>| [Gap::ToolSchemas, Gap::Retries].map(|gap| side.lacks(gap));
        self.same_agent && traits(&self.sides[0]) == traits(&self.sides[1])
    }

    /// Whether the normaliser `name` is on. If so, it is recorded as having hidden a difference.
    pub(super) fn apply_if_on(&self, name: &str) -> bool {
        let place = self.normalisers.index_if_on(name);
        self.applied.borrow_mut().extend(place);
        place.is_some()
    }

    pub(super) fn ignored(&self) -> Vec<String> {
        self.applied.borrow().iter().map(|at| self.normalisers.list()[*at].name.clone()).collect()
    }

    /// Whether two payloads are known to have the same content, without reading either.
    pub(super) fn identical(&self, [a, b]: [&Payload; 2]) -> bool {
        a == b && (a.bytes().is_some() || self.are_logs())
    }

    /// Whether two payloads are identical, or are stored as the same bytes.
    pub(super) fn stored_equal(&self, payloads: [&Payload; 2]) -> bool {
        self.identical(payloads) || {
            let [a, b] = self.each(payloads, |side, payload| side.stored.borrow_mut().get(payload));
            a.is_some() && a == b
        }
    }

    pub(super) fn texts(&self, field: &str, [a, b]: [&str; 2]) -> Option<Change> {
        if a == b {
            return None;
        }
        let mut masked = [Masked::default(), Masked::default()];
        let a = self.normalisers.text_in(&self.sides[0].facts, a, &mut masked[0]);
        let b = self.normalisers.text_in(&self.sides[1].facts, b, &mut masked[1]);
        self.applied.borrow_mut().extend(masked[0].differing(&masked[1]));
        let [a, b] = self.without_fresh([&a, &b]);
        Change::of_texts(field, Some(&a), Some(&b))
    }

    fn without_fresh<'t>(&self, texts: [&'t str; 2]) -> [Cow<'t, str>; 2] {
        self.pairing.borrow_mut().mask(self.normalisers, texts, |side| self.sides[side].fresh.get())
    }

    /// Masks what is fresh at the same places of two normalised values, which were `written` so before.
    fn mask_in_values(&self, values: [&mut Value; 2], written: [&Value; 2]) {
        match values {
            [a, b] if a == b => {}
            // What is the same as written is no difference, even if only one side's normalisers would mask it.
            [a, b] if written[0] == written[1] => b.clone_from(a),
            [Value::String(a), Value::String(b)] => [*a, *b] = self.without_fresh([a, b]).map(Cow::into_owned),
            [Value::Array(a), Value::Array(b)] => {
                for (at, (a, b)) in a.iter_mut().zip(b).enumerate() {
                    self.mask_in_values([a, b], written.map(|it| &it[at]));
                }
            }
            [Value::Object(a), Value::Object(b)] => {
                for (name, a) in a {
                    if let Some(b) = b.get_mut(name) {
                        self.mask_in_values([a, b], written.map(|it| &it[name]));
                    }
                }
            }
            _ => {}
        }
    }

    /// How two JSON values differ. `is_protocol` says that they are items, and not a tool's data.
    pub(super) fn values(&self, field: &str, mut values: [Value; 2], is_protocol: bool) -> Vec<Change> {
        if values[0] == values[1] {
            return Vec::new();
        }
        let written = values.clone();
        let mut masked = [Masked::default(), Masked::default()];
        for ((side, value), masked) in self.sides.iter().zip(&mut values).zip(&mut masked) {
            self.normalisers.json_in(&side.facts, value, is_protocol, masked);
        }
        self.applied.borrow_mut().extend(masked[0].differing(&masked[1]));
        self.mask_in_values(values.each_mut(), written.each_ref());
        Change::of_values(field, &values[0], &values[1])
    }

    /// How the contents of two lists of items differ. Where one item ends and the next starts is not a difference.
    pub(super) fn items(&self, field: &str, items: [&[&Payload]; 2]) -> Vec<Change> {
        let pairs = || items[0].iter().zip(items[1]).map(|(a, b)| [*a, *b]);
        let paired = items[0].len() == items[1].len();
        if paired && !self.strict && pairs().all(|pair| self.surely_equal(pair)) {
            return Vec::new();
        }
        let content = self.each(items, |side, items| {
            let mut content: Vec<_> =
                items.iter().map(|item| side.content(item)).filter(|content| content != "").collect();
            match content.iter().map(Value::as_str).collect::<Option<Vec<_>>>() {
                Some(texts) => texts.join("\n").into(),
                None if content.len() == 1 => content.swap_remove(0),
                None => content.into(),
            }
        });
        let mut changes = match &content {
            [Value::String(a), Value::String(b)] => Vec::from_iter(self.texts(field, [a, b])),
            _ => self.values(field, content, true),
        };
        if changes.is_empty() && paired && self.strict && self.same_agent {
            for pair in pairs() {
                let whole = self.each(pair, |side, item| change::parse(side.trace.text(item).as_bytes()));
                changes.extend(self.values(field, whole, true));
            }
        }
        changes
    }

    /// Whether two items have the same content. `false` only means that a full comparison is needed.
    fn surely_equal(&self, items: [&Payload; 2]) -> bool {
        if self.identical(items) {
            return true;
        }
        let [Some(a), Some(b)] = self.each(items, |side, item| side.stored.borrow_mut().get(item)) else {
            return false;
        };
        if a == b {
            return true;
        }
        let (Ok(a), Ok(b)) = (str::from_utf8(&a), str::from_utf8(&b)) else { return false };
        let short = without_shared_lines([a, b]);
        match Body::parts(&short[0]).zip(Body::parts(&short[1])) {
            Some((a, b)) => a.into_iter().zip(b).all(|(a, b)| a == b || self.equal_below_heading([a, b])),
            None => self.equal_below_heading([a, b]),
        }
    }

    /// Whether two JSON strings end in the same lines, and differ above those only in what is ignored.
    fn equal_below_heading(&self, [a, b]: [&str; 2]) -> bool {
        let shared = common_end(a.as_bytes(), b.as_bytes());
        let line_end = a.as_bytes()[a.len() - shared..].windows(2).position(|pair| pair == b"\\n");
        let Some(line_end) = line_end else { return false };
        let heading =
            |text: &str| serde_json::from_str::<String>(&format!("{}\"", &text[..text.len() - shared + line_end]));
        matches!((heading(a), heading(b)), (Ok(a), Ok(b)) if self.texts("", [&a, &b]).is_none())
    }
}

/// Two JSON texts, less the lines that they share before their last line break, so that a long output is not parsed.
///
/// What is left out starts and ends just after a `\n`, and so inside a string.
fn without_shared_lines(texts: [&str; 2]) -> [Cow<'_, str>; 2] {
    let is_break = |pair: &[u8]| pair == b"\\n";
    let [Some(a), Some(b)] = texts.map(|text| text.as_bytes().windows(2).rposition(is_break).map(|at| at + 2)) else {
        return texts.map(Cow::Borrowed);
    };
    let shared = &texts[0].as_bytes()[a - common_end(&texts[0].as_bytes()[..a], &texts[1].as_bytes()[..b])..a];
    let dropped = shared.windows(2).position(is_break).map_or(0, |at| shared.len() - at - 2);
    [(texts[0], a), (texts[1], b)].map(|(text, end)| [&text[..end - dropped], &text[end..]].concat().into())
}

/// How many bytes at their ends are the same.
fn common_end(a: &[u8], b: &[u8]) -> usize {
    const BLOCK: usize = 32;
    let whole = BLOCK * a.rchunks_exact(BLOCK).zip(b.rchunks_exact(BLOCK)).take_while(|(a, b)| a == b).count();
    let a = &a[..a.len() - whole];
    let b = &b[..b.len() - whole];
    whole + a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count()
}
