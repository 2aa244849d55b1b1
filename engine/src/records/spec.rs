//! A layout as it is written in a job.

use std::num::NonZeroU64;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::Expr;
use rawflow_formats::dsv::Dialect;
use rawflow_formats::order::SortKey;
use rawflow_formats::records::{Align, FILE, Field, Fill, Layout, Record};
use rawflow_formats::text::{Pattern, parse_type};
use serde::Deserialize;

use crate::job::{Node, Options, Place, Value, take_record_dialect};
use crate::sql::parse_expression;
use crate::{Error, Result, names};

/// The columns that a reader adds to each table.
pub(crate) const LINES: [&str; 2] = ["_line", "_parent_line"];

const MOST_RECORDS: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Reading,
    Writing,
}

#[derive(Debug, Clone)]
pub(crate) enum Content {
    Constant,
    Column(String),
    /// A reader has no use for its SQL, and may lack its parameters.
    Value(Option<Box<Expr>>),
    Total(Box<Expr>),
}

#[derive(Debug)]
pub(crate) struct FieldSpec {
    pub content: Content,
    pub is_named: bool,
    pub place: Place,
}

#[derive(Debug)]
pub(crate) struct RecordSpec {
    pub table: Option<String>,
    pub key: Vec<SortKey>,
    pub parent: Vec<String>,
    pub drops_orphans: bool,
    pub fields: Vec<FieldSpec>,
    pub node: Node,
}

