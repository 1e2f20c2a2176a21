//! What a new user does first, and what the same command does the second time.

use std::fs;

use crate::support::{Desk, RENDER, Ran, records};

#[test]
fn the_commands_that_init_prints_render_the_examples() {
    let desk = Desk::empty();
    let commands = desk.run("init").assert(0, &["semel render"]).stdout;
    Ran::of(&mut desk.shell(&commands)).assert(0, &["12 rendered", "4 rendered", "semel verify example/invoices"]);
    assert!(fs::read(desk.path("example/invoices/INV-2026-0001.pdf")).unwrap().starts_with(b"%PDF-"));
    desk.run("verify example/invoices").assert(0, &["12 documents intact"]);
    Ran::of(&mut desk.shell(&commands)).assert(0, &["0 rendered, 12 reused", "0 rendered, 4 reused"]);

    desk.write("example/invoice.typ", "mine");
    desk.run("init").assert(0, &["kept example/invoice.typ"]);
    assert_eq!(desk.read("example/invoice.typ"), "mine");
}

#[test]
fn the_example_invoices_and_a_credit_note_are_valid_in_every_electronic_format() {
    let desk = Desk::empty();
    desk.run("init .").assert(0, &[]);
    let rows = desk.read("invoices.csv");
    let returned =
        rows.lines().nth(1).unwrap().replace("INV-2026-0001", "CN-1").replace(",12,68.00,816.00,", ",-1,68.00,-68.00,");
    desk.write("invoices.csv", format!("{rows}{returned}INV-2026-0001\n"));
    // Mixed rates, the three languages, a supply within the EU and an export in pounds.
    let chosen = "--only INV-2026-0001 --only INV-2026-0002 --only INV-2026-0003 --only INV-2026-0004 --only CN-1";
    for format in ["factur-x", "xrechnung", "peppol"] {
        let words = format!("run invoices --e-invoice {format} --out {format} --sum total --by currency {chosen}");
        desk.run(&words).assert(0, &["5 rendered, 0 reused, 0 rejected", "15092.72"]);
    }
    let credit = desk.read("peppol/CN-1.xml");
    assert!(credit.contains("CreditNoteTypeCode>381<") && credit.contains(">INV-2026-0001<"), "{credit}");
}

#[test]
fn the_example_invoice_has_the_runs_number_and_the_vat_that_its_rows_mean() {
    let desk = Desk::empty();
    desk.run("init .").assert(0, &[]);
    let rows = [
        ("A", "Paris", "100", "0,AE"),
        ("A", "", "50", ","),
        ("B", "Paris", "100", "0,"),
        ("B", "Paris", "-95", "23,"),
        ("C", "Paris", "1", "23,"),
        ("C", "Lyon", "1", "23,"),
        ("D", "Paris", "1", "0,Reverse_Charge"),
        ("D", "Paris", "1", "0,"),
        ("D", "Paris", "1", ","),
        ("E", "Paris", "1", "0,E"),
    ];
    let mut csv = "invoice,city,unit_price,amount,vat_percent,vat_category,quantity,description,issued,due,customer,\
                   street,country,country_code,currency,vat_id,buyer_reference,electronic_address\n"
        .to_owned();
    for (key, city, amount, vat) in rows {
        csv += &format!("{key},{city},{amount},{amount},{vat},1,Work,2026-03-02,2026-04-01,Buyer,1 Rue,France,FR,EUR,");
        csv += "FR00000000001,PO-1,9957:FR00000000001\n";
    }
    desk.write("rows.csv", csv);
    let render = "render rows.csv --template invoice.typ --key invoice --group --out out --number RE-{n}";
    desk.run(&format!("{render} --e-invoice peppol"))
        .assert(1, &["2 rendered", "differ in city", "different VAT categories", "needs a vat_reason"]);
    let holds = |name: &str, parts: &[&str]| {
        let xml = desk.read(name);
        assert!(parts.iter().all(|part| xml.contains(part)), "{xml}");
    };
    // The page prints the same reason as the XML.
    holds("out/A.xml", &[":ID>RE-1<", "PaymentID>RE-1<", ">Reverse charge: the customer accounts for the VAT.<"]);
    assert!(!desk.read("out/A.xml").contains(">Z<"));
    holds("out/B.xml", &["CreditNoteTypeCode>381<", ">16.85</cbc:PayableAmount>"]);
}

