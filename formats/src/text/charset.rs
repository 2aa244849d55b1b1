//! Character sets, exact in both directions.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Charset {
    encoding: &'static Encoding,
    /// Bytes from 0x80 up to this one are not written: encoding_rs takes ASCII and some ISO 8859 sets for their
    /// Windows supersets, and whoever asked for the smaller set cannot read the rest.
    foreign_up_to: u8,
}

impl Default for Charset {
    fn default() -> Self {
        Self { encoding: UTF_8, foreign_up_to: 0 }
    }
}

impl Charset {
    pub fn new(label: &str) -> Result<Self> {
        let lower = label.to_ascii_lowercase().replace("latin-", "latin");
        let encoding = Encoding::for_label_no_replacement(lower.as_bytes()).ok_or_else(|| {
            Error::new(format!("{label:?} is not a known charset"))
                .help("common ones are utf-8, utf-16le, windows-1252, iso-8859-1 and shift_jis")
        })?;
        let foreign_up_to = match () {
            () if lower.contains("ascii") => 0xff,
            () if encoding.is_single_byte() && (lower.contains("8859") || lower.starts_with('l')) => 0x9f,
            () => 0,
        };
        Ok(Self { encoding, foreign_up_to })
    }

    /// The charset that a byte order mark announces, and the mark's length.
    pub fn from_bom(start: &[u8]) -> Option<(Self, usize)> {
        Encoding::for_bom(start).map(|(encoding, length)| (Self { encoding, foreign_up_to: 0 }, length))
    }

    pub fn name(self) -> &'static str {
        match self.foreign_up_to {
            0xff => "ASCII",
            0x9f if self.encoding == encoding_rs::WINDOWS_1252 => "ISO-8859-1",
            _ => self.encoding.name(),
        }
    }

    pub fn is_utf8(self) -> bool {
        self.encoding == UTF_8
    }

    pub fn is_utf16(self) -> bool {
        self.encoding == UTF_16LE || self.encoding == UTF_16BE
    }

    /// The bytes that UTF-8 text takes in this charset, which is not UTF-16.
    #[inline]
    pub(crate) fn width(self, text: &[u8]) -> usize {
        if self.is_utf8() || text.is_ascii() {
            return text.len();
        }
        // A character that the charset lacks is refused when it is written.
        let text = String::from_utf8_lossy(text);
        self.encode_exactly(&text).map_or_else(|| text.chars().count(), |bytes| bytes.len())
    }

    /// Converts text, or gives the first character that would not come back as itself.
    pub fn encode(self, text: &str) -> Result<Vec<u8>, char> {
        if self.is_utf16() {
            let mut units = vec![0; text.len()];
            let length = encoding_rs::mem::convert_str_to_utf16(text, &mut units);
            let is_little = self.encoding == UTF_16LE;
            let pairs =
                units[..length].iter().map(|unit| if is_little { unit.to_le_bytes() } else { unit.to_be_bytes() });
            return Ok(pairs.collect::<Vec<_>>().into_flattened());
        }
        self.encode_exactly(text).ok_or_else(|| {
            let lacking = |character: &char| self.encode_exactly(character.encode_utf8(&mut [0; 4])).is_none();
            text.chars().find(lacking).unwrap_or(char::REPLACEMENT_CHARACTER)
        })
    }

    fn encode_exactly(self, text: &str) -> Option<Vec<u8>> {
        let (bytes, _, lacking) = self.encoding.encode(text);
        let foreign = self.foreign_up_to > 0 && bytes.iter().any(|byte| (0x80..=self.foreign_up_to).contains(byte));
        // Some multi-byte sets write a look-alike, such as a backslash for the yen sign.
        let returns = self.encoding.is_single_byte() || self.encoding.decode_without_bom_handling(&bytes).0 == text;
        (!lacking && !foreign && returns).then(|| bytes.into_owned())
    }

    /// Reads as UTF-8. A malformed sequence becomes the byte 0xFF, which the parser then refuses with its line.
    pub fn decode<R: Read>(self, input: R) -> impl Read + use<R> {
        BufReader::with_capacity(
            1 << 16,
            Decoding { input: BufReader::new(input), decoder: Some(self.encoding.new_decoder_without_bom_handling()) },
        )
    }
}

/// Needs room for a character and a marker in each call, which the `BufReader` around it gives.
struct Decoding<R> {
    input: BufReader<R>,
    decoder: Option<Decoder>,
}

impl<R: Read> Read for Decoding<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let input = self.input.fill_buf()?;
            let (last, room) = (input.is_empty(), out.len() - 1);
            let (result, read, mut written) = decoder.decode_to_utf8_without_replacement(input, &mut out[..room], last);
            self.input.consume(read);
            match result {
                DecoderResult::Malformed(..) => {
                    out[written] = 0xff;
                    written += 1;
                }
                DecoderResult::InputEmpty if last => self.decoder = None,
                _ => {}
            }
            if written > 0 {
                return Ok(written);
            }
        }
        Ok(0)
    }
}
