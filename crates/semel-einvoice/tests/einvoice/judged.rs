//! Our XML before the schemas and the Schematron rules that the `factur-x` package ships.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use semel_einvoice::{Format, to_xml};

use crate::typst::{BARE, metadata};

/// What the judge finds wrong. The rules of XRechnung and Peppol themselves are in no package, which it reports too.
fn faults(xml: &str, total: &str) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, xml).unwrap();
    let judge = Path::new(&env::var("SEMEL_TEST_SHARED").unwrap()).join("tools/checkers/einvoice.py");
    let mut python = Command::new(env::var("SEMEL_TEST_JUDGES_PYTHON").unwrap());
    let done = python.arg(judge).arg(file.path()).args(["--total", total]).output().unwrap();
    let verdict = String::from_utf8(done.stdout).unwrap();
    assert!(verdict.contains("ok: ") || verdict.contains("FAIL: "), "{}", String::from_utf8_lossy(&done.stderr));
    let is_fault = |line: &&str| line.starts_with("FAIL") && !line.ends_with("rules were not given with --rules");
    verdict.lines().filter(is_fault).map(str::to_owned).collect()
}

fn xml(changes: &str, format: Format) -> String {
    String::from_utf8(to_xml(&[metadata(changes)], format).unwrap()).unwrap()
}

#[test]
#[ignore = "needs typst and the judges"]
fn the_judge_accepts_mixed_rates_and_refuses_a_spoiled_file() {
    for &format in Format::ALL {
        let xml = xml("", format);
        assert_eq!(faults(&xml, "4001.48"), [""; 0], "{format}");
        let spoiled = faults(&xml.replace(">632.35<", ">632.36<"), "4001.48");
        assert!(spoiled.iter().any(|fault| fault.contains("BR-CO-14")), "{format}: {spoiled:?}");
    }
}

#[test]
#[ignore = "needs typst and the judges"]
fn the_judge_accepts_a_credit_note_with_rounding_edges_and_every_category() {
    let changes = format!(
        r#"{BARE}, kind: "credit-note", preceding: (number: "RE-2026-000", issued: "2026-01-15"),
        deliver-to: (city: "Lyon", postcode: "69001", country: "FR"), vat-currency: (currency: "PLN", rate: "4.2871"),
        lines: (
          line("0.50"), line("1.005", vat: "5,5"), line("-0.125", vat: 0), line("12.3456", quantity: 250, per: 100),
          ..("AE", "K", "G").map(category => line(10, vat-category: category)),
          line(10, vat-category: "exempt", vat-reason-code: "vatex-eu-132"),
        )"#
    );
    for format in [Format::FacturX, Format::Peppol] {
        assert_eq!(faults(&xml(&changes, format), "78.26"), [""; 0], "{format}");
    }
}
