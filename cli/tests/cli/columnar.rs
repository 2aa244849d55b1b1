//! Raw and Parquet files, against the arrow and parquet crates' own readers and writers.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::{FileReader, StreamReader};
use arrow::ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use crate::sandbox::{Sandbox, assert_same, csv};

fn word(n: usize) -> Option<String> {
    (n % 5 != 4).then(|| format!("{}{}", n % 3, "word".repeat(1 + n % 7)))
}

/// The columns `n` and `word`, with the text in the given layout.
pub fn sample(rows: usize, layout: &DataType) -> RecordBatch {
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows as i64));
    let words = cast(&(0..rows).map(word).collect::<StringArray>(), layout).unwrap();
    RecordBatch::try_from_iter_with_nullable([("n", numbers, true), ("word", words, true)]).unwrap()
}

fn sample_text(rows: usize) -> String {
    csv("n,word", (0..rows).map(|n| format!("{n},{}", word(n).unwrap_or_default())))
}

pub fn dictionary() -> DataType {
    DataType::Dictionary(Box::new(DataType::Int8), Box::new(DataType::Utf8))
}

fn slices(batch: &RecordBatch, rows: usize) -> impl Iterator<Item = RecordBatch> {
    (0..batch.num_rows()).step_by(rows).map(move |start| batch.slice(start, rows.min(batch.num_rows() - start)))
}

pub fn ipc_file(batch: &RecordBatch, batch_rows: usize, compression: Option<CompressionType>) -> Vec<u8> {
    let options = IpcWriteOptions::default().try_with_compression(compression).unwrap();
    let mut writer = FileWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
    slices(batch, batch_rows).for_each(|slice| writer.write(&slice).unwrap());
    writer.into_inner().unwrap()
}

pub fn ipc_stream(batches: &[RecordBatch]) -> Vec<u8> {
    let mut writer = StreamWriter::try_new(Vec::new(), &batches[0].schema()).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.into_inner().unwrap()
}

pub fn parquet_file(batch: &RecordBatch, group_rows: usize, compression: Compression) -> Vec<u8> {
    let properties = WriterProperties::builder().set_compression(compression).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    for slice in slices(batch, group_rows) {
        writer.write(&slice).unwrap();
        writer.flush().unwrap();
    }
    writer.into_inner().unwrap()
}

#[test]
fn every_layout_and_compression_is_read() {
    let (sandbox, text) = (Sandbox::new(), sample_text(1000));
    for layout in [DataType::Utf8, DataType::LargeUtf8, DataType::Utf8View, dictionary()] {
        let batch = sample(1000, &layout);
        for (name, bytes) in [
            ("plain.arrow", ipc_file(&batch, 301, None)),
            ("lz4.arrow", ipc_file(&batch, 301, Some(CompressionType::LZ4_FRAME))),
            ("zstd.feather", ipc_file(&batch, 301, Some(CompressionType::ZSTD))),
            ("stream.arrow", ipc_stream(&Vec::from_iter(slices(&batch, 301)))),
            ("snappy.parquet", parquet_file(&batch, 301, Compression::SNAPPY)),
            ("gzip.parquet", parquet_file(&batch, 301, Compression::GZIP(Default::default()))),
        ] {
            sandbox.put(name, bytes);
            assert_same(&sandbox.ok(&["convert", name, "-"]), &text, &format!("{name} of {layout}"));
            let query = format!("select word from '{name}' where word like '2%' and n > 995");
            assert_eq!(sandbox.ok(&["sql", &query]), "word\n2wordwordwordwordword\n", "{name} of {layout}");
        }
    }
}

#[test]
fn a_stream_on_stdin_may_replace_its_dictionary() {
    let batch = |words: Vec<&str>| {
        RecordBatch::try_from_iter([("word", cast(&StringArray::from(words), &dictionary()).unwrap())]).unwrap()
    };
    let stream = ipc_stream(&[batch(vec!["a", "b"]), batch(vec![]), batch(vec!["c", "a"])]);
    assert_eq!(Sandbox::new().pipe(&stream, &["convert", "-", "-", "--in", "format=raw"]).text(), "word\na\nb\nc\na\n");
}

#[test]
fn files_of_one_source_may_lay_text_out_differently() {
    let sandbox = Sandbox::new();
    for (index, layout) in [dictionary(), DataType::Utf8View, DataType::Utf8].iter().enumerate() {
        sandbox.put(&format!("{index}.arrow"), ipc_file(&sample(10, layout), 10, None));
    }
    let query = "select count(word) as a, count(distinct word) as b from '*.arrow'";
    assert_eq!(sandbox.ok(&["sql", query]), "a,b\n24,8\n");
}

