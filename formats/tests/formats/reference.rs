//! Delimited text, a character at a time.

use rawflow_formats::dsv::{Dialect, Quoting};

pub type Row = Vec<Option<String>>;
type Rows = Vec<(Row, usize)>;

/// The whole rows at the start of comma-separated text, each with where it ends. `Err` has the rows before a fault.
pub fn parse(text: &str) -> Result<Rows, Rows> {
    let (mut rows, mut row, mut field) = (Vec::new(), Row::new(), String::new());
    let (mut inside, mut quoted) = (false, false);
    let mut characters = text.char_indices().peekable();
    while let Some((at, character)) = characters.next() {
        let next = characters.peek().map(|next| next.1);
        match character {
            '"' if inside && next == Some('"') => field.extend(characters.next().map(|next| next.1)),
            '"' if inside => inside = false,
            _ if inside => field.push(character),
            '\r' if next == Some('\n') || (quoted && next.is_none()) => {}
            ',' | '\n' => {
                row.push((quoted || !field.is_empty()).then(|| std::mem::take(&mut field)));
                quoted = false;
                if character == '\n' {
                    rows.push((std::mem::take(&mut row), at + 1));
                }
            }
            _ if quoted => return Err(rows),
            '"' if field.is_empty() => (inside, quoted) = (true, true),
            _ => field.push(character),
        }
    }
    Ok(rows)
}

/// Rows of values that are text or not, or `None` if one cannot be written.
pub fn write(rows: &[Row], is_text: &[bool], dialect: &Dialect) -> Option<String> {
    let (delimiter, end) =
        (dialect.delimiter.as_deref().unwrap_or(","), dialect.row_delimiter.as_deref().unwrap_or("\n"));
    let (quote, mut out) = (char::from(dialect.quote?).to_string(), String::new());
    for row in rows {
        for (index, value) in row.iter().enumerate() {
            let ending = if index + 1 == row.len() { end } else { delimiter };
            let Some(value) = value else {
                out += &(dialect.null_value.clone() + ending);
                continue;
            };
            let followed = value.clone() + ending;
            let has = |mark: &str| {
                (0..value.len())
                    .any(|at| followed.as_bytes()[at..].iter().zip(mark.bytes()).all(|(one, other)| *one == other))
            };
            let breaks = [delimiter, end, "\n", "\r"].into_iter().any(has) || *value == dialect.null_value;
            let quoted = match dialect.quoting {
                Quoting::Never if breaks || value.starts_with(&quote) => return None,
                Quoting::Never => false,
                Quoting::All => true,
                quoting => breaks || value.contains(&quote) || (quoting == Quoting::Strings && is_text[index]),
            };
            out += &if quoted {
                format!("{quote}{}{quote}{ending}", value.replace(&quote, &quote.repeat(2)))
            } else {
                followed
            };
        }
    }
    Some(out)
}
