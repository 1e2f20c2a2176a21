//! A lost document must come out again as it was issued, so nothing that version 1.0.0 gives may change.

use semel_core::Digest;
use semel_stream::Renderer;
use serde_json::json;

use super::project;
use crate::manifest;

#[test]
fn every_function_gives_the_bytes_of_its_release() {
    let mut project = project("");
    project.write("main.typ", include_str!("sampler.typ"));
    assert_eq!(
        project.renderer.render(&manifest(json!({})).in_edition(1)).unwrap().sha256.to_string(),
        "6f9fe6065d1f27e63359253dbe74ae480d3a9239ca64834d70dcd060319484ba"
    );
}

#[test]
fn the_locale_data_is_that_of_the_release() {
    let locales = "ar ar-EG bg bn cs da de de-AT de-CH el en en-AU en-CA en-GB en-IE en-IN es es-MX et fa fi fr fr-CA \
                   fr-CH ga he hi hr hu id is it it-CH ja ko lt lv mt nb nl nl-BE pl pt pt-PT ro ru sk sl sr sv th tr \
                   uk vi zh zh-TW";
    let code = r#"#panic(..for locale in data.split() {
      ("EUR", "USD", "CHF", "JPY", "HUF").map(currency => money("-1234567.5", currency: currency, locale: locale))
      (money(1234, currency: "GBP", unit: "code", locale: locale),)
      (number(1234.5, locale: locale), percent(5.5, locale: locale))
      ("full", "long", "medium", "short", "month").map(length => date("2026-09-02", length: length, locale: locale))
    })"#;
    let written = project(code).error(json!(locales));
    assert_eq!(
        Digest::of(written.strip_prefix("main.typ:3:2: panicked with: ").expect(&written)).to_string(),
        "90dffec4356e5de3125e53b74d2467560887e58ea565a550004b9887f8fd8a1c"
    );
}