#[test]
fn one_huge_batch_is_read_whole_and_in_order() {
    const ROWS: usize = 150_000;
    let (sandbox, batch) = (Sandbox::new(), sample(ROWS, &DataType::Utf8));
    sandbox.put("in.arrow", ipc_file(&batch, ROWS, None));
    sandbox.ok(&["convert", "in.arrow", "copy.parquet", "--threads", "7"]);
    assert_same(&sandbox.ok(&["convert", "copy.parquet", "-", "--threads", "7"]), &sample_text(ROWS), "the copy");
    for name in ["in.arrow", "copy.parquet"] {
        let totals = sandbox.ok(&["sql", &format!("select sum(n) a, count(word) b from '{name}'"), "--threads", "7"]);
        assert_eq!(totals, format!("a,b\n{},{}\n", ROWS * (ROWS - 1) / 2, ROWS / 5 * 4));
    }
}

#[test]
fn other_readers_open_what_is_written() {
    let (sandbox, expected) = (Sandbox::new(), sample(3000, &DataType::Utf8));
    let assert_equal = |batches: Result<Vec<RecordBatch>, ArrowError>| {
        let batches = batches.unwrap();
        assert!(concat_batches(&batches[0].schema(), &batches).unwrap().columns() == expected.columns());
    };
    sandbox.put("in.csv", sample_text(3000));
    let written = |name: &str, compression: &str| {
        sandbox.ok(&["convert", "in.csv", name, "--out", &format!("compression={compression}")]);
        File::open(sandbox.path(name)).unwrap()
    };
    for compression in ["none", "lz4", "zstd"] {
        assert_equal(FileReader::try_new(written("o.arrow", compression), None).unwrap().collect());
        let reader = ParquetRecordBatchReaderBuilder::try_new(written("o.parquet", compression)).unwrap();
        assert_equal(reader.build().unwrap().collect());
    }
    let stream = sandbox.run(&["sql", "select * from 'in.csv'", "--format", "arrow"]).stdout;
    assert_equal(StreamReader::try_new(&stream[..], None).unwrap().collect());
}

#[test]
fn times_in_seconds_are_times_to_other_parquet_readers() {
    let sandbox = Sandbox::new();
    let query =
        "select cast('2025-01-02 03:04:05' as timestamp(0)) as a, arrow_cast('03:04:05', 'Time32(Second)') as b";
    sandbox.ok(&["sql", query, "-o", "o.parquet"]);
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let file = File::open(sandbox.path("o.parquet")).unwrap();
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options).unwrap();
    assert!(reader.schema().fields().iter().all(|field| field.data_type().is_temporal()), "{}", reader.schema());
}

#[test]
fn row_groups_that_cannot_match_are_not_read() {
    let sandbox = Sandbox::new();
    let swapped = sample(10_000, &DataType::Utf8).project(&[1, 0]).unwrap();
    sandbox.put("in.parquet", parquet_file(&swapped, 1000, Compression::SNAPPY));
    for (filter, expected, most_read) in [
        ("N between 2999 and 3000", "n\n2999\n3000\n", 2000),
        ("n in (5, 9999)", "n\n5\n9999\n", 2000),
        ("n > 9998.5", "n\n9999\n", 1000),
        ("word is null and n < 10", "n\n4\n9\n", 1000),
        ("word > '3'", "n\n", 0),
    ] {
        let outcome = sandbox.run(&["sql", &format!("select n from 'in.parquet' where {filter}"), "-o", "o.csv"]);
        assert!(outcome.rows_read("'in.parquet'") <= most_read, "{filter}: {}", outcome.stderr);
        assert_eq!(sandbox.text("o.csv"), expected, "{filter}");
    }
}

#[test]
fn one_sinks_filter_does_not_prune_anothers_rows() {
    let sandbox = Sandbox::new();
    sandbox.put("in.parquet", parquet_file(&sample(3000, &DataType::Utf8), 1000, Compression::SNAPPY));
    sandbox.put(
        "job.yaml",
        "
        sources: { t: { parquet: { path: in.parquet } } }
        steps:
          low: { sql: select word from t where n = 0 }
          high: { sql: select n from t where n = 2999 }
        sinks:
          low: { dsv: { from: low, path: low.csv } }
          high: { dsv: { from: high, path: high.csv } }",
    );
    sandbox.ok(&["run", "job.yaml"]);
    assert_eq!([sandbox.text("low.csv"), sandbox.text("high.csv")], ["word\n0word\n", "n\n2999\n"]);
}

/// Parquet's statistics leave NaN out, and SQL here puts it above every number.
#[test]
fn pruning_does_not_lose_nan() {
    let sandbox = Sandbox::new();
    let column: ArrayRef = Arc::new(Float64Array::from(vec![1.0, f64::NAN]));
    let batch = RecordBatch::try_from_iter([("f", column)]).unwrap();
    sandbox.put("in.parquet", parquet_file(&batch, 2, Compression::UNCOMPRESSED));
    sandbox.put("in.arrow", ipc_file(&batch, 2, None));
    for filter in ["f > 5", "f <> 1"] {
        let rows = |name| sandbox.ok(&["sql", &format!("select f from '{name}' where {filter}")]);
        assert_eq!(rows("in.parquet"), rows("in.arrow"), "{filter}");
    }
}
