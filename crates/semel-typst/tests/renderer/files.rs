use std::fs;

use semel_core::Digest;
use semel_stream::Renderer;
use serde_json::json;

use crate::{Project, assert_mentions, manifest, names};

#[test]
fn the_record_takes_the_place_of_a_preview_file_beside_the_template() {
    let mut project = Project::new("");
    project.write("letters/main.typ", "#assert.eq(json(\"data.json\"), \"record\")");
    project.write("letters/data.json", "\"preview\"");
    let mut manifest = manifest(json!("record"));
    manifest.template = "letters/main.typ".into();
    let document = project.renderer.render(&manifest).unwrap();
    assert_eq!(names(&document.sources), ["<fonts>", "<typst>", "letters/main.typ"]);
}

#[test]
fn each_document_reports_the_files_that_it_read_even_from_a_warm_cache() {
    let mut project = Project::new("#import \"terms.typ\": terms\n#terms #read(data)");
    project.write("terms.typ", "#let terms = read(\"terms.txt\")");
    for name in ["terms.txt", "x.txt", "@y.txt"] {
        project.write(name, name);
    }
    for (record, name) in [("x.txt", "x.txt"), ("@y.txt", "./@y.txt"), ("x.txt", "x.txt"), ("x.txt", "x.txt")] {
        let sources = project.render(json!(record)).sources;
        let mut expected = ["<fonts>", "<typst>", "main.typ", "terms.txt", "terms.typ", name];
        expected.sort_unstable();
        assert_eq!(names(&sources), expected);
        assert!(sources.iter().any(|source| source == (name, Digest::of(record))));
        for (name, digest) in sources.iter() {
            assert_eq!(project.renderer.source_digest("main.typ", name), Some(digest), "{name}");
        }
    }
    assert_eq!(project.renderer.source_digest("main.typ", "gone.txt"), None);
}

#[test]
fn a_file_that_arrives_or_changes_is_seen_by_the_next_document() {
    let mut project = Project::new("#include \"terms.typ\"");
    assert_mentions(&project.error(json!({})), &["main.typ:2:", "file not found (searched at terms.typ)"]);
    project.write("terms.typ", "One page");
    assert_eq!(project.render(json!({})).page_count, 1);
    project.write("terms.typ", "Two #pagebreak() pages");
    assert_eq!(project.render(json!({})).page_count, 2);
}

#[test]
fn a_byte_order_mark_and_windows_line_ends_change_nothing() {
    let mut project = Project::new("");
    project.write("main.typ", "= Title\nText\n");
    let clean = project.render(json!({}));
    project.write("main.typ", "\u{feff}= Title\r\nText\r\n");
    assert_eq!(project.render(json!({})).bytes, clean.bytes);
}

#[test]
fn nothing_outside_the_folder_is_read() {
    let mut project = Project::new("#read(data)");
    project.write("../outside.txt", "private");
    assert_mentions(&project.error(json!("../outside.txt")), &["would escape the project root"]);
    let absolute = project.scratch.path().join("outside.txt");
    assert_mentions(&project.error(json!(absolute.to_str().unwrap().replace('\\', "/"))), &["file not found"]);
    assert_eq!(project.renderer.source_digest("main.typ", "../outside.txt"), None);
}

#[cfg(unix)]
#[test]
fn a_link_is_followed_only_within_the_folder() {
    use std::os::unix::fs::symlink;

    let mut project = Project::new("#read(data)");
    project.write("../outside.txt", "private");
    project.write("inside.txt", "public");
    symlink("inside.txt", project.path("near.txt")).unwrap();
    symlink("../outside.txt", project.path("far.txt")).unwrap();
    symlink("..", project.path("up")).unwrap();

    project.render(json!("near.txt"));
    for name in ["far.txt", "up/outside.txt"] {
        assert_mentions(&project.error(json!(name)), &[name, "leads out of the template's folder"]);
        assert_eq!(project.renderer.source_digest("main.typ", name), None);
    }
}

#[test]
fn a_folder_or_a_huge_file_is_refused_unread() {
    let mut project = Project::new("#read(data)");
    project.write("parts/a.txt", "");
    assert_mentions(&project.error(json!("parts")), &["parts is not a regular file"]);
    fs::File::create(project.path("huge.txt")).unwrap().set_len((256 << 20) + 1).unwrap();
    assert_mentions(&project.error(json!("huge.txt")), &["huge.txt is over the limit of 256 MiB"]);
}

#[test]
fn packages_come_from_local_folders_only() {
    let mut project = Project::new("#import \"@preview/greet:1.0.0\": hello\n#hello");
    let missing = ["main.typ:2:", "@preview/greet:1.0.0", "nothing is downloaded"];
    assert_mentions(&project.error(json!({})), &missing);
    assert_mentions(&project.renderer.check(&manifest(json!({}))).unwrap_err().message, &missing);

    project.write_package("greet", "#let hello = [Hello]");
    let name = "@preview/greet:1.0.0/lib.typ";
    assert!(names(&project.render(json!({})).sources).contains(&name));
    assert_eq!(project.renderer.source_digest("main.typ", name), Some(Digest::of("#let hello = [Hello]")));
}

#[test]
fn a_path_that_leads_to_no_picture_is_explained() {
    let cases = [
        ("", "the path is empty"),
        ("photos/", "photos is not a regular file but a folder"),
        ("photos/.jpg", "nothing stands before `.jpg`"),
        ("photos/a .jpg", "stray space"),
        ("/srv/photos/a.jpg", "an absolute path is taken from the template's folder"),
        ("C:/photos/a.jpg", "an absolute path"),
        ("../photos/a.jpg", "`--templates`"),
    ];
    let mut project = Project::new("#image(data)");
    project.write("photos/a.jpg", "");
    for _ in 0..2 {
        cases.iter().for_each(|(path, cause)| assert_mentions(&project.error(json!(path)), &[cause]));
        project.pin();
    }
}

#[test]
fn a_template_that_never_reads_its_record_is_told_how() {
    let mut project = Project::new("#data.name");
    for _ in 0..2 {
        assert_eq!(project.render(json!({"name": "Kim"})).warnings, [""; 0], "also when Typst has it in its cache");
    }
    project.write("main.typ", "Dear #sys.inputs.at(\"name\", default: \"customer\")");
    let warnings = project.render(json!({"name": "Kim"})).warnings;
    assert_mentions(&warnings.concat(), &["main.typ never reads data.json", "json(\"data.json\")"]);
    assert_eq!(project.render(json!({})).warnings, [""; 0], "there is nothing to read");
    project.write("main.typ", "Dear #sys.inputs.name");
    assert_mentions(&project.error(json!({"name": "Kim"})), &["has not read data.json", "`sys.inputs` is empty"]);
}
