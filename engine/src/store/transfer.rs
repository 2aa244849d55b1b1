//! Copies between objects and local files, several requests at a time.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{GetOptions, MultipartUpload, ObjectStoreExt, PutMode};
use parking_lot::Mutex;

use super::connect::{block_on, client, unless_abandoned, with_grace};
use super::{Object, Url};
use crate::platform::Mapped;
use crate::{Error, Result};

const REQUESTS: usize = 16;
const PART_BYTES: u64 = 8 << 20;

/// S3 allows 10,000, so parts grow with their object.
const MOST_PARTS: u64 = 9000;

/// How long a store that may be gone is given to forget an upload.
const ABORT_TIME: Duration = Duration::from_secs(10);

/// Fills files that exist. Each range is of the version that was listed, so an object that changes is an error.
pub(crate) fn download(objects: &[(&Object, PathBuf)]) -> Result<()> {
    let ranges = objects.iter().flat_map(|(object, path)| {
        (0..object.length)
            .step_by(PART_BYTES as usize)
            .map(move |at| (*object, path, at..object.length.min(at + PART_BYTES)))
    });
    let fetch = async |(object, path, range): (&Object, &PathBuf, std::ops::Range<u64>)| {
        let (url, unwritable) = (&object.url, |error| Error::io("write", path, &error));
        let failed = |error| match error {
            object_store::Error::Precondition { .. } => {
                Error::failed(format!("{url} changed while the job was reading it"))
            }
            error => url.failure("read", &error),
        };
        let options =
            GetOptions { if_match: object.tag.clone(), range: Some(range.clone().into()), ..Default::default() };
        let mut pieces = client(url)?.get_opts(&url.path()?, options).await.map_err(failed)?.into_stream();
        let mut file = File::options().write(true).open(path).map_err(unwritable)?;
        file.seek(SeekFrom::Start(range.start)).map_err(unwritable)?;
        while let Some(piece) = pieces.try_next().await.map_err(failed)? {
            file.write_all(&piece).map_err(unwritable)?;
        }
        match file.stream_position().map_err(unwritable)? == range.end {
            true => Ok(()),
            false => Err(Error::failed(format!("cannot read {url}: the store sent too few bytes"))),
        }
    };
    block_on(stream::iter(Vec::from_iter(ranges.map(fetch))).buffer_unordered(REQUESTS).try_collect())
}

/// The objects are in one bucket, and go in as few requests as it allows.
pub(crate) fn delete(urls: &[Url]) -> Result<()> {
    let Some(first) = urls.first() else { return Ok(()) };
    let (store, paths) = (client(first)?, urls.iter().map(Url::path).collect::<Result<Vec<_>>>()?);
    let checked = |outcome| match outcome {
        Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(()),
        Err(error) => Err(first.failure("remove", &error)),
    };
    block_on(unless_abandoned(async {
        store.delete_stream(stream::iter(paths).map(Ok).boxed()).map(checked).try_collect().await
    }))
}

/// Mapped, so that a part of any size takes no heap.
fn contents(path: &Path) -> Result<Bytes> {
    Ok(File::open(path).and_then(|file| Mapped::new(&file)).map_err(|error| Error::io("read", path, &error))?.all())
}

struct Upload {
    url: Url,
    path: PathBuf,
    /// Whether it must not replace an object.
    is_exclusive: bool,
    /// For a large file, whose parts have been sent.
    multipart: Option<Box<dyn MultipartUpload>>,
}

/// Files on their way to a store. Dropping them aborts the uploads that are not complete.
pub(crate) struct Uploads {
    files: Vec<Upload>,
    /// Set once an object has changed, or may have.
    pub has_changed: bool,
}

