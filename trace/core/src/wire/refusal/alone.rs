//! Running the rows that name a [`Fault`] on one stored item, with no request around it.

use super::history::History;
use super::vendor::Vendor;
use super::{Block, EVERYWHERE, Message, Scope, Test, Text, rows_of};
use crate::event::{ItemKind, Wire};
use crate::fault::Fault;
use crate::image::{Header, MAX_SIDE_AMONG_MANY};
use crate::items::kind_of;
use crate::json::Object;
use crate::wire::translate;

/// What a vendor's rows say of some blocks or items.
#[derive(Debug, Default)]
pub struct Inspection {
    pub faults: Vec<Fault>,
    /// How many images there are, where the vendor limits their number.
    pub images: usize,
    /// Whether one of those is too large to be one of many.
    pub has_large_image: bool,
    /// The item's own id, where the vendor takes each only once.
    pub item_id: Option<String>,
}

impl Inspection {
    /// Adds the verdict on `piece`, which is a content block for Anthropic and a Responses item for OpenAI.
    pub fn add(&mut self, vendor: Vendor, piece: &Object<'_>) {
        match vendor {
            Vendor::Anthropic => self.add_block(piece),
            Vendor::OpenAi => self.add_item(piece),
            _ => {}
        }
    }

    fn add_block(&mut self, object: &Object<'_>) {
        let kind = object.str("type").unwrap_or_default();
        let image = (kind == "image").then(|| Header::from_base64(&object.object("source").str("data")?)).flatten();
        self.images += usize::from(kind == "image");
        self.has_large_image |= image.is_some_and(|image| image.longest_side > MAX_SIDE_AMONG_MANY);
        let history = &History::new(Wire::Messages, None);
        let id = object.string("id").unwrap_or_default();
        let block = Block { object, role: "", kind: &kind, id, is_nested: false, image, history };
        let fails = |test: &Test| matches!(test, Test::Block(test) if test(&block).is_some());
        self.add_failing(Wire::Messages, Vendor::Anthropic, fails);
    }

    fn add_item(&mut self, object: &Object<'_>) {
        self.item_id = object.string("id").filter(|id| !id.is_empty());
        let history = &History::new(Wire::Responses, None);
        let parts = &translate::parts(object);
        // OpenAI refuses bare reasoning because it cannot look its id up. Older versions of Codex send no id.
        if kind_of(object) == ItemKind::Reasoning && parts.is_empty() && object.get("id").is_none() {
            return;
        }
        let message = Message { object, role: "", kind: kind_of(object), parts, history };
        let fails = |test: &Test| matches!(test, Test::Message(test) if test(&message).is_some());
        self.add_failing(Wire::Responses, Vendor::OpenAi, fails);
    }

    fn add_failing(&mut self, wire: Wire, vendor: Vendor, fails: impl Fn(&Test) -> bool) {
        for row in rows_of(Scope { wire: Some(wire), vendor: Some(vendor) }) {
            let fault = row.fault.filter(|fault| !self.faults.contains(fault) && fails(&row.test));
            self.faults.extend(fault);
        }
    }
}

/// Each reason for which every provider would refuse this Responses item, with its kind if it has one.
pub fn all_unsendable(json: &[u8]) -> Vec<(Option<Fault>, String)> {
    let item = Text::parse(json);
    let reason = |test: &Test| if let Test::Item(_, test) = test { test(&item) } else { None };
    rows_of(EVERYWHERE).filter_map(|row| Some((row.fault, reason(&row.test)?))).collect()
}
