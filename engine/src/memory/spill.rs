//! Temporary files that have no name, so that the system removes them however the process ends.

use std::fs::File;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;

use arrow::buffer::Buffer;
use bytes::Bytes;
use datafusion::error::Result as DfResult;
use datafusion::execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use futures::{Stream, stream};
use parking_lot::Mutex;

use crate::{Error, Result, platform};

/// How much of its file a DataFusion operator is given at a time.
const READ_BYTES: u64 = 128 << 10;

#[derive(Clone)]
pub(crate) struct Spill(Arc<(File, Mutex<u64>)>);

pub(crate) fn failure(error: io::Error) -> Error {
    Error::failed(format!("cannot spill to {}: {error}", std::env::temp_dir().display()))
        .help("set TMPDIR to a folder with more room, or raise --memory")
}

impl Spill {
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::new((tempfile::tempfile().map_err(failure)?, Mutex::new(0)))))
    }

    fn length(&self) -> u64 {
        *self.0.1.lock()
    }

    /// Adds bytes at the end, and returns their place.
    pub fn write<'a>(&self, pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Range<u64>> {
        let mut pieces: Vec<_> = pieces.into_iter().filter(|piece| !piece.is_empty()).map(IoSlice::new).collect();
        let (mut file, mut length) = (&self.0.0, self.0.1.lock());
        let place = *length..*length + pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
        io::Seek::seek(&mut file, io::SeekFrom::Start(place.start)).map_err(failure)?;
        platform::write_all(file, &mut pieces).map_err(failure)?;
        *length = place.end;
        Ok(place)
    }

    /// The bytes are aligned for any column.
    pub fn read(&self, place: Range<u64>) -> Result<Buffer> {
        let length = (place.end - place.start) as usize;
        let mut bytes = arrow::buffer::MutableBuffer::from_len_zeroed(length);
        // On Windows a read moves the position that a write relies on.
        let _alone = cfg!(windows).then(|| self.0.1.lock());
        platform::read_exact_at(&self.0.0, &mut bytes, place.start).map_err(failure)?;
        Ok(bytes.into())
    }
}

/// Gives such files to DataFusion.
pub(super) struct Spills;

impl TempFileFactory for Spills {
    fn create_temp_file(&self, _: &str) -> DfResult<Arc<dyn SpillFile>> {
        Ok(Arc::new(Spill::new()?))
    }
}

impl SpillFile for Spill {
    fn size(&self) -> Option<u64> {
        Some(self.length())
    }

    fn read_stream(&self) -> DfResult<Pin<Box<dyn Stream<Item = DfResult<Bytes>> + Send>>> {
        let (spill, mut at) = (self.clone(), 0);
        // The file may still be growing.
        Ok(Box::pin(stream::iter(std::iter::from_fn(move || {
            let place = at..spill.length().min(at + READ_BYTES);
            at = place.end;
            (!place.is_empty()).then(|| Ok(Bytes::copy_from_slice(&spill.read(place)?)))
        }))))
    }

    fn open_writer(&self) -> DfResult<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl io::Write for Spill {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Spill::write(self, [bytes]).map(|_| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for Spill {
    fn finish(&mut self) -> DfResult<()> {
        Ok(())
    }
}
