//! Delimited files: each has its own layout, and all share their columns' types.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use parking_lot::Mutex;
use rawflow_formats::dsv::Dialect;
use rawflow_formats::dsv::read::{Decoder, LONGEST_ROW, Layout, ReadOptions};
use rawflow_formats::simd::Level;
use rawflow_formats::text::{ColumnSpec, Evidence, parse_type};
use serde::Deserialize;

use super::sample::gather;
use super::text::{Piece, Pieces, Text, too_long};
use super::{Alignment, Format, InputFile, InputPath, Opened, Opening, Request, Undeclared};
use crate::job::{Character, Options, Place, Value, take_dialect};
use crate::parallel::{Morsel, Morsels};
use crate::{Error, ErrorKind, Result, names, types};

#[derive(Debug)]
pub(super) struct Dsv {
    options: Arc<ReadOptions>,
    skip_footer: usize,
    /// Names, with or without a type.
    columns: Vec<(String, Option<DataType>, Place)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DsvOptions {
    skip_rows: usize,
    skip_footer: usize,
    comment: Option<String>,
    escape: Option<Character>,
    trim: bool,
    thousands: Option<char>,
    keep_empty_rows: bool,
}

pub(super) fn options(options: &mut Options, path: &str) -> Result<Dsv> {
    let given: DsvOptions = options.take()?;
    let columns = match options.node("columns").map(|node| (node, &node.value)) {
        None => Vec::new(),
        Some((_, Value::List(names))) => {
            names.iter().map(|name| Ok((name.text()?.into(), None, name.place.clone()))).collect::<Result<_>>()?
        }
        Some((node, Value::Argument(names))) => {
            names.split(',').map(|name| (name.trim().into(), None, node.place.clone())).collect()
        }
        Some((node, _)) => (node.entries()?.iter())
            .map(|entry| {
                let name = Some(entry.node.text()?).filter(|name| !name.is_empty());
                let data_type =
                    name.map(parse_type).transpose().map_err(|error| Error::in_option(error).at(&entry.node.place))?;
                Ok((entry.key.to_string(), data_type, entry.place.clone()))
            })
            .collect::<Result<_>>()?,
    };
    let options = ReadOptions {
        dialect: take_dialect(options, path, given.thousands)?,
        skip_rows: given.skip_rows,
        comment: given.comment.filter(|comment| !comment.is_empty()),
        escape: given.escape.and_then(|escape| escape.0),
        trim: given.trim,
        keep_empty_rows: given.keep_empty_rows,
    };
    Ok(Dsv { options: Arc::new(options), skip_footer: given.skip_footer, columns })
}

fn plain_reading(dialect: &Dialect) -> Dsv {
    let options = Arc::new(ReadOptions { dialect: dialect.clone(), ..ReadOptions::default() });
    Dsv { options, skip_footer: 0, columns: Vec::new() }
}

/// How a file divides into rows and columns, given what a dialect says.
pub(crate) fn layout_of(path: &InputPath, dialect: &Dialect) -> Result<Layout> {
    plain_reading(dialect).layout(path, None)
}

/// Fails at the first row that is broken, as the last one of a file that was cut off may be.
pub(crate) fn check_rows(path: &InputPath, dialect: &Dialect) -> Result<()> {
    let file = plain_reading(dialect).detect(path.clone())?;
    file.pieces()?.try_for_each(|piece| piece.with_rows(|chunk| file.decoder().observe(chunk, &mut [])).map(drop))
}

/// A file whose layout is known.
struct Delimited {
    path: InputPath,
    layout: Arc<Layout>,
    options: Arc<ReadOptions>,
    skip_footer: usize,
    observed_rows: AtomicU64,
    skipped_rows: AtomicU64,
}

impl Delimited {
    fn pieces(&self) -> Result<Pieces> {
        let row_delimiter = Some(&self.layout.syntax.row_delimiter[..]);
        Text::open(&self.path, self.options.dialect.charset, self.skip_footer, row_delimiter)?
            .pieces(&self.path, &self.layout)
    }

    fn decoder(&self) -> Decoder<'_> {
        Decoder { layout: &self.layout, options: &self.options, level: Level::best() }
    }

    /// Adds a piece's rows to the table's evidence, and returns their size. `columns` are the table's for the file's.
    fn observe(&self, piece: Piece, columns: &[usize], evidence: &Mutex<Vec<Option<Evidence>>>) -> Result<usize> {
        let open = |known: &[Option<Evidence>]| -> Vec<_> {
            let own = columns.iter().enumerate().filter_map(|(place, &column)| Some((place, known[column].clone()?)));
            own.filter(|(_, evidence)| !evidence.is_final()).collect()
        };
        let mut own = open(&evidence.lock());
        let (rows, size) = piece.with_rows(|chunk| Ok((self.decoder().observe(chunk, &mut own)?, chunk.length)))?;
        self.observed_rows.fetch_add(rows, Relaxed);
        let mut known = evidence.lock();
        own.iter().for_each(|(place, seen)| known[columns[*place]].iter_mut().for_each(|known| known.merge(seen)));
        Ok(size)
    }
}

