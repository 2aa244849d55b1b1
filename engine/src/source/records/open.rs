//! Finds out how a source's files divide into lines, and the types of all their fields.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use arrow::datatypes::{DataType, Schema};
use parking_lot::Mutex;
use rawflow_formats::records::{Align, Field, Layout, Line, Nesting, Reader, Wanted};
use rawflow_formats::simd::Level;
use rawflow_formats::text::{ColumnSpec, Evidence, Style};

use super::Records;
use crate::records::{Scope, Slot, Totals};
use crate::source::sample::gather;
use crate::source::text::{Piece, Pieces};
use crate::source::{InputPath, Opening, Text};
use crate::sql::Session;
use crate::{Error, Result};

/// What the delimiter and the line end are found from.
const START_BYTES: u64 = 256 << 10;

pub(super) struct Lined {
    pub path: InputPath,
    pub reader: Reader,
    /// How many lines of each record choosing the types has seen.
    pub observed: Mutex<Vec<u64>>,
    is_being_proven: AtomicBool,
    pub is_proven: AtomicBool,
    pub blank_lines: AtomicU64,
}

impl Lined {
    fn new(path: InputPath, layout: &Arc<Layout>, skip_rows: usize) -> Result<Self> {
        let mut start = Vec::new();
        let text = Text::open(&path, layout.dialect.charset, 0, None)?;
        text.stream.take(START_BYTES).read_to_end(&mut start).map_err(|error| path.read_error(&error))?;
        let reader = Reader::detect(layout, &start, text.charset, skip_rows, Level::best());
        let (reader, observed) =
            (reader.map_err(|error| Error::in_file(error, &path.shown))?, vec![0; layout.records.len()]);
        Ok(Self {
            path,
            reader,
            observed: observed.into(),
            is_being_proven: false.into(),
            is_proven: false.into(),
            blank_lines: 0.into(),
        })
    }

    pub fn pieces(&self) -> Result<Pieces> {
        Text::open(&self.path, self.reader.table.charset, 0, None)?.pieces(&self.path, &self.reader.table)
    }

    /// Whether it falls to the scan that asks to check the totals.
    pub fn claim_proof(&self) -> bool {
        !self.is_being_proven.swap(true, Relaxed)
    }

    pub fn is_proven(&self) -> bool {
        self.is_proven.load(Relaxed)
    }

    fn observe(&self, piece: Piece, evidence: &Mutex<Vec<(Wanted, Option<Evidence>)>>) -> Result<usize> {
        let open = |(wanted, evidence): &(Wanted, Option<Evidence>)| {
            Some((*wanted, evidence.clone().filter(|it| !it.is_final())?))
        };
        let mut own = Vec::from_iter(evidence.lock().iter().filter_map(open));
        let (lines, size) = piece.with_rows(|chunk| Ok((self.reader.observe(chunk, &mut own)?, chunk.length)))?;
        let (mut observed, mut own) = (self.observed.lock(), own.iter().peekable());
        lines.iter().for_each(|line| observed.get_mut(line.record as usize).into_iter().for_each(|count| *count += 1));
        for (wanted, known) in evidence.lock().iter_mut() {
            own.next_if(|(seen, _)| seen == wanted)
                .zip(known.as_mut())
                .into_iter()
                .for_each(|((_, seen), known)| known.merge(seen));
        }
        Ok(size)
    }
}

/// Whether a file has any, after checking that it is a whole file of the layout, as far as that can be read.
pub(crate) fn has_records(path: &InputPath, layout: &Arc<Layout>) -> Result<bool> {
    let Ok(own) = Reader::of_own_text(layout, Level::best()) else { return Ok(true) };
    let (file, mut nesting, mut has_any) = (Lined::new(path.clone(), own.layout(), 0)?, Nesting::new(layout), false);
    for piece in file.pieces()? {
        piece.with_rows(|chunk| {
            let lines = file.reader.observe(chunk, &mut [])?;
            has_any |= lines.iter().any(|line| line.record != Line::BLANK);
            nesting.place(&lines, chunk.first_line).map(drop)
        })?;
    }
    if has_any {
        nesting.finish().map(|()| true).map_err(|error| Error::in_file(error, &path.shown))
    } else {
        Ok(false)
    }
}

/// What the tables of one source share.
pub(super) struct Shared {
    pub files: Vec<Lined>,
    /// Every field of every record.
    pub fields: Vec<(Wanted, Arc<ColumnSpec>)>,
    pub totals: Arc<Totals>,
    pub rejects: Option<Arc<crate::rejects::Rejects>>,
    /// The fields that it takes to check the totals.
    pub checked: Vec<(Wanted, Arc<ColumnSpec>)>,
    /// Whether every line has had its say in the types.
    pub is_complete: bool,
    saw_all: bool,
    /// For the first files, how many lines all before each have.
    lines_before: Mutex<Vec<u64>>,
}

/// The type that the layout gives a field's column.
fn declared(field: &Field) -> Option<DataType> {
    match (&field.constant, &field.data_type, field.implied_decimals, field.width) {
        (Some(_), None, ..) => Some(DataType::Utf8),
        (_, None, Some(scale), Some(width)) => {
            Some(DataType::Decimal128(width.clamp(scale.into(), 38) as u8, scale as i8))
        }
        _ => field.value_type(),
    }
}

impl Shared {
    pub fn is_of(&self, paths: &[InputPath], opening: &Opening) -> bool {
        let is_same =
            |(file, path): (&Lined, &InputPath)| file.path.shown == path.shown && file.path.version() == path.version();
        self.saw_all == opening.see_all && self.files.len() == paths.len() && self.files.iter().zip(paths).all(is_same)
    }

