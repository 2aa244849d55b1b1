//! What a sink writes one file to.

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Change, Stage};
use crate::platform::{self, Stamp};
use crate::{Error, ErrorKind, Result};

/// How much of a stream's output waits for guessed types to prove right. What is sent cannot be taken back.
const MOST_HELD: usize = 4 << 20;

/// Less than this waits too, so that a small result which fails is not half printed.
const LEAST_SENT: usize = 64 << 10;

const WRITEBACK_BYTES: u64 = 16 << 20;

pub(super) fn write_error(shown: &str, error: &io::Error) -> Error {
    Error::from_io(error).context(format!("cannot write {shown}"))
}

/// Stdout, a pipe or a device: something that cannot be replaced.
pub(super) struct Stream {
    shown: String,
    out: Box<dyn Write + Send>,
    held: Vec<u8>,
    is_tentative: bool,
}

impl Stream {
    pub fn new(shown: String, out: Box<dyn Write + Send>, is_tentative: bool) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { shown, out, held: Vec::new(), is_tentative }))
    }

    /// Sends what is held, and then `more`.
    fn send(&mut self, more: &[IoSlice]) -> Result<()> {
        let held = std::mem::take(&mut self.held);
        let mut pieces = [&held[..]].into_iter().chain(more.iter().map(|piece| &piece[..]));
        let sent = pieces.try_for_each(|piece| self.out.write_all(piece)).and_then(|()| self.out.flush());
        sent.map_err(|error| write_error(&self.shown, &error))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.send(&[])
    }

    fn write(&mut self, pieces: &[IoSlice], size: usize) -> Result<()> {
        if self.is_tentative && self.held.len() > MOST_HELD {
            return Err(Error::new(ErrorKind::WrongGuess, "too much output rests on guessed types"));
        }
        if !self.is_tentative && self.held.len() + size >= LEAST_SENT {
            return self.send(pieces);
        }
        pieces.iter().for_each(|piece| self.held.extend_from_slice(piece));
        Ok(())
    }
}

struct Staged {
    shown: String,
    file: File,
    /// How much the system has been asked to send to the disk.
    sent: u64,
    change: Option<(Arc<Stage>, Change)>,
}

enum Destination {
    Staged(Staged),
    Stream(Arc<Mutex<Stream>>),
}

pub(crate) struct Output {
    destination: Destination,
    length: u64,
}

impl Output {
    pub(super) fn staged(shown: String, file: File, change: Option<(Arc<Stage>, Change)>) -> Self {
        Self { destination: Destination::Staged(Staged { shown, file, sent: 0, change }), length: 0 }
    }

    pub(super) fn to_stream(stream: Arc<Mutex<Stream>>) -> Self {
        Self { destination: Destination::Stream(stream), length: 0 }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn write<'a>(&mut self, pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<()> {
        let mut pieces: Vec<_> = pieces.into_iter().filter(|piece| !piece.is_empty()).map(IoSlice::new).collect();
        let size: usize = pieces.iter().map(|piece| piece.len()).sum();
        self.length += size as u64;
        match &mut self.destination {
            Destination::Staged(Staged { shown, file, sent, .. }) => {
                platform::write_all(file, &mut pieces).map_err(|error| write_error(shown, &error))?;
                if self.length - *sent >= WRITEBACK_BYTES {
                    platform::start_writeback(file, std::mem::replace(sent, self.length)..self.length);
                }
                Ok(())
            }
            Destination::Stream(stream) => stream.lock().write(&pieces, size),
        }
    }

    /// Starts a file with the first bytes of another. Some file systems share them, and copy nothing.
    pub fn copy(&mut self, mut from: File, length: u64) -> Result<()> {
        let Destination::Staged(Staged { shown, file, .. }) = &mut self.destination else { return Ok(()) };
        let copied = io::copy(&mut Read::take(&mut from, length), file);
        let whole =
            copied.and_then(|copied| if copied == length { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) });
        self.length += length;
        whole.map_err(|error| write_error(shown, &error))
    }

    /// Hands the file to its stage.
    pub fn finish(self) -> Result<()> {
        if let Destination::Staged(Staged { shown, file, change: Some((stage, change)), .. }) = self.destination {
            let stamp = Stamp::of(&file.metadata().map_err(|error| write_error(&shown, &error))?);
            stage.changes.lock().push(Change { stamp, ..change });
        }
        Ok(())
    }
}
