//! Wherever an append stops, the file has the old rows or the new.

use std::io::{self, Cursor};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::FileReader;
use proptest::prelude::*;
use rawflow_formats::order::SortKey;
use rawflow_formats::raw::{Compression, Disk, Encoder, Footer, Framer, LONGEST_HOP, RawFile, Sorting};
use rawflow_formats::raw::{append, undo_append};

use crate::raw::{batch, read};
use crate::seeded;

const SECTOR: usize = 512;

/// A file that remembers everything that a kill or a loss of power could have left of it.
struct Recorder {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    stops: Vec<Vec<u8>>,
}

fn overwritten(file: &[u8], bytes: &[u8], at: usize) -> Vec<u8> {
    let mut file = file.to_vec();
    file.resize(file.len().max(at + bytes.len()), 0);
    file[at..at + bytes.len()].copy_from_slice(bytes);
    file
}

impl Recorder {
    fn new(bytes: &[u8]) -> Self {
        Self { bytes: bytes.into(), synced: bytes.into(), stops: Vec::new() }
    }

    /// A change may reach the disk without those before it, back to the last sync.
    fn change(&mut self, change: impl Fn(&[u8]) -> Vec<u8>) {
        if self.synced != self.bytes {
            self.stops.push(change(&self.synced));
        }
        self.bytes = change(&self.bytes);
        self.stops.push(self.bytes.clone());
    }
}

impl Disk for Recorder {
    fn length(&mut self) -> io::Result<u64> {
        Ok(self.bytes.len() as u64)
    }

    fn read_at(&mut self, bytes: &mut [u8], at: u64) -> io::Result<()> {
        bytes.copy_from_slice(&self.bytes[at as usize..][..bytes.len()]);
        Ok(())
    }

    fn write_at(&mut self, bytes: &[u8], at: u64) -> io::Result<()> {
        let at = at as usize;
        for cut in (SECTOR - at % SECTOR..bytes.len()).step_by(SECTOR) {
            self.stops.push(overwritten(&self.bytes, &bytes[..cut], at));
            self.stops.push(overwritten(&self.bytes, &bytes[cut..], at + cut));
        }
        self.change(|file| overwritten(file, bytes, at));
        Ok(())
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.change(|file| file[..length as usize].into());
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.synced.clone_from(&self.bytes);
        Ok(())
    }
}

fn batches(sizes: &[usize], label: &str) -> Vec<RecordBatch> {
    let rows =
        |&size: &usize| (0..size).map(|n| (Some(n as i64), (n % 3 > 0).then(|| format!("{label} {n}")))).collect();
    sizes.iter().map(rows).map(batch).collect()
}

/// Each batch is a run.
fn sorting(all: &[RecordBatch]) -> Sorting {
    Sorting { keys: vec![SortKey::parse("n")], runs: all.iter().map(|batch| batch.num_rows() as u64).collect() }
}

fn encoder() -> Encoder {
    Encoder::new(batch(Vec::new()).schema(), Compression::None).unwrap()
}

/// The messages of the batches from `first` on, and the ending of a file that has all of them.
fn tail(mut framer: Framer, all: &[RecordBatch], first: usize) -> Vec<u8> {
    let (encoder, mut bytes) = (encoder(), Vec::new());
    for message in all[first..].iter().map(|batch| encoder.encode(batch).unwrap()) {
        framer.add(&message);
        message.0.iter().for_each(|piece| bytes.extend_from_slice(piece));
    }
    [bytes, framer.ending(Some(&sorting(all)))].concat()
}

fn fresh(all: &[RecordBatch]) -> Vec<u8> {
    let (framer, opening) = encoder().start(false).unwrap();
    [opening, tail(framer, all, 0)].concat()
}

fn footer(file: &[u8]) -> Footer {
    RawFile::new(Buffer::from(file)).unwrap().footer().unwrap().clone()
}

