//! gzip and zstd, against the libraries' own readers and writers.

use std::io::{Read, Write};

use crate::sandbox::{Sandbox, assert_same, csv};

fn compress(extension: &str, bytes: &[u8]) -> Vec<u8> {
    if extension == "zst" {
        return zstd::encode_all(bytes, 1).unwrap();
    }
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn sample() -> String {
    csv("n,note", (0..50_000).map(|n| format!("{n},\"line {}\nand, more\"", n * 7919 % 1000)))
}

#[test]
fn members_that_follow_each_other_are_one_text() {
    let (sandbox, text) = (Sandbox::new(), sample());
    let (start, end) = text.as_bytes().split_at(text.len() / 3);
    for extension in ["gz", "zst"] {
        let (name, bytes) = (format!("in.csv.{extension}"), [compress(extension, start), compress(extension, end)]);
        sandbox.put(&name, bytes.concat());
        assert_same(&sandbox.ok(&["convert", &name, "-"]), &text, &name);
        assert_same(sandbox.pipe(&bytes.concat(), &["convert", "-", "-"]).text(), &text, "stdin");
    }
}

#[test]
fn other_readers_open_what_is_written() {
    let (sandbox, text) = (Sandbox::new(), sample());
    sandbox.put("in.csv", &text);
    sandbox.ok(&["convert", "in.csv", "o.csv.gz"]);
    sandbox.ok(&["convert", "in.csv", "o.csv.zst"]);
    let mut gunzipped = String::new();
    flate2::read::MultiGzDecoder::new(&sandbox.bytes("o.csv.gz")[..]).read_to_string(&mut gunzipped).unwrap();
    assert_same(&gunzipped, &text, "gzip");
    assert_same(str::from_utf8(&zstd::decode_all(&sandbox.bytes("o.csv.zst")[..]).unwrap()).unwrap(), &text, "zstd");
}

#[test]
fn a_file_cut_short_fails() {
    let (sandbox, text) = (Sandbox::new(), sample());
    for extension in ["gz", "zst"] {
        let (name, bytes) = (format!("in.csv.{extension}"), compress(extension, text.as_bytes()));
        for length in [2, 5, 11, bytes.len() / 2, bytes.len() - 8, bytes.len() - 1] {
            sandbox.put(&name, &bytes[..length]);
            sandbox.run(&["sql", &format!("select count(*) from '{name}'")]).assert_failed(&name);
        }
    }
}

#[test]
fn a_wrong_checksum_fails() {
    let (sandbox, mut bytes) = (Sandbox::new(), compress("gz", sample().as_bytes()));
    let checksum = bytes.len() - 8;
    bytes[checksum] ^= 1;
    sandbox.put("in.csv.gz", bytes);
    sandbox.run(&["convert", "in.csv.gz", "o.csv"]).assert_failed("in.csv.gz");
    assert!(!sandbox.path("o.csv").exists());
}

#[test]
fn a_footer_and_a_charset_apply_inside_the_archive() {
    let sandbox = Sandbox::new();
    sandbox.put("in.tsv.gz", compress("gz", b"k\tv\r\n1\t\xe9\r\nend\r\n"));
    let args = ["convert", "in.tsv.gz", "-", "--in", "skip_footer=1", "--in", "charset=windows-1252"];
    assert_eq!(sandbox.ok(&args), "k,v\n1,é\n");
}
