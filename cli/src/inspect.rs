use std::io::Write;

use rawflow_engine::{Engine, Error, Inspection, Result};

use crate::arguments::Input;

/// Show a file's columns and rows, and the dialect detected in text
#[derive(clap::Args)]
#[command(after_help = "Example: rawflow inspect orders.csv --json")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn for_people(inspection: &Inspection) -> String {
    let mut lines =
        vec![format!("format: {}", inspection.format), format!("rows: {}", inspection.rows), "columns:".into()];
    // Quotes make an odd name visible, and keep a terminal from obeying it.
    let shown = |name: &str| if name.contains(char::is_control) { format!("{name:?}") } else { name.into() };
    lines.extend(inspection.columns.iter().map(|column| format!("  {}: {}", shown(&column.name), column.type_name)));
    lines.push("files:".into());
    for file in &inspection.files {
        let marks = std::iter::once("  - ").chain(std::iter::repeat("    "));
        lines.extend(marks.zip(file).map(|(mark, (key, value))| format!("{mark}{key}: {value}")));
    }
    lines.join("\n")
}

pub fn run(args: Args, engine: &Engine) -> Result<()> {
    let inspection = engine.inspect(&args.input.into())?;
    let text = if args.json {
        serde_json::to_string_pretty(&inspection).map_err(Error::failed)?
    } else {
        for_people(&inspection)
    };
    writeln!(std::io::stdout(), "{text}").map_err(|error| Error::from_io(&error))
}