/// `records` has an entry for each of the layout's.
#[derive(Debug)]
pub(crate) struct Spec {
    pub layout: Arc<Layout>,
    pub records: Vec<RecordSpec>,
    /// The file that it is in, if that is not the job's.
    pub path: Option<std::path::PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FillOptions {
    multiple_of: NonZeroU64,
    text: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FileOptions {
    line_prefix: String,
    line_suffix: String,
    fill: Option<FillOptions>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Orphans {
    #[default]
    Fail,
    Drop,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RecordOptions {
    name: Option<String>,
    table: Option<String>,
    key: Vec<SortKey>,
    parent: Vec<String>,
    orphans: Orphans,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FieldOptions {
    column: Option<String>,
    text: Option<String>,
    name: Option<String>,
    r#type: Option<String>,
    format: Option<String>,
    implied_decimals: Option<u64>,
    width: Option<usize>,
    align: Option<Align>,
    pad: Option<String>,
}

struct Parser<'a, 'b> {
    options: &'a Options<'b>,
    purpose: Purpose,
    layout: Layout,
    records: Vec<RecordSpec>,
}

fn list<'a>(node: &'a Node, of: &str) -> Result<&'a [Node]> {
    match &node.value {
        Value::List(items) if !items.is_empty() => Ok(items),
        _ => Err(Error::invalid(format!("expected a list of {of}")).at(&node.place)),
    }
}

impl Parser<'_, '_> {
    fn content(&self, given: &FieldOptions, value: Option<&Node>, total: Option<&Node>) -> Result<Content> {
        let sql = |node: &Node| {
            parse_expression(node.text()?, self.options.params).map(Box::new).map_err(|error| error.at(&node.place))
        };
        Ok(match (&given.column, &given.text, value, total) {
            (Some(column), None, None, None) => Content::Column(column.clone()),
            (None, Some(_), None, None) => Content::Constant,
            (None, None, Some(value), None) => {
                Content::Value((self.purpose == Purpose::Writing).then(|| sql(value)).transpose()?)
            }
            (None, None, None, Some(total)) => Content::Total(sql(total)?),
            (None, None, None, None) if given.name.is_some() => Content::Column(given.name.clone().unwrap_or_default()),
            _ => return Err(Error::invalid("a field needs exactly one of `column`, `text`, `value` and `total`")),
        })
    }

    fn field(&self, node: &Node, number: usize) -> Result<(Field, FieldSpec)> {
        let (mut given, mut value, mut total) = (FieldOptions::default(), None, None);
        if let Value::Map(_) = node.value {
            let mut options = self.options.of(node);
            (given, value, total) = (options.take()?, options.node("value"), options.node("total"));
            options.finish()?;
        } else {
            given.column = Some(self.options.read(node)?);
        }
        let (content, at) =
            (self.content(&given, value, total)?, |key| move |error| Error::in_option(error).at(node.place_of(key)));
        let mut data_type = given.r#type.map(|name| parse_type(&name)).transpose().map_err(at("type"))?;
        let mut format = given.format.map(|text| Pattern::new(&text)).transpose().map_err(at("format"))?;
        if self.purpose == Purpose::Reading && given.implied_decimals.is_none() {
            let is_row_number = value.is_some_and(|sql| sql.text().is_ok_and(|sql| names::fold(sql) == "row_number()"));
            let is_zoned = self.layout.dialect.style.time_zone.is_some();
            // A month is no date.
            let partial = format.take_if(|format| data_type.is_none() && format.value_type(is_zoned).is_none());
            let whole = format.as_ref().and_then(|format| format.value_type(is_zoned));
            data_type =
                data_type.or(whole).or(partial.map(|_| DataType::Utf8)).or(is_row_number.then_some(DataType::Int64));
        }
        let pad = given.pad.map(|pad| match pad.as_bytes() {
            [byte @ b' '..=b'~'] => Ok(*byte),
            _ => Err(Error::invalid("`pad` is one ASCII character").at(node.place_of("pad"))),
        });
        let name = given.name.or(given.column);
        if let Some(own) =
            name.as_deref().map(names::fold).filter(|own| self.purpose == Purpose::Reading && LINES.contains(&&**own))
        {
            return Err(Error::invalid(format!("every table has a column {own} already"))
                .help("give this field another `name`"));
        }
        let spec = FieldSpec { content, is_named: name.is_some(), place: node.place.clone() };
        let field = Field {
            name: name.unwrap_or_else(|| format!("field_{number}")),
            constant: given.text,
            data_type,
            format,
            implied_decimals: given.implied_decimals.map(|scale| scale.try_into().unwrap_or(u8::MAX)),
            width: given.width,
            align: given.align,
            pad: pad.transpose()?,
        };
        Ok((field.checked(self.layout.is_fixed, self.layout.dialect.charset).map_err(Error::in_option)?, spec))
    }

    fn record(&mut self, node: &Node, parent: usize) -> Result<()> {
        let mut options = self.options.of(node);
        let given: RecordOptions = options.take()?;
        let (fields, children) = (options.require_node("fields"), options.node("children"));
        options.finish()?;
        let of_table = given.table.as_ref().and_then(|table| table.rsplit('.').next()).map(String::from);
        let needs_name = || Error::invalid("a record needs a `table`, or a `name` if it is written once");
        let name = given.name.or(of_table).ok_or_else(needs_name)?;
        let stray = ["key", "parent", "orphans", "children"].into_iter().find(|key| node.get(key).is_some());
        if let Some(key) = stray.filter(|_| given.table.is_none()) {
            return Err(Error::invalid(format!("only a `table` record takes `{key}`")).at(node.place_of(key)));
        }
        if let Some(key) = ["parent", "orphans"].into_iter().find(|key| parent == FILE && node.get(key).is_some()) {
            let error = Error::invalid(format!("{name} has no parent, and so takes no `{key}`"));
            return Err(error.help("put it among its parent's `children`").at(node.place_of(key)));
        }
        if self.layout.records[1..].iter().any(|other| names::fold(&other.name) == names::fold(&name)) {
            return Err(Error::invalid(format!("two records are called {name}")).help("give one another `name`"));
        }
        if self.records.len() > MOST_RECORDS {
            return Err(Error::invalid(format!("a layout can have at most {MOST_RECORDS} records")));
        }
        let field = |(node, number): (&Node, usize)| self.field(node, number).map_err(|error| error.at(&node.place));
        let fields = fields.map_or(Ok(&[][..]), |fields| list(fields, "fields"))?.iter().zip(1..).map(field);
        let (fields, specs) = fields.collect::<Result<(Vec<_>, Vec<_>)>>()?;
        let (number, is_once) = (self.records.len(), given.table.is_none());
        self.layout.records[parent].children.push(number);
        self.layout.records.push(Record { name, parent, children: Vec::new(), is_once, fields });
        self.records.push(RecordSpec {
            table: given.table,
            key: given.key,
            parent: given.parent,
            drops_orphans: given.orphans == Orphans::Drop,
            fields: specs,
            node: node.clone(),
        });
        children.map_or(Ok(()), |children| self.children(children, number))
    }

    fn children(&mut self, node: &Node, parent: usize) -> Result<()> {
        list(node, "records")?
            .iter()
            .try_for_each(|node| self.record(node, parent).map_err(|error| error.at(&node.place)))
    }
}

impl Spec {
    /// Takes `layout` and the options that shape its lines. `path` decides the usual delimiter.
    pub fn take(options: &mut Options, path: &str, purpose: Purpose, thousands: Option<char>) -> Result<Self> {
        let (dialect, is_fixed): (Dialect, _) = take_record_dialect(options, path, thousands)?;
        let FileOptions { line_prefix: prefix, line_suffix: suffix, fill } = options.take()?;
        let fill = fill.map(|FillOptions { multiple_of, text }| Fill { multiple_of, text });
        let rejects = purpose == Purpose::Reading && options.node.get("rejects").is_some();
        let layout = Layout { records: vec![Record::default()], dialect, is_fixed, prefix, suffix, fill, rejects };
        layout.check_marks().map_err(|error| Error::in_option(error).at(&options.node.place))?;
        let (path, listed) = match options.require_node("layout") {
            Some(node) if node.text().is_ok() => {
                let path = options.folder.join(options.read::<String>(node)?);
                (Some(path.clone()), Some(Node::load(&path).map_err(|error| error.at(&node.place))?))
            }
            node => (None, node.cloned()),
        };
        let (node, none) = (options.node.clone(), Vec::new);
        let file =
            RecordSpec { table: None, key: none(), parent: Vec::new(), drops_orphans: false, fields: Vec::new(), node };
        let mut parser = Parser { options, purpose, layout, records: vec![file] };
        listed.map_or(Ok(()), |listed| parser.children(&listed, FILE))?;
        Ok(Self { layout: Arc::new(parser.layout), records: parser.records, path })
    }

    pub fn name(&self, record: usize) -> &str {
        &self.layout.records[record].name
    }

    /// The records that have a line for each row of a table, each with that table.
    pub fn tables(&self) -> impl Iterator<Item = (usize, &String)> {
        self.records.iter().enumerate().filter_map(|(record, spec)| Some((record, spec.table.as_ref()?)))
    }

    pub fn is_total(&self, record: usize, field: usize) -> bool {
        matches!(self.records[record].fields.get(field), Some(FieldSpec { content: Content::Total(_), .. }))
    }

    pub fn has_totals(&self, record: usize) -> bool {
        (0..self.records[record].fields.len()).any(|field| self.is_total(record, field))
    }

    /// A record's columns in a forest are its fields, then this one, then its table's columns. It has the row's number
    /// within its parent when writing, and its line when reading.
    pub fn number_place(&self, record: usize) -> usize {
        self.records[record].fields.len()
    }
}
