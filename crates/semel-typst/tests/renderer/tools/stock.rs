//! The `typst` program is the oracle for what a page looks like.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use super::{Sample, output, word_boxes};
use crate::{Project, assert_mentions};

/// Midnight, UTC, of the date that samples are rendered with.
const TIMESTAMP: &str = "1767225600";

fn pixels(pdf: &Path) -> Vec<u8> {
    output(Command::new("pdftoppm").args(["-r", "150"]).arg(pdf))
}

#[track_caller]
fn compiled_by_stock(sample: &Sample) -> PathBuf {
    let version = String::from_utf8(output(Command::new("typst").arg("--version"))).unwrap();
    assert_eq!(version.split_whitespace().nth(1), Some(typst::utils::version().raw()), "the `typst` on PATH");

    let pdf = sample.project.path("../theirs.pdf");
    let record = Path::new(sample.template).with_file_name("data.json");
    sample.project.write(record.to_str().unwrap(), sample.record.to_string());
    sample.project.write("../packages/semel/std/.keep", "");
    symlink(Path::new(env!("CARGO_MANIFEST_DIR")).join("std"), sample.project.path("../packages/semel/std/1.0.0"))
        .unwrap();
    output(
        Command::new("typst")
            .current_dir(sample.project.path(""))
            .args(["compile", "--ignore-system-fonts", "--font-path=fonts", "--creation-timestamp", TIMESTAMP])
            .args(["--package-path=../packages", sample.template])
            .arg(&pdf),
    );
    pdf
}

#[track_caller]
fn assert_same_pages(mut sample: Sample) {
    let ours = sample.project.path("../ours.pdf");
    let findings = sample.findings_on(&ours, None);
    // Only the awkward cells are meant to overflow.
    assert_eq!(findings.is_empty(), sample.template != "main.typ", "{findings:?}");
    let theirs = compiled_by_stock(&sample);

    let words = word_boxes(&ours);
    assert!(words.contains("<word "));
    assert_eq!(words, word_boxes(&theirs));
    assert!(pixels(&ours) == pixels(&theirs), "{} differs in its pixels", sample.template);
}

#[test]
#[ignore = "needs typst, Poppler and Liberation Sans"]
fn the_stock_program_compiles_the_examples_with_plain_formats() {
    let cases = [
        (Sample::example_invoice(), ["2026-03-02", "5,871.86"]),
        (Sample::example_statement(), ["2026-06-30", "1,064.87"]),
        (Sample::example_payslip(), ["2026-03-27", "3,338.02"]),
        (Sample::example_certificate(), ["2026-03-20", "Sample"]),
        (super::codes::qr_bills(), ["Zahlteil", "949.75"]),
    ];
    for (sample, words) in cases {
        assert_mentions(&word_boxes(&compiled_by_stock(&sample)), &words);
    }
}

#[test]
#[ignore = "needs typst and Poppler"]
fn the_benchmark_documents_have_the_stock_programs_pages() {
    assert_same_pages(Sample::benchmark("invoice.typ", 12));
    assert_same_pages(Sample::benchmark("statement.typ", 400));
    for (template, lines) in [("order.typ", 12), ("reminder.typ", 12), ("activity.typ", 120)] {
        assert_same_pages(Sample::benchmark(template, lines));
    }
}

#[test]
#[ignore = "needs typst and Poppler"]
fn awkward_cells_have_the_stock_programs_pages() {
    let project = Project::new(
        r#"#set page(width: 160mm, height: 110mm, margin: 6mm)
        #let cells = table(
          columns: (auto, 1fr, 13mm, 21mm), align: (left, center + horizon, right + bottom, right),
          table.header("Head", "", "1.", "To:"), ..data.map(cell => (cell,) * 4).flatten(),
        )
        #cells
        #text(font: "DejaVu Sans Mono", size: 6.3pt, fill: gradient.linear(red, blue), cells)
        #text(top-edge: "bounds", bottom-edge: "bounds", style: "italic", fractions: true, lang: "tr", cells)
        #text(lang: "he", cells)
        #{ set par(justify: true); cells }
        #{ show regex("[0-9]"): strong; link("https://example.com", underline(cells)) }"#,
    );
    let record = json!([
        "",
        " ",
        "  led",
        "trailed  ",
        ".",
        "-",
        "1,234.50",
        "−7.00,",
        "€ 9;",
        "1/2",
        "INV-2026-",
        "AVATAR To",
        "office affliction",
        "İi ǅ Łódź",
        "e\u{301}",
        "1\u{a0}000",
        "soft\u{ad}hyphenation",
        "a\tb",
        "a\r\nb",
        "Ελλάς",
        "שלום abc",
        "\"it's\" -- ...",
        "#let *x* $y$",
        "https://example.com/a/b-c",
        "incomprehensibilities",
        "several words that wrap in every column but the first",
    ]);
    assert_same_pages(Sample { project, template: "main.typ", record });
}
