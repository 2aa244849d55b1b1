//! Raw files and streams: whatever comes back from damaged bytes is valid.

#![no_main]

use std::panic::{self, AssertUnwindSafe};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use rawflow_formats::raw::RawFile;

libfuzzer_sys::fuzz_target!(init: let_arrow_unwind(), |input: &[u8]| check(input).unwrap_or_default());

/// arrow panics on some kinds of damage, which the engine reports as an error. A panic of rawflow's own is a finding.
fn let_arrow_unwind() {
    let abort = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let is_ours = |file: &str| file.contains("formats/src") || file.starts_with("src");
        if panic.location().is_some_and(|place| is_ours(place.file())) {
            abort(panic);
        }
    }));
}

fn guarded<T>(work: impl FnOnce() -> rawflow_formats::Result<T>) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).ok()?.ok()
}

fn validate(batch: &RecordBatch) {
    for column in batch.columns() {
        assert_eq!(column.len(), batch.num_rows());
        column.to_data().validate_full().unwrap();
    }
}

fn check(input: &[u8]) -> Option<()> {
    let file = guarded(|| RawFile::new(Buffer::from(input)))?;
    if let Some(footer) = file.footer() {
        _ = footer.sorting();
        assert!(footer.clone().back_to(&footer.mark()).is_some());
        guarded(|| Ok(file.can_be_appended_to().then(|| footer.file_length())));
    }
    let all = Vec::from_iter(0..file.schema().fields().len());
    for batch in 0..file.batch_count().min(8) {
        let (bytes, Ok(rows)) = (Buffer::from(&input[file.place(batch)]), file.rows(batch)) else { continue };
        _ = file.compression(batch);
        // Flat columns are validated in another way when they are read without the rest.
        for columns in all.chunks(1).chain([&all[..], &[]]) {
            let Some(read) = guarded(|| file.read(batch, &bytes, columns)) else { continue };
            assert_eq!(read.rows(), rows);
            [0..rows, rows / 2..rows]
                .into_iter()
                .filter_map(|rows| read.slice(rows).ok())
                .for_each(|slice| validate(&slice));
        }
    }
    Some(())
}
