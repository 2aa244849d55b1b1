//! Sinks: tables that become files. To add a format, implement [`Format`] and list it in [`KINDS`].

mod assertion;
mod dsv;
mod json;
mod parquet;
mod raw;
mod table;

use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Deserialize;

pub(crate) use self::assertion::assertion;
use crate::job::{Kinds, Options};
use crate::parallel::{Consumer, Pool, Ticket, Writer, lane};
use crate::publish::{Output, Target};
use crate::{Error, Result, types};

pub(crate) const KINDS: Kinds<Sink> = &[
    ("dsv", |options| Sink::new(options, dsv::options)),
    ("raw", |options| Sink::new(options, raw::options)),
    ("parquet", |options| Sink::new(options, parquet::options)),
];

/// What `rawflow sql` can show a result as, beside those.
pub(crate) const DISPLAYS: Kinds<Sink> = &[
    ("arrow", |options| Sink::new(options, raw::stream)),
    ("json", |options| Sink::new(options, |options, path| refuse_wrapping(options, path).map(|()| json::Json))),
    ("table", |options| Sink::new(options, |options, path| refuse_wrapping(options, path).map(|()| table::Table))),
];

#[derive(Debug)]
pub(crate) struct Sink {
    pub from: String,
    pub columns: Option<Vec<String>>,
    pub tags: Vec<String>,
    pub enabled: bool,
    path: String,
    format: Box<dyn Format>,
}

#[derive(Deserialize)]
struct SharedOptions {
    columns: Option<Vec<String>>,
    #[serde(default)]
    tags: Vec<String>,
    enabled: Option<bool>,
}

/// What is done to a batch on the thread that made it, before it is encoded.
pub(crate) type Prepare = Box<dyn Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync>;

/// A sink at work: where its batches go, and the number of rows that it wrote.
pub(crate) type Started = (Arc<dyn Consumer>, BoxFuture<'static, Result<u64>>);

/// What a format starts from.
struct Start<'a> {
    schema: SchemaRef,
    output: Output,
    prepare: Prepare,
    pool: &'a Pool,
}

trait Format: Debug + Send + Sync {
    /// Refuses, before anything is written, what would fail for any rows.
    fn check(&self, _: &SchemaRef) -> Result<()> {
        Ok(())
    }

    /// The type that holds a column's values in this format.
    fn stored_type(&self, data_type: DataType) -> DataType {
        data_type
    }

    fn start(&self, start: Start) -> Result<Started>;
}

/// The ordered half of a format: it is given each encoded batch in turn.
trait Framing<T>: Send + 'static {
    fn write(&mut self, encoded: T, output: &mut Output) -> Result<()>;

    fn finish(&mut self, _: &mut Output) -> Result<()> {
        Ok(())
    }
}

struct FileWriter<F> {
    framing: F,
    output: Output,
    rows: u64,
}

impl<T, F: Framing<T>> Writer<Option<(T, usize)>> for FileWriter<F> {
    type Outcome = u64;

    fn write(&mut self, item: Option<(T, usize)>, _: Ticket) -> Result<()> {
        let Some((encoded, rows)) = item else { return Ok(()) };
        self.rows += rows as u64;
        self.framing.write(encoded, &mut self.output)
    }

    fn finish(mut self) -> Result<u64> {
        self.framing.finish(&mut self.output)?;
        self.output.finish()?;
        Ok(self.rows)
    }
}

impl Start<'_> {
    /// `encode` runs on many threads at once, and never sees an empty batch.
    fn run<T: Send + 'static>(
        self,
        encode: impl Fn(RecordBatch) -> Result<T> + Send + Sync + 'static,
        framing: impl Framing<T>,
    ) -> Started {
        let Self { schema, prepare, output, .. } = self;
        let encode = move |batch| {
            let batch = types::conform(&prepare(batch)?, &schema)?;
            let rows = batch.num_rows();
            (rows > 0).then(|| Ok((encode(batch)?, rows))).transpose()
        };
        let (consumer, rows) = lane(encode, FileWriter { framing, output, rows: 0 });
        (consumer, rows.boxed())
    }
}

/// A fault in what a sink was given to write.
fn unwritable(error: rawflow_formats::Error) -> Error {
    Error { help: error.help, ..Error::failed(error.message) }
}

impl Sink {
    fn new<F: Format + 'static>(options: &mut Options, format: fn(&mut Options, &str) -> Result<F>) -> Result<Self> {
        let (from, path): (_, String) = (options.require("from")?, options.require("path")?);
        if let Some(node) = options.node.get("path") {
            crate::job::check_local(&path).map_err(|error| error.at(&node.place))?;
            if node.text()?.replace("${", "").contains('{') || path.ends_with(['/', std::path::MAIN_SEPARATOR]) {
                return Err(Error::invalid("a sink's path names one file, and cannot hold `{`")
                    .help("a parameter is written `${name}`")
                    .at(&node.place));
            }
        }
        let SharedOptions { columns, tags, enabled } = options.take()?;
        Ok(Self {
            format: Box::new(format(options, &path)?),
            from,
            path,
            columns,
            tags,
            enabled: enabled.unwrap_or(true),
        })
    }

    pub fn target(&self, folder: &Path) -> Target {
        if self.path == "-" { Target::Stdout } else { Target::File(folder.join(&self.path)) }
    }

    fn stored_schema(&self, schema: &Schema) -> SchemaRef {
        let stored = |field: &FieldRef| {
            types::plain_field(field).with_data_type(self.format.stored_type(types::plain(field.data_type())))
        };
        Arc::new(Schema::new(schema.fields().iter().map(stored).collect::<Vec<_>>()))
    }

    pub fn check(&self, schema: &Schema) -> Result<()> {
        self.format.check(&self.stored_schema(schema))
    }

    pub fn start(&self, schema: &Schema, prepare: Prepare, output: Output, pool: &Pool) -> Result<Started> {
        self.format.start(Start { schema: self.stored_schema(schema), output, prepare, pool })
    }
}

/// For formats that `.gz` and `.zst` do not apply to.
fn refuse_wrapping(options: &Options, path: &str) -> Result<()> {
    match dsv::Wrapping::of(path) {
        dsv::Wrapping::None => Ok(()),
        _ => Err(Error::invalid("only delimited text is compressed by its name")
            .help("raw and Parquet files take `compression: zstd`")
            .at(options.node.place_of("path"))),
    }
}
