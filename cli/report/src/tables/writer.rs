//! Writing one table as a Parquet file, a row group at a time.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rollbook_trace::OutputFormat;

use super::column::{Kind, Value};
use super::rows::Rows;
use super::scale::HeldRows;
use super::table::Table;

/// The version of the tables' schema, which each file has under the key `rollbook.schema_version`.
pub const SCHEMA_VERSION: u32 = 1;
/// A row group is written once its values take this much memory.
const GROUP_BYTES: usize = 2 << 20;

pub struct TableWriter<'a> {
    table: Table,
    file: SerializedFileWriter<&'a mut (dyn Write + Send)>,
    columns: Vec<ColumnBuffer>,
    held: HeldRows,
    buffered_bytes: usize,
    rows: u64,
}

impl<'a> TableWriter<'a> {
    pub fn new(table: Table, out: &'a mut (dyn Write + Send)) -> io::Result<Self> {
        let columns = table.columns();
        let fields: String = columns.iter().map(|(name, kind)| field(name, *kind)).collect();
        let schema = parse_message_type(&format!("message {table} {{ {fields} }}"))?;
        let metadata = [("rollbook.schema_version", SCHEMA_VERSION.to_string()), ("rollbook.table", table.to_string())];
        // Indexes of pages would be held until the end, and a row group has few pages.
        let properties = WriterProperties::builder()
            .set_created_by(format!("{}{}", OutputFormat::PARQUET_WRITER, env!("CARGO_PKG_VERSION")))
            .set_key_value_metadata(Some(metadata.map(|(key, value)| KeyValue::new(key.into(), value)).into()))
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .build();
        let file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties))?;
        let columns = columns.iter().map(|_| ColumnBuffer::default()).collect();
        Ok(Self { table, file, columns, held: HeldRows::default(), buffered_bytes: 0, rows: 0 })
    }

    /// Takes this table's rows out of `rows`.
    pub fn add(&mut self, rows: &mut Rows) -> io::Result<()> {
        let cells = self.held.add(rows.take(self.table).collect(), rows.shows_other_scale)?;
        self.add_cells(cells)
    }

    fn add_cells(&mut self, cells: Vec<Value>) -> io::Result<()> {
        for (value, at) in cells.into_iter().zip((0..self.columns.len()).cycle()) {
            self.buffered_bytes += self.columns[at].push(value);
            if at + 1 == self.columns.len() {
                self.rows += 1;
                if self.buffered_bytes >= GROUP_BYTES {
                    self.write_group()?;
                }
            }
        }
        Ok(())
    }

    /// Ends the file, and says how many rows it has.
    pub fn finish(mut self) -> io::Result<u64> {
        std::mem::take(&mut self.held).release(&mut |cells| self.add_cells(cells))?;
        if self.buffered_bytes > 0 {
            self.write_group()?;
        }
        self.file.close()?;
        Ok(self.rows)
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for buffer in &mut self.columns {
            let Some(mut column) = group.next_column()? else { break };
            std::mem::take(buffer).write(column.untyped())?;
            column.close()?;
        }
        self.buffered_bytes = 0;
        group.close().map(drop)
    }
}

/// A column in Parquet's notation for schemas.
fn field(name: &str, kind: Kind) -> String {
    match kind {
        Kind::Id | Kind::Word | Kind::Label | Kind::Message | Kind::Content => {
            format!("optional binary {name} (STRING);")
        }
        Kind::Words | Kind::Labels => {
            format!("optional group {name} (LIST) {{ repeated group list {{ optional binary element (STRING); }} }}")
        }
        Kind::Integer => format!("optional int64 {name};"),
        Kind::Float => format!("optional double {name};"),
        Kind::Boolean => format!("optional boolean {name};"),
        Kind::Time => format!("optional int64 {name} (TIMESTAMP(MICROS,true));"),
    }
}

/// One column of a row group. Only the values of its own type are used.
#[derive(Default)]
struct ColumnBuffer {
    /// Parquet's levels. A definition is 0 for null, 1 for a value or an empty list, and 3 for an element of a list. A
    /// repetition is 1 for each element after the first.
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    text: Vec<u8>,
    text_ends: Vec<usize>,
    integers: Vec<i64>,
    floats: Vec<f64>,
    booleans: Vec<bool>,
}

impl ColumnBuffer {
    /// Adds a cell, and says about how many bytes it takes.
    fn push(&mut self, value: Value) -> usize {
        const ENTRY_BYTES: usize = 12;
        let before = self.text.len() + ENTRY_BYTES * self.definitions.len();
        match &value {
            Value::Null => self.push_levels(0, 0),
            Value::List(texts) if !texts.is_empty() => {
                (0..texts.len()).for_each(|at| self.push_levels(3, (at > 0).into()))
            }
            _ => self.push_levels(1, 0),
        }
        match value {
            Value::Null => {}
            Value::Text(text) => self.push_text(&text),
            Value::List(texts) => texts.iter().for_each(|text| self.push_text(text)),
            Value::Integer(integer) => self.integers.push(integer),
            Value::Float(float) => self.floats.push(float),
            Value::Boolean(boolean) | Value::AssumedVerdict(boolean) => self.booleans.push(boolean),
        }
        self.text.len() + ENTRY_BYTES * self.definitions.len() - before
    }

    fn push_levels(&mut self, definition: i16, repetition: i16) {
        self.definitions.push(definition);
        self.repetitions.push(repetition);
    }

    fn push_text(&mut self, text: &str) {
        self.text.extend(text.as_bytes());
        self.text_ends.push(self.text.len());
    }

    fn write(self, column: &mut ColumnWriter<'_>) -> Result<usize> {
        let definitions = Some(self.definitions.as_slice());
        match column {
            ColumnWriter::Int64ColumnWriter(column) => column.write_batch(&self.integers, definitions, None),
            ColumnWriter::DoubleColumnWriter(column) => column.write_batch(&self.floats, definitions, None),
            ColumnWriter::BoolColumnWriter(column) => column.write_batch(&self.booleans, definitions, None),
            ColumnWriter::ByteArrayColumnWriter(column) => {
                let text = Bytes::from(self.text);
                let starts = [0].into_iter().chain(self.text_ends.iter().copied());
                let texts: Vec<ByteArray> =
                    starts.zip(&self.text_ends).map(|(start, end)| text.slice(start..*end).into()).collect();
                column.write_batch(&texts, definitions, Some(&self.repetitions))
            }
            _ => unreachable!("no column has another type"),
        }
    }
}
