//! From a CSV to delivered documents. Run `semel init` first, then this as often as you like: each invoice is sent once.

use semel_documents::Spec;

fn main() -> Result<(), semel_documents::Error> {
    let mut spec = Spec::new("example/invoices.csv", "example/invoice.typ", "example/sent");
    spec.reading.key = Some("invoice".into());
    spec.reading.group = true;
    // Put your mailer here. Under `strict` it exits with 75 if nothing was sent, and any crash is listed, not repeated.
    spec.then = Some(r#"echo "$SEMEL_DOCUMENT" >> example/outbox.txt"#.into());
    spec.strict = true;

    let report = semel_documents::run(&spec)?;
    println!("{:?}\n{:?}", report.summary.counts, report.deliveries);
    if !report.is_clean() {
        std::process::exit(1);
    }
    Ok(())
}
