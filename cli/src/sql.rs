use std::io::IsTerminal;

use rawflow_engine::job::Endpoint;
use rawflow_engine::{Engine, Job, Result, RunOptions};

use crate::arguments::key_value;

/// Run a query over files
#[derive(clap::Args)]
#[command(after_help = "Example: rawflow sql \"select region, sum(total) from 'out/*.arrow' group by region\"")]
pub struct Args {
    /// Files stand in single quotes where tables would
    query: String,
    /// [default: by the extension of -o; else table on a terminal, and csv elsewhere]
    #[arg(long, value_parser = ["table", "csv", "json", "arrow"])]
    format: Option<String>,
    /// Write the result to a file
    #[arg(short, long, value_name = "FILE", default_value = "-", hide_default_value = true)]
    output: String,
    /// A sink option, such as header=false
    #[arg(long = "out", value_name = "KEY=VALUE", value_parser = key_value)]
    output_options: Vec<(String, String)>,
}

impl Args {
    pub fn writes_stdout(&self) -> bool {
        self.output == "-"
    }
}

pub fn run(args: Args, engine: &Engine) -> Result<()> {
    let is_for_people = args.writes_stdout() && args.output_options.is_empty() && std::io::stdout().is_terminal();
    let format = args.format.or(is_for_people.then(|| "table".into()));
    let output = Endpoint { path: args.output, format, options: args.output_options };
    engine.run(&Job::query(&args.query, &output)?, &RunOptions::default())
}
