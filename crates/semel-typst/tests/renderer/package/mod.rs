//! The built-in package `@semel/std`, as a template uses it.

mod formats;
mod payments;
mod released;

use std::os::unix::fs::symlink;

use semel_stream::Renderer;
use serde_json::json;

use crate::{Project, assert_mentions, manifest, names};

pub(crate) const IMPORT: &str = "#import \"@semel/std:1.0.0\": *";

/// `code` is on the third line of `main.typ`.
pub(crate) fn project(code: &str) -> Project {
    Project::new(&format!("{IMPORT}\n{code}"))
}

/// Each case is an expression, and the string that it gives. A `~` stands for a no-break space.
#[track_caller]
fn assert_strings(cases: &[(&str, &str)]) {
    let written: Vec<_> = cases.iter().map(|(code, _)| *code).collect();
    let message = project(&format!("#panic(({},).join(\"|\"))", written.join(", "))).error(json!({}));
    let strings = message.split_once("panicked with: ").unwrap_or_else(|| panic!("{message}")).1.replace('\u{a0}', "~");
    assert_eq!(written.into_iter().zip(strings.split('|')).collect::<Vec<_>>(), cases);
}

/// Each case is a call, and the words of its refusal.
#[track_caller]
fn assert_refusals(definitions: &str, cases: &[(&str, &str)]) {
    let mut project = project("");
    for (code, words) in cases {
        project.write("main.typ", format!("{IMPORT}\n{definitions}\n#{code}"));
        let outcome = project.renderer.render(&manifest(json!({})));
        assert_mentions(&outcome.err().unwrap_or_else(|| panic!("{code} is accepted")).message, &[words]);
    }
}

#[test]
fn its_files_are_sources_only_of_a_template_that_imports_it() {
    assert_eq!(names(&Project::new("#data").render(json!(1)).sources), ["<fonts>", "<typst>", "main.typ"]);
    let mut project = project("#number(data)");
    let name = "@semel/std:1.0.0/formats.typ";
    assert!(names(&project.render(json!(1)).sources).contains(&name));
    let archived = project.renderer.source_files("main.typ", name).unwrap();
    assert_eq!(archived, [include_bytes!("../../../std/formats.typ")]);
}

#[test]
fn no_folder_stands_in_for_it() {
    let mut project = project("#number(data)");
    let expected = project.render(json!(1)).sha256;
    for (folder, version) in [("packages", "1.0.0"), ("../packages", "1.0.0"), ("packages", "1.1.0")] {
        let manifest = format!("[package]\nname = \"std\"\nversion = \"{version}\"\nentrypoint = \"lib.typ\"");
        project.write(&format!("{folder}/semel/std/{version}/typst.toml"), manifest);
        project.write(&format!("{folder}/semel/std/{version}/lib.typ"), "#let number(value) = [other]");
    }
    project.pin();
    assert_eq!(project.render(json!(1)).sha256, expected);
    project.write("main.typ", "#import \"@semel/std:1.1.0\"");
    project.renderer.refresh();
    assert_mentions(&project.error(json!(1)), &["package not found", "built in is @semel/std:1.0.0"]);
}

#[test]
fn a_vendored_package_cannot_be_a_link_out_of_the_folder() {
    let mut project = Project::new("#import \"@preview/greet:1.0.0\"");
    project.write_package("greet", "");
    symlink(project.path("../packages"), project.path("packages")).unwrap();
    assert_mentions(&project.error(json!({})), &["leads out of the template's folder"]);
}

#[test]
fn a_refusal_is_told_at_the_templates_call() {
    let error = project("#money(data)").error(json!("tbc"));
    assert_eq!(
        error,
        "main.typ:3:2: the amount is \"tbc\"; write a number like 1234.50, of up to 15 digits and 12 decimals"
    );
}

#[test]
fn exports_are_exact_text_under_their_label() {
    project(
        r#"#export(total: decimal("-1234.50"), count: -3, day: datetime(year: 2026, month: 3, day: 2),
          note: none, paid: true, id: "007")
        #context assert.eq(
          query(<semel-export>).map(found => found.value),
          ((total: "-1234.50", count: "-3", day: "2026-03-02", note: "", paid: "true", id: "007"),),
        )"#,
    )
    .render(json!({}));
    let cases = [
        ("export(total: 0.1 + 0.2)", "\"total\" is of the type float; compute it with `decimal`"),
        ("export(total: [12])", "is of the type content"),
        ("export(12)", "needs a name"),
    ];
    assert_refusals("", &cases);
}

#[test]
fn an_address_that_its_window_would_hide_is_refused() {
    let cases = [
        (r#"address-window(("Line",) * 9)"#, "does not fit the envelope's window"),
        (r#"address-window(("W" * 40,))"#, "does not fit the envelope's window"),
        (r#"address-window(("A",), sender: "Sender " * 20)"#, "the sender's line is wider than the window"),
        (r#"address-window(("", none))"#, "the address is blank"),
        (r#"address-window(("A",), window: "din")"#, "choose \"din-5008-a\", \"din-5008-b\""),
        (r#"address-window(("A",), window: (x: 1mm))"#, "needs the lengths x, y, width and height"),
    ];
    assert_refusals("", &cases);
    assert_eq!(project(r#"#address-window(("Line",) * 7)"#).render(json!({})).findings, []);
}
