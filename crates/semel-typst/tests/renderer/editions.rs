//! A lost document must come out again as it was issued, whatever has been rendered since.

use std::fs;

use semel_stream::{Manifest, Renderer};
use serde_json::json;

use crate::{Project, assert_mentions, manifest, unpacked};

const LIBERATION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../bench/documents/fonts/LiberationSans-Regular.ttf");

fn with_truetype(body: &str) -> Project {
    let project = Project::new(&format!("#set text(font: \"Liberation Sans\")\n{body}"));
    project.write("fonts/sans.ttf", fs::read(LIBERATION).unwrap());
    project
}

fn archival(mut manifest: Manifest, standard: &str) -> Manifest {
    (manifest.date, manifest.conformance) = ("2026-01-01".parse().ok(), Some(standard.into()));
    manifest
}

fn digests_of_the_sampler(edition: u32) -> [String; 2] {
    let mut project = Project::new("");
    project.write("main.typ", include_str!("sampler.typ"));
    project.write("sampler.png", include_bytes!("sampler.png"));
    let plain = manifest(json!({"name": "Zoë"})).in_edition(edition);
    [plain.clone(), archival(plain, "a-2b")].map(|it| project.renderer.render(&it).unwrap().sha256.to_string())
}

#[test]
fn the_bytes_are_those_of_the_first_release() {
    let released = [
        "7cb7d6e5fe66bf8f229b3159dfd71193aad3a92c1d100665c35b40a2340fa3d8",
        "3e919ab63eb7eb55f1a456303078052af55f342ad9564228fba8e938fd24afdb",
    ];
    assert_eq!(digests_of_the_sampler(1), released);
}

#[test]
fn the_bytes_of_the_second_edition_stay_as_they_are() {
    let mut project = with_truetype("#set document(title: \"T\")\n#table(columns: 2, [*Zoë* \\ Łódź], [1,234.50])");
    let plain = manifest(json!({})).in_edition(2);
    let manifests = [plain.clone(), archival(plain.clone(), "a-1b"), archival(plain, "a-2a,ua-1")];
    let digests = manifests.map(|it| project.renderer.render(&it).unwrap().sha256.to_string());
    let issued = [
        "9fbb66d88856d482245014e3e5d84e237a60786b40986398919ec7a3a6632925",
        "a18c32aad502435b6f1433c89bbf5bd4929d64d0d05d092c5a7b6c7c05172774",
        "3e94d0cbe6da375e5bb048a792ebe572cbc0c643c038cf1a2af8e82b76855357",
        "c31822a7d5448c5d05dd47254c6f2caa903898d36b257f4a89e60e6d74463335",
        "48441f5c9901a08f8a4ec870ef718c72f41d36cdb0c4102b3bb7008ef24caaaa",
    ];
    assert_eq!([&digests_of_the_sampler(2)[..], &digests].concat(), issued);
}

#[test]
fn the_newest_edition_is_the_default_and_a_later_one_is_refused() {
    let mut project = with_truetype("#lorem(40)");
    let new = project.render(json!({}));
    let old = project.renderer.render(&manifest(json!({})).in_edition(1)).unwrap();
    assert_eq!([old.edition, new.edition], [Some(1), Some(2)]);
    assert!(old.sources == new.sources && new.bytes.len() * 3 < old.bytes.len() * 2);
    let failure = project.renderer.render(&manifest(json!({})).in_edition(3)).unwrap_err();
    assert_mentions(&failure.message, &["edition 3", "later version"]);
}

#[test]
fn the_bytes_do_not_depend_on_what_was_rendered_before() {
    let mut project = with_truetype(
        "#set document(title: data.name)\n#set page(height: 4cm, numbering: \"1/1\")\n\
         #if data.lines == 2 { include \"reads\" + \".typ\" }\n\
         #table(columns: 2, table.header[Name][No.], ..range(data.lines).map(n => ([*#data.name*], [#n])).flatten())",
    );
    project.write("reads.typ", "#context document.title");
    let records =
        [("Zoë", 1), ("Łukasz", 30), ("Ada", 2), ("Bo", 3)].map(|(name, lines)| json!({"name": name, "lines": lines}));
    let alone = records.clone().map(|record| {
        project.renderer = Project::renderer(&project.scratch);
        comemo::evict(0);
        project.render(record).sha256
    });
    for index in [2, 0, 3, 1, 0, 2] {
        project.renderer.render(&manifest(records[3 - index].clone()).in_edition(1)).unwrap();
        assert_eq!(project.render(records[index].clone()).sha256, alone[index], "{}", records[index]);
    }
}

#[test]
fn a_template_reads_its_own_title_in_every_way() {
    for read in [
        "#context assert.eq(document.title, [Bill])",
        "#let it = std.document\n#context assert.eq(it.title, [Bill])",
        "#let it = dictionary(std).at(\"docu\" + \"ment\")\n#context assert.eq(it.title, [Bill])",
        "#context assert.eq(eval(\"document\").title, [Bill])",
        "#block(title())",
        "Nothing",
    ] {
        let pdf = Project::new(&format!("#set document(title: [Bill])\n{read}")).render(json!({})).bytes;
        assert_mentions(&unpacked(&pdf), &["/Title(Bill)"]);
    }
}
