use semel_stream::{CONFORMANCE_PROFILES, Renderer};
use serde_json::json;

use crate::{Project, assert_mentions, manifest, unpacked};

fn holds(bytes: &[u8], text: &str) -> bool {
    unpacked(bytes).contains(text)
}

#[test]
fn today_is_the_manifests_date_and_nothing_else() {
    let mut project =
        Project::new("#for offset in (auto, 14) { assert.eq(datetime.today(offset: offset).display(), data) }");
    assert_mentions(&project.error(json!("")), &["main.typ:2:", "--date"]);
    for date in ["2026-12-31", "2031-02-03"] {
        let mut manifest = manifest(json!(date));
        manifest.date = Some(date.parse().unwrap());
        let pdf = project.renderer.render(&manifest).unwrap().bytes;
        assert!(holds(&pdf, &format!("D:{}000000", date.replace('-', ""))));
    }
}

#[test]
fn without_a_date_the_pdf_has_none() {
    assert!(!holds(&Project::new("Text").render(json!({})).bytes, "CreationDate"));
}

#[test]
fn every_profile_is_exported_with_tags_and_pdf_a_asks_for_a_date() {
    let mut project = Project::new("#set document(title: \"T\")\n= Text");
    for &profile in CONFORMANCE_PROFILES {
        let mut manifest = manifest(json!({}));
        manifest.conformance = Some(profile.into());
        let archival = profile.starts_with("a-");
        if archival {
            assert_mentions(&project.renderer.check(&manifest).unwrap_err().message, &["--date"]);
            assert_mentions(&project.renderer.render(&manifest).unwrap_err().message, &["--date"]);
            manifest.date = Some("2026-12-31".parse().unwrap());
        }
        project.renderer.check(&manifest).unwrap();
        let pdf = project.renderer.render(&manifest).unwrap().bytes;
        let claim = if archival { format!("<pdfaid:part>{}<", &profile[2..3]) } else { "<pdfuaid:part>1<".into() };
        assert!(holds(&pdf, &claim) && holds(&pdf, "/StructTreeRoot"), "{profile}");
        assert_eq!(holds(&pdf, "/ObjStm"), !profile.starts_with("a-1"), "{profile}");
    }
}

#[test]
fn a_template_may_date_its_own_pdf_a() {
    let mut project = Project::new("#set document(date: datetime(year: data, month: 1, day: 2))");
    let mut manifest = manifest(json!(2027));
    manifest.conformance = Some("a-2b".into());
    project.renderer.check(&manifest).unwrap();
    assert!(holds(&project.renderer.render(&manifest).unwrap().bytes, "D:20270102"));
}

#[test]
fn profiles_that_do_not_combine_are_refused_before_any_record() {
    let mut project = Project::new("");
    for profiles in ["a-2b,a-3b", "a-4,ua-1"] {
        let mut manifest = manifest(json!({}));
        manifest.conformance = Some(profiles.into());
        assert_mentions(&project.renderer.check(&manifest).unwrap_err().message, &["do not combine"]);
    }
}

#[test]
fn the_locale_sets_language_and_region() {
    let mut project = Project::new("#context assert.eq((text.lang, text.region), data)");
    let cases = [
        (Some("de-CH"), json!(["de", "CH"])),
        (None, json!(["en", null])),
        (Some("sr-Latn-RS"), json!(["sr", "RS"])),
        (Some("es-419"), json!(["es", null])),
    ];
    for (locale, expected) in cases {
        let mut manifest = manifest(expected);
        manifest.locale = locale.map(Into::into);
        project.renderer.render(&manifest).unwrap();
    }
}