/// What we and arrow both find in a file, whose footer must speak of just those rows.
fn contents(file: &[u8]) -> Vec<RecordBatch> {
    let theirs = FileReader::try_new(Cursor::new(file), None).unwrap().collect::<Result<Vec<_>, _>>().unwrap();
    assert_eq!(read(file).unwrap(), theirs);
    assert_eq!(footer(file).sorting().unwrap(), Some(sorting(&theirs)));
    theirs
}

/// Returns the stops of a change that must go from `old` to `new` in one step, and end as a fresh file on the disk.
fn checked(disk: Recorder, old: &[RecordBatch], new: &[RecordBatch]) -> Vec<Vec<u8>> {
    assert!(disk.bytes == fresh(new), "the file is not what writing it anew would give");
    assert!(disk.synced == disk.bytes, "the last change was not synced");
    for stop in disk.stops.iter().map(|stop| contents(stop)).skip_while(|found| found == old) {
        assert_eq!(stop, new);
    }
    disk.stops
}

fn stops_of_append(file: &[u8], more: &[RecordBatch], longest_hop: u64) -> Vec<Vec<u8>> {
    let (old, footer, mut disk) = (contents(file), footer(file), Recorder::new(file));
    let new = [&old, more].concat();
    let tail = tail(Framer::after(footer.clone()), &new, old.len());
    append(&mut disk, &footer, &tail[..], tail.len() as u64, longest_hop).unwrap();
    checked(disk, &old, &new)
}

fn stops_of_undo(file: &[u8], original: &[u8]) -> Vec<Vec<u8>> {
    let mut disk = Recorder::new(file);
    undo_append(&mut disk, &footer(original)).unwrap();
    checked(disk, &contents(file), &contents(original))
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn any_stop_leaves_the_old_rows_or_the_new(
        old in prop::collection::vec(1..40_usize, 0..4),
        new in prop::collection::vec(1..120_usize, 0..3),
        longest_hop in prop_oneof![Just(LONGEST_HOP), 1..3000_u64],
    ) {
        let stops = stops_of_append(&fresh(&batches(&old, "old")), &batches(&new, "new"), longest_hop);
        prop_assert_eq!(contents(&stops[0]).len(), old.len());
    }
}

/// The stops of first appends, to an empty file and to one with rows, in one hop and in several. Each with that file.
fn first_stops() -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
    [(&[][..], LONGEST_HOP), (&[], 700), (&[5, 2], LONGEST_HOP), (&[5, 2], 700)].into_iter().flat_map(|(old, hop)| {
        let original = fresh(&batches(old, "old"));
        stops_of_append(&original, &batches(&[70], "new"), hop).into_iter().map(move |stop| (stop, original.clone()))
    })
}

#[test]
fn a_stopped_append_is_followed_by_another() {
    for (stop, _) in first_stops() {
        stops_of_append(&stop, &batches(&[1], "less"), LONGEST_HOP);
        stops_of_append(&stop, &batches(&[150], "more"), 1500);
    }
}

#[test]
fn a_stopped_append_is_undone_and_so_is_a_stopped_undo() {
    for (number, (stop, original)) in first_stops().enumerate() {
        let stops = stops_of_undo(&stop, &original);
        stops_of_undo(&stops[number % stops.len()], &original);
    }
}

#[test]
fn no_trailer_reaches_much_further_back_than_a_hop() {
    const HOP: usize = 2000;
    let stops = stops_of_append(&fresh(&batches(&[3], "old")), &batches(&[1000], "new"), HOP as u64);
    let reach = |file: &Vec<u8>| u32::from_le_bytes(*file[..file.len() - 6].last_chunk().unwrap()) as usize;
    assert!(stops[stops.len() - 1].len() > 5 * HOP);
    assert!(stops.iter().map(reach).all(|reach| reach < HOP + 2 * SECTOR));
}

#[test]
fn undoing_an_append_that_filled_the_disk_needs_no_more_room() {
    let original = fresh(&batches(&[3], "old"));
    let stops = stops_of_append(&original, &batches(&[200], "new"), LONGEST_HOP);
    let full = &stops[stops.len() - 2];
    assert!(footer(full).is_moved);
    assert!(stops_of_undo(full, &original).iter().all(|stop| stop.len() <= full.len()));
}
