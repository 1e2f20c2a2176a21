//! QR and Data Matrix codes as SVG pictures of one outline, so that no seam shows between their modules.

use std::fmt::Write;

use datamatrix::placement::{Bitmap, PathSegment};
use datamatrix::{DataMatrix, SymbolList};
use qrcode::bits::Bits;
use qrcode::types::QrResult;
use qrcode::{Color, EcLevel, QrCode, Version};
use typst::diag::{StrResult, bail};
use typst::foundations::{Bytes, Str, func};

const UTF8_ECI: u32 = 26;
/// The most that any QR code holds, which is more than any Data Matrix does. It spares the encoders a hopeless search.
const MAX_BYTES: usize = 7089;

/// The smallest QR code that holds the text. A `raw` one has plain bytes, for a payload that names its own encoding.
#[func]
pub(super) fn qr(text: Str, level: Str, raw: bool) -> StrResult<Bytes> {
    let correction = match level.as_str() {
        "L" => EcLevel::L,
        "M" => EcLevel::M,
        "Q" => EcLevel::Q,
        "H" => EcLevel::H,
        other => bail!("a QR code has no level {other:?}"),
    };
    let in_version = |version| -> QrResult<Bits> {
        let mut bits = Bits::new(Version::Normal(version));
        if !raw && !text.is_ascii() {
            bits.push_eci_designator(UTF8_ECI)?;
        }
        // The optimiser would take some UTF-8 for Shift JIS.
        if raw || !text.is_ascii() {
            bits.push_byte_data(text.as_bytes())?;
        } else {
            bits.push_optimal_data(text.as_bytes())?;
        }
        bits.push_terminator(correction).map(|()| bits)
    };
    let bits = (1..=40).filter(|_| text.len() <= MAX_BYTES).find_map(|version| in_version(version).ok());
    let Some(code) = bits.and_then(|bits| QrCode::with_bits(bits, correction).ok()) else {
        bail!("a text of {} bytes is too long for a QR code of level {level}", text.len());
    };
    Ok(svg(&Bitmap::new(code.to_colors().into_iter().map(|color| color == Color::Dark), code.width())))
}

/// The smallest square Data Matrix that holds the text.
#[func]
pub(super) fn data_matrix(text: Str) -> StrResult<Bytes> {
    let encode = || DataMatrix::encode_str(&text, SymbolList::default().enforce_square()).ok();
    let Some(code) = (text.len() <= MAX_BYTES).then(encode).flatten() else {
        bail!("a text of {} bytes is too long for a Data Matrix", text.len());
    };
    Ok(svg(&code.bitmap()))
}

/// The outline begins at the top left module, which is dark in both kinds of code.
fn svg(modules: &Bitmap<bool>) -> Bytes {
    let side = modules.width();
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {side} {side}"><path fill-rule="evenodd" d="M0 0"#
    );
    for segment in modules.path() {
        let _ = match segment {
            PathSegment::Move(x, y) => write!(svg, "m{x} {y}"),
            PathSegment::Horizontal(x) => write!(svg, "h{x}"),
            PathSegment::Vertical(y) => write!(svg, "v{y}"),
            PathSegment::Close => write!(svg, "z"),
        };
    }
    Bytes::from_string(svg + r#""/></svg>"#)
}
