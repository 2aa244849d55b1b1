//! Damaged raw and Parquet files. The sandbox fails any run that panics, crashes or hangs.

use arrow::datatypes::DataType;
use arrow::ipc::CompressionType;
use parquet::basic::Compression;

use crate::columnar::{dictionary, ipc_file, ipc_stream, parquet_file, sample};
use crate::sandbox::Sandbox;

/// `DAMAGE_ROUNDS=5000` makes a longer search.
fn rounds() -> u64 {
    std::env::var("DAMAGE_ROUNDS").map_or(30, |rounds| rounds.parse().unwrap())
}

/// SplitMix64, so that a round's number is enough to repeat it.
fn random(state: &mut u64) -> usize {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (*state ^ (*state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (mixed ^ (mixed >> 31)) as usize
}

fn assert_survives(name: &str, whole: &[u8]) {
    let sandbox = Sandbox::new();
    for round in 0..rounds() {
        let (mut bytes, mut state, is_cut) = (whole.to_vec(), round, round.is_multiple_of(5));
        if is_cut {
            // An odd length, since a stream may end between any two messages.
            bytes.truncate((random(&mut state) % (whole.len() - 10)) | 1);
        } else {
            for _ in 0..round % 5 {
                bytes[random(&mut state) % whole.len()] ^= 1 + (random(&mut state) % 255) as u8;
            }
        }
        println!("round {round}");
        sandbox.put(name, bytes);
        sandbox.put("o.csv", "old");
        let outcome = sandbox.run(&["convert", name, "o.csv"]);
        // These formats have no checksums, so a changed value may go unseen.
        if is_cut || outcome.status != 0 {
            outcome.assert_failed(name);
            assert_eq!(sandbox.text("o.csv"), "old");
        }
        assert_eq!(sandbox.tree().len(), 2);
    }
}

#[test]
fn raw_file() {
    assert_survives("in.arrow", &ipc_file(&sample(12, &DataType::Utf8View), 6, None));
}

#[test]
fn compressed_raw_file() {
    assert_survives("in.arrow", &ipc_file(&sample(40, &DataType::Utf8), 40, Some(CompressionType::ZSTD)));
}

#[test]
fn stream_with_a_dictionary() {
    assert_survives("in.arrows", &ipc_stream(&[sample(12, &dictionary())]));
}

#[test]
fn uncompressed_parquet() {
    assert_survives("in.parquet", &parquet_file(&sample(40, &DataType::Utf8), 20, Compression::UNCOMPRESSED));
}
