//! Times the DSV writer and reader on one thread, in memory, at each instruction set: for each column of an Arrow
//! file, and for all of them together.
//!
//! `cargo run --release -p rawflow-formats --example throughput -- FILE.arrow`

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::ipc::reader::FileReader;
use rawflow_formats::dsv::read::{Chunk, Decoder, Layout, PADDING, ReadOptions};
use rawflow_formats::dsv::write::Encoder;
use rawflow_formats::simd::Level;
use rawflow_formats::text::{ColumnSpec, Evidence};

const ROWS: usize = 4096;

/// The best of a few passes. Each pass sees every item once, so that branches cannot be learnt by heart.
fn nanos_per_row<T, U>(items: &[T], work: impl Fn(&T) -> U) -> f64 {
    let pass = |_| {
        let started = Instant::now();
        items.iter().for_each(|item| drop(black_box(work(item))));
        started.elapsed().as_nanos() as f64 / (items.len() * ROWS) as f64
    };
    (0..15).map(pass).fold(f64::INFINITY, f64::min)
}

fn measure(batches: &[RecordBatch], level: Level) -> Result<(f64, f64), Box<dyn Error>> {
    let (options, schema) = (ReadOptions { keep_empty_rows: true, ..ReadOptions::default() }, batches[0].schema());
    let (encoder, style) = (Encoder::new(&options.dialect, &schema, level), &options.dialect.style);
    let layout = Layout::detect(&encoder.preamble()?, true, Default::default(), &options)?.ok_or("no header")?;
    let columns = schema
        .fields()
        .iter()
        .map(|field| (field.name().clone(), Some(field.data_type().clone()), Evidence::new(style)));
    let specs = ColumnSpec::for_table(columns.collect(), style, true);
    let wanted = Vec::from_iter(specs.iter().enumerate());
    let read = |padded: &Vec<u8>| {
        let length = layout.syntax.cut(&padded[..padded.len() - PADDING], level);
        let chunk = Chunk { padded, length, first_line: 1, lines: layout.syntax.count_lines(&padded[..length]) };
        Decoder { layout: &layout, options: &options, level }.decode(chunk, &wanted)
    };
    let texts = batches.iter().map(|batch| encoder.encode(batch).map(|text| [text, vec![0; PADDING]].concat()));
    let texts = texts.collect::<Result<Vec<_>, _>>()?;
    read(&texts[0])?;
    Ok((nanos_per_row(batches, |batch| encoder.encode(batch)), nanos_per_row(&texts, read)))
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("name an Arrow file")?;
    let first = FileReader::try_new(std::fs::File::open(path)?, None)?.next().ok_or("the file has no rows")??;
    let batches: Vec<_> = (0..(first.num_rows() / ROWS).min(8)).map(|index| first.slice(index * ROWS, ROWS)).collect();
    if batches.is_empty() {
        return Err(format!("the first batch needs {ROWS} rows").into());
    }
    println!("nanoseconds per row, written / read, at {:?}", Vec::from_iter(Level::available()));
    let each = (0..first.num_columns()).map(|column| (first.schema().field(column).name().clone(), vec![column]));
    for (name, columns) in each.chain([("all".into(), (0..first.num_columns()).collect())]) {
        let batches = batches.iter().map(|batch| batch.project(&columns)).collect::<Result<Vec<_>, _>>()?;
        print!("{name:20}");
        for level in Level::available() {
            let (written, read) = measure(&batches, level)?;
            print!("{written:9.1} /{read:6.1}");
        }
        println!();
    }
    Ok(())
}
