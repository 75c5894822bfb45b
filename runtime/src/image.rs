//! Image files as data URLs.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// No provider takes a larger image.
const MAX_BYTES: u64 = 20 << 20;

/// The data URL of the image at `path`, or why there is none.
pub(crate) fn data_url(path: &Path) -> Result<String, String> {
    encode(&crate::files::read_start(path, MAX_BYTES + 1).map_err(|error| error.to_string())?)
}

/// Validates an image that is in a data URL already. Its type is taken from its bytes.
pub(crate) fn checked_url(url: &str) -> Result<String, String> {
    let data = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
    let (_, data) = data.ok_or("it is not a `data:` URL in base64")?;
    from_base64(data)
}

/// The data URL of the image that `data` holds in base64, or why there is none.
pub(crate) fn from_base64(data: &str) -> Result<String, String> {
    encode(&STANDARD.decode(data).map_err(|error| error.to_string())?)
}

/// The data URL of the image that `bytes` are, or why there is none.
pub(crate) fn encode(bytes: &[u8]) -> Result<String, String> {
    let format = match bytes {
        _ if bytes.len() as u64 > MAX_BYTES => return Err("it is larger than 20 MiB; scale it down".into()),
        [0x89, b'P', b'N', b'G', ..] => "png",
        [0xFF, 0xD8, 0xFF, ..] => "jpeg",
        [b'G', b'I', b'F', b'8', ..] => "gif",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "webp",
        _ => return Err("it is not a PNG, JPEG, GIF or WebP image".into()),
    };
    // A provider refuses every request that carries a broken image, so one that is cut short must not get in.
    let has = |mark: &[u8]| memchr::memmem::find(bytes, mark).is_some();
    let is_whole = match format {
        "png" => has(b"IHDR") && has(b"IDAT") && has(b"IEND"),
        "jpeg" => has(&[0xFF, 0xD9]),
        "gif" => has(b"\0;"),
        _ => bytes[4..].first_chunk().is_some_and(|size| u32::from_le_bytes(*size) as usize <= bytes.len() - 8),
    };
    if !is_whole {
        return Err(format!("it starts as a {} image, and is cut short", format.to_uppercase()));
    }
    Ok(format!("data:image/{format};base64,{}", STANDARD.encode(bytes)))
}
