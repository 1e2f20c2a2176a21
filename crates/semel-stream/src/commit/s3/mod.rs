//! The committer for S3 and the servers that speak its protocol.

mod blocking;
mod bucket;
mod settings;
mod transport;

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::limit::LimitStore;
use object_store::path::Path;
use object_store::{
    BackoffConfig, ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, RetryConfig, UpdateVersion,
    WriteMultipart,
};
use semel_core::{Clock, Digest, SystemClock};
use tokio::sync::OnceCell;

use self::blocking::{Blocking, Download};
use self::bucket::{Bucket, FIRST_PAUSE, LONGEST_PAUSE, PATIENCE, content_type, unless_missing};
use self::settings::{Address, Settings};
use self::transport::listed_key;
use super::{Action, Commit, CommitError, Committer, Receipt, Refusal};
use crate::OutputKey;

/// The most requests that one committer has under way, however many threads use it.
const PARALLEL_REQUESTS: usize = 32;
/// A file of the run's own that is larger than this goes up in parts of this size.
const PART_BYTES: usize = 8 << 20;
const PRIVATE_PREFIX: &str = ".semel/";
const PROBE: &str = ".semel/probe";

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Commits under a prefix of an S3 bucket. Any number of machines may share one.
///
/// There is no lock. A document is written only if its name is free (`If-None-Match`), or still holds the content that
/// it may replace (`If-Match`), and the server is tested for each before the first such write. Every object carries its
/// digest as `x-amz-meta-sha256`. A server that is busy or away is retried for two minutes.
///
/// [`remove`](Committer::remove) compares and deletes in two requests, so it must not race with a commit to that name.
pub struct S3Committer {
    location: String,
    prefix: Path,
    bucket: Bucket,
    clock: Arc<dyn Clock>,
    creates_safely: OnceCell<()>,
    replaces_safely: OnceCell<()>,
    blocking: Arc<Blocking>,
}

impl S3Committer {
    /// Connects to `s3://BUCKET/PREFIX` with the `AWS_*` variables of the environment, and checks that the bucket can be
    /// listed. It writes nothing.
    pub fn connect(url: &str) -> Result<Self, CommitError> {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self::connect_with(url, variables)
    }

    /// Like [`connect`](Self::connect), with `settings` such as `("AWS_REGION", "eu-west-1")` in the environment's place.
    pub fn connect_with(
        url: &str,
        settings: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self, CommitError> {
        let unusable = |reason: String| CommitError::Unusable { location: url.into(), reason };
        let Address { bucket, prefix } = Address::parse(url).map_err(unusable)?;
        let settings = Settings::new(settings.into_iter().map(|(name, value)| (name.into(), value.into())));
        let builder = settings.builder(&bucket).map_err(unusable)?;
        let client = |max_retries| {
            let backoff = BackoffConfig { init_backoff: FIRST_PAUSE, max_backoff: LONGEST_PAUSE, base: 2.0 };
            let retry = RetryConfig { backoff, max_retries, retry_timeout: PATIENCE };
            builder.clone().with_retry(retry).build().map_err(|error| unusable(error.to_string()))
        };
        let blocking = Blocking::new().map_err(|error| CommitError::storage("connect to", url, error))?;

        // A wrong address should fail in a moment, so this one request is not given the usual patience.
        let impatient = client(3)?;
        let profile = settings.profile().map(|name| format!(", as the profile in {name} is not read"));
        let profile = profile.unwrap_or_default();
        blocking.run(impatient.list(Some(&prefix.clone().join(".semel"))).try_next()).map_err(|error| {
            unusable(format!(
                "it cannot be listed; check that the bucket exists, and AWS_ENDPOINT_URL, AWS_REGION and the \
                 credentials{profile} ({error})"
            ))
        })?;
        Ok(Self {
            location: format!("s3://{bucket}/{prefix}").trim_end_matches('/').into(),
            prefix,
            bucket: Bucket(LimitStore::new(client(usize::MAX)?, PARALLEL_REQUESTS)),
            clock: Arc::new(SystemClock),
            creates_safely: OnceCell::new(),
            replaces_safely: OnceCell::new(),
            blocking: Arc::new(blocking),
        })
    }

    /// Takes the time on receipts from `clock`.
    pub fn with_clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock, ..self }
    }

    /// Deletes an object, whatever it holds. This is for what was [published](Committer::publish), not for documents.
    pub fn delete(&self, name: &str) -> Result<(), CommitError> {
        let deleted = unless_missing(self.blocking.run(self.bucket.0.delete(&self.path(name)?)));
        deleted.map(drop).map_err(self.failed("delete", name))
    }

    /// Names are stored exactly as they are, and none can leave the prefix.
    fn path(&self, name: &str) -> Result<Path, CommitError> {
        Path::parse(format!("{}/{name}", self.prefix)).map_err(self.failed("name", name))
    }

    fn failed<E: Into<Cause>>(&self, action: &'static str, name: &str) -> impl FnOnce(E) -> CommitError {
        move |error| CommitError::storage(action, format!("{}/{name}", self.location), error)
    }

    /// Some servers accept a conditional write and ignore its condition, which would let a document be replaced.
    async fn require(&self, header: &str, mode: PutMode) -> Result<(), CommitError> {
        if self.bucket.honours(&self.path(PROBE)?, mode).await.map_err(self.failed("write", PROBE))? {
            return Ok(());
        }
        let reason = format!(
            "the server ignores {header}, so it could replace a document unnoticed; upgrade it, or use one with \
             conditional writes"
        );
        Err(CommitError::Unusable { location: self.location(), reason })
    }

    async fn commit_one(&self, commit: &Commit<'_>) -> Result<Result<Action, Refusal>, CommitError> {
        if let Err(refusal) = commit.check(self.scheme()) {
            return Ok(Err(refusal));
        }
        self.creates_safely.get_or_try_init(|| self.require("If-None-Match", PutMode::Create)).await?;
        if commit.replaces.is_some() {
            let other_content = UpdateVersion { e_tag: Some(format!("\"{:032}\"", 0)), version: None };
            self.replaces_safely.get_or_try_init(|| self.require("If-Match", PutMode::Update(other_content))).await?;
        }
        let name = commit.target.key.as_str();
        self.bucket.commit(&self.path(name)?, commit).await.map_err(self.failed("write", name))
    }

    async fn size(&self, name: &str) -> Result<Option<u64>, CommitError> {
        let object =
            unless_missing(self.bucket.0.head(&self.path(name)?).await).map_err(self.failed("inspect", name))?;
        Ok(object.map(|object| object.size))
    }

    /// Runs `requests` a bounded number at a time, and answers in their order.
    fn run_all<T: Send>(
        &self,
        requests: Vec<impl Future<Output = Result<T, CommitError>> + Send>,
    ) -> Result<Vec<T>, CommitError> {
        self.blocking.run(stream::iter(requests).buffered(PARALLEL_REQUESTS).try_collect())
    }

    async fn upload(&self, path: &Path, content: &std::path::Path) -> Result<(), Cause> {
        let file = File::open(content)?;
        let next_part = || {
            let mut part = Vec::new();
            (&file).take(PART_BYTES as u64).read_to_end(&mut part).map(|_| part)
        };
        let (mut part, attributes) = (next_part()?, content_type(path));
        if part.len() < PART_BYTES {
            self.bucket.0.put_opts(path, part.into(), PutOptions::from(attributes)).await?;
            return Ok(());
        }
        let upload = self.bucket.0.put_multipart_opts(path, PutMultipartOptions::from(attributes)).await?;
        let mut writer = WriteMultipart::new_with_chunk_size(upload, PART_BYTES);
        while !part.is_empty() {
            writer.wait_for_capacity(2).await?;
            writer.put(part.into());
            part = next_part()?;
        }
        writer.finish().await?;
        Ok(())
    }
}

