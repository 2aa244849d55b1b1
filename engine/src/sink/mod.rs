//! Sinks: tables that become files. To add a format, implement [`Format`] and list it in [`KINDS`].

mod assertion;
mod dsv;
mod existing;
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
use rawflow_formats::order::SortKey;
use serde::Deserialize;

pub(crate) use self::assertion::assertion;
use self::existing::Existing;
use crate::job::{Kinds, Options};
use crate::parallel::{Consumer, Pool, Ticket, Writer, lane};
use crate::publish::{AppendBase, Output, Target};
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
    pub sort_by: Vec<SortKey>,
    pub mode: WriteMode,
    pub path: String,
    format: Box<dyn Format>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WriteMode {
    #[default]
    CreateAlways,
    CreateOnce,
    Append,
    TruncateAndAppend,
    Merge,
}

impl WriteMode {
    /// Whether the rows take the columns of a file that is there.
    pub fn adds(self) -> bool {
        !matches!(self, Self::CreateAlways | Self::CreateOnce)
    }
}

/// What planning found out about one sink's output.
pub(crate) struct Writing {
    /// The order that the rows come in.
    pub keys: Vec<SortKey>,
    pub existing: Option<Existing>,
}

impl Writing {
    fn appended(&self) -> Option<&Existing> {
        self.existing.as_ref().filter(|file| file.is_appended_to)
    }

    pub fn append_base(&self) -> Option<&AppendBase> {
        self.appended().map(|file| &file.base)
    }
}

#[derive(Deserialize)]
struct SharedOptions {
    columns: Option<Vec<String>>,
    #[serde(default)]
    tags: Vec<String>,
    enabled: Option<bool>,
    #[serde(default)]
    sort_by: Vec<SortKey>,
    #[serde(default)]
    write: WriteMode,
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
    writing: &'a Writing,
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

    /// Whether it keeps sort keys, and can be added to.
    fn is_raw_file(&self) -> bool {
        false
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
        let SharedOptions { columns, tags, enabled, sort_by, write: mode } = options.take()?;
        let format = Box::new(format(options, &path)?);
        if mode.adds() && !format.is_raw_file() {
            let error = Error::invalid("only a raw file can be added to").help("use `create_always` or `create_once`");
            return Err(error.at(options.node.place_of("write")));
        }
        Ok(Self { format, from, path, columns, tags, enabled: enabled.unwrap_or(true), sort_by, mode })
    }

    /// The path of its target, if a file is there already.
    fn occupied(&self, folder: &Path) -> Option<std::path::PathBuf> {
        let Target::File(path) = self.target(folder) else { return None };
        path.is_file().then_some(path)
    }

    pub fn is_missing_raw_file(&self, folder: &Path) -> bool {
        self.format.is_raw_file() && !folder.join(&self.path).exists()
    }

    /// The file that it adds to. Fails if one is there that must not be.
    pub fn existing(&self, folder: &Path) -> Result<Option<Existing>> {
        match self.occupied(folder) {
            Some(path) if self.mode == WriteMode::CreateOnce => {
                Err(Error::failed(format!("{} exists already", path.display()))
                    .help("`write: create_once` never replaces a file; remove it, or choose another mode"))
            }
            // A file without a byte, as `touch` or `mktemp` leave it, has no columns to keep to.
            Some(path) if self.mode.adds() && path.metadata().is_ok_and(|file| file.len() > 0) => {
                Existing::open(&path, self.mode).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// What `explain` says.
    pub fn describe(&self, folder: &Path, writing: &Writing) -> String {
        let action = match writing.existing.as_ref().map(|_| self.mode) {
            Some(WriteMode::Append) => "append to",
            Some(_) => "rewrite",
            None => "write",
        };
        let keys = Some(&writing.keys).filter(|keys| self.format.is_raw_file() && !keys.is_empty());
        let keys = keys.map(|keys| format!(", with the sort keys {}", SortKey::list(keys)));
        format!("{action} {}{}", self.target(folder), keys.unwrap_or_default())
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

    pub fn start(
        &self,
        schema: &Schema,
        writing: &Writing,
        prepare: Prepare,
        output: Output,
        pool: &Pool,
    ) -> Result<Started> {
        let schema = writing.appended().map_or_else(|| self.stored_schema(schema), |file| file.schema().clone());
        self.format.start(Start { schema, output, prepare, pool, writing })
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