    pub fn open(records: &Records, paths: Vec<InputPath>, opening: &Opening) -> Result<Self> {
        let (spec, session) = (&records.spec, Session::new(opening.resources)?);
        let files = opening.resources.pool.map(paths, |path| Lined::new(path, &spec.layout, records.skip_rows))?;
        let mut scope = Scope::new(spec, &session, vec![Schema::empty(); spec.records.len()]);
        let (summed, usual, mut evidence) = (scope.summed(), &spec.layout.dialect.style, Vec::new());
        for (record, own) in spec.layout.records.iter().enumerate() {
            for (place, field) in own.fields.iter().enumerate() {
                let is_summed = summed.contains(&Slot { record, place });
                let is_number = declared(field)
                    .map_or(is_summed || (field.pad == Some(b'0') && field.align != Some(Align::Left)), |known| {
                        known.is_numeric()
                    });
                let is_open = declared(field) != Some(DataType::Utf8) && !spec.is_total(record, place);
                evidence.push((
                    Wanted { record, field: place, is_number },
                    is_open.then(|| Evidence::new(&field.style(usual))),
                ));
            }
        }
        let evidence = Mutex::new(evidence);
        let look = |opening: &Opening| {
            files.iter().for_each(|file| file.observed.lock().fill(0));
            gather(&files, Lined::pieces, |file, piece| file.observe(piece, &evidence), opening)
        };
        let mut is_complete = look(opening)?;
        let is_unseen = |(wanted, evidence): &(Wanted, Option<Evidence>)| {
            let (slot, field) = (
                Slot { record: wanted.record, place: wanted.field },
                &spec.layout.records[wanted.record].fields[wanted.field],
            );
            summed.contains(&slot) && declared(field).is_none() && evidence.as_ref().is_some_and(Evidence::is_blank)
        };
        // No total can be planned on a guess of text.
        if !is_complete && evidence.lock().iter().any(is_unseen) {
            is_complete = look(&Opening { see_all: true, ..*opening })?;
        }
        let has_comma = evidence.lock().iter().flat_map(|(_, evidence)| evidence).any(Evidence::has_decimal_comma);
        let of_totals = &Style { decimal_point: usual.decimal_point.or(has_comma.then_some(b',')), ..usual.clone() };

        let column = |wanted: Wanted, known: Option<DataType>, evidence: Option<Evidence>| {
            let field = &spec.layout.records[wanted.record].fields[wanted.field];
            let usual = if spec.is_total(wanted.record, wanted.field) { of_totals } else { usual };
            let (style, is_settled) = (field.style(usual), is_complete || evidence.is_none());
            let column = (field.name.clone(), known, evidence.unwrap_or_else(|| Evidence::new(&style)));
            ColumnSpec::for_table(vec![column], &style, is_settled).remove(0)
        };
        let mut fields = Vec::new();
        for (wanted, evidence) in evidence.into_inner() {
            let slot @ Slot { record, place } = Slot { record: wanted.record, place: wanted.field };
            let mut own = column(wanted, declared(&spec.layout.records[record].fields[place]), evidence.clone());
            if summed.contains(&slot)
                && !own.declared
                && !own.is_blank
                && !matches!(own.data_type, DataType::Int64 | DataType::Decimal128(..))
            {
                // The scan then names the line whose value is no number.
                own = column(wanted, Some(DataType::Decimal128(28, 9)), evidence);
            }
            let is_blank = own.is_blank && !own.declared;
            let known = if is_blank { DataType::Null } else { own.data_type.clone() };
            scope.field_types[record][place] = (!spec.is_total(record, place)).then_some(known);
            fields.push((wanted, own));
        }
        let totals =
            Totals::new(spec, &mut scope, declared).map(Arc::new).map_err(|error| match error.depends_on_types {
                true => error.help("a field without a `type` has the one that its values suggest"),
                false => error,
            })?;
        for (wanted, own) in fields.iter_mut().filter(|(wanted, _)| spec.is_total(wanted.record, wanted.field)) {
            let known =
                scope.type_of(Slot { record: wanted.record, place: wanted.field }).filter(|known| !known.is_null());
            wanted.is_number = known.as_ref().is_some_and(DataType::is_numeric);
            *own = column(*wanted, Some(known.unwrap_or(DataType::Utf8)), None);
        }
        let fields = Vec::from_iter(fields.into_iter().map(|(wanted, own)| (wanted, Arc::new(own))));
        let is_checked =
            |(wanted, _): &&(Wanted, _)| scope.used.contains(&Slot { record: wanted.record, place: wanted.field });
        let (checked, lines_before) = (fields.iter().filter(is_checked).cloned().collect(), vec![0].into());
        let rejects = records.rejecting.as_ref().map(|rejecting| rejecting.start());
        Ok(Self { files, fields, totals, rejects, checked, is_complete, saw_all: opening.see_all, lines_before })
    }

    /// Counts the lines of the files before this one, unless that has been done.
    pub fn lines_before(&self, file: usize) -> Result<u64> {
        let mut known = self.lines_before.lock();
        while known.len() <= file {
            let (mut lines, before) = (0, known[known.len() - 1]);
            for piece in self.files[known.len() - 1].pieces()? {
                lines = piece.with_rows(|chunk| Ok(chunk.first_line - 1 + chunk.lines))?;
            }
            known.push(before + lines);
        }
        Ok(known[file])
    }
}
