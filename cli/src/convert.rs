use rawflow_engine::job::Endpoint;
use rawflow_engine::{Engine, Job, Result, RunOptions};

use crate::arguments::{Input, key_value};

/// Copy one source to one sink, with formats chosen by extension
#[derive(clap::Args)]
#[command(
    after_help = "Example: rawflow convert 'in/*.csv.gz' all.parquet --in null_value=NULL --out compression=zstd"
)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// A file, or - for stdout
    #[arg(value_name = "OUT")]
    output: String,
    /// A sink option, such as quoting=all or format=raw
    #[arg(long = "out", value_name = "KEY=VALUE", value_parser = key_value)]
    output_options: Vec<(String, String)>,
}

impl Args {
    pub fn writes_stdout(&self) -> bool {
        self.output == "-"
    }
}

pub fn run(args: Args, engine: &Engine) -> Result<()> {
    let output = Endpoint { path: args.output, format: None, options: args.output_options };
    engine.run(&Job::convert(&args.input.into(), &output)?, &RunOptions::default())
}
