//! The requests that make a commit, and what their answers mean.

use std::error::Error as _;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use object_store::aws::AmazonS3;
use object_store::client::HttpError;
use object_store::limit::LimitStore;
use object_store::path::Path;
use object_store::{
    Attribute, Attributes, Error, ObjectStore, ObjectStoreExt, PutMode, PutOptions, PutPayload, Result, UpdateVersion,
};
use semel_core::Digest;

use crate::commit::{Action, Commit, Refusal};
use crate::lock;

/// How long a server may be away or busy before a request fails.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);
pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(50);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// An object in a document's place is read to learn its digest, unless it is larger than this.
const MAX_COMPARED_BYTES: u64 = 1 << 30;

const DIGEST: &str = "sha256";
/// Tells a writer whose reply was lost that the object it finds is its own.
const WRITE_ID: &str = "semel-write";

pub(super) struct Bucket(pub(super) LimitStore<AmazonS3>);

/// What is stored under a name.
pub(super) struct Found {
    /// `None` if it is too large to read.
    pub(super) digest: Option<Digest>,
    version: UpdateVersion,
    write_id: Option<String>,
}

impl Bucket {
    /// The digest comes from the bytes, not from the metadata, which other tools copy onto changed objects.
    pub(super) async fn find(&self, path: &Path) -> Result<Option<Found>> {
        let Some(object) = unless_missing(self.0.get(path).await)? else { return Ok(None) };
        let version = UpdateVersion { e_tag: object.meta.e_tag.clone(), version: None };
        let write_id = object.attributes.get(&Attribute::Metadata(WRITE_ID.into())).map(|id| id.to_string());
        let digest = if object.meta.size > MAX_COMPARED_BYTES { None } else { Some(Digest::of(object.bytes().await?)) };
        Ok(Some(Found { digest, version, write_id }))
    }

    /// Every write is conditional on what was last seen under the name, so it is always safe to look and try again.
    /// A new document, the usual case, costs one request.
    pub(super) async fn commit(&self, path: &Path, commit: &Commit<'_>) -> Result<Result<Action, Refusal>> {
        let write_id = format!("{:032x}", fastrand::u128(..));
        let payload = PutPayload::from(commit.bytes.to_vec());
        let mut attributes = content_type(path);
        attributes.insert(Attribute::Metadata(DIGEST.into()), commit.sha256.to_string().into());
        attributes.insert(Attribute::Metadata(WRITE_ID.into()), write_id.clone().into());

        let last_sent = Mutex::new(None);
        let last_sent = || lock(&last_sent);
        let attempt = || async {
            let sent = *last_sent();
            let found = if sent.is_some() || commit.replaces.is_some() { self.find(path).await? } else { None };
            let is_own =
                |found: &Found| found.write_id.as_ref() == Some(&write_id) && found.digest == Some(commit.sha256);
            if let Some(action) = sent.filter(|_| found.as_ref().is_some_and(is_own)) {
                return Ok(Ok(action));
            }
            if found.as_ref().is_some_and(|found| found.digest.is_none()) {
                let reason = format!("an object of over {} GiB has its name", MAX_COMPARED_BYTES >> 30);
                return Ok(Err(Refusal::Unsupported { key: commit.target.key.clone(), reason }));
            }
            let action = match commit.decide(found.as_ref().and_then(|found| found.digest)) {
                Ok(action @ (Action::Create | Action::Replace)) => action,
                settled => return Ok(settled),
            };
            let mode = found.map_or(PutMode::Create, |found| PutMode::Update(found.version));
            let options = PutOptions { mode, attributes: attributes.clone(), ..PutOptions::default() };
            *last_sent() = Some(action);
            self.0.put_opts(path, payload.clone(), options).await.map(|_| Ok(action))
        };
        until_settled(attempt).await
    }

    /// Whether the server refuses to write over the object at `path` under `mode`, which must not hold for it.
    pub(super) async fn honours(&self, path: &Path, mode: PutMode) -> Result<bool> {
        // The object stays, so that the test needs no right to delete and any number of writers can make it at once.
        self.is_written(path, PutMode::Create).await?;
        Ok(!self.is_written(path, mode).await?)
    }

    async fn is_written(&self, path: &Path, mode: PutMode) -> Result<bool> {
        let attempt = || async {
            let payload = PutPayload::from_static(b"semel tests conditional writes on this object.\n");
            match self.0.put_opts(path, payload, mode.clone().into()).await {
                Ok(_) => Ok(true),
                // A refusal proves nothing unless the object is there: a busy server says 409 too.
                Err(error) if is_refused(&error) && unless_missing(self.0.head(path).await)?.is_some() => Ok(false),
                Err(error) => Err(error),
            }
        };
        until_settled(attempt).await
    }
}

/// Repeats what the client does not retry by itself, because it cannot know that a second write is harmless.
async fn until_settled<T, F: Future<Output = Result<T>>>(attempt: impl FnMut() -> F) -> Result<T> {
    let started = Instant::now();
    let growing = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
    // The first refusal is mostly a name that is taken, which needs a look and no wait.
    let pauses = std::iter::once(Duration::ZERO).chain(growing.with_jitter().without_max_times().build());
    attempt
        .retry(pauses)
        .when(|error| (is_refused(error) || is_unanswered(error)) && started.elapsed() < PATIENCE)
        .await
}

/// 412, or the 409 that S3 gives while another write to the name is under way.
fn is_refused(error: &Error) -> bool {
    matches!(error, Error::AlreadyExists { .. } | Error::Precondition { .. })
}

/// The connection failed, so the write may or may not have happened.
fn is_unanswered(error: &Error) -> bool {
    std::iter::successors(error.source(), |&cause| cause.source()).any(|cause| cause.is::<HttpError>())
}

pub(super) fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::NotFound { .. }) => Ok(None),
        result => result.map(Some),
    }
}

/// So that a browser shows a document that it is given a link to.
pub(super) fn content_type(path: &Path) -> Attributes {
    let kind = match path.extension().map(str::to_ascii_lowercase).as_deref() {
        Some("pdf") => "application/pdf",
        Some("xml") => "application/xml",
        Some("json") => "application/json",
        Some("csv") => "text/csv; charset=utf-8",
        _ => "application/octet-stream",
    };
    Attributes::from_iter([(Attribute::ContentType, kind)])
}
