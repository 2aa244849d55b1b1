//! Shows a text source's rows to whatever chooses its types.

use parking_lot::Mutex;

use super::Opening;
use super::text::{Piece, Pieces};
use crate::{Error, Result};

/// Types are guessed from at least this many bytes of rows.
const SAMPLE_BYTES: usize = 512 << 10;

/// Looks at the first rows, or at all of them, and returns whether it saw all. `observe` returns the size of its rows.
pub(super) fn gather<F: Sync>(
    files: &[F],
    pieces: impl Fn(&F) -> Result<Pieces> + Send,
    observe: impl Fn(&F, Piece) -> Result<usize> + Sync,
    opening: &Opening,
) -> Result<bool> {
    let mut pieces = files.iter().flat_map(move |file| -> Box<dyn Iterator<Item = Result<(_, Piece)>> + Send> {
        match pieces(file) {
            Ok(pieces) => Box::new(pieces.map(move |piece| Ok((file, piece)))),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    });
    let observe = |next: Result<(&F, Piece)>| next.and_then(|(file, piece)| observe(file, piece));
    if !opening.see_all {
        let mut seen = 0;
        while seen < SAMPLE_BYTES {
            let Some(next) = pieces.next() else { return Ok(true) };
            seen += observe(next)?;
        }
        return Ok(false);
    }
    let (pieces, first_error) = (Mutex::new(pieces.enumerate()), Mutex::new(None::<(usize, Error)>));
    opening.resources.pool.map(vec![(); opening.resources.pool.threads()], |()| {
        while first_error.lock().is_none() {
            let Some((number, next)) = pieces.lock().next() else { break };
            if let Err(error) = observe(next) {
                let mut first = first_error.lock();
                *first = first.take().filter(|(earlier, _)| *earlier < number).or(Some((number, error)));
            }
        }
        Ok(())
    })?;
    first_error.into_inner().map_or(Ok(true), |(_, error)| Err(error))
}
