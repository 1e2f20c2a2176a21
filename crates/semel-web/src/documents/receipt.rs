//! A document as an answer: its receipt or its bytes, under the same headers.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use semel_broker::mount::{Call, Response};
use semel_documents::Single;
use semel_stream::archive::Status;
use serde_json::json;

pub(super) const PDF: &str = "application/pdf";
pub(super) const XML: &str = "application/xml";
pub(super) const JSON: &str = "application/json";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The one of `offered` that the client names with the highest weight, or else JSON.
pub(super) fn wanted(call: &Call, offered: &[&'static str]) -> &'static str {
    let weigh = |range: &str| {
        let mut parts = range.split(';').map(str::trim);
        let name = parts.next()?;
        let media_type = *offered.iter().find(|offered| offered.eq_ignore_ascii_case(name))?;
        let weight = parts.find_map(|part| part.strip_prefix("q=")?.parse::<f32>().ok()).unwrap_or(1.0);
        (weight > 0.0).then_some((media_type, weight))
    };
    // A browser's address bar names XML among what it takes, and means a page.
    let ranges = call.header("accept").filter(|ranges| !ranges.contains("text/html")).unwrap_or_default();
    let best = ranges.rsplit(',').filter_map(weigh).max_by(|one, other| one.1.total_cmp(&other.1));
    best.map_or(JSON, |(media_type, _)| media_type)
}

/// With `file`, which has a media type, the body is that and not the receipt.
pub(super) fn respond(
    code: u16,
    set: &str,
    (document, status): (&Single, Status),
    file: Option<(&str, Vec<u8>)>,
) -> Response {
    let Single { key, number, revision, receipt, warnings, .. } = document;
    let encoded = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
    let response = match file {
        Some((media_type, bytes)) => {
            let xml = receipt.xml.as_ref().filter(|_| media_type == XML);
            let (name, sha256) = xml.map_or((&receipt.target.key, receipt.sha256), |xml| (&xml.key, xml.sha256));
            let name = encoded(name.as_str().rsplit('/').next().unwrap_or_default());
            Response::bytes(code, media_type, bytes)
                .header("etag", &format!("\"{sha256}\""))
                .header("content-disposition", &format!("attachment; filename*=UTF-8''{name}"))
        }
        None => {
            let mut body = json!(receipt);
            (body["key"], body["number"], body["revision"]) = (json!(key), json!(number), json!(revision));
            (body["status"], body["file"], body["warnings"]) =
                (json!(status), json!(receipt.target.key), json!(warnings));
            Response::json(code, &body).header("etag", &format!("\"{}\"", receipt.sha256))
        }
    };
    let place = if matches!(key.as_str(), "." | "..") { format!("-?key={key}") } else { encoded(key) };
    let response = response
        .header("location", &format!("/api/v1/documents/{}/{place}", encoded(set)))
        .header("vary", "accept")
        .header("semel-revision", &revision.to_string())
        .header("semel-status", json!(status).as_str().unwrap_or_default());
    number.iter().fold(response, |response, number| response.header("semel-number", &encoded(number)))
}
