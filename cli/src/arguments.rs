//! Arguments that several commands take.

use std::path::PathBuf;

use rawflow_engine::job::Endpoint;
use rawflow_engine::{Job, Result};

pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected NAME=VALUE")
}

#[derive(clap::Args)]
pub struct Jobs {
    /// Job files
    #[arg(required = true, value_name = "JOB.yaml")]
    pub paths: Vec<PathBuf>,
    /// A parameter's value
    #[arg(short, long = "param", value_name = "NAME=VALUE", value_parser = key_value)]
    params: Vec<(String, String)>,
}

impl Jobs {
    /// Reads all of them first, so that a slip in the last does not show only after the others have run.
    pub fn load(&self) -> Result<Vec<Job>> {
        let jobs = self.paths.iter().map(|path| Job::load(path, &self.params)).collect::<Result<Vec<_>>>()?;
        Job::check_params(&jobs, &self.params)?;
        Ok(jobs)
    }
}

#[derive(clap::Args)]
pub struct Input {
    /// A file, a glob, or - for stdin
    #[arg(value_name = "IN")]
    path: String,
    /// A source option, such as delimiter=';' or format=parquet
    #[arg(long = "in", value_name = "KEY=VALUE", value_parser = key_value)]
    input_options: Vec<(String, String)>,
}

impl From<Input> for Endpoint {
    fn from(input: Input) -> Self {
        Self { path: input.path, format: None, options: input.input_options }
    }
}