impl Committer for S3Committer {
    fn scheme(&self) -> &str {
        "s3"
    }

    fn location(&self) -> String {
        self.location.clone()
    }

    fn is_durable(&self) -> bool {
        true
    }

    fn commit_batch(&self, commits: &[Commit<'_>]) -> Result<Vec<Result<Receipt, Refusal>>, CommitError> {
        let actions = self.run_all(commits.iter().map(|commit| self.commit_one(commit)).collect())?;
        let now = self.clock.now();
        Ok(commits.iter().zip(actions).map(|(commit, action)| Ok(commit.receipt(action?, now))).collect())
    }

    fn sizes(&self, keys: &[&OutputKey]) -> Result<Vec<Option<u64>>, CommitError> {
        self.run_all(keys.iter().map(|key| self.size(key.as_str())).collect())
    }

    fn remove(&self, key: &OutputKey, expected: Digest) -> Result<(), CommitError> {
        let path = self.path(key.as_str())?;
        let removal = async {
            if self.bucket.find(&path).await?.is_some_and(|found| found.digest == Some(expected)) {
                unless_missing(self.bucket.0.delete(&path).await)?;
            }
            Ok::<_, object_store::Error>(())
        };
        self.blocking.run(removal).map_err(self.failed("remove", key.as_str()))
    }

    fn read(&self, name: &str) -> Result<Option<Box<dyn Read + Send>>, CommitError> {
        let Some(path) = self.path(name).ok().filter(|_| !name.split('/').any(str::is_empty)) else { return Ok(None) };
        let object = unless_missing(self.blocking.run(self.bucket.0.get(&path))).map_err(self.failed("read", name))?;
        Ok(object.map(|object| Box::new(Download::new(object, Arc::clone(&self.blocking))) as _))
    }

    fn list(&self) -> Result<Vec<String>, CommitError> {
        let name = |path: &Path| {
            let key = listed_key(path);
            if self.prefix.as_ref().is_empty() {
                return Some(key);
            }
            Some(key.strip_prefix(self.prefix.as_ref())?.strip_prefix('/')?.to_owned())
        };
        let objects = self.bucket.0.list(Some(&self.prefix)).map_ok(|object| (name(&object.location), object.size));
        let objects: Vec<_> = self.blocking.run(objects.try_collect()).map_err(self.failed("list", ""))?;
        let objects: Vec<(String, u64)> = objects.into_iter().filter_map(|(name, size)| Some((name?, size))).collect();

        // Consoles store an empty object for each "folder" that someone makes in them.
        let folders = objects.iter().flat_map(|(name, _)| name.match_indices('/').map(|(end, _)| &name[..end]));
        let folders: HashSet<&str> = folders.chain([""]).collect();
        let is_listed = |(name, size): &&(String, u64)| {
            let is_folder = *size == 0 && (name.ends_with('/') || folders.contains(name.as_str()));
            !is_folder && !name.starts_with(PRIVATE_PREFIX)
        };
        Ok(objects.iter().filter(is_listed).map(|(name, _)| name.clone()).collect())
    }

    fn list_superseded(&self) -> Result<Vec<String>, CommitError> {
        let folder = super::ARCHIVE_FOLDER;
        let objects = self.bucket.0.list(Some(&self.path(folder)?));
        let names = objects.map_ok(|object| format!("{folder}/{}", object.location.filename().unwrap_or_default()));
        self.blocking.run(names.try_collect()).map_err(self.failed("list", folder))
    }

    fn publish(&self, name: &str, content: &std::path::Path) -> Result<(), CommitError> {
        self.blocking.run(self.upload(&self.path(name)?, content)).map_err(self.failed("write", name))
    }
}
