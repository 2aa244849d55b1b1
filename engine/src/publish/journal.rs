//! Changes several files as one, through failures and kills.
//!
//! 1. Each file that will be replaced gets a second name in its stage, and the journal of all changes is written.
//! 2. The local changes are made. Until the journal is removed they can be undone, by this run or by the next.
//! 3. A store cannot undo. So the journal is first marked as committed, and from then on the next run would complete it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, ErrorKind};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::append;
use super::stage::{Action, Change, waiting_place};
use crate::platform::{self, Stamp};
use crate::store::{self, Object, Uploads};
use crate::target::{Folder, HIDDEN, folder_of};
use crate::{Error, Result, litter};

const VERSION: u32 = 1;

/// In the first stage. It has this name once only objects are left to do.
const JOURNAL: &str = "journal";
const COMMITTED: &str = "committed";

/// In every stage: the paths of all of them.
const MEMBERS: &str = "members";

/// With more files or folders than this, the whole file system is synced in one call.
const MOST_SYNCS: usize = 16;

/// The changes from one stage.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    stage: PathBuf,
    pub folder: Folder,
    pub changes: Vec<Change>,
    /// Outermost first.
    new_folders: BTreeSet<PathBuf>,
    /// The one in which a store's objects belong.
    account: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Journal {
    version: u32,
    entries: Vec<Entry>,
}

/// How a publish failed.
pub(super) struct Failure {
    pub error: Error,
    /// Whether the stages must stay, for the next run to complete or undo.
    pub is_pending: bool,
}

fn unless_missing(outcome: io::Result<()>) -> io::Result<bool> {
    outcome.map(|()| true).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(false) } else { Err(error) })
}

fn published_but(error: Error) -> Error {
    error.context("the outputs were published, but may not outlast a loss of power")
}

fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    let draft = path.with_extension("draft");
    let written = File::create(&draft).and_then(|file| {
        let mut out = BufWriter::new(file);
        serde_json::to_writer(&mut out, value)?;
        out.into_inner()?.sync_all()?;
        fs::rename(&draft, path)
    });
    written.map_err(|error| Error::io("write", path, &error))
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let read = File::open(path).and_then(|file| Ok(serde_json::from_reader(BufReader::new(file))?));
    read.map(Some)
        .or_else(|error| unless_missing(Err(error)).map(|_| None))
        .map_err(|error| Error::io("read", path, &error))
}

/// The stages that were published together with this one.
pub(super) fn members(stage: &Path) -> Result<Vec<PathBuf>> {
    Ok(read(&stage.join(MEMBERS))?.unwrap_or_default())
}

/// The stages in a folder whose runs had begun to publish.
pub(super) fn stages_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let hidden = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(HIDDEN));
    hidden.map(|entry| entry.path()).filter(|stage| stage.join(MEMBERS).exists()).collect()
}

/// Makes files or folders durable. They are all on one file system.
pub(super) fn sync(paths: &BTreeSet<PathBuf>) -> Result<()> {
    let together =
        paths.first().filter(|_| paths.len() > MOST_SYNCS).and_then(|one| Some((one, platform::sync_all_beside(one)?)));
    match together {
        Some((one, outcome)) => outcome.map_err(|error| Error::io("sync", one, &error)),
        None => paths.iter().try_for_each(|path| platform::sync(path).map_err(|error| Error::io("sync", path, &error))),
    }
}

impl Entry {
    pub fn new(stage: PathBuf, folder: Folder, changes: Vec<Change>) -> Self {
        Self { stage, folder, changes, new_folders: BTreeSet::new(), account: String::new() }
    }

    fn old_place(&self, number: usize) -> PathBuf {
        self.stage.join(format!("old-{number}"))
    }

    /// Each change with its number and its target's path, if the folder is local.
    fn local(&self) -> impl Iterator<Item = (usize, &Change, PathBuf)> {
        let folder = if let Folder::Local(folder) = &self.folder { Some(folder) } else { None };
        self.changes
            .iter()
            .enumerate()
            .map_while(move |(number, change)| Some((number, change, folder?.join(&change.name))))
    }

    fn folders(&self) -> BTreeSet<PathBuf> {
        self.local().map(|(.., target)| folder_of(&target).into()).collect()
    }

