//! veraPDF judges each claim of PDF/A or PDF/UA.

use std::process::Command;

use semel_stream::CONFORMANCE_PROFILES;

use super::Sample;

#[test]
#[ignore = "needs veraPDF"]
fn verapdf_passes_every_profile() {
    let folder = tempfile::tempdir().unwrap();
    let mut expected = Vec::new();
    let combined = ["a-2a,ua-1"];
    let samples = [
        (Sample::example_invoice(), CONFORMANCE_PROFILES),
        (Sample::example_statement(), &combined),
        (Sample::example_payslip(), &combined),
        (Sample::example_certificate(), &combined),
        (super::codes::qr_bills(), &combined),
        (Sample::benchmark("invoice.typ", 12), &combined),
        (Sample::benchmark("reminder.typ", 12), &["a-1a", "a-2u", "a-4"]),
        (Sample::benchmark("statement.typ", 60), &combined),
    ];
    for (index, (mut sample, standards)) in samples.into_iter().enumerate() {
        for standard in standards {
            let pdf = folder.path().join(format!("{index}-{standard}.pdf"));
            sample.render_to(&pdf, Some(standard));
            let flavours = standard.split(',').map(|profile| profile.trim_start_matches("a-").replace('-', ""));
            expected.extend(flavours.map(|flavour| format!("PASS {} {flavour}", pdf.display())));
        }
    }
    // A document that claims nothing is taken for PDF/A-1b, and shows that this judge can say no.
    let plain = folder.path().join("plain.pdf");
    Sample::example_invoice().render_to(&plain, None);
    expected.push(format!("FAIL {} 1b", plain.display()));

    // Each file is checked against the profiles that it claims, which the verdicts then name.
    let report = Command::new("verapdf").args(["--format", "text"]).arg(folder.path()).output().unwrap();
    let mut verdicts: Vec<_> = str::from_utf8(&report.stdout).unwrap().lines().collect();
    verdicts.sort_unstable();
    expected.sort_unstable();
    assert_eq!(verdicts, expected, "{}", String::from_utf8_lossy(&report.stderr));
}
