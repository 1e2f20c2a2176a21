//! Refusals, in the form of RFC 9457.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::limits::BODY_TIME;
use crate::mount;

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("{0}")]
    Invalid(String),
    #[error("Send one of the broker's tokens, as the header `Authorization: Bearer TOKEN`.")]
    Unauthorized,
    #[error("{0}.")]
    Forbidden(String),
    #[error("A page of another site may not use this broker.")]
    CrossSite,
    #[error(
        "A broker without a token answers only to localhost and to IP addresses. Start it with --token, or name this \
         host with --http-host."
    )]
    UnknownHost,
    #[error("Nothing is served at this path. /api/v1/openapi.json describes the API.")]
    NoRoute,
    #[error("{0}")]
    NotFound(String),
    #[error("This path does not take this method. The Allow header names those that it does.")]
    WrongMethod,
    #[error("The request body did not arrive within {} seconds.", BODY_TIME.as_secs())]
    SlowBody,
    #[error("{0}")]
    Conflict(String),
    #[error("The request body is over the limit of {0} bytes. Split it, or store it elsewhere and send its address.")]
    TooLarge(usize),
    #[error("Send the body as JSON, with the header `Content-Type: application/json`.")]
    NotJson,
    #[error("This Idempotency-Key was first used for another request. A new request needs a new key.")]
    KeyReused,
    #[error("{0}. A change may or may not have been made, so repeat a push only with the same Idempotency-Key.")]
    Unavailable(&'static str),
    #[error("{0}")]
    NotReady(&'static str),
    #[error("Too many large responses are waiting for their clients. Try again shortly.")]
    Busy,
    #[error("The response could not be sent. The broker's log says why.")]
    Unsendable,
    #[error(transparent)]
    Mounted(mount::Problem),
}

impl Problem {
    fn status_and_code(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid"),
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
            Self::CrossSite => (StatusCode::FORBIDDEN, "cross-site"),
            Self::UnknownHost => (StatusCode::FORBIDDEN, "host-unknown"),
            Self::NoRoute => (StatusCode::NOT_FOUND, "no-route"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "not-found"),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "wrong-method"),
            Self::SlowBody => (StatusCode::REQUEST_TIMEOUT, "body-too-slow"),
            Self::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "body-too-large"),
            Self::NotJson => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "not-json"),
            Self::KeyReused => (StatusCode::UNPROCESSABLE_ENTITY, "key-reused"),
            Self::Unavailable(_) | Self::NotReady(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            Self::Busy => (StatusCode::SERVICE_UNAVAILABLE, "busy"),
            Self::Unsendable => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
            Self::Mounted(problem) => {
                (StatusCode::from_u16(problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), problem.code)
            }
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (status, code) = self.status_and_code();
        let mut body = serde_json::json!({
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "code": code,
            "detail": self.to_string(),
        });
        if let (Self::Mounted(problem), Some(body)) = (self, body.as_object_mut()) {
            problem.members.into_iter().for_each(|(key, value)| _ = body.entry(key).or_insert(value));
        }
        let content_type = [(header::CONTENT_TYPE, "application/problem+json")];
        let mut response = (status, content_type, format!("{body}\n")).into_response();
        let hint = match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(hint.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
