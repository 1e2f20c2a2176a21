//! A tower layer for the `Idempotency-Key` request header.
//!
//! ```
//! # fn app(pool: sqlx::PgPool) -> axum::Router {
//! use axum::{Router, http::request::Parts, routing::post};
//! use semel_once::http::IdempotencyLayer;
//!
//! let caller = |request: &Parts| Some(request.headers.get("authorization")?.as_bytes().to_vec());
//! Router::new().route("/charges", post(async || "charged")).layer(IdempotencyLayer::new(pool, "api", caller))
//! # }
//! ```
//!
//! Each request is a leased operation. Its handler runs on a task of its own, so it finishes even if the client hangs
//! up, and a repeat gets the same status, headers and body with `Idempotent-Replayed: true`. The layer's own answers
//! are `application/problem+json`:
//!
//! | Status | When |
//! |---|---|
//! | 400 | A `POST` or `PATCH` has no key, or the key is not 1 to 255 visible ASCII characters |
//! | 401 | The caller is unknown |
//! | 409 | The first request is still running |
//! | 413 | The body is over the limit |
//! | 422 | The key was first used with another method, path, query or body |
//! | 500 | The outcome is unknown: the handler panicked, or its process died |
//! | 503 | The store cannot be reached, and the handler did not run |

mod problem;
mod request;
mod stored;

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tower::{Layer, Service};
use tracing::Instrument;

use self::problem::Problem;
use self::stored::Http;
use crate::codec::MAX_RESULT_BYTES;
use crate::error::BoxError;
use crate::{Error, Failure, Fingerprint, Id, InvalidOperation, Lease, Operation, Retention, Store, execute_leased};

const DEFAULT_BODY_LIMIT: usize = 2 * 1024 * 1024;

type Identify = dyn Fn(&Parts) -> Option<Vec<u8>> + Send + Sync;

/// Makes the requests that pass through it safe to repeat. Put it inside your authentication.
#[derive(Clone)]
pub struct IdempotencyLayer<S> {
    store: S,
    settings: Settings,
}

#[derive(Clone)]
struct Settings {
    scope: String,
    caller: Arc<Identify>,
    key_required: bool,
    body_limit: usize,
    retention: Option<Retention>,
    lease: Option<Duration>,
    takeover: bool,
    retry_on: fn(StatusCode) -> bool,
}

impl<S> IdempotencyLayer<S> {
    /// Keeps responses in `store` under `scope`.
    ///
    /// `caller` names who is asking, such as an account id. Callers never meet each other's keys or responses.
    /// Only a digest of the name is stored.
    pub fn new<N: Into<Vec<u8>>>(
        store: S,
        scope: impl Into<String>,
        caller: impl Fn(&Parts) -> Option<N> + Send + Sync + 'static,
    ) -> Self {
        let settings = Settings {
            scope: scope.into(),
            caller: Arc::new(move |request| caller(request).map(Into::into)),
            key_required: true,
            body_limit: DEFAULT_BODY_LIMIT,
            retention: None,
            lease: None,
            takeover: false,
            retry_on: |status| matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE),
        };
        Self { store, settings }
    }

    /// Lets a request without a key through, unprotected.
    #[must_use]
    pub fn with_optional_key(mut self) -> Self {
        self.settings.key_required = false;
        self
    }

    /// Sets the largest request body, 2 MiB by default. A response may have up to 16 MiB.
    #[must_use]
    pub fn with_body_limit(mut self, bytes: usize) -> Self {
        self.settings.body_limit = bytes;
        self
    }

    /// See [`Operation::with_retention`].
    pub fn with_retention(mut self, retention: impl Into<Retention>) -> Result<Self, InvalidOperation> {
        self.settings.retention = Some(retention.into());
        self.checked()
    }

    /// See [`Operation::with_lease`].
    pub fn with_lease(mut self, lease: Duration) -> Result<Self, InvalidOperation> {
        self.settings.lease = Some(lease);
        self.checked()
    }

    /// Runs a handler again when its earlier outcome is unknown. Only for handlers that are safe to repeat, because
    /// each of their effects is keyed by [`Attempt::provider_key`].
    #[must_use]
    pub fn with_takeover(mut self) -> Self {
        self.settings.takeover = true;
        self
    }

    /// Chooses the statuses by which a handler says that it did nothing, so that a repeat runs it again.
    /// The default is 429 and 503. Any other response is stored and replayed, a 500 included.
    #[must_use]
    pub fn with_retry_on(mut self, did_nothing: fn(StatusCode) -> bool) -> Self {
        self.settings.retry_on = did_nothing;
        self
    }

    fn checked(self) -> Result<Self, InvalidOperation> {
        self.settings.operation("any".into(), Fingerprint::of_bytes(""))?;
        Ok(self)
    }
}

impl<S: Clone, Inner> Layer<Inner> for IdempotencyLayer<S> {
    type Service = Idempotency<S, Inner>;

    fn layer(&self, inner: Inner) -> Self::Service {
        Idempotency { store: self.store.clone(), settings: Arc::new(self.settings.clone()), inner }
    }
}

/// A request extension that tells the handler which attempt it is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// The operation that stands for this request.
    pub id: Id,
    /// See [`Lease::provider_key`].
    pub provider_key: String,
    /// See [`Lease::attempt`].
    pub number: u64,
}