impl Dsv {
    fn detect(&self, path: InputPath) -> Result<Delimited> {
        let mut layout = self.layout(&path, None)?;
        if self.skip_footer > 0 {
            layout = self.layout(&path, Some(&layout.syntax.row_delimiter))?;
        }
        if !self.options.dialect.header
            && !self.columns.is_empty()
            && !layout.names.is_empty()
            && !self.names_numbered_columns()
        {
            if self.columns.len() != layout.width {
                return Err(Error::failed(format!(
                    "the first row has {} fields, and `columns` names {}",
                    layout.width,
                    self.columns.len()
                ))
                .help("with `header: false`, `columns` lists every column in order")
                .at(format!("{}:{}", path.shown, layout.first_line)));
            }
            layout.names = self.columns.iter().map(|(name, ..)| name.clone()).collect();
        }
        Ok(Delimited {
            path,
            layout: Arc::new(layout),
            options: self.options.clone(),
            skip_footer: self.skip_footer,
            observed_rows: AtomicU64::new(0),
            skipped_rows: AtomicU64::new(0),
        })
    }

    /// Whether `columns` only gives types to some of `column_1`, `column_2` and so on.
    fn names_numbered_columns(&self) -> bool {
        self.columns
            .iter()
            .all(|(name, ..)| name.strip_prefix("column_").is_some_and(|number| number.parse::<usize>().is_ok()))
    }

    fn layout(&self, path: &InputPath, row_delimiter: Option<&[u8]>) -> Result<Layout> {
        let (mut text, mut start) =
            (Text::open(path, self.options.dialect.charset, self.skip_footer, row_delimiter)?, Vec::new());
        while start.len() <= LONGEST_ROW {
            let wanted = start.len().max(32 << 10);
            start.reserve(wanted);
            let read = text
                .stream
                .by_ref()
                .take(wanted as u64)
                .read_to_end(&mut start)
                .map_err(|error| path.read_error(&error))?;
            let layout = Layout::detect(&start, read < wanted, text.charset, &self.options);
            if let Some(layout) = layout.map_err(|error| Error::in_file(error, &path.shown))? {
                return Ok(layout);
            }
        }
        Err(too_long().at(&path.shown))
    }

    /// The declared type of each of the table's columns.
    fn declared(&self, names: &[String]) -> Result<Vec<Option<DataType>>> {
        let (mut declared, mut seen) = (vec![None; names.len()], std::collections::HashSet::new());
        for (name, data_type, place) in &self.columns {
            let column = names::find("column", names.iter().map(String::as_str), name);
            // The job may be right, and today's file wrong.
            let column = column.map_err(|error| Error { kind: ErrorKind::Failed, ..error.at(place) })?;
            if !seen.insert(column) {
                return Err(Error::invalid(format!("{name} is listed twice")).at(place));
            }
            declared[column] = data_type.clone();
        }
        Ok(declared)
    }
}

fn schema_of<'a>(specs: impl Iterator<Item = &'a Arc<ColumnSpec>>) -> SchemaRef {
    Arc::new(Schema::new(specs.map(|spec| Field::new(&spec.name, spec.data_type.clone(), true)).collect::<Vec<_>>()))
}

