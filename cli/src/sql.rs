use rawflow_engine::{Engine, Job, Result, RunOptions};

use crate::arguments::Output;

/// Run a query over files and staged tables
#[derive(clap::Args)]
#[command(after_help = "Example: rawflow sql \"select region, sum(total) from 'out/*.arrow' group by region\"")]
pub struct Args {
    /// Files stand in single quotes where tables would
    query: String,
    /// A stage's folder or URL, whose Current and History views the query can name
    #[arg(long, value_name = "DIR")]
    stage: Option<String>,
    #[command(flatten)]
    pub output: Output,
}

pub fn run(args: Args, engine: &Engine) -> Result<()> {
    engine.run(&Job::query(&args.query, args.stage.as_deref(), &args.output.into())?, &RunOptions::default())
}
