//! End-to-end tests: they run the binary as a user would. One test program, since each would be slow to link.

mod cases;
mod columnar;
mod compressed;
mod damage;
mod examples;
mod fan_out;
mod file_sets;
mod large;
mod order;
#[cfg(unix)]
mod publishing;
mod raw_files;
mod sandbox;
mod widening;