impl Format for Dsv {
    fn name(&self) -> &'static str {
        "dsv"
    }

    fn open(&self, paths: Vec<InputPath>, opening: &Opening) -> Result<Opened> {
        let (mut alignment, mut files, mut notices) = (Alignment::default(), Vec::new(), Vec::new());
        for file in opening.resources.pool.map(paths, |path| self.detect(path))? {
            let (shown, layout) = (&file.path.shown, &file.layout);
            if let Some(title) = &layout.title {
                notices.push(format!(
                    "{shown}: skipped the title {title} above the header; `skip_rows` says where a table starts"
                ));
            }
            if layout.is_spaced {
                notices.push(format!("{shown}: text keeps the space after each delimiter; `trim: true` removes it"));
            }
            if layout.names.is_empty() {
                notices.push(format!("{shown} is empty"));
            } else {
                let columns = alignment.add(&layout.names);
                files.push((file, columns));
            }
        }
        if files.is_empty() {
            alignment.add(&self.columns.iter().map(|(name, ..)| name).collect::<Vec<_>>());
        }
        let (style, declared) = (&self.options.dialect.style, self.declared(&alignment.names)?);
        let evidence =
            declared.iter().map(|declared| (*declared != Some(DataType::Utf8)).then(|| Evidence::new(style)));
        let evidence = Mutex::new(evidence.collect());
        let observe = |(file, columns): &(Delimited, Vec<usize>), piece| file.observe(piece, columns, &evidence);
        let complete = gather(&files, |(file, _)| file.pieces(), observe, opening)?;
        let evidence =
            evidence.into_inner().into_iter().map(|evidence| evidence.unwrap_or_else(|| Evidence::new(style)));
        let columns = alignment
            .names
            .into_iter()
            .zip(declared)
            .zip(evidence)
            .map(|((name, declared), evidence)| (name, declared, evidence));
        let specs = Vec::from_iter(ColumnSpec::for_table(columns.collect(), style, complete).into_iter().map(Arc::new));
        for (name, option) in specs.iter().filter_map(|spec| Some((&spec.name, spec.unsettled_by()?))) {
            notices.push(format!(
                "{}: {name} stays text, since its values can be read in two ways; set `{option}`",
                files[0].0.path.shown
            ));
        }
        let file = |(text, columns): (Delimited, Vec<usize>)| {
            let rows = complete.then(|| text.observed_rows.load(Relaxed));
            let columns = columns.into_iter().map(|column| specs[column].clone()).enumerate().collect();
            Arc::new(File::new(Arc::new(text), rows, columns)) as _
        };
        let (declared, is_guess) = (Some(schema_of(specs.iter())), specs.iter().any(|spec| spec.is_guess()));
        let undeclared = specs.iter().filter(|spec| !spec.declared);
        let undeclared = undeclared.map(|spec| Undeclared { name: spec.name.clone(), is_blank: spec.is_blank });
        Ok(Opened {
            files: files.into_iter().map(file).collect(),
            declared,
            is_described: !self.options.dialect.header && !self.columns.is_empty(),
            is_guess,
            is_sampled: !complete,
            undeclared: undeclared.collect(),
            notices,
        })
    }
}

struct File {
    text: Arc<Delimited>,
    rows: Option<u64>,
    /// Each with the place of its field in a row.
    columns: Vec<(usize, Arc<ColumnSpec>)>,
    schema: SchemaRef,
}

impl File {
    fn new(text: Arc<Delimited>, rows: Option<u64>, columns: Vec<(usize, Arc<ColumnSpec>)>) -> Self {
        Self { text, rows, schema: schema_of(columns.iter().map(|(_, spec)| spec)), columns }
    }
}

impl InputFile for File {
    fn path(&self) -> &InputPath {
        &self.text.path
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn rows(&self) -> Option<u64> {
        self.rows
    }

    fn splits(&self) -> bool {
        false
    }

    fn notice(&self) -> Option<String> {
        let rows = self.text.skipped_rows.load(Relaxed);
        (rows > 0).then(|| {
            format!("skipped {}; `keep_empty_rows: true` reads them as nulls", crate::log::counted(rows, "empty row"))
        })
    }

    fn facts(&self) -> Vec<(&'static str, serde_json::Value)> {
        let (layout, text) = (&self.text.layout, |bytes: &[u8]| String::from_utf8_lossy(bytes).into());
        vec![
            ("delimiter", text(&layout.syntax.delimiter)),
            ("row_delimiter", text(&layout.syntax.row_delimiter)),
            ("quote", layout.syntax.quote.map(|quote| char::from(quote).to_string()).into()),
            ("header", self.text.options.dialect.header.into()),
            ("charset", layout.charset.name().to_lowercase().into()),
            ("first_data_line", layout.first_line.into()),
        ]
    }

    fn with_copy(&self, column: usize, data_type: &DataType) -> Option<Arc<dyn InputFile>> {
        let (place, spec) = &self.columns[column];
        let columns = self.columns.iter().cloned().chain([(*place, Arc::new(spec.adopting(data_type)))]).collect();
        Some(Arc::new(Self::new(self.text.clone(), self.rows, columns)))
    }

    fn morsels(self: Arc<Self>, request: Request) -> Result<Morsels> {
        let (pieces, schema) = (self.text.pieces()?, Arc::new(self.schema.project(&request.columns)?));
        let scan = Arc::new((self, request.columns, schema, AtomicU64::new(0)));
        Ok(Box::new(pieces.map(move |piece| -> Morsel {
            let scan = scan.clone();
            Box::new(move || {
                let (file, places, schema, skipped) = &*scan;
                let wanted: Vec<_> =
                    places.iter().map(|&place| (file.columns[place].0, &*file.columns[place].1)).collect();
                let decoded = piece.with_rows(|chunk| file.text.decoder().decode(chunk, &wanted))?;
                // A file that is scanned twice has not had its empty rows skipped twice.
                file.text
                    .skipped_rows
                    .fetch_max(skipped.fetch_add(decoded.skipped_rows, Relaxed) + decoded.skipped_rows, Relaxed);
                types::batch(schema, decoded.columns, decoded.rows)
            })
        })))
    }
}
