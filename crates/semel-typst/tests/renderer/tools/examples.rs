//! The templates of `semel init` hold up with few lines, many lines and long text.

use serde_json::{Value, json};

use super::{Sample, Word, word_boxes};
use crate::assert_mentions;

/// Returns the words of all pages, having checked that each is on its page and clear of the others.
fn legible_words(mut sample: Sample) -> Vec<String> {
    let pdf = sample.project.path("../out.pdf");
    sample.render_to(&pdf, None);
    let mut texts = Vec::new();
    for page in word_boxes(&pdf).split("<page ") {
        let size: Vec<f64> = page.split('"').take(4).filter_map(|part| part.parse().ok()).collect();
        let words: Vec<_> = page.lines().filter_map(Word::parse).collect();
        for (index, word) in words.iter().enumerate() {
            let on_page = |axis: usize| word.edges[axis] > 20.0 && word.edges[axis + 2] < size[axis] - 20.0;
            assert!(on_page(0) && on_page(1), "{word:?} is off the page");
            if let Some(other) = words[..index].iter().find(|other| word.overlaps(other)) {
                panic!("{word:?} overlaps {other:?}");
            }
        }
        texts.extend(words.into_iter().map(|word| word.text));
    }
    texts
}

/// A line for either template.
fn line(description: &str, amount: &str) -> Value {
    json!({
        "date": "2026-12-28", "reference": "INV-2026-0001", "description": description,
        "quantity": "1", "unit_price": amount, "amount": amount,
    })
}

#[test]
#[ignore = "needs Poppler"]
fn every_line_and_the_total_are_shown_however_many_there_are() {
    // 1,000.00 a line: with 23% VAT on the invoice, and on top of an opening balance of 1,064.87 on the statement.
    let cases = [(1, "1,230.00", "2,064.87"), (60, "73,800.00", "61,064.87"), (2000, "2,460,000.00", "2,001,064.87")];
    for (count, due, balance) in cases {
        let names: Vec<_> = (0..count).map(|n| format!("item{n}")).collect();
        for (mut sample, total) in [(Sample::example_invoice(), due), (Sample::example_statement(), balance)] {
            sample.record["lines"] = names.iter().map(|name| line(name, "1000.00")).collect();
            let words = legible_words(sample);
            assert!(words.iter().filter(|word| word.starts_with("item")).eq(&names), "of {count} lines");
            assert!(words.windows(2).any(|pair| pair == ["EUR", total]), "no {total} after {count} lines");
        }
    }
}

#[test]
#[ignore = "needs Poppler"]
fn long_text_and_large_amounts_stay_clear_of_their_neighbours() {
    for (mut sample, number) in [(Sample::example_invoice(), "invoice"), (Sample::example_statement(), "statement")] {
        sample.record[number] = json!("2026/EU-WEST/0000000731/CORRECTED");
        sample.record["customer"] = json!("The Worshipful Company of Stationers and Newspaper Makers ".repeat(2));
        sample.record["lines"] = json!([
            line(&"Folded, gathered, sewn and trimmed by hand. ".repeat(12), "-0.50"),
            line("Donaudampfschifffahrtsgesellschaftskapitän", "987654321.99"),
            line(&"RF18539007547034".repeat(5), "1.00"),
        ]);
        sample.record["lines"][1]["reference"] = json!("TX00000000000000000000731");
        let words = legible_words(sample);
        assert_eq!(words.iter().filter(|word| *word == "gathered,").count(), 12);
        assert!(words.iter().any(|word| word == "987,654,321.99"));
    }
}

fn taxed(rate: &str, amount: &str) -> Value {
    let mut line = line("Donaudampfschifffahrtsgesellschaftskapitän", amount);
    line["vat_percent"] = json!(rate);
    line
}

#[test]
#[ignore = "needs Poppler"]
fn each_line_is_taxed_at_its_own_rate() {
    let mut sample = Sample::example_invoice();
    sample.record["vat_percent"] = json!("7");
    sample.record["lines"] = json!([taxed("7", "100.00"), taxed("19", "200.03"), taxed("19.0", "0.03")]);
    let words = legible_words(sample).join(" ");
    assert_mentions(&words, &["VAT at 7% on 100.00", "VAT at 19% on 200.06", "38.01", "EUR 345.07"]);
}