impl Upload {
    /// Finds what is wrong with the settings or the name, even if there are no parts.
    async fn send_parts(&mut self) -> Result<()> {
        let (url, unreadable) = (&self.url, |error| Error::io("read", &self.path, &error));
        let (store, key, length) = (client(url)?, url.path()?, self.path.metadata().map_err(unreadable)?.len());
        let size = PART_BYTES.max(length.div_ceil(MOST_PARTS)) as usize;
        if length <= size as u64 || self.is_exclusive {
            return Ok(());
        }
        let (bytes, failed) = (contents(&self.path)?, |error| url.failure("write", &error));
        // Only its answer says which upload there is to abort.
        let started = with_grace(ABORT_TIME / 4, async { store.put_multipart(&key).await.map_err(failed) });
        let upload = self.multipart.insert(started.await?);
        let part = |at: usize| upload.put_part(bytes.slice(at..bytes.len().min(at + size)).into());
        let sent = stream::iter((0..bytes.len()).step_by(size)).map(part).buffer_unordered(REQUESTS);
        unless_abandoned(sent.map_err(failed).try_collect()).await
    }

    async fn create(&mut self) -> Result<object_store::Result<()>> {
        let (store, key, bytes) = (client(&self.url)?, self.url.path()?, contents(&self.path)?);
        Ok(match store.put_opts(&key, bytes.clone().into(), PutMode::Create.into()).await {
            // A request that was sent again finds what it wrote the first time.
            Err(taken @ object_store::Error::AlreadyExists { .. }) => {
                match async { store.get(&key).await?.bytes().await }.await {
                    Ok(found) if found == bytes => Ok(()),
                    Ok(_) | Err(object_store::Error::NotFound { .. }) => Err(taken),
                    Err(error) => return Err(self.url.failure("read", &error)),
                }
            }
            outcome => outcome.map(drop),
        })
    }

    /// The outer error is ours, and the inner one the store's.
    async fn complete(&mut self) -> Result<object_store::Result<()>> {
        let outcome = match &mut self.multipart {
            Some(upload) => upload.complete().await,
            None if self.is_exclusive => return self.create().await,
            None => client(&self.url)?.put(&self.url.path()?, contents(&self.path)?.into()).await,
        };
        Ok(outcome.map(|_| self.multipart = None))
    }
}

impl Uploads {
    /// Sends the parts of the large files, which no reader sees yet. Each file says whether it is exclusive.
    pub fn prepare(mut files: Vec<(PathBuf, Url, bool)>) -> Result<Self> {
        // A race is then lost before anything has changed.
        files.sort_by_key(|(.., is_exclusive)| !is_exclusive);
        let files = files
            .into_iter()
            .map(|(path, url, is_exclusive)| Upload { url, path, is_exclusive, multipart: None })
            .collect();
        let mut uploads = Self { files, has_changed: false };
        uploads.files.iter_mut().try_for_each(|file| block_on(file.send_parts()))?;
        Ok(uploads)
    }

    /// Makes each object appear, and removes its file, so that the files which are left are what remains to be done.
    pub fn complete(&mut self) -> Result<()> {
        let has_changed = Mutex::new(false);
        let complete = async |upload: &mut Upload| {
            let before = std::mem::replace(&mut *has_changed.lock(), true);
            upload.complete().await?.map_err(|error| {
                *has_changed.lock() = before || !super::answer::is_refusal(&error);
                match error {
                    object_store::Error::AlreadyExists { .. } => Error::lost_race(&upload.url),
                    error => upload.url.failure("write", &error),
                }
            })?;
            std::fs::remove_file(&upload.path).map_err(|error| Error::io("remove", &upload.path, &error))
        };
        // The first goes alone, so that a store which refuses has taken nothing.
        let Some((first, rest)) = self.files.split_first_mut() else { return Ok(()) };
        let (first, rest) = (complete(first), Vec::from_iter(rest.iter_mut().map(&complete)));
        let outcome = block_on(unless_abandoned(async {
            first.await?;
            stream::iter(rest).buffer_unordered(REQUESTS).try_collect().await
        }));
        self.has_changed = has_changed.into_inner();
        outcome
    }
}

impl Drop for Uploads {
    fn drop(&mut self) {
        let aborts = Vec::from_iter(self.files.iter_mut().filter_map(|file| Some(file.multipart.as_mut()?.abort())));
        if !aborts.is_empty() {
            let aborting = stream::iter(aborts).buffer_unordered(REQUESTS).count();
            let _ = block_on(async { Ok(tokio::time::timeout(ABORT_TIME, aborting).await) });
        }
    }
}
