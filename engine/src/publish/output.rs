//! What a sink writes to until its run is published.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Target;
use crate::{Error, ErrorKind, Result, platform};

/// How much of a stream's output waits for guessed types to prove right. What is sent cannot be taken back.
const MOST_HELD: usize = 4 << 20;

/// Less than this waits too, so that a small result which fails is not half printed.
const LEAST_SENT: usize = 64 << 10;

const WRITEBACK_BYTES: u64 = 16 << 20;

pub(super) fn write_error(target: &Target, error: &io::Error) -> Error {
    Error::from_io(error).context(format!("cannot write {target}"))
}

/// Stdout, a pipe or a device: something that cannot be replaced.
pub(super) struct Stream {
    pub target: Target,
    out: Box<dyn Write + Send>,
    held: Vec<u8>,
    is_tentative: bool,
}

impl Stream {
    pub fn new(target: Target, out: Box<dyn Write + Send>, is_tentative: bool) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { target, out, held: Vec::new(), is_tentative }))
    }

    /// Sends what is held, and then `more`.
    pub fn send(&mut self, more: &[IoSlice]) -> io::Result<()> {
        self.out.write_all(&self.held)?;
        self.held.clear();
        more.iter().try_for_each(|piece| self.out.write_all(piece))?;
        self.out.flush()
    }
}

/// What a sink writes to.
pub(crate) struct Output {
    pub(super) target: Target,
    pub(super) destination: Destination,
}

pub(super) enum Destination {
    Aside {
        file: File,
        length: u64,
        sent: u64,
    },
    /// What is to be copied to the end of the target, and need not reach the disk before.
    Tail(File),
    Stream(Arc<Mutex<Stream>>),
}

impl Output {
    pub fn write<'a>(&mut self, pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<()> {
        let mut pieces: Vec<_> = pieces.into_iter().filter(|piece| !piece.is_empty()).map(IoSlice::new).collect();
        let size: usize = pieces.iter().map(|piece| piece.len()).sum();
        let written = match &mut self.destination {
            Destination::Aside { file, length, sent } => {
                *length += size as u64;
                platform::write_all(file, &mut pieces).map(|()| {
                    if *length - *sent >= WRITEBACK_BYTES {
                        platform::start_writeback(file, std::mem::replace(sent, *length)..*length);
                    }
                })
            }
            Destination::Tail(file) => platform::write_all(file, &mut pieces),
            Destination::Stream(stream) => {
                let mut stream = stream.lock();
                if stream.is_tentative && stream.held.len() > MOST_HELD {
                    return Err(Error::new(ErrorKind::WrongGuess, "too much output rests on guessed types"));
                }
                if stream.is_tentative || stream.held.len() + size < LEAST_SENT {
                    pieces.iter().for_each(|piece| stream.held.extend_from_slice(piece));
                    Ok(())
                } else {
                    stream.send(&pieces)
                }
            }
        };
        written.map_err(|error| write_error(&self.target, &error))
    }

    /// Returns once the bytes are on the disk.
    pub fn finish(self) -> Result<()> {
        match self.destination {
            Destination::Aside { file, .. } => file.sync_all(),
            Destination::Tail(_) | Destination::Stream(_) => Ok(()),
        }
        .map_err(|error| write_error(&self.target, &error))
    }
}