    /// The version that each of these files has now. One that is missing or empty has none.
    fn versions<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<Vec<(String, u64)>> {
        let names = Vec::from_iter(names);
        let version = |found: Option<(String, u64)>| found.filter(|(_, length)| *length > 0).unwrap_or_default();
        let of_object = |object: &Object| (object.tag.clone().unwrap_or_default(), object.length);
        match &self.folder {
            Folder::Local(folder) => {
                let stamps = names.iter().map(|name| Stamp::of_path(&folder.join(name)));
                Ok(stamps.map(|stamp| version(stamp.map(|stamp| (stamp.to_string(), stamp.length)))).collect())
            }
            Folder::Remote(folder) if names.len() <= 1 => {
                names.iter().map(|name| Ok(version(folder.join(name).find()?.as_ref().map(of_object)))).collect()
            }
            Folder::Remote(folder) => {
                let all = folder.list(names.iter().any(|name| name.contains('/')))?;
                let place = |name: &&str| all.binary_search_by(|object| object.url.cmp(&folder.join(name))).ok();
                Ok(names.iter().map(|name| version(place(name).map(|place| of_object(&all[place])))).collect())
            }
        }
    }

    /// Refuses to overwrite what someone else has written since a file was read. When a store's publish is `resumed`,
    /// an object may be the new one already.
    fn check_bases(&self, is_resumed: bool) -> Result<()> {
        let is_open = |change: &&Change| change.base.is_some() && waiting_place(&self.stage, &change.name).exists();
        let changes = Vec::from_iter(self.changes.iter().filter(is_open));
        for (change, (version, length)) in changes.iter().zip(self.versions(changes.iter().map(|it| &*it.name))?) {
            if change.base.as_deref() != Some(&version) && !(is_resumed && length == change.stamp.length) {
                return Err(Error::failed(format!(
                    "another program changed {} while the job ran",
                    self.folder.identity(&change.name)
                )));
            }
        }
        Ok(())
    }

    fn prepare(&mut self) -> Result<()> {
        let puts = self.changes.iter().filter(|change| matches!(change.action, Action::Put));
        let mut staged = BTreeSet::from_iter(puts.map(|change| waiting_place(&self.stage, &change.name)));
        if let Folder::Remote(folder) = &self.folder {
            // A staged file that is missing counts as uploaded.
            staged.extend(Vec::from_iter(staged.iter().map(|place| folder_of(place).into())));
            self.account = folder.account();
        }
        sync(&staged)
    }

    /// For when no other run is publishing in the folder.
    fn keep_old(&mut self, keeps_old: bool) -> Result<()> {
        self.check_bases(false)?;
        for folder in self.folders() {
            let missing = Vec::from_iter(folder.ancestors().take_while(|folder| !folder.exists()));
            let there = missing.last().map_or(&*folder, |outermost| folder_of(outermost));
            if !platform::is_one_file_system(there, &self.stage) {
                return Err(Error::failed(format!(
                    "{} is on another file system than the folder it is in",
                    there.display()
                )));
            }
            self.new_folders.extend(missing.into_iter().map(PathBuf::from));
        }
        // Where names differ only in letter case, a file that is to be removed may have been replaced by then.
        let removed = self.local().filter(|(_, change, _)| change.is_removal());
        for (number, stamp) in Vec::from_iter(removed.map(|(number, _, target)| (number, Stamp::of_path(&target)))) {
            self.changes[number].stamp = stamp.unwrap_or_default();
        }
        let mut kept = Vec::new();
        for (number, _, target) in
            self.local().filter(|(_, change, _)| keeps_old && matches!(change.action, Action::Put))
        {
            let old = self.old_place(number);
            let has_old = unless_missing(fs::hard_link(&target, &old))
                .or_else(|_| unless_missing(fs::copy(&target, &old).map(drop)));
            kept.extend(has_old.map_err(|error| Error::io("keep a copy of", &target, &error))?.then_some(number));
        }
        kept.into_iter().for_each(|number| self.changes[number].has_old = true);
        Ok(())
    }