#[test]
fn the_example_payslip_takes_a_refund_and_refuses_deductions_with_a_minus() {
    let desk = Desk::empty();
    desk.run("init . --example payslip").assert(0, &[]);
    let (rows, run) = (desk.read("payslips.csv"), "run --dry-run --only PAY-2026-03-1042 --sum net");
    desk.write("payslips.csv", rows.replace(",185.45,", ",-185.45,"));
    desk.run(run).assert(0, &["3708.92"]);
    desk.write("payslips.csv", rows.replace(",671.14,", ",-671.14,"));
    desk.run(run).assert(1, &["the deductions add up to less than zero"]);
}

#[test]
fn the_other_examples_render_by_their_commands_and_their_project_files() {
    let desk = Desk::empty();
    for (example, count) in [("payslip", 3), ("certificate", 4)] {
        let commands = desk.run(&format!("init --example {example}")).assert(0, &[]).stdout;
        Ran::of(&mut desk.shell(&commands)).assert(0, &[&format!("{count} rendered, 0 reused, 0 rejected")]);
        let again = desk.run(&format!("run --config example-{example}/semel.toml"));
        again.assert(0, &[&format!("0 rendered, {count} reused, 0 rejected")]);
    }
    let payslip = fs::read(desk.path("example-payslip/payslips/PAY-2026-03-1042.pdf")).unwrap();
    assert!(String::from_utf8_lossy(&payslip).contains("/Encrypt"));
}

#[test]
fn a_repeat_writes_only_what_was_deleted() {
    let desk = Desk::with(&records(3));
    assert_eq!(desk.render(RENDER), [3, 0, 0]);
    let (files, untouched) = (desk.files("out"), desk.identity("out/R0000.pdf"));

    fs::remove_file(desk.path("out/R0001.pdf")).unwrap();
    assert_eq!(desk.render(RENDER), [1, 2, 0]);
    fs::remove_dir_all(desk.path("out/.semel")).unwrap();
    assert_eq!(desk.render(RENDER), [0, 3, 0]);
    assert_eq!((desk.files("out"), desk.identity("out/R0000.pdf")), (files, untouched));
}

#[test]
fn bytes_depend_on_neither_zone_nor_locale_nor_workers_nor_folder() {
    let [here, there] = [(); 2].map(|()| Desk::with(&records(6)));
    let words = format!("{RENDER} --date 2026-12-31 --pdf-standard a-2b");
    Ran::of(here.command(&words).args(["--jobs", "1"]).env("TZ", "UTC")).assert(0, &[]);
    let elsewhere = [("TZ", "Pacific/Kiritimati"), ("LC_ALL", "tr_TR.UTF-8"), ("SOURCE_DATE_EPOCH", "1")];
    Ran::of(there.command(&words).args(["--jobs", "3"]).envs(elsewhere)).assert(0, &[]);
    assert_eq!(here.files("out"), there.files("out"));
}

#[test]
fn cells_reach_key_and_file_name_as_typed() {
    let desk = Desk::with(&[]);
    desk.write("rows.csv", "id,text\n00731,a\n1E5,b\n12345678901234567890,c\nINV/2026/7,d\n../up,e\n");
    assert_eq!(desk.render("render rows.csv --template t.typ --key id --out out"), [5, 0, 0]);
    let names = desk.documents("out");
    for name in ["00731.pdf", "1E5.pdf", "12345678901234567890.pdf", "INV_2026_7.pdf"] {
        assert!(names.contains(&name.into()), "{names:?}");
    }
    assert_eq!(desk.documents(".").len(), 5, "nothing is written beside the output");
}

#[test]
fn standard_input_gives_the_same_documents_as_a_file() {
    let desk = Desk::with(&records(3));
    desk.render(RENDER);
    Ran::of(&mut desk.shell("cat rows.jsonl | semel render - --template t.typ --key id --out piped")).assert(0, &[]);
    assert_eq!(desk.read("piped/SHA256SUMS"), desk.read("out/SHA256SUMS"));
}
