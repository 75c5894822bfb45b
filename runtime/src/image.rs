//! Images as data URLs that any provider takes.
//!
//! An image is scaled before it is logged. So a replay decodes no pixel, and does not depend on the image library.

use std::io::Cursor;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use image::codecs::jpeg::JpegEncoder;
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Rgb, RgbImage};
use rollbook_core::image::{Header, MAX_BASE64_BYTES, MAX_SIDE_AMONG_MANY, split_data_url};

/// The largest file that is read.
const MAX_FILE_BYTES: u64 = 20 << 20;
/// The largest image that is sent, before base64 makes it a third larger.
const MAX_SENT_BYTES: usize = MAX_BASE64_BYTES / 4 * 3;
/// An image may become one of many later on, so each is held to that limit from the start.
const MAX_SIDE: u32 = MAX_SIDE_AMONG_MANY;
const JPEG_QUALITY: u8 = 85;

/// The data URL of the image at `path`, or why there is none.
pub(crate) fn data_url(path: &Path) -> Result<String, String> {
    encode(&crate::files::read_start(path, MAX_FILE_BYTES + 1).map_err(|error| error.to_string())?)
}

/// Fits an image that is in a data URL already. Its type is taken from its bytes.
///
/// # Errors
/// Why no provider can be sent it.
pub fn fitted_url(url: &str) -> Result<String, String> {
    let (_, data) = split_data_url(url).ok_or("it is not a `data:` URL in base64")?;
    from_base64(data)
}

/// The data URL of the image that `data` holds in base64, or why there is none.
pub(crate) fn from_base64(data: &str) -> Result<String, String> {
    encode(&STANDARD.decode(data).map_err(|error| error.to_string())?)
}

/// The data URL of the image that `bytes` are, or why there is none. An image that fits keeps its bytes.
pub(crate) fn encode(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err("it is larger than 20 MiB; scale it down".into());
    }
    let Header { media_type, longest_side } = Header::read(bytes).ok_or("it is not a PNG, JPEG, GIF or WebP image")?;
    if !is_whole(media_type, bytes) {
        let format = media_type.trim_start_matches("image/").to_uppercase();
        return Err(format!("it starts as a {format} image, and is cut short"));
    }
    let url = |media_type: &str, bytes: &[u8]| format!("data:{media_type};base64,{}", STANDARD.encode(bytes));
    if longest_side <= MAX_SIDE && bytes.len() <= MAX_SENT_BYTES {
        return Ok(url(media_type, bytes));
    }
    let (format, fitted) =
        fit(bytes).map_err(|error| format!("it must be scaled down, and cannot be read: {error}"))?;
    Ok(url(format.to_mime_type(), &fitted))
}

/// A provider refuses every request that carries a broken image, so one that is cut short must not get in.
fn is_whole(media_type: &str, bytes: &[u8]) -> bool {
    let has = |mark: &[u8]| memchr::memmem::find(bytes, mark).is_some();
    match media_type {
        "image/png" => has(b"IHDR") && has(b"IDAT") && has(b"IEND"),
        "image/jpeg" => has(&[0xFF, 0xD9]),
        "image/gif" => has(b"\0;"),
        _ => bytes[4..].first_chunk().is_some_and(|size| u32::from_le_bytes(*size) as usize <= bytes.len() - 8),
    }
}

/// The image within the limits. PNG keeps the text of a screenshot sharp, so JPEG is only for what is too large as PNG.
fn fit(bytes: &[u8]) -> ImageResult<(ImageFormat, Vec<u8>)> {
    let reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    let is_jpeg = reader.format() == Some(ImageFormat::Jpeg);
    let mut image = within(decode_upright(reader)?, MAX_SIDE);
    if !is_jpeg {
        let mut png = Vec::new();
        image.write_to(Cursor::new(&mut png), ImageFormat::Png)?;
        if png.len() <= MAX_SENT_BYTES {
            return Ok((ImageFormat::Png, png));
        }
    }
    loop {
        let mut jpeg = Vec::new();
        JpegEncoder::new_with_quality(&mut jpeg, JPEG_QUALITY).encode_image(&on_white(&image))?;
        if jpeg.len() <= MAX_SENT_BYTES {
            return Ok((ImageFormat::Jpeg, jpeg));
        }
        let side = image.width().max(image.height());
        image = within(image, side / 4 * 3);
    }
}

/// A camera notes how it was held in metadata, which encoding the image again would lose.
fn decode_upright(reader: ImageReader<Cursor<&[u8]>>) -> ImageResult<DynamicImage> {
    let mut decoder = reader.into_decoder()?;
    // A small file may declare billions of pixels.
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

fn within(image: DynamicImage, side: u32) -> DynamicImage {
    if image.width().max(image.height()) > side { image.resize(side, side, FilterType::Triangle) } else { image }
}

/// JPEG has no transparency.
fn on_white(image: &DynamicImage) -> RgbImage {
    let image = image.to_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0.map(u16::from);
        Rgb([red, green, blue].map(|colour| (255 - (255 - colour) * alpha / 255) as u8))
    })
}