    fn apply(&self) -> Result<()> {
        self.new_folders
            .iter()
            .try_for_each(|folder| fs::create_dir_all(folder).map_err(|error| Error::io("create", folder, &error)))?;
        for (number, change, target) in self.local() {
            litter::go_on()?;
            let new = waiting_place(&self.stage, &change.name);
            let outcome = match change.action {
                Action::Put => fs::rename(new, &target),
                Action::Append(_) => append::commit(&target, &new),
                Action::Remove if Stamp::of_path(&target) != Some(change.stamp) => Ok(()),
                Action::Remove => unless_missing(fs::rename(&target, self.old_place(number))).map(drop),
            };
            outcome.map_err(|error| Error::io("publish", &target, &error))?;
        }
        Ok(())
    }

    fn sync_folders(&self) -> Result<()> {
        let parents = self.new_folders.iter().map(|folder| folder_of(folder).into());
        let renames = self.changes.iter().any(|change| !matches!(change.action, Action::Append(_)));
        sync(&self.folders().into_iter().chain(parents).filter(|folder| renames && folder.exists()).collect())
    }

    /// Can be repeated. It leaves alone a file that someone else has changed since.
    fn undo(&self) -> Result<()> {
        for (number, change, target) in self.local() {
            let restore = || unless_missing(fs::rename(self.old_place(number), &target)).map(drop);
            let outcome = match (&change.action, Stamp::of_path(&target)) {
                (Action::Put, Some(stamp))
                    if stamp == change.stamp && !waiting_place(&self.stage, &change.name).exists() =>
                {
                    if change.has_old { restore() } else { fs::remove_file(&target) }
                }
                (Action::Append(mark), Some(_)) => append::undo(&target, mark, change.stamp.length),
                (Action::Remove, None) => restore(),
                _ => Ok(()),
            };
            outcome.map_err(|error| Error::io("restore", &target, &error))?;
        }
        self.new_folders.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
        self.sync_folders()
    }

    /// Takes away the folders that removals have left empty.
    fn tidy(&self) {
        for (_, change, target) in self.local().filter(|(_, change, _)| change.is_removal()) {
            target
                .ancestors()
                .skip(1)
                .take(change.name.matches('/').count())
                .find(|folder| fs::remove_dir(folder).is_err());
        }
    }
}

impl Journal {
    pub fn new(entries: Vec<Entry>) -> Self {
        Self { version: VERSION, entries }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.entries[0].stage.join(name)
    }

    fn remote(&self) -> impl Iterator<Item = (&Change, PathBuf, store::Url)> {
        self.entries.iter().flat_map(|entry| {
            let folder = if let Folder::Remote(folder) = &entry.folder { Some(folder) } else { None };
            entry
                .changes
                .iter()
                .map_while(move |it| Some((it, waiting_place(&entry.stage, &it.name), folder?.join(&it.name))))
        })
    }

    fn start_uploads(&self) -> Result<Uploads> {
        let waiting = self.remote().filter(|(change, place, _)| !change.is_removal() && place.exists());
        Uploads::prepare(waiting.map(|(_, place, url)| (place, url)).collect())
    }

    fn finish_uploads(&self, uploads: &mut Uploads) -> Result<()> {
        uploads.complete()?;
        for Entry { folder, changes, .. } in &self.entries {
            if let Folder::Remote(folder) = folder {
                store::delete(&Vec::from_iter(
                    changes.iter().filter(|it| it.is_removal()).map(|it| folder.join(&it.name)),
                ))?;
            }
        }
        Ok(())
    }

    fn record(&self) -> Result<()> {
        let stages = Vec::from_iter(self.entries.iter().map(|entry| &entry.stage));
        for stage in &stages {
            write(&stage.join(MEMBERS), &stages)?;
            sync(&[stage.into(), folder_of(stage).into()].into())?;
        }
        write(&self.path(JOURNAL), self)?;
        self.mark(Ok(()))
    }

    /// Makes a change to the journal's name durable.
    fn mark(&self, change: io::Result<()>) -> Result<()> {
        let stage = &self.entries[0].stage;
        change.and_then(|()| platform::sync(stage)).map_err(|error| Error::io("update the journal in", stage, &error))
    }

    fn undo(&self) -> Result<()> {
        self.entries.iter().try_for_each(Entry::undo)?;
        self.mark(unless_missing(fs::remove_file(self.path(JOURNAL))).map(drop))
    }

