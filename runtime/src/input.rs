//! A user's message.

use std::path::Path;

use rollbook_trace::Payload;
use rollbook_trace::event::{Item, Origin, Role};

use crate::error::unusable;
use crate::{Result, image};

/// A user's message: text, and any images. A string converts into one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Input {
    text: String,
    images: Vec<String>,
}

impl Input {
    /// Attaches an image file. It is scaled down if a provider could refuse its size, and then goes into the log.
    ///
    /// # Errors
    /// If it cannot be read, is larger than 20 MiB, or is not a PNG, JPEG, GIF or WebP image.
    pub fn image(mut self, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        self.images.push(image::data_url(path).map_err(unusable(path))?);
        Ok(self)
    }

    /// Attaches the image in a `data:` URL.
    ///
    /// # Errors
    /// As for a file, and if the URL is of another kind.
    pub fn image_url(mut self, url: &str) -> Result<Self> {
        self.images.push(image::fitted_url(url).map_err(unusable(Path::new("the image's URL")))?);
        Ok(self)
    }

    pub(crate) fn message(&self) -> Payload {
        Item::message(Role::User, Origin::User, &self.text, &self.images).json
    }
}

impl<T: Into<String>> From<T> for Input {
    fn from(text: T) -> Self {
        Self { text: text.into(), images: Vec::new() }
    }
}
