use semel_core::Digest;
use semel_stream::Renderer;
use semel_typst::TypstRenderer;
use serde_json::json;

use crate::{Project, assert_mentions, manifest};

/// The family "Squares", made for these tests: a square for each character of the two names below.
pub(crate) const SQUARES: &[u8] = include_bytes!("squares.ttf");
const NAMES: [(&str, &str); 2] = [("张伟", "'张' (U+5F20)"), ("สมชาย", "'ส' (U+0E2A)")];

#[test]
fn a_character_that_no_font_has_rejects_the_document() {
    for template in ["Dear #data", "#table(data)", "#rotate(5deg, box(clip: true, data))", "#set page(footer: data)"] {
        let mut project = Project::new(template);
        for (name, character) in NAMES {
            assert_mentions(&project.error(json!(name)), &[character, name, "`fonts/`", "--font-path"]);
        }
    }
}

#[test]
fn with_the_font_added_it_renders() {
    let mut beside = Project::new("Dear #data");
    beside.write("fonts/asian/SQUARES.TTF", SQUARES);
    let mut on_path = Project::new("Dear #data");
    on_path.write("../elsewhere/squares.ttf", SQUARES);
    on_path.renderer = TypstRenderer::new(on_path.path(""), vec![on_path.path("../elsewhere")]);
    let without = Project::new("").render(json!({})).sources;

    for (name, _) in NAMES {
        let (beside, on_path) = (beside.render(json!(name)), on_path.render(json!(name)));
        assert_eq!(beside.bytes, on_path.bytes);
        assert_eq!(beside.sources, on_path.sources);
        assert_ne!(beside.sources.iter().next(), without.iter().next(), "the digest of <fonts>");
    }
}

#[test]
fn the_blanks_and_marks_that_real_cells_hold_are_no_missing_characters() {
    let mut project = Project::new("#data #table(data)");
    for text in ["a\tb", "a\r\nb", "a\rb", "1\u{a0}000", "1\u{202f}000", "\u{feff}a\u{200b}b\u{200e}", "e\u{301}", ""] {
        project.render(json!(text));
    }
    assert_mentions(&project.error(json!("a\u{1}b")), &["U+0001", "not a printable character"]);
}

#[test]
fn a_tab_in_a_record_can_be_shown_as_a_space() {
    let mut project = Project::new(
        r#"#assert.eq(data.split("\t").len(), 2)
        #let width(body) = measure(body).width.pt()
        #context for show-it in (text, table) {
          assert(calc.abs(width(show-it(data)) - width(show-it("Ann Lee"))) < 0.01, message: "run together")
        }"#,
    );
    assert_mentions(&project.error(json!("Ann\tLee")), &["run together"]);
    project.renderer = Project::renderer(&project.scratch).with_tabs_as_spaces();
    project.render(json!("Ann\tLee"));
}

#[test]
fn an_unknown_family_is_one_warning_whatever_the_record() {
    let mut project = Project::new("#set text(font: \"Arial\")\n#data #text(font: \"Arial\")[again]");
    let warnings = project.render(json!("first")).warnings;
    assert_eq!(warnings.len(), 1);
    assert_mentions(&warnings[0], &["\"arial\" was not found", "--font-path", "Libertinus Serif"]);
    assert_eq!(project.render(json!("second")).warnings, warnings);
    assert_mentions(&project.error(json!("张")), &["U+5F20", "\"arial\" was not found"]);
}

#[test]
fn a_file_that_is_no_font_is_named() {
    let mut project = Project::new("Text");
    project.write("fonts/broken.ttf", "version https://git-lfs.github.com/spec/v1");
    project.write("fonts/._hidden.ttf", "left by an archiver");
    project.write("fonts/LICENSE.txt", "");
    let warnings = project.render(json!({})).warnings;
    assert_eq!(warnings.len(), 1);
    assert_mentions(&warnings[0], &["broken.ttf is not a font"]);
}

#[test]
fn a_font_that_changes_under_a_run_is_never_swapped_silently() {
    let mut project = Project::new("#data");
    project.write("fonts/squares.ttf", SQUARES);
    project.render(json!("Latin only"));
    project.write("fonts/squares.ttf", [SQUARES, b"\0\0\0\0"].concat());
    assert_mentions(&project.error(json!("张伟")), &["\"Squares\" changed during the run"]);
}

#[test]
fn a_font_path_that_does_not_exist_is_refused() {
    let project = Project::new("");
    let mut renderer = TypstRenderer::new(project.path(""), vec![project.path("typo")]);
    assert_mentions(&renderer.check(&manifest(json!({}))).unwrap_err().message, &["cannot read the fonts", "typo"]);
}

#[cfg(unix)]
#[test]
fn a_link_in_the_fonts_folder_stays_inside_the_templates() {
    let mut project = Project::new("");
    project.write("../elsewhere/squares.ttf", SQUARES);
    std::os::unix::fs::symlink("../elsewhere", project.path("fonts")).unwrap();
    assert_mentions(&project.error(json!({})), &["fonts is a link that leads out"]);
}

#[test]
fn a_document_that_was_issued_without_spaces_for_its_tabs_comes_out_the_same() {
    let mut project = Project::new("#data");
    let issued = project.render(json!("Ann\tLee")).bytes;
    project.renderer = Project::renderer(&project.scratch).with_tabs_as_spaces();
    let spaced = project.render(json!("Ann\tLee")).bytes;
    assert_ne!(spaced, issued);
    for (pinned, expected) in [(&issued[..], &issued), (&spaced[..], &spaced), (&b"neither"[..], &spaced)] {
        let mut manifest = manifest(json!("Ann\tLee"));
        manifest.content_hash = Some(Digest::of(pinned).to_string());
        assert!(project.renderer.render(&manifest).unwrap().bytes == *expected);
    }
}
