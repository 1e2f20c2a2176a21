//! Marking a document so that it cannot pass for one that was issued.

use super::edit::Edit;
use crate::error::Result;
use crate::file::{Dict, Object, Reader, Value};

/// Of the word in Helvetica Bold, as multiples of the font's size.
const WIDTH: f64 = 3.388;
const HEIGHT: f64 = 0.718;
/// How much of the diagonal the word takes.
const SHARE: f64 = 0.6;
const A4: [f64; 4] = [0.0, 0.0, 595.0, 842.0];

/// Writes DRAFT across each page, in a red that lets the page show through. The result is neither PDF/A nor PDF/UA.
pub fn mark_as_draft(pdf: &[u8]) -> Result<Vec<u8>> {
    let reader = Reader::new(pdf)?;
    let mut edit = Edit::new(&reader)?;
    let font = Dict::of_type("Font").with("Subtype", Value::name("Type1"));
    let font = edit.add(font.with("BaseFont", Value::name("Helvetica-Bold")));
    let faint = edit.add(Dict::of_type("ExtGState").with("ca", Value::word(0.25)));
    // Whatever state the page leaves behind is undone before the word.
    let save = edit.add(Object::stream(Dict::default(), b"q\n".to_vec()));
    for page in reader.pages(usize::MAX)? {
        let corners: Vec<f64> = reader.array(page.dict.get("MediaBox"))?.iter().filter_map(Value::number).collect();
        let word = edit.add(Object::stream(Dict::default(), word(corners.try_into().unwrap_or(A4)).into_bytes()));
        let own = match reader.resolve(page.dict.get("Contents"))? {
            Value::Array(parts) => parts,
            Value::Null => Vec::new(),
            _ => vec![page.dict.get("Contents").clone()],
        };
        let mut resources = reader.dict(page.dict.get("Resources"))?.unwrap_or_default();
        for (kind, id) in [("Font", font), ("ExtGState", faint)] {
            let named = reader.dict(resources.get(kind))?.unwrap_or_default();
            resources.set(kind, named.with("SemelDraft", id));
        }
        let contents = [vec![save.into()], own, vec![word.into()]].concat();
        edit.set(page.id, page.dict.with("Resources", resources).with("Contents", contents));
    }
    Ok(edit.write()?.0)
}

/// The operators that write it along the diagonal of this box.
fn word([left, bottom, right, top]: [f64; 4]) -> String {
    let (width, height) = ((right - left).abs(), (top - bottom).abs());
    let ((sin, cos), size) = (height.atan2(width).sin_cos(), width.hypot(height) * SHARE / WIDTH);
    let (x, y) = ((left + right) / 2.0, (bottom + top) / 2.0);
    format!(
        "\nQ q /SemelDraft gs 0.8 0 0 rg {cos:.4} {sin:.4} {:.4} {cos:.4} {x:.2} {y:.2} cm \
         BT /SemelDraft {size:.2} Tf {:.2} {:.2} Td (DRAFT) Tj ET Q\n",
        -sin,
        -size * WIDTH / 2.0,
        -size * HEIGHT / 2.0
    )
}
