//! Renders a record through a [Typst](https://typst.app) template into reproducible PDF bytes.
//!
//! The template is plain Typst and reads its record with `json("data.json")`. The bytes depend on the template's
//! folder, the fonts, the record and the manifest's options, and on nothing else: no clock, no system fonts and no
//! network. The package `@semel/std:1.0.0` is built in.
//!
//! ```
//! use semel_stream::{Manifest, Renderer};
//! use semel_typst::TypstRenderer;
//!
//! let templates = tempfile::tempdir()?;
//! std::fs::write(templates.path().join("letter.typ"), r#"Dear #json("data.json").name,"#)?;
//!
//! let mut renderer = TypstRenderer::new(templates.path(), Vec::new());
//! let record = serde_json::value::to_raw_value(&serde_json::json!({ "name": "customer" }))?;
//! let document = renderer.render(&Manifest::new("job-1", "letter.typ", record, "letter.pdf"))?;
//! assert_eq!(document.page_count, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builtin;
mod cells;
mod check;
mod edition;
mod fields;
mod files;
mod folders;
mod fonts;
mod glyphs;
mod inputs;
mod legibility;
mod metadata;
mod options;
mod passes;
mod renderer;
mod report;
mod revived;
mod snapshot;
mod system_fonts;
mod title;
mod unhinted;
#[cfg(feature = "vendor")]
mod vendor;
mod world;

pub use renderer::TypstRenderer;
#[cfg(feature = "vendor")]
pub use vendor::{Origin, Vendor, VendorError};
