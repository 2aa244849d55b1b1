use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::buffer::Buffer;
use arrow::ipc::reader::{FileReader, StreamReader};
use arrow::ipc::writer::IpcWriteOptions;
use proptest::prelude::*;
use rawflow_formats::raw::{Compression, Encoder, RawFile};

use crate::seeded;

pub fn batch(rows: Vec<(Option<i64>, Option<String>)>) -> RecordBatch {
    let (numbers, texts): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let columns: [(_, ArrayRef, _); 2] =
        [("n", Arc::new(Int64Array::from(numbers)), true), ("t", Arc::new(StringArray::from(texts)), true)];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

pub fn read(bytes: &[u8]) -> rawflow_formats::Result<Vec<RecordBatch>> {
    let file = RawFile::new(Buffer::from(bytes))?;
    let batch =
        |batch| file.read(batch, &Buffer::from(&bytes[file.place(batch)]), &[0, 1])?.slice(0..file.rows(batch)?);
    (0..file.batch_count()).map(batch).collect()
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn arrow_and_we_read_what_we_write(
        batches in prop::collection::vec(prop::collection::vec(any::<(Option<i64>, Option<String>)>(), 1..40).prop_map(batch), 0..4),
        compression in prop::sample::select(vec![Compression::None, Compression::Lz4, Compression::Zstd]),
        is_stream: bool,
    ) {
        let encoder = Encoder::new(batch(Vec::new()).schema(), compression).unwrap();
        let (mut framer, mut bytes) = encoder.start(is_stream).unwrap();
        for message in batches.iter().map(|batch| encoder.encode(batch).unwrap()) {
            framer.add(&message);
            message.0.iter().for_each(|piece| bytes.extend_from_slice(piece));
        }
        bytes.extend(framer.ending(None));

        let theirs: Result<Vec<_>, _> = match is_stream {
            true => StreamReader::try_new(&bytes[..], None).unwrap().collect(),
            false => FileReader::try_new(Cursor::new(&bytes), None).unwrap().collect(),
        };
        prop_assert_eq!(&theirs.unwrap(), &batches);
        prop_assert_eq!(read(&bytes).unwrap(), batches);
        prop_assert!(read(&bytes[..bytes.len() - 1]).is_err());
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn whatever_survives_damage_is_valid_by_arrow_too(place: prop::sample::Index, byte in prop_oneof![any::<u8>(), 0..24_u8]) {
        let rows = batch(["é", "東京", "", "x"].map(|text| (None, Some(text.to_owned()).filter(|text| text != "x"))).into());
        let mut writer = arrow::ipc::writer::FileWriter::try_new_with_options(Vec::new(), &rows.schema(), IpcWriteOptions::try_new(8, false, arrow::ipc::MetadataVersion::V5).unwrap()).unwrap();
        writer.write(&rows).unwrap();
        let mut bytes = writer.into_inner().unwrap();
        *place.get_mut(&mut bytes) = byte;
        for batch in std::panic::catch_unwind(|| read(&bytes)).into_iter().flatten().flatten() {
            prop_assert!(batch.columns().iter().all(|column| column.len() == batch.num_rows() && column.to_data().validate_full().is_ok()));
        }
    }
}
