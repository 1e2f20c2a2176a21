//! A stand-in for Typst.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use semel_core::Digest;
use semel_stream::finish::Extent;
use semel_stream::{Document, Manifest, Renderer, Sources};
use serde_json::Value;

/// Prints its number, its style and the record without `note`, in the manner of its engine's version. It
/// finishes as a signature does, with other bytes each time, and an e-invoice's XML has the same text as its render.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Printer {
    pub style: u8,
    pub engine: u8,
}

impl Renderer for Printer {
    fn render(&mut self, manifest: &Manifest) -> Result<Document, semel_stream::Failure> {
        let record: Value = serde_json::from_str(manifest.variables.get()).unwrap();
        if record["is_faulty"] == true {
            return Err(semel_stream::Failure::render("on purpose"));
        }
        let number = record["number"].as_str().unwrap_or("-");
        let (sources, kind) = (self.check(manifest)?, manifest.e_invoice.as_deref().unwrap_or("-"));
        let text = |seal: &str| format!("{number} {seal}{kind} {self:?} {} {}", record["id"], record["amount"]);
        let mut document = Document::new(text("").into(), 1);
        document.sources = sources;
        document.xml = manifest.e_invoice.as_ref().map(|_| text(""));
        if !manifest.needs_finishing() || manifest.extent() == Extent::Render {
            return Ok(document);
        }
        static SEALS: AtomicU64 = AtomicU64::new(0);
        Ok(document.finished_as(text(&format!("<sealed {:012}>", SEALS.fetch_add(1, Ordering::Relaxed))).into()))
    }

    fn check(&mut self, _: &Manifest) -> Result<Sources, semel_stream::Failure> {
        let mut sources = Sources::default();
        ["t.typ", "<engine>"].into_iter().for_each(|name| sources.insert(name, self.source_digest("", name).unwrap()));
        Ok(sources)
    }

    fn source_digest(&mut self, _: &str, source: &str) -> Option<Digest> {
        Some(Digest::of(if source == "t.typ" { [0, self.style] } else { [1, self.engine] }))
    }

    fn is_engine(&self, source: &str) -> bool {
        source == "<engine>"
    }

    fn source_files(&mut self, _: &str, source: &str) -> Option<Vec<Vec<u8>>> {
        (source == "t.typ").then(|| vec![vec![self.style]])
    }

    fn revived(&self, sources: BTreeMap<String, Vec<Vec<u8>>>) -> Option<Box<dyn Renderer>> {
        Some(Box::new(Self { style: sources["t.typ"][0][0], ..*self }))
    }
}
