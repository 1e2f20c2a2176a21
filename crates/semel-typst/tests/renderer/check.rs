use semel_stream::{Failure, Renderer, Sources};
use serde_json::json;

use crate::{Project, assert_mentions, manifest, names};

fn check(project: &mut Project) -> Result<Sources, Failure> {
    project.renderer.check(&manifest(json!({})))
}

#[test]
fn a_syntax_error_is_found_with_its_line_and_hint() {
    let message = check(&mut Project::new("Fine\n#let x = 1 && 2")).unwrap_err().message;
    assert_mentions(&message, &["main.typ:3:12: ", "hint: "]);
}

#[test]
fn a_syntax_error_is_found_in_a_file_that_only_some_records_reach() {
    let mut project = Project::new("#import \"parts/a.typ\": *");
    project.write("parts/a.typ", "#let terms(long) = if long { include \"b.typ\" }");
    project.write("parts/b.typ", "Text\n\n#table(");
    assert_mentions(&check(&mut project).unwrap_err().message, &["parts/b.typ:3:7: unclosed delimiter"]);
}

#[test]
fn only_what_would_fail_every_record_is_refused() {
    for (code, message) in [("include \"gone.typ\"", "gone.typ"), ("datetime.today()", "--date")] {
        assert_mentions(&check(&mut Project::new(&format!("#{code}"))).unwrap_err().message, &["main.typ:2:", message]);
        check(&mut Project::new(&format!("#if data.rare {{ {code} }}"))).unwrap();
        check(&mut Project::new(&format!("#let unused() = {code}"))).unwrap();
    }
}

#[test]
fn a_package_that_a_package_needs_is_looked_for() {
    let mut project = Project::new("#import \"@preview/outer:1.0.0\"");
    project.write_package("outer", "#import \"/parts/a.typ\"\n#let rare() = { import \"@preview/unused:1.0.0\" }");
    project.write("../packages/preview/outer/1.0.0/parts/a.typ", "#import \"@preview/inner:1.0.0\"");
    let missing = ["@preview/outer:1.0.0/parts/a.typ:1:", "package not found", "@preview/inner:1.0.0"];
    assert_mentions(&check(&mut project).unwrap_err().message, &missing);
    project.write_package("inner", "#let rare() = include \"broken.typ\"");
    project.write("../packages/preview/inner/1.0.0/broken.typ", "#(");
    assert!(names(&check(&mut project).unwrap()).contains(&"@preview/inner:1.0.0/lib.typ"));
}

#[test]
fn a_missing_template_is_named() {
    let mut manifest = manifest(json!({}));
    manifest.template = "mian.typ".into();
    assert_mentions(&Project::new("").renderer.check(&manifest).unwrap_err().message, &["mian.typ", "not found"]);
}

#[test]
fn it_returns_every_file_named_literally_and_runs_nothing() {
    let mut project = Project::new("#panic()\n#import \"a.typ\"\n#image(data.photo) #image(\"absent.png\")");
    project.write("a.typ", "#import \"main.typ\"\n#let logo = std.image(\"/art/logo.svg\")");
    project.write("art/logo.svg", "");
    project.write("data.json", "{}");
    project.write("unused.typ", "#(");
    assert_eq!(names(&check(&mut project).unwrap()), ["<fonts>", "<typst>", "a.typ", "art/logo.svg", "main.typ"]);
}
