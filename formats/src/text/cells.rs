use std::borrow::Cow;

/// The bytes from a value's start onwards, reaching past the end of a short one, so that loads and copies can have a
/// fixed size.
pub type Window = [u8; 64];

/// Where one column's values stand in a block of rows.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    /// A whole `Window` follows the start of every value.
    pub(crate) data: &'a [u8],
    /// The value of row `r` starts at `bounds[r * stride]` and ends one byte before the next bound.
    pub(crate) bounds: &'a [u32],
    pub(crate) stride: usize,
    pub(crate) rows: usize,
    /// A value that starts with this byte also ends with it, and has it doubled inside.
    pub(crate) quote: Option<u8>,
    /// Whether any value in the block has a doubled quote.
    pub(crate) has_escapes: bool,
    /// Whether a final carriage return belongs to the line end, not the value.
    pub(crate) drop_cr: bool,
    /// What an unquoted null looks like.
    pub(crate) null: &'a [u8],
}

impl<'a> Cells<'a> {
    /// The start and end of a value as it stands in the file.
    #[inline(always)]
    pub(crate) fn span(&self, row: usize) -> (usize, usize) {
        let bounds = &self.bounds[row * self.stride..][..2];
        (bounds[0] as usize, bounds[1] as usize - 1)
    }

    /// A span without line end or quotes, and whether it had quotes.
    #[inline(always)]
    pub(crate) fn unwrap(&self, (start, mut end): (usize, usize)) -> (usize, usize, bool) {
        if self.drop_cr {
            end -= usize::from(end > start && self.data[end - 1] == b'\r');
        }
        let quoted = Some(self.data[start]) == self.quote;
        (start + usize::from(quoted), end - usize::from(quoted), quoted)
    }

    #[inline(always)]
    pub(crate) fn window(&self, start: usize) -> &'a Window {
        self.data[start..start + size_of::<Window>()].try_into().expect("the range has a window's size")
    }

    #[inline(always)]
    pub(crate) fn spells_null(&self, start: usize, end: usize) -> bool {
        end - start == self.null.len() && (start == end || self.data[start..end] == *self.null)
    }

    /// The text of a value, or `None` for a null.
    pub(crate) fn value(&self, row: usize) -> Option<Cow<'a, [u8]>> {
        let (start, end, quoted) = self.unwrap(self.span(row));
        let text = &self.data[start..end];
        match self.quote {
            Some(quote) if quoted && self.has_escapes && text.contains(&quote) => {
                Some(text.split_inclusive(|&byte| byte == quote).step_by(2).flatten().copied().collect())
            }
            _ => (quoted || !self.spells_null(start, end)).then_some(Cow::Borrowed(text)),
        }
    }
}
