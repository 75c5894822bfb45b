//! The rows of a Parquet file as JSON Lines. A row cannot be reached without decoding those before it in its group, so
//! all are decoded once, into a temporary file.

use std::io::{self, BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::ConvertedType;
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};
use parquet::record::reader::{ReaderIter, TreeBuilder};
use parquet::schema::types::{SchemaDescPtr, SchemaDescriptor, Type};
use rollbook_core::data::{Data, DataReader};
use rollbook_core::error::{Error, IoContext, Result};

use super::row::{COLUMNS, HALVES, SEARCHED_RECORDS, is_conversation};
use crate::dataset::{Faults, Text};
use crate::file::SourceFile;
use crate::form;
use crate::task::is_named;

pub(super) const MAGIC: &[u8] = b"PAR1";
/// How many values of each column are decoded at once. One may be a whole conversation.
const BATCH_VALUES: usize = 64;
/// Parquet stores a repeated value once, so it may unpack to far more than other files do.
const MAX_RATIO_TO_OTHERS: u64 = 64;

/// A file, wherever it is kept.
struct Stored {
    text: Arc<Text>,
    len: u64,
}

impl Length for Stored {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for Stored {
    type T = BufReader<DataReader>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(self.text.data.reader(start)?))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if start.saturating_add(length as u64) > self.len {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        Ok(Data::read(&self.text.data, start, length as u64)?)
    }
}

/// The library asserts some of what a file must keep to, and a panic must not be the answer to bad input.
fn guarded<T>(decode: impl FnOnce() -> parquet::errors::Result<T>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err("its pages do not fit its schema".into()),
    }
}

/// The rows of a file, each as JSON. A group's error costs the rest of that group.
struct Rows {
    file: SerializedFileReader<Stored>,
    next_group: usize,
    group: Option<ReaderIter>,
    left_in_group: u64,
}

impl Rows {
    fn open(file: &SourceFile) -> Result<Self> {
        let text = Text::of(file, &mut Faults::new(file, &mut Vec::new()))?;
        let stored = Stored { len: text.data.size().doing("read", &file.path)?, text };
        let file = guarded(|| SerializedFileReader::new(stored)).map_err(|cause| unreadable(file, &cause))?;
        Ok(Self { file, next_group: 0, group: None, left_in_group: 0 })
    }

    fn has_column(&self, name: &str) -> bool {
        self.file.metadata().file_metadata().schema().get_fields().iter().any(|field| is_named(field.name(), name))
    }

    fn next_row(&mut self) -> parquet::errors::Result<Option<String>> {
        loop {
            if let Some(row) = self.group.as_mut().and_then(Iterator::next) {
                let json = row?.to_json_value().to_string();
                self.left_in_group = self.left_in_group.saturating_sub(1);
                return Ok(Some(json));
            }
            let index = self.next_group;
            let Some(group) = self.file.metadata().row_groups().get(index) else { return Ok(None) };
            self.next_group += 1;
            self.left_in_group = group.num_rows().try_into().unwrap_or(0);
            let builder = TreeBuilder::new().with_batch_size(BATCH_VALUES);
            self.group = Some(builder.as_iter(decodable(group.schema_descr())?, &*self.file.get_row_group(index)?)?);
        }
    }
}

impl Iterator for Rows {
    /// A row, or else how many were lost, and why.
    type Item = Result<String, (u64, String)>;

    fn next(&mut self) -> Option<Self::Item> {
        let row = guarded(|| self.next_row()).transpose()?;
        Some(row.map_err(|cause| {
            self.group = None;
            (std::mem::take(&mut self.left_in_group), cause)
        }))
    }
}

/// `schema` without the columns that hold an interval, as DuckDB writes a duration. The library decodes none.
fn decodable(schema: &SchemaDescriptor) -> parquet::errors::Result<SchemaDescPtr> {
    let intervals =
        (0..schema.num_columns()).filter(|at| schema.column(*at).converted_type() == ConvertedType::INTERVAL);
    let left_out: Vec<_> = intervals.map(|at| schema.get_column_root_idx(at)).collect();
    let fields = schema.root_schema().get_fields().iter().enumerate().filter(|(at, _)| !left_out.contains(at));
    let root = Type::group_type_builder(schema.name()).with_fields(fields.map(|(_, field)| field.clone()).collect());
    Ok(SchemaDescriptor::new(root.build()?.into()).into())
}

fn unreadable(file: &SourceFile, cause: &str) -> Error {
    let reason = format!("it is a Parquet file that cannot be decoded ({cause}); write it again, with Snappy or zstd");
    Error::Unsupported { path: file.path.clone(), reason }
}

/// Whether it is a table of conversations. Any other table is no concern of ours.
pub(super) fn has_conversations(file: &SourceFile) -> Result<bool> {
    let rows = Rows::open(file)?;
    if !COLUMNS.iter().any(|name| rows.has_column(name)) && !HALVES.iter().all(|name| rows.has_column(name)) {
        return Ok(false);
    }
    let mut fault = None;
    for row in rows.take(SEARCHED_RECORDS) {
        match row {
            Ok(row) if is_conversation(&row) => return Ok(true),
            Ok(_) => {}
            Err((_, cause)) => fault = Some(cause),
        }
    }
    fault.map_or(Ok(false), |cause| Err(unreadable(file, &cause)))
}

/// The table with each row on the line of its number.
pub(super) fn as_json_lines(file: &SourceFile, faults: &mut Faults<'_>) -> Result<Arc<Text>> {
    let limit = form::unpack_limit(file.stored_bytes(), u64::MAX).saturating_mul(MAX_RATIO_TO_OTHERS);
    let lines = Lines { rows: Rows::open(file)?, faults, count: 0, pending: Box::new(io::empty()) };
    let mut lines = lines.take(limit);
    let text = Text::keep(&mut lines).doing("unpack", &file.path)?;
    if lines.limit() == 0 { Err(unreadable(file, "it unpacks to more than any dataset of its size")) } else { Ok(text) }
}

struct Lines<'a, 'b> {
    rows: Rows,
    faults: &'a mut Faults<'b>,
    count: u64,
    pending: Box<dyn Read>,
}

impl Read for Lines<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let count @ 1.. = self.pending.read(buffer)? {
                return Ok(count);
            }
            let first = self.count.saturating_add(1);
            match self.rows.next() {
                None => return Ok(0),
                Some(Ok(row)) => {
                    self.count = first;
                    self.pending = Box::new(io::Cursor::new(row + "\n"));
                }
                Some(Err((lost, cause))) => {
                    self.count = self.count.saturating_add(lost);
                    self.faults.add(first, format!("rows {first} to {} cannot be decoded: {cause}", self.count));
                    self.pending = Box::new(io::repeat(b'\n').take(lost));
                }
            }
        }
    }
}
