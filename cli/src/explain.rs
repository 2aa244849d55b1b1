use std::io::Write;

use rawflow_engine::{Engine, Error, Result};

use crate::arguments::Jobs;

/// Show how a job would run: where it sorts, and where it reuses an order
#[derive(clap::Args)]
#[command(after_help = "Example: rawflow explain nightly.yaml -p day=2026-03-01")]
pub struct Args {
    #[command(flatten)]
    jobs: Jobs,
    #[arg(long, value_parser = ["text"], default_value = "text")]
    format: String,
}

pub fn run(args: Args, engine: &Engine) -> Result<()> {
    for job in args.jobs.load()? {
        // Names come from files, and a terminal must not obey them.
        let text =
            engine.explain(&job)?.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}");
        writeln!(std::io::stdout(), "{text}").map_err(|error| Error::from_io(&error))?;
    }
    Ok(())
}
