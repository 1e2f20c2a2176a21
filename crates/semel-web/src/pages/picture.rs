//! Pages as pictures, since a phone's browser shows no PDF inside a page.

use std::sync::Arc;

use hayro_svg::hayro_interpret::InterpreterSettings;
use hayro_svg::hayro_syntax::{LoadPdfError, Pdf};
use hayro_svg::{RenderCache, SvgRenderSettings};
use semel_broker::Role;
use semel_broker::mount::{Call, Operation, Response};
use serde_json::json;

use super::Offices;
use crate::office::{Office, OfficeError};

const PDF_BYTES: usize = 20 << 20;
const ENCRYPTED: &str = "This document has a password, so it has no picture.";
const TOO_LARGE: &str = "This document is too large for a picture.";
const UNREADABLE: &str = "No picture can be made of this document.";

pub(super) fn operations(offices: &Arc<Offices>) -> Vec<Operation> {
    vec![
        Operation::get("/sets/{set}/picture", "getPicture", Role::Read, offices.serve(of_document))
            .summary("A page of an issued document, as SVG")
            .parameters(&["pictureKey", "pictureRevision", "picturePage"])
            .gives("Picture"),
        Operation::get("/sets/{set}/checks/{check}/picture", "getSample", Role::Read, offices.serve(of_sample))
            .summary("A page of one of a check's samples, as SVG")
            .parameters(&["sample", "picturePage"])
            .gives("Picture"),
    ]
}

fn of_document(office: &Arc<Office>, call: &Call) -> Result<Response, OfficeError> {
    let revision = call.number("revision").and_then(|revision| revision.try_into().ok());
    draw(office.set.pdf(call.text("key").unwrap_or_default(), revision)?, call)
}

fn of_sample(office: &Arc<Office>, call: &Call) -> Result<Response, OfficeError> {
    let index = call.number("sample").unwrap_or(0) as usize;
    draw(office.sample(call.text("check").unwrap_or_default(), index)?, call)
}

fn draw(bytes: Vec<u8>, call: &Call) -> Result<Response, OfficeError> {
    if bytes.len() > PDF_BYTES {
        return Err(OfficeError::Unsupported(TOO_LARGE));
    }
    let pdf = Pdf::new(bytes).map_err(|error| {
        OfficeError::Unsupported(if matches!(error, LoadPdfError::Decryption(_)) { ENCRYPTED } else { UNREADABLE })
    })?;
    let (pages, number) = (pdf.pages(), call.number("page").unwrap_or(1) as usize);
    let page = number.checked_sub(1).and_then(|index| pages.get(index));
    let page = page.ok_or_else(|| OfficeError::NotFound(format!("The document has no page {number}.")))?;
    let white = SvgRenderSettings { bg_color: [u8::MAX; 4] };
    let svg = hayro_svg::convert(page, &RenderCache::new(), &InterpreterSettings::default(), &white);
    Ok(Response::json(200, &json!({"pages": pages.len(), "svg": svg})))
}
