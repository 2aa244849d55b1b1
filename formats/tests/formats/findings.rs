//! Inputs that break what the targets in `fuzz/` assert, unless the readers take care.

use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::Int32Type;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use rawflow_formats::dsv::read::{Chunk, PADDING};
use rawflow_formats::raw::RawFile;
use rawflow_formats::records::{Field, Layout, Line, Reader, Record};
use rawflow_formats::simd::Level;
use rawflow_formats::text::Charset;

#[test]
fn a_dictionary_that_states_an_impossible_length_is_refused() {
    let value = "a".repeat(1234);
    let column: ArrayRef = Arc::new(DictionaryArray::<Int32Type>::from_iter([value.as_str()]));
    let batch = RecordBatch::try_from_iter([("d", column)]).unwrap();
    let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::ZSTD)).unwrap();
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
    writer.write(&batch).unwrap();
    let mut bytes = writer.into_inner().unwrap();
    assert!(RawFile::new(Buffer::from(&bytes[..])).is_ok());

    let zstd_frame = memchr::memmem::find(&bytes, b"\x28\xb5\x2f\xfd").unwrap();
    bytes[zstd_frame - 8..zstd_frame].copy_from_slice(&(1_i64 << 60).to_le_bytes());
    let error = RawFile::new(Buffer::from(bytes)).err().unwrap();
    assert!(error.message.contains("impossible length"), "{error}");
}

#[test]
fn a_line_of_no_record_is_rejected_with_all_that_it_has_in_quotes() {
    let fields = vec![Field { constant: Some("A".into()), ..Field::default() }, Field::default()];
    let records = vec![Record { children: vec![1], ..Record::default() }, Record { fields, ..Record::default() }];
    let layout = Arc::new(Layout { records, rejects: true, ..Layout::default() });
    let text = b"A,1\nX,\"note\nA,2\nend\"\nA,3\n";
    let reader = Reader::detect(&layout, text, Charset::default(), 0, Level::best()).unwrap();
    let padded = [&text[..], &[0; PADDING]].concat();
    let decoded = reader.decode(Chunk { padded: &padded, length: text.len(), first_line: 1, lines: 5 }, &[]).unwrap();

    let lines = Vec::from_iter(decoded.lines.iter().map(|line| (line.record, line.number)));
    assert_eq!(lines, [(1, 0), (Line::BLANK, 1), (1, 4)]);
    let rejected = Vec::from_iter(decoded.rejected.iter().map(|row| (row.error.line, &row.text[..])));
    assert_eq!(rejected, [(Some(2), &b"X,\"note\nA,2\nend\""[..])]);
}
