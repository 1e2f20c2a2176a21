//! Money, numbers and dates.

use semel_stream::Renderer;
use serde_json::json;

use super::{assert_refusals, assert_strings, project};
use crate::manifest;

#[test]
fn money_is_written_as_each_locale_does() {
    assert_strings(&[
        (r#"money("1234.5", currency: "EUR", locale: "en")"#, "€1,234.50"),
        (r#"money("1234.5", currency: " eur", locale: "de_DE")"#, "1.234,50~€"),
        (r#"money("-1234.5", currency: "EUR", locale: "fr")"#, "−1~234,50~€"),
        (r#"money(1234.5, currency: "CHF", locale: "de-CH")"#, "CHF~1'234.50"),
        (r#"money(12345678, currency: "INR", locale: "en-IN")"#, "₹1,23,45,678.00"),
        (r#"money("1500.00", currency: "JPY", locale: "en")"#, "¥1,500"),
        (r#"money("1.5", currency: "KWD", locale: "en")"#, "KWD~1.500"),
        (r#"money("1.234,5", currency: "USD", locale: "en", unit: "code")"#, "USD~1,234.50"),
        (r#"money(1500, currency: "JPY", locale: "de", unit: none)"#, "1.500"),
        (r#"money(7, locale: "de")"#, "7,00"),
    ]);
}

#[test]
fn only_digits_rounds() {
    assert_strings(&[
        (r#"money("0.125", currency: "EUR", locale: "en")"#, "€0.125"),
        (r#"money("0.5", currency: "JPY", locale: "en")"#, "¥0.5"),
        (r#"money(decimal("102.000"), locale: "en")"#, "102.00"),
        (r#"money(decimal("1234567890123456.123456789012"), locale: "en")"#, "1,234,567,890,123,456.123456789012"),
        (r#"money("-0.125", locale: "en", digits: 2)"#, "−0.13"),
        (r#"money("-0.004", locale: "en", digits: 2)"#, "0.00"),
        (r#"money("19.5", currency: "EUR", locale: "en", digits: 0)"#, "€20"),
        (r#"number(decimal("1000.0"), locale: "de")"#, "1.000"),
        (r#"number("2.5", locale: "de", digits: 3)"#, "2,500"),
        (r#"percent(decimal("5.50"), locale: "fr")"#, "5,5~%"),
        (r#"percent(19, locale: "tr")"#, "%19"),
    ]);
}

#[test]
fn dates_are_written_as_each_locale_does() {
    assert_strings(&[
        (r#"date("2026-03-02", locale: "en")"#, "March 2, 2026"),
        (r#"date("2.3.2026", locale: "en-GB")"#, "2 March 2026"),
        (r#"date("2026-03-02T09:30:00", locale: "de", length: "short")"#, "02.03.2026"),
        (r#"date(datetime(year: 2026, month: 3, day: 2), locale: "fr", length: "full")"#, "lundi 2 mars 2026"),
        (r#"date("2026-03-02", locale: "pl")"#, "2 marca 2026"),
        (r#"date("2026-03", locale: "pl", length: "month")"#, "marzec 2026"),
        (r#"date("2026-03", locale: "pt", length: "month")"#, "março de 2026"),
        (r#"date("2026-03-02", locale: "ja")"#, "2026年3月2日"),
    ]);
}

#[test]
fn without_a_locale_the_texts_language_and_region_decide() {
    let mut swiss = manifest(json!({}));
    swiss.locale = Some("de-CH".into());
    let shown = |expected: &str| {
        let code = format!("#show {expected:?}: _ => panic(\"shown\")\n#number(1234.5)");
        project(&code).renderer.render(&swiss).is_err_and(|failure| failure.message.contains("shown"))
    };
    assert_eq!(["1'234.5", "1,234.5"].map(shown), [true, false]);
}

#[test]
fn what_cannot_be_read_is_refused() {
    let cases = [
        (r#"money("")"#, "the amount is blank"),
        (r#"money("1,234")"#, "the amount is \"1,234\"; write a number like 1234.50"),
        (r#"money(1, currency: "€")"#, "the currency is \"€\"; give a code like EUR"),
        (r#"money(1, currency: "")"#, "the currency is blank"),
        (r#"money(1, unit: "name")"#, "choose \"symbol\", \"code\" or none"),
        (r#"number(1, digits: 99)"#, "from 0 to 28"),
        (r#"number(1, locale: "German")"#, "the locale \"German\" is not known"),
        (r#"date("2026-03-02", locale: "cz")"#, "the locale \"cz\" is not known"),
        (r#"date("2026-02-29")"#, "write a day that exists"),
        (r#"date("03/02/2026")"#, "like 2026-12-31"),
    ];
    assert_refusals("", &cases);
}
