//! The renderer through its public interface, on templates in temporary folders.
#![allow(clippy::unwrap_used)]

mod check;
mod editions;
mod errors;
mod files;
mod fonts;
mod legibility;
mod options;
mod package;
mod pinning;
mod tools;

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use semel_stream::{Document, Manifest, Renderer, SharedFiles, Sources};
use semel_typst::TypstRenderer;
use serde_json::Value;
use tempfile::TempDir;

/// A templates folder, inside a scratch folder that has room for things outside it.
struct Project {
    scratch: TempDir,
    renderer: TypstRenderer,
}

impl Project {
    /// A project whose `main.typ` has the record in `data`, and `body` from its second line.
    fn new(body: &str) -> Self {
        let scratch = TempDir::new().unwrap();
        let project = Self { renderer: Self::renderer(&scratch), scratch };
        project.write("main.typ", format!("#let data = json(\"data.json\")\n{body}"));
        project
    }

    fn renderer(scratch: &TempDir) -> TypstRenderer {
        TypstRenderer::new(scratch.path().join("templates"), Vec::new())
            .with_package_folders(vec![scratch.path().join("packages")])
    }

    fn pin(&mut self) -> Arc<dyn SharedFiles> {
        let snapshot = self.renderer.snapshot();
        self.renderer = Self::renderer(&self.scratch).pinned_to(snapshot.clone());
        snapshot
    }

    /// Installs `@preview/NAME:1.0.0`.
    fn write_package(&self, name: &str, code: &str) {
        let manifest = format!("[package]\nname = \"{name}\"\nversion = \"1.0.0\"\nentrypoint = \"lib.typ\"");
        self.write(&format!("../packages/preview/{name}/1.0.0/typst.toml"), manifest);
        self.write(&format!("../packages/preview/{name}/1.0.0/lib.typ"), code);
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join("templates").join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn render(&mut self, record: Value) -> Document {
        self.renderer.render(&manifest(record)).unwrap()
    }

    fn error(&mut self, record: Value) -> String {
        self.renderer.render(&manifest(record)).unwrap_err().message
    }
}

fn manifest(record: Value) -> Manifest {
    Manifest::new("job", "main.typ", serde_json::value::to_raw_value(&record).unwrap(), "out.pdf")
}

/// A PDF as text, followed by what its compressed streams hold.
fn unpacked(pdf: &[u8]) -> String {
    let mut text = pdf.to_vec();
    for (at, _) in pdf.windows(7).enumerate().filter(|(_, window)| window == b"stream\n") {
        let _ = flate2::read::ZlibDecoder::new(&pdf[at + 7..]).read_to_end(&mut text);
    }
    String::from_utf8_lossy(&text).into()
}

fn names(sources: &Sources) -> Vec<&str> {
    sources.iter().map(|(name, _)| name).collect()
}

#[track_caller]
fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in:\n{message}");
    }
}
