use std::fmt::Display;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};

use super::request::MAX_KEY_BYTES;

/// The layer's own answers, in the form of RFC 9457.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("This request needs an Idempotency-Key header. Send a new UUID, and the same one with every retry.")]
    MissingKey,
    #[error("Send one Idempotency-Key header of 1 to {MAX_KEY_BYTES} visible ASCII characters.")]
    BadKey,
    #[error("The request body was cut short. Send it again with the same key.")]
    BrokenBody,
    #[error("An Idempotency-Key can only be used by a known caller.")]
    UnknownCaller,
    #[error("A request with this Idempotency-Key is still running. Repeat it shortly to get its response.")]
    InProgress,
    #[error("The request body is over the limit of {0} bytes.")]
    TooLarge(usize),
    #[error("This Idempotency-Key was first used for another request. A new request needs a new key.")]
    Mismatch,
    #[error("This request may or may not have taken effect. Repeat it only with the same Idempotency-Key.")]
    Unknown,
    #[error("This request could not be recorded, and was not run. Repeat it with the same Idempotency-Key.")]
    Unavailable,
}

impl Problem {
    pub(super) fn response(self) -> Response<Bytes> {
        let (status, code) = match self {
            Self::MissingKey => (StatusCode::BAD_REQUEST, "key-missing"),
            Self::BadKey => (StatusCode::BAD_REQUEST, "key-invalid"),
            Self::BrokenBody => (StatusCode::BAD_REQUEST, "body-incomplete"),
            Self::UnknownCaller => (StatusCode::UNAUTHORIZED, "caller-unknown"),
            Self::InProgress => (StatusCode::CONFLICT, "in-progress"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "body-too-large"),
            Self::Mismatch => (StatusCode::UNPROCESSABLE_ENTITY, "key-reused"),
            Self::Unknown => (StatusCode::INTERNAL_SERVER_ERROR, "outcome-unknown"),
            Self::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "store-unavailable"),
        };
        let body = serde_json::json!({
            "type": "about:blank",
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "code": code,
            "detail": self.to_string(),
        });
        let mut response = Response::new(body.to_string().into());
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if matches!(self, Self::InProgress | Self::Unavailable) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }

    /// The cause goes to the log, never to the client.
    pub(super) fn because(self, cause: &impl Display) -> Response<Bytes> {
        tracing::error!(%cause, "cannot answer an idempotent request");
        self.response()
    }
}
