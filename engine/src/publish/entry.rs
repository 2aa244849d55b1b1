//! One stage's part in a publish: how its changes are made, and how they are undone.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::append;
use super::stage::{Action, Change, waiting_place};
use crate::platform::{self, Stamp};
use crate::store::Object;
use crate::target::{Folder, folder_of};
use crate::{Error, Result, litter};

/// With more files or folders than this, the whole file system is synced in one call.
const MOST_SYNCS: usize = 16;

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub stage: PathBuf,
    pub folder: Folder,
    pub changes: Vec<Change>,
    /// Outermost first.
    new_folders: BTreeSet<PathBuf>,
    /// The one in which a store's objects belong.
    pub account: String,
}

pub(super) fn unless_missing(outcome: io::Result<()>) -> io::Result<bool> {
    outcome.map(|()| true).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(false) } else { Err(error) })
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
    pub fn check_bases(&self, is_resumed: bool) -> Result<()> {
        let is_open = |change: &&Change| change.base.is_some() && waiting_place(&self.stage, &change.name).exists();
        let changes = Vec::from_iter(self.changes.iter().filter(is_open));
        for (change, (version, length)) in changes.iter().zip(self.versions(changes.iter().map(|it| &*it.name))?) {
            if change.base.as_deref() != Some(&version) && !(is_resumed && length == change.stamp.length) {
                let file = self.folder.identity(&change.name);
                return Err(match change.is_exclusive {
                    true => Error::lost_race(file),
                    false => Error::failed(format!("another program changed {file} while the job ran")),
                });
            }
        }
        Ok(())
    }

    /// Makes the staged files durable.
    pub fn prepare(&mut self) -> Result<()> {
        let puts = self.changes.iter().filter(|change| matches!(change.action, Action::Put));
        let mut staged = BTreeSet::from_iter(puts.map(|change| waiting_place(&self.stage, &change.name)));
        if let Folder::Remote(folder) = &self.folder {
            // A staged file that is missing counts as uploaded.
            staged.extend(Vec::from_iter(staged.iter().map(|place| folder_of(place).into())));
            self.account = folder.account();
        }
        sync(&staged)
    }

    /// Notes what is there now, and gives old files a second name. No other run may be publishing in the folder.
    pub fn keep_old(&mut self, keeps_old: bool) -> Result<()> {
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

    pub fn apply(&self) -> Result<()> {
        self.new_folders
            .iter()
            .try_for_each(|folder| fs::create_dir_all(folder).map_err(|error| Error::io("create", folder, &error)))?;
        for (number, change, target) in self.local() {
            litter::go_on()?;
            let new = waiting_place(&self.stage, &change.name);
            let outcome = match change.action {
                Action::Put if change.is_exclusive => match platform::rename_to_new(&new, &target) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                        return Err(Error::lost_race(target.display()));
                    }
                    outcome => outcome,
                },
                Action::Put => fs::rename(new, &target),
                Action::Append(_) => append::commit(&target, &new),
                Action::Remove if Stamp::of_path(&target) != Some(change.stamp) => Ok(()),
                Action::Remove => unless_missing(fs::rename(&target, self.old_place(number))).map(drop),
            };
            outcome.map_err(|error| Error::io("publish", &target, &error))?;
        }
        Ok(())
    }

    pub fn sync_folders(&self) -> Result<()> {
        let parents = self.new_folders.iter().map(|folder| folder_of(folder).into());
        let renames = self.changes.iter().any(|change| !matches!(change.action, Action::Append(_)));
        sync(&self.folders().into_iter().chain(parents).filter(|folder| renames && folder.exists()).collect())
    }

    /// Can be repeated. It leaves alone a file that someone else has changed since.
    pub fn undo(&self) -> Result<()> {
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
    pub fn tidy(&self) {
        for (_, change, target) in self.local().filter(|(_, change, _)| change.is_removal()) {
            target
                .ancestors()
                .skip(1)
                .take(change.name.matches('/').count())
                .find(|folder| fs::remove_dir(folder).is_err());
        }
    }
}