    /// One change is atomic by itself, and needs no journal.
    fn commit_one(&self, uploads: &mut Uploads) -> Result<()> {
        let entry = &self.entries[0];
        let take_back = |_: &_| _ = matches!(entry.changes[0].action, Action::Append(_)).then(|| entry.undo());
        entry.apply().inspect_err(take_back)?;
        entry.sync_folders().map_err(published_but)?;
        self.finish_uploads(uploads)
    }

    /// There is at least one change. `take_turn` keeps other runs from publishing in the same folders.
    pub fn commit(mut self, take_turn: impl FnOnce() -> Result<()>) -> Result<(), Failure> {
        let over = |error| Failure { error, is_pending: false };
        let pending = |error: Error, help: String| Failure { error: error.help(help), is_pending: true };
        let count = self.entries.iter().map(|entry| entry.changes.len()).sum::<usize>();
        self.entries.iter_mut().try_for_each(Entry::prepare).map_err(over)?;
        let mut uploads = self.start_uploads().map_err(over)?;
        take_turn()
            .and_then(|()| self.entries.iter_mut().try_for_each(|entry| entry.keep_old(count > 1)))
            .map_err(over)?;
        if count == 1 {
            return self.commit_one(&mut uploads).map_err(over);
        }
        let undone = |error: Error| match self.undo() {
            Ok(()) => over(error),
            Err(second) => pending(error, format!("the next run will undo the rest; now, {}", second.message)),
        };
        let (journal, committed) = (self.path(JOURNAL), self.path(COMMITTED));
        let apply = |entry: &Entry| entry.apply().and_then(|()| entry.sync_folders());
        self.record().and_then(|()| self.entries.iter().try_for_each(apply)).map_err(undone)?;
        if self.remote().next().is_none() {
            fs::remove_file(&journal).map_err(|error| undone(Error::io("remove", &journal, &error)))?;
            self.mark(Ok(())).map_err(|error| over(published_but(error)))?;
        } else if let Err(error) =
            self.mark(fs::rename(&journal, &committed)).and_then(|()| self.finish_uploads(&mut uploads))
        {
            return Err(
                match !uploads.has_changed
                    && self.mark(unless_missing(fs::rename(&committed, &journal)).map(drop)).is_ok()
                {
                    true => undone(error),
                    false => pending(error, "some outputs are new, and the next run will publish the rest".into()),
                },
            );
        }
        // It must go before the files that show how much of it is done.
        let _ = fs::remove_file(committed);
        self.entries.iter().for_each(Entry::tidy);
        Ok(())
    }

    fn complete(&self) -> Result<()> {
        for entry in &self.entries {
            match &entry.folder {
                Folder::Remote(folder) if folder.account() != entry.account => {
                    return Err(Error::failed(format!("it wrote to {folder} in the account {}", entry.account)));
                }
                _ => entry.check_bases(true)?,
            }
        }
        self.finish_uploads(&mut self.start_uploads()?)?;
        self.mark(fs::remove_file(self.path(COMMITTED)))
    }

    /// Completes or undoes what the journal in a stage says, if it has one. Returns what was done.
    pub fn recover(stage: &Path) -> Result<Option<&'static str>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Some(path) = [COMMITTED, JOURNAL].map(|name| stage.join(name)).into_iter().find(|path| path.exists())
        else {
            return Ok(None);
        };
        if read::<Versioned>(&path)?.is_some_and(|stated| stated.version != VERSION) {
            return Err(Error::failed(format!(
                "{} is from a newer rawflow, which must finish that run",
                path.display()
            )));
        }
        let Some(journal) =
            read::<Self>(&path)?.filter(|journal| journal.entries.first().is_some_and(|first| first.stage == stage))
        else {
            return Err(Error::failed(format!(
                "{} is from a run that was cut short in another folder",
                path.display()
            ))
            .help("move the folder back and run again, or check the outputs and remove the stage"));
        };
        if path.ends_with(JOURNAL) {
            return journal.undo().map(|()| Some("undid its changes"));
        }
        let help = format!("its other outputs are published; to give up the rest, remove {}", path.display());
        journal.complete().map(|()| Some("published the rest of its outputs")).map_err(|error| error.help(help))
    }
}
