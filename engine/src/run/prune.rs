//! Removes the files that a sink's path could name, and that the job has nothing to do with.

use std::collections::HashSet;

use super::plan::Planner;
use crate::job::Named;
use crate::publish::Stage;
use crate::sink::{Sink, Writing};
use crate::source::Found;
use crate::target::{Folder, folder_of, resolved};
use crate::{Error, Result};

/// The publisher leaves out the files that this run writes.
pub(super) fn prune(
    sink: &Named<Sink>,
    writing: &Writing,
    rows: u64,
    stage: &Stage,
    running: &[&Named<Sink>],
    planner: &Planner,
) -> Result<()> {
    let (Some(files), job) = (writing.target.files(), planner.job) else { return Ok(()) };
    if rows == 0 {
        return Err(Error::failed(format!(
            "there are no rows, so `prune` would remove every file of {}",
            writing.target
        ))
        .help("run without `prune` if that is expected")
        .at(sink.options.place_of("prune")));
    }
    // Sources and sinks that take no part in this run count too.
    let mut read = HashSet::new();
    for source in job.sources.iter().map(|source| &source.kind).chain(planner.sources.values()) {
        read.extend(source.find_if_there(&job.folder)?.iter().flat_map(|file| file.identities()));
    }
    read.extend(job.path.iter().flat_map(|path| Found::Local(path.clone()).identities()));
    let is_running = |sink: &Named<Sink>| running.iter().any(|other| std::ptr::eq(*other, sink));
    let others = job.sinks.iter().filter(|other| !(other.kind.prunes && is_running(other)));
    let others = others.filter_map(|other| Some(other.kind.target(&job.folder).ok()?.files()?.matcher()));
    let others = Vec::from_iter(others);
    for name in writing.listing.names(&files.template) {
        let file = files.folder.identity(&name);
        // What lies behind a link is not in the sink's folder.
        let is_linked = matches!(&files.folder, Folder::Local(_) if name.contains('/') && resolved(folder_of(file.as_ref())) != folder_of(file.as_ref()));
        if !is_linked && !read.contains(&file) && !others.iter().any(|names_it| names_it(&file)) {
            stage.remove(&name);
        }
    }
    Ok(())
}