/// The service that [`IdempotencyLayer`] makes.
#[derive(Clone)]
pub struct Idempotency<S, Inner> {
    store: S,
    settings: Arc<Settings>,
    inner: Inner,
}

impl<S, Inner, In, Out> Service<Request<In>> for Idempotency<S, Inner>
where
    S: Store + Clone + Send + 'static,
    Inner: Service<Request<In>, Response = Response<Out>, Future: Send, Error: Send> + Clone + Send + 'static,
    In: Body<Data: Send, Error: Into<BoxError>> + From<Bytes> + Send + 'static,
    Out: Body<Data: Send, Error: Into<BoxError>> + From<Bytes> + Send + 'static,
{
    type Response = Response<Out>;
    type Error = Inner::Error;
    type Future = BoxFuture<'static, Result<Response<Out>, Inner::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (parts, body) = request.into_parts();
        let key = match self.settings.key_of(&parts) {
            Ok(Some(key)) => key,
            Ok(None) => return Box::pin(self.inner.call(Request::from_parts(parts, body))),
            Err(problem) => return Box::pin(async move { Ok(problem.response().map(Out::from)) }),
        };
        // The clone has not been polled ready, so it is the one that stays behind.
        let Self { store, settings, mut inner } = std::mem::replace(self, self.clone());
        let body = collect(body, settings.body_limit);
        let handle = move |request: Request<Bytes>| -> Handling<Inner::Error> {
            let responding = inner.call(request.map(In::from));
            Box::pin(async {
                let (parts, body) = responding.await.map_err(Unstored::Error)?.into_parts();
                Ok(Response::from_parts(parts, collect(body, MAX_RESULT_BYTES).await.map_err(Unstored::Body)?))
            })
        };
        Box::pin(async move {
            let response = match body.await {
                Ok(body) => {
                    let answering = answer(store, settings, key, Request::from_parts(parts, body), handle);
                    tokio::spawn(answering.in_current_span())
                        .await
                        .unwrap_or_else(|_| Ok(Problem::Unknown.response()))?
                }
                Err(error) if error.is::<LengthLimitError>() => Problem::TooLarge(settings.body_limit).response(),
                Err(_) => Problem::BrokenBody.response(),
            };
            Ok(response.map(Out::from))
        })
    }
}

fn collect<B>(body: B, limit: usize) -> BoxFuture<'static, Result<Bytes, BoxError>>
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let body = Limited::new(body.map_err(Into::<BoxError>::into).boxed_unsync(), limit);
    Box::pin(futures_util::TryFutureExt::map_ok(body.collect(), http_body_util::Collected::to_bytes))
}

type Handling<E> = BoxFuture<'static, Result<Response<Bytes>, Unstored<E>>>;

/// What a handler may give instead of a response to keep.
#[derive(thiserror::Error, Debug)]
enum Unstored<E> {
    #[error("the handler answered {}", .0.status())]
    Retryable(Box<Response<Bytes>>),
    #[error("the handler failed")]
    Error(E),
    #[error("the response could not be read: {0}")]
    Body(BoxError),
}

async fn answer<E>(
    store: impl Store,
    settings: Arc<Settings>,
    key: String,
    mut request: Request<Bytes>,
    handle: impl FnOnce(Request<Bytes>) -> Handling<E>,
) -> Result<Response<Bytes>, E> {
    let operation = match settings.operation(key, request::fingerprint(&request)) {
        Ok(operation) => operation,
        Err(error) => return Ok(Problem::Unavailable.because(&error)),
    };
    let result = execute_leased(store, &operation, async |lease: &Lease<'_, Http>| {
        let provider_key = lease.provider_key().to_owned();
        request.extensions_mut().insert(Attempt { id: operation.id().clone(), provider_key, number: lease.attempt() });
        let response = handle(request).await?;
        if (settings.retry_on)(response.status()) {
            return Err(Failure::Retryable(Unstored::Retryable(response.into())));
        }
        Ok(response)
    });
    Ok(match result.await {
        Ok(outcome) if outcome.was_executed() => outcome.into_value(),
        Ok(outcome) => {
            let mut response = outcome.into_value();
            response.headers_mut().insert("idempotent-replayed", HeaderValue::from_static("true"));
            response
        }
        Err(Error::Callback(Unstored::Retryable(response))) => *response,
        Err(Error::Callback(Unstored::Error(error))) => return Err(error),
        Err(Error::InProgress(_)) => Problem::InProgress.response(),
        Err(Error::Mismatch(_)) => Problem::Mismatch.response(),
        Err(error @ Error::Store(_)) => Problem::Unavailable.because(&error),
        Err(error) => Problem::Unknown.because(&error),
    })
}

impl Settings {
    fn operation(&self, key: String, request: Fingerprint) -> Result<Operation<Http>, InvalidOperation> {
        let mut operation = Operation::new(&self.scope, key, request)?.with_codec(Http);
        if let Some(retention) = self.retention {
            operation = operation.with_retention(retention)?;
        }
        if let Some(lease) = self.lease {
            operation = operation.with_lease(lease)?;
        }
        Ok(if self.takeover { operation.with_takeover() } else { operation })
    }
}
