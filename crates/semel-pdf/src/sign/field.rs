//! Puts a signature field into a document, and then the signature into the written file (ISO 32000-1, 12.8).

use std::time::SystemTime;

use x509_cert::der::DateTime;

use super::Signer;
use crate::error::{Error, Result, malformed};
use crate::file::{Dict, Id, Object, Value, hex_digits};
use crate::finish::edit::Edit;

/// The longest string that PDF/A allows.
const MAX_SIGNATURE_BYTES: usize = 32_767;

/// Space for `[0 a b c]`, with numbers of any size.
const RANGE_WIDTH: usize = 70;

const PRINTED_AND_LOCKED: u8 = 4 | 128;
const SIGNED_AND_APPEND_ONLY: u8 = 1 | 2;

pub(crate) fn write_signed(mut edit: Edit, signer: &Signer, now: SystemTime) -> Result<Vec<u8>> {
    signer.certificate().may_sign(now)?;
    let signature = add_field(&mut edit)?;
    // The space for a signature is among what it covers, so one that turns out too long must be made again.
    loop {
        let room = signer.room().min(MAX_SIGNATURE_BYTES);
        edit.set(signature, blank_signature(room, now)?);
        let (mut file, object) = edit.write()?;

        let after = |key: &str| {
            let found = memchr::memmem::find(&file[object..], key.as_bytes());
            found.map(|at| object + at + key.len()).ok_or_else(|| malformed("its signature field was lost"))
        };
        let (range, start) = (after("/ByteRange ")?, after("/Contents ")?);
        let end = start + 2 * room + "<>".len();
        let covered = format!("[0 {start} {end} {}]", file.len() - end);
        file[range..range + covered.len()].copy_from_slice(covered.as_bytes());

        let sealed = signer.seal(&[&file[..start], &file[end..]])?;
        if sealed.len() <= room {
            file[start + 1..][..2 * sealed.len()]
                .copy_from_slice(&Vec::from_iter(sealed.into_iter().flat_map(hex_digits)));
            return Ok(file);
        } else if sealed.len() > MAX_SIGNATURE_BYTES {
            return Err(Error::Unsupported(format!(
                "its signature, with certificates and time stamp, would be larger than {MAX_SIGNATURE_BYTES} bytes"
            )));
        }
    }
}

/// Gives the number that is kept for the signature, which is the highest.
fn add_field(edit: &mut Edit) -> Result<Id> {
    let reader = edit.reader;
    edit.declare_extension("ESIC", 2)?;
    let form = reader.dict(edit.catalog.get("AcroForm"))?.unwrap_or_default();
    let mut taken = Vec::new();
    for field in reader.array(form.get("Fields"))? {
        taken.extend(reader.dict(&field)?.map(|field| field.get("T").clone()));
    }
    let mut names = (1_u32..).map(|number| Value::string(format!("Signature{number}").into_bytes()));

    // PDF/A wants an appearance and the print flag even of an invisible field, and PDF/UA a description.
    let nowhere = vec![Value::word(0); 4];
    let nothing = Dict::of_type("XObject").with("Subtype", Value::name("Form")).with("BBox", nowhere.clone());
    let appearance = edit.add(Object::stream(nothing.with("Resources", Dict::default()), Vec::new()));
    let (field, signature) = (edit.next_id(), edit.next_id());
    let page = reader.pages(1)?.swap_remove(0).id;
    let widget = Dict::of_type("Annot")
        .with("Subtype", Value::name("Widget"))
        .with("FT", Value::name("Sig"))
        .with("T", names.find(|name| !taken.contains(name)))
        .with("TU", Value::text("Digital signature"))
        .with("V", signature)
        .with("P", page)
        .with("F", Value::word(PRINTED_AND_LOCKED))
        .with("Rect", nowhere)
        .with("AP", Dict::default().with("N", appearance));
    edit.set(field, widget);

    let mut dict = edit.extended(reader.dict(&page.into())?.unwrap_or_default(), "Annots", field)?;
    if edit.catalog.has("StructTreeRoot") && !dict.has("Tabs") {
        dict.set("Tabs", Value::name("S"));
    }
    edit.set(page, dict);

    let form = edit.extended(form, "Fields", field)?.with("SigFlags", Value::word(SIGNED_AND_APPEND_ONLY));
    match *edit.catalog.get("AcroForm") {
        Value::Ref(id) if reader.dict(&id.into())?.is_some() => edit.set(id, form),
        _ => edit.catalog.set("AcroForm", form),
    }
    Ok(signature)
}

/// The two blanks are words rather than strings, which keeps them from being encrypted.
fn blank_signature(room: usize, now: SystemTime) -> Result<Dict<'static>> {
    let now = DateTime::from_system_time(now).map_err(std::io::Error::other)?.to_string();
    Ok(Dict::of_type("Sig")
        .with("Filter", Value::name("Adobe.PPKLite"))
        .with("SubFilter", Value::name("ETSI.CAdES.detached"))
        .with("ByteRange", Value::word(" ".repeat(RANGE_WIDTH)))
        .with("Contents", Value::word(format!("<{}>", "00".repeat(room))))
        .with("M", Value::string(format!("D:{}", now.replace(['-', 'T', ':'], "")).into_bytes())))
}
