//! From a request to its key and fingerprint.

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, header};
use semel_core::Digest;

use super::Settings;
use super::problem::Problem;
use crate::Fingerprint;

pub(super) const MAX_KEY_BYTES: usize = 255;

impl Settings {
    /// The key as stored, `CALLER:KEY`, or `None` for a request that needs no protection.
    pub(super) fn key_of(&self, request: &Parts) -> Result<Option<String>, Problem> {
        if request.method.is_safe() {
            return Ok(None);
        }
        let mut values = request.headers.get_all("idempotency-key").iter();
        let key = match (values.next(), values.next()) {
            (Some(value), None) => value.to_str().map_err(|_| Problem::BadKey)?.trim(),
            (Some(_), Some(_)) => return Err(Problem::BadKey),
            _ if self.key_required && matches!(request.method, Method::POST | Method::PATCH) => {
                return Err(Problem::MissingKey);
            }
            _ => return Ok(None),
        };
        // The header's specification quotes the key, and most clients do not.
        let key = key.strip_prefix('"').and_then(|key| key.strip_suffix('"')).unwrap_or(key);
        if key.trim().is_empty() || key.len() > MAX_KEY_BYTES {
            return Err(Problem::BadKey);
        }
        let caller = Digest::of((self.caller)(request).ok_or(Problem::UnknownCaller)?);
        Ok(Some(format!("{caller:.32}:{key}")))
    }
}

/// Covers method, path, query and body. A JSON body counts by its meaning, since a client may serialise it anew.
pub(super) fn fingerprint(request: &Request<Bytes>) -> Fingerprint {
    let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = content_type.and_then(|text| text.split(';').next()).unwrap_or("").trim().to_ascii_lowercase();
    let is_json = media_type == "application/json" || media_type.ends_with("+json");
    let json = is_json.then(|| Fingerprint::of_json_text(str::from_utf8(request.body()).ok()?).ok()).flatten();
    let body = json.unwrap_or_else(|| Fingerprint::of_bytes(request.body()));
    let target = request.uri().path_and_query().map_or("", |target| target.as_str());
    Digest::of_parts(&[request.method().as_str().as_bytes(), target.as_bytes(), body.as_bytes()]).into()
}
