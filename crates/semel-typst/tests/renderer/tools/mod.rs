//! Our documents as other programs see them: the stock `typst`, veraPDF and Poppler.

mod codes;
mod examples;
mod standards;
mod stock;

use std::fs;
use std::path::Path;
use std::process::Command;

use semel_stream::Renderer;
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::{Project, manifest};

const EXAMPLES: &str = "../semel/example";
const BENCHMARK: &str = "../../bench/documents";
const DATE: &str = "2026-01-01";

/// A template of this repository, in a copy of its folder, and a record for it.
struct Sample {
    project: Project,
    template: &'static str,
    record: Value,
}

impl Sample {
    fn new(folder: &str, template: &'static str, record: Value) -> Self {
        let (project, folder) = (Project::new(""), Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
        for entry in WalkDir::new(&folder).into_iter().map(Result::unwrap).filter(|entry| entry.file_type().is_file()) {
            let name = entry.path().strip_prefix(&folder).unwrap().to_str().unwrap();
            project.write(name, fs::read(entry.path()).unwrap());
        }
        Self { project, template, record }
    }

    /// An example of `semel init`, with the record that previews it.
    fn example(template: &'static str, preview: &str) -> Self {
        let mut sample = Self::new(EXAMPLES, template, Value::Null);
        sample.record = serde_json::from_slice(&fs::read(sample.project.path(preview)).unwrap()).unwrap();
        sample
    }

    fn example_invoice() -> Self {
        Self::example("invoice.typ", "data.json")
    }

    fn example_statement() -> Self {
        Self::example("statement.typ", "statement.json")
    }

    fn example_payslip() -> Self {
        Self::example("payslip/payslip.typ", "payslip/data.json")
    }

    fn example_certificate() -> Self {
        Self::example("certificate/certificate.typ", "certificate/data.json")
    }

    /// One record has the fields of both benchmark templates.
    fn benchmark(template: &'static str, lines: usize) -> Self {
        let line = |n: usize| {
            let description = ["Heavy-duty ball valve, 12 mm", "Transfer from Horváth Textiles S.p.A."][n % 2];
            json!({
                "sku": format!("AT-{n:05}"), "date": "2026-02-17", "reference": format!("TX{:08}", n * 7919),
                "description": description, "quantity": (n + 1).to_string(), "price": "411.10",
                "amount": format!("-{}.{:02}", n * 13, n % 100), "balance": "17,081.11",
            })
        };
        let record = json!({
            "id": "INV-2026-000001", "issued": "2026-03-02", "due": "2026-04-01", "period": "2026-01-01 to 2026-03-31",
            "customer": {
                "number": "C-000731", "company": "Lefèvre Foods & Co", "name": "Łukasz O'Brien",
                "street": "7 Mill Road", "city": "50667 Köln", "country": "Germany",
            },
            "subtotal": "1,000.00", "vat": "200.00", "total": "1,200.00", "opening": "11.10", "closing": "-7.00",
            "lines": (0..lines).map(line).collect::<Vec<_>>(),
        });
        Self::new(BENCHMARK, template, record)
    }

    fn render_to(&mut self, pdf: &Path, standard: Option<&str>) {
        assert_eq!(self.findings_on(pdf, standard), [], "{}", self.template);
    }

    /// Renders to `pdf`, and returns what looks wrong on the pages.
    fn findings_on(&mut self, pdf: &Path, standard: Option<&str>) -> Vec<semel_stream::Finding> {
        let mut manifest = manifest(self.record.clone());
        manifest.template = self.template.into();
        manifest.date = Some(DATE.parse().unwrap());
        manifest.conformance = standard.map(Into::into);
        let document = self.project.renderer.render(&manifest).unwrap();
        assert_eq!(document.warnings, [""; 0], "{}", self.template);
        fs::write(pdf, document.bytes).unwrap();
        document.findings
    }
}

/// Returns what a program that must succeed prints.
#[track_caller]
fn output(command: &mut Command) -> Vec<u8> {
    let done = command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    assert!(done.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&done.stderr));
    done.stdout
}

/// An XHTML page with each word of the PDF on a line, and its box to a millionth of a point.
fn word_boxes(pdf: &Path) -> String {
    String::from_utf8(output(Command::new("pdftotext").arg("-bbox").arg(pdf).arg("-"))).unwrap()
}

#[derive(Debug)]
struct Word {
    text: String,
    /// Left, top, right and bottom.
    edges: [f64; 4],
}

impl Word {
    fn parse(line: &str) -> Option<Self> {
        let (attributes, rest) = line.trim().strip_prefix("<word ")?.split_once('>')?;
        let edges: Vec<f64> = attributes.split('"').filter_map(|part| part.parse().ok()).collect();
        Some(Self { text: rest.strip_suffix("</word>")?.into(), edges: edges.try_into().ok()? })
    }

    /// A box spans the font's whole height, so those of neighbouring lines may touch.
    fn overlaps(&self, other: &Self) -> bool {
        let shared =
            |axis: usize| self.edges[axis + 2].min(other.edges[axis + 2]) - self.edges[axis].max(other.edges[axis]);
        shared(0) > 0.5 && shared(1) > 3.0
    }
}
