//! What providers take of images, and what an image's first bytes say about it. No pixel is decoded here.
//!
//! The limits are Anthropic's, which are the narrowest of the large providers'.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// The longest side of any image, in pixels.
pub const MAX_SIDE: u32 = 8_000;
/// A request with more images than this has many.
pub const MANY_IMAGES: usize = 20;
/// The longest side of an image in a request that has many, in pixels.
pub const MAX_SIDE_AMONG_MANY: u32 = 2_000;
/// The most images in one request.
pub const MAX_IMAGES: usize = 100;
/// The largest image, in bytes of base64.
pub const MAX_BASE64_BYTES: usize = 5 << 20;

/// What the start of an image says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// The type that its bytes have, whatever it was labelled.
    pub media_type: &'static str,
    /// In pixels, or 0 if the header does not say.
    pub longest_side: u32,
}

impl Header {
    /// `None` unless `bytes` start as a PNG, JPEG, GIF or WebP image does.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let media_type = match bytes {
            [0x89, b'P', b'N', b'G', ..] => "image/png",
            [0xFF, 0xD8, 0xFF, ..] => "image/jpeg",
            [b'G', b'I', b'F', b'8', ..] => "image/gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
            _ => return None,
        };
        let side = imagesize::blob_size(bytes).map_or(0, |size| size.width.max(size.height));
        Some(Self { media_type, longest_side: u32::try_from(side).unwrap_or(u32::MAX) })
    }

    /// As [`Header::read`], and also `None` if `data` is not base64.
    pub fn from_base64(data: &str) -> Option<Self> {
        Self::read(&STANDARD.decode(data).ok()?)
    }
}

/// The media type and the data of a `data:` URL in base64.
pub fn split_data_url(url: &str) -> Option<(&str, &str)> {
    url.strip_prefix("data:")?.split_once(";base64,")
}
