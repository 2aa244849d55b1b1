use rawflow_engine::job::Care;
use rawflow_engine::{Engine, Job, Result, RunOptions};

use crate::arguments::Output;

/// Look after a staged table
#[derive(clap::Args)]
#[command(after_help = "Example: rawflow stage log stage Customer")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct Table {
    /// The stage's folder or URL
    stage: String,
    /// The table's name
    table: String,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List each load, with the rows that it inserted, changed and deleted
    #[command(after_help = "Example: rawflow stage log stage Customer")]
    Log {
        #[command(flatten)]
        table: Table,
        #[command(flatten)]
        output: Output,
    },
    /// Show what the last load changed, or what changed between two times
    #[command(after_help = "Example: rawflow stage diff stage Customer --from 2026-03-01 --to 2026-04-01")]
    Diff {
        #[command(flatten)]
        table: Table,
        /// A date or a timestamp [default with --to: before the first load]
        #[arg(long, value_name = "TIME")]
        from: Option<String>,
        /// A date or a timestamp [default with --from: after the last load]
        #[arg(long, value_name = "TIME")]
        to: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Take back the last load
    #[command(after_help = "Example: rawflow stage undo stage Customer")]
    Undo(Table),
    /// Rewrite many small files as a few large ones; the views stay the same
    #[command(after_help = "Example: rawflow stage compact stage Customer")]
    Compact(Table),
    /// Erase versions for good, and with them the files that undo needs
    #[command(after_help = "Example: rawflow stage purge stage Customer --where \"id = 4711\"")]
    Purge {
        #[command(flatten)]
        table: Table,
        /// An SQL condition on the History view
        #[arg(long = "where", value_name = "CONDITION")]
        condition: String,
    },
}

impl Args {
    pub fn writes_stdout(&self) -> bool {
        matches!(&self.command, Command::Log { output, .. } | Command::Diff { output, .. } if output.is_stdout())
    }
}

pub fn run(args: Args, engine: &Engine) -> Result<()> {
    let (Table { stage, table }, care) = match args.command {
        Command::Log { table, output } => (table, Care::Log(output.into())),
        Command::Diff { table, from, to, output } => (table, Care::Diff { from, to, output: output.into() }),
        Command::Undo(table) => (table, Care::Undo),
        Command::Compact(table) => (table, Care::Compact),
        Command::Purge { table, condition } => (table, Care::Purge(condition)),
    };
    engine.run(&Job::care(&stage, &table, &care)?, &RunOptions::default())
}
