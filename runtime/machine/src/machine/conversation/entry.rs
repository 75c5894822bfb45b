//! One item of a context, with the facts that decide how a provider is sent it.

use std::sync::Arc;

use rollbook_core::event::{Item, ItemKind};
use rollbook_core::image::{self, Header};
use rollbook_core::wire::Wire;
use rollbook_core::{Digest, IMAGE_TOKENS, estimate_tokens};

use crate::Setup;
use crate::payload::{bytes, content};

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Entry {
    pub(super) item: Item,
    pub(super) facts: ItemFacts,
    /// Who wrote the item or, for a result, its call. `None` for input, and for what no provider takes as its own.
    pub(super) author: Option<Arc<Author>>,
    /// For a call that repeats the id of an earlier one, and for its result: the position of that call.
    pub(super) repeated_at: Option<u32>,
    /// The item is the result of a call that failed.
    pub(super) has_failed: bool,
    /// The item is reasoning, and its response has nothing after it but more reasoning.
    pub(super) leads_nowhere: bool,
    /// Something before the item has changed since it was written.
    pub(super) follows_change: bool,
    pub(super) images: Vec<Image>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::machine) struct ItemFacts {
    /// Its position among all the items that the thread ever had.
    pub(in crate::machine) position: u32,
    /// Its estimated size.
    pub(in crate::machine) tokens: u64,
}

/// A provider, and the prompt under which it writes.
#[derive(Debug, PartialEq)]
pub(super) struct Author {
    provider: String,
    host: Option<String>,
    wire: Wire,
    /// A hash of what shapes every request: the system prompt, the tools, and whether images are sent.
    pub(super) prompt: Digest,
}

/// One image of an item.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Image {
    /// The length of its URL.
    pub(super) bytes: u64,
    /// `None` for a link, which the provider follows itself.
    pub(super) header: Option<Header>,
    /// Why it is not sent, in words for the model.
    pub(super) left_out: Option<&'static str>,
}

impl Entry {
    pub(super) fn new(item: Item, position: u32) -> Self {
        let content = has_image(&item).then(|| content(&item));
        let images: Vec<_> = content.iter().flat_map(|content| &content.images).map(|url| Image::of(url)).collect();
        let text_bytes = content.map_or(item.json.len(), |content| content.text.len() as u64);
        let tokens = estimate_tokens(text_bytes) + IMAGE_TOKENS * images.len() as u64;
        Self {
            item,
            facts: ItemFacts { position, tokens },
            author: None,
            repeated_at: None,
            has_failed: false,
            leads_nowhere: false,
            follows_change: false,
            images,
        }
    }
}

pub(super) fn has_image(item: &Item) -> bool {
    matches!(item.kind, ItemKind::Message(_) | ItemKind::Result(_))
        && memchr::memmem::find(bytes(&item.json), br#""type":"input_image""#).is_some()
}

impl Author {
    pub(super) fn of(setup: &Setup) -> Self {
        let settings = &setup.settings;
        let tools: Vec<_> = setup.offered().map(|entry| &entry.spec).collect();
        let prompt = serde_json::to_vec(&(setup.instructions(), tools, settings.model_takes_images));
        Self {
            provider: settings.model_provider.clone(),
            host: setup.surroundings.provider_host.clone(),
            wire: settings.wire_api,
            prompt: Digest::of(&prompt.unwrap_or_default()),
        }
    }

    /// A host that was not recorded may be any.
    pub(super) fn is_same_provider(&self, other: &Self) -> bool {
        let is_same_host = self.host.as_ref().zip(other.host.as_ref()).is_none_or(|(own, other)| own == other);
        self.provider == other.provider && self.wire == other.wire && is_same_host
    }
}

impl Image {
    /// Images are scaled before they are logged. One that is still too large was made by a code cell or logged by an
    /// earlier release, and the machine cannot scale it.
    fn of(url: &str) -> Self {
        let data = image::split_data_url(url).map(|(_, data)| data);
        let header = data.and_then(Header::from_base64);
        let left_out = match (data, header) {
            (Some(data), Some(header))
                if header.longest_side > image::MAX_SIDE || data.len() > image::MAX_BASE64_BYTES =>
            {
                Some("it is too large; view_image scales a file down")
            }
            (_, None) if url.starts_with("data:") => Some("it is not a PNG, JPEG, GIF or WebP image"),
            _ => None,
        };
        Self { bytes: url.len() as u64, header, left_out }
    }
}
