use rawflow_engine::{Engine, Result};

use crate::arguments::Jobs;

/// Check a job's names, types and options against its sources, and write nothing
#[derive(clap::Args)]
#[command(after_help = "Example: rawflow check nightly.yaml -p day=2026-03-01")]
pub struct Args {
    #[command(flatten)]
    jobs: Jobs,
}

pub fn run(args: Args, engine: &Engine) -> Result<()> {
    for (job, path) in args.jobs.load()?.iter().zip(&args.jobs.paths) {
        engine.check(job)?;
        engine.log.summary(format_args!("{} is valid", path.display()));
    }
    Ok(())
}
