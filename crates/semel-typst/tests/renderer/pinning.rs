//! A pinned renderer, and all that share its snapshot, see one version of each file.

use std::fs;

use semel_core::Digest;
use semel_stream::Renderer;
use serde_json::json;

use crate::fonts::SQUARES;
use crate::{Project, assert_mentions, manifest};

#[test]
fn a_renderer_that_starts_late_sees_what_the_first_saw() {
    let mut project =
        Project::new("#import \"@preview/greet:1.0.0\": hello\n#hello #data #include \"terms\" + \".typ\"");
    project.write("terms.typ", "Terms");
    project.write("fonts/squares.ttf", SQUARES);
    project.write_package("greet", "#let hello = [Hello]");
    let unpinned = project.render(json!("张伟"));
    let snapshot = project.pin();
    project.render(json!("Latin only"));

    project.write("main.typ", "");
    project.write_package("greet", "#let hello = [Bye]");
    project.write("fonts/squares.ttf", "");
    project.write("fonts/added.ttf", SQUARES);
    fs::remove_file(project.path("terms.typ")).unwrap();
    for _ in 0..2 {
        let document = project.render(json!("张伟"));
        assert_eq!((document.sha256, &document.sources), (unpinned.sha256, &unpinned.sources));
        assert_eq!(project.renderer.source_digest("main.typ", "terms.typ"), Some(Digest::of("Terms")));
        project.renderer = Project::renderer(&project.scratch).pinned_to(snapshot.clone());
    }
}

#[test]
fn a_refresh_reaches_every_renderer_of_the_snapshot() {
    let mut project = Project::new("#data");
    let mut other = Project::renderer(&project.scratch).pinned_to(project.pin());
    assert_eq!(project.render(json!("a")).page_count, 1);
    project.write("main.typ", "#json(\"data.json\") #pagebreak() two");
    project.write("fonts/squares.ttf", SQUARES);
    assert_mentions(&project.error(json!("张伟")), &["no font has"]);
    other.refresh();
    assert_eq!(project.render(json!("张伟")).page_count, 2);
}

#[test]
fn a_missing_file_is_not_fixed_as_missing() {
    let mut project = Project::new("#read(data)");
    project.pin();
    assert_mentions(&project.error(json!("late.txt")), &["file not found (searched at late.txt)"]);
    project.write("late.txt", "here");
    project.render(json!("late.txt"));
}

#[test]
fn an_empty_template_is_refused() {
    let mut project = Project::new("");
    project.write("main.typ", "\u{feff}\n");
    project.pin();
    assert_mentions(&project.renderer.check(&manifest(json!({}))).unwrap_err().message, &["main.typ is empty"]);
    assert_mentions(&project.error(json!({})), &["main.typ is empty"]);
}
