use rawflow_engine::{Engine, ErrorKind, Job, Result, RunOptions};

use crate::arguments::Jobs;

/// Run jobs, in order
#[derive(clap::Args)]
#[command(after_help = "Example: rawflow run nightly.yaml -p day=2026-03-01 --tag finance")]
pub struct Args {
    #[command(flatten)]
    jobs: Jobs,
    /// Run only the sinks with this tag
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Write no rows: only create each missing raw file, with its columns and sort keys
    #[arg(long)]
    schema_only: bool,
    /// Do nothing if a run with this id has committed, so that a retry never appends twice
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    run_id: Option<String>,
}

pub fn run(args: Args, engine: &Engine) -> Result<()> {
    let jobs = args.jobs.load()?;
    Job::check_tags(&jobs, &args.tags)?;
    let options = RunOptions { tags: args.tags, schema_only: args.schema_only, run_id: args.run_id };
    jobs.iter().try_for_each(|job| match engine.run(job, &options) {
        // The later jobs are still wanted.
        Err(error) if error.kind == ErrorKind::ClosedPipe => Ok(()),
        outcome => outcome,
    })
}
