//! Reading a payload that was left in another agent's file.

use std::io;

use bytes::Bytes;
use rollbook_core::error::{IoContext, Result};
use rollbook_core::items::text_of;
use rollbook_core::json::{self, Raw};
use rollbook_core::payload::{Span, View};

use crate::file::SourceFile;
use crate::items;

impl SourceFile {
    pub fn read(&self, span: Span) -> Result<Bytes> {
        self.read_view(span).doing("read", &self.path)
    }

    fn read_view(&self, span: Span) -> io::Result<Bytes> {
        let changed = || io::Error::other("it changed while it was being read");
        let bytes = self.data()?.read(span.offset, span.len)?;
        let value = || Raw::parse(&bytes).ok_or_else(changed);
        let text = match span.view {
            View::Json => return value().map(|_| json::compact(&bytes).into()),
            View::Text => text_of(value()?),
            View::Item(conversion) | View::Printed(conversion) => conversion.0(value()?),
            View::Lines { conversion, .. } => conversion.0(&bytes),
            View::Message(role) => items::message(role, value()?),
            View::Reasoning => items::reasoning(value()?),
            View::Call => items::call(value()?),
            View::Output { id_at, id_len } => {
                let id = self.data()?.read(id_at, id_len.into())?;
                items::output(Raw::parse(&id).ok_or_else(changed)?, value()?)
            }
        };
        Ok(text.into())
    }
}
