//! Removes the files that a sink's path could name, and that the job has nothing to do with.

use std::collections::HashSet;
use std::path::Path;

use super::plan::Planner;
use crate::job::Named;
use crate::publish::Stage;
use crate::sink::{Sink, Writing};
use crate::source::Found;
use crate::target::{Folder, in_resolved_folder};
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
    let layouts = job.sinks.iter().filter_map(|sink| sink.kind.records()?.spec.path.as_deref());
    let layouts = layouts.chain(job.sources.iter().filter_map(|source| source.kind.own_file()));
    read.extend(job.path.as_deref().into_iter().chain(layouts).flat_map(|path| Found::Local(path.into()).identities()));
    let is_running = |sink: &Named<Sink>| running.iter().any(|other| std::ptr::eq(*other, sink));
    let others = job.sinks.iter().filter(|other| !(other.kind.prunes && is_running(other)));
    let others = others.filter_map(|other| Some(other.kind.target(&job.folder).ok()?.files()?.matcher()));
    let others = Vec::from_iter(others);
    for name in writing.listing.names(&files.template) {
        let file = files.folder.identity(&name);
        // What lies behind a link is not in the sink's folder.
        let is_nested = matches!(files.folder, Folder::Local(_)) && name.contains('/');
        let is_linked = is_nested && in_resolved_folder(file.as_ref()) != Path::new(&file);
        if !is_linked && !read.contains(&file) && !others.iter().any(|names_it| names_it(&file)) {
            stage.remove(&name);
        }
    }
    Ok(())
}
