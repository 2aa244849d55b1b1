//! Inputs that once broke a target in `fuzz/`.

use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::Int32Type;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use rawflow_formats::raw::RawFile;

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