#[test]
fn a_blank_rate_is_refused_only_among_different_ones() {
    let mut sample = Sample::example_invoice();
    sample.record["lines"] = json!([taxed("23", "1.00"), taxed("", "1.00")]);
    sample.render_to(&sample.project.path("../out.pdf"), None);
    sample.record["lines"][0] = taxed("7", "1.00");
    sample.project.write("main.typ", "#include \"invoice.typ\"");
    assert_mentions(&sample.project.error(sample.record), &["different VAT rates, and one has none"]);
}

#[test]
fn an_invoice_whose_lines_differ_in_customer_or_currency_is_refused() {
    for field in ["customer", "currency"] {
        let mut sample = Sample::example_invoice();
        sample.record["lines"][1][field] = json!("Other");
        sample.project.write("main.typ", "#include \"invoice.typ\"");
        assert_mentions(&sample.project.error(sample.record), &["differ in", field, "Other"]);
    }
}

#[test]
#[ignore = "needs Poppler"]
fn right_to_left_text_does_not_move_the_number_after_it() {
    for (mut sample, field) in [(Sample::example_invoice(), "invoice"), (Sample::example_statement(), "currency")] {
        // The invoice's number stands before the page's, and the statement's currency before its balance.
        sample.record[field] = json!("שקל");
        sample.record["lines"] = json!([line("Paper", "0.00")]);
        let pdf = sample.project.path("../out.pdf");
        sample.render_to(&pdf, None);
        let words: Vec<_> = word_boxes(&pdf).lines().filter_map(Word::parse).collect();
        let hebrew =
            words.iter().filter(|word| word.text.contains('ש')).max_by_key(|word| word.edges[1] as i64).unwrap();
        let is_beside = |word: &&Word| word.text.contains('1') && (word.edges[1] - hebrew.edges[1]).abs() < 3.0;
        assert!(words.iter().find(is_beside).unwrap().edges[0] > hebrew.edges[0], "{}", sample.template);
    }
}

#[test]
#[ignore = "needs Poppler"]
fn an_invoice_and_its_credit_note_are_in_the_customers_language() {
    let cases = [
        ("", ["Invoice", "2 March 2026", "Total due EUR 1,230.00", "Credit note", "Total credited EUR 1,230.00"]),
        (
            "DE",
            ["Rechnung", "2. März 2026", "Zu zahlen 1.230,00 EUR", "Rechnungskorrektur", "Ihr Guthaben 1.230,00 EUR"],
        ),
        ("fr-BE", ["Facture", "2 mars 2026", "Net à payer 1 230,00 EUR", "Avoir", "À votre crédit 1 230,00 EUR"]),
    ];
    for (language, expected) in cases {
        for (amount, expected) in [("1000.00", &expected[..3]), ("-1000.00", &expected[3..])] {
            let mut sample = Sample::example_invoice();
            sample.record["language"] = json!(language);
            sample.record["lines"] = json!([line("Paper", amount)]);
            let words = legible_words(sample).join(" ");
            assert_mentions(&words, expected);
            assert!(!words.contains('−'), "{words}");
        }
    }
}

#[test]
fn an_amount_that_is_not_quantity_times_price_is_refused() {
    let mut sample = Sample::example_invoice();
    sample.record["lines"][1]["amount"] = json!("2580.00");
    sample.project.write("main.typ", "#include \"invoice.typ\"");
    assert_mentions(&sample.project.error(sample.record), &["amount of line 2 is 2580", "give 2850"]);
}

#[test]
#[ignore = "needs Poppler"]
fn a_payslip_and_a_certificate_hold_long_names_in_each_language() {
    let name = "María de los Ángeles Ejemplo y Fernández de la Muestra-Wolfeschlegelsteinhausenbergerdorff";
    for (language, net) in [("en", "EUR 30,000.00"), ("de", "30.000,00 EUR"), ("fr", "30 000,00 EUR")] {
        let mut payslip = Sample::example_payslip();
        let line = |kind| json!({"kind": kind, "description": name, "amount": "1000.00"});
        payslip.record["lines"] = [vec![line("Earning"); 40], vec![line("deduction"); 10]].concat().into();
        (payslip.record["employee"], payslip.record["language"]) = (json!(name), json!(language));
        assert_mentions(&legible_words(payslip).join(" "), &[net]);

        let mut certificate = Sample::example_certificate();
        (certificate.record["name"], certificate.record["course"]) = (json!(name), json!(name.repeat(2)));
        certificate.record["language"] = json!(language);
        assert_eq!(legible_words(certificate).iter().filter(|word| *word == "Ángeles").count(), 3);
    }
}
