//! Text that is lost on its page is found, and decoration is let be.

use semel_stream::Finding;
use semel_stream::FindingKind::{OffPage, Overlap};
use serde_json::json;

use crate::{Project, assert_mentions};

const NAME: &str = "Wolfeschlegelsteinhausenbergerdorff";

/// On a page of 8 by 5 cm, on which `rows` is too long.
fn findings(project: &mut Project, body: &str) -> Vec<Finding> {
    let head = "#let name = json(\"data.json\")\n#let rows = range(12).map(n => \"Item\" + str(n))\n\
                #set page(width: 8cm, height: 5cm, margin: 1cm)";
    project.write("main.typ", format!("{head}\n{body}"));
    project.render(json!(NAME)).findings
}

#[test]
fn text_that_piles_up_or_leaves_its_page_is_found() {
    let cases = [
        ("#block(breakable: false, table(..rows))", Overlap, 1, "\"Item"),
        ("#block(breakable: false, table(..(\"1\",) * 12))", Overlap, 1, "\"1\" and \"1\""),
        ("#block(breakable: false, clip: true, radius: 2pt, table(..rows))", Overlap, 1, "\"Item"),
        ("#rotate(-90deg, reflow: true, block(height: 2cm, table(..rows)))", Overlap, 1, "\"Item"),
        ("#table(columns: (2cm, 2cm), name, [12.50])", Overlap, 1, "\"12.50\""),
        ("#table(rows: 4pt, [Paper], [Ink])", Overlap, 1, "\"Paper\" and \"Ink\""),
        ("#set page(footer: [Page one])\n#place(bottom, dy: 18pt)[Total due]", Overlap, 1, "Page one"),
        ("#set page(background: [x])\nA #pagebreak() #name#name", OffPage, 2, "off the right"),
        ("#box(rows.join(\"\\n\"))", OffPage, 1, "off the bottom"),
        ("#place(dx: -2cm, name)", OffPage, 1, "off the left"),
        ("#set page(header: [a \\ b \\ c \\ d])", OffPage, 1, "off the top"),
        ("#scale(200%, origin: left, name)", OffPage, 1, NAME),
        ("#text(44pt, name)", OffPage, 1, NAME),
    ];
    let mut project = Project::new("");
    for (body, kind, page, words) in cases {
        let all = findings(&mut project, body);
        let found = all.iter().find(|finding| finding.kind == kind).unwrap_or_else(|| panic!("{body}: {all:?}"));
        assert_eq!(found.page, page, "{body}");
        assert_mentions(&found.message, &[words]);
    }
}

#[test]
fn what_is_meant_to_look_so_is_no_finding() {
    let cases = [
        "#set page(background: [#place(dx: -9pt, dy: 1cm, lorem(40))])",
        "#set page(background: rotate(30deg, text(90pt)[DRAFT COPY]))",
        "#set page(foreground: rotate(-30deg, text(red, 14pt, lorem(4))))",
        "#set page(foreground: place(dx: 1cm, dy: 4pt, text(90pt, gray)[DRAFTED]))",
        "#place(text(luma(220), lorem(9)))",
        "#place(text(rgb(0, 0, 0, 40), lorem(9)))",
        "#place(pdf.artifact(lorem(9)))",
        "#place(dx: -2cm, dy: -2cm, rect(width: 12cm, fill: blue))",
        "#set page(bleed: 5mm)\n#place(dx: -14mm, dy: -8mm)[Edge]",
        "#place(dx: 5cm, dy: -8mm, box(width: 3cm, clip: true, box(width: 9cm, name)))",
        "#place(dx: -11mm, rotate(90deg, name))",
        "#text(gray, place(dx: 0.5pt, dy: 0.5pt)[Shadow]) #block[Shadow]",
        "$ hat(x)^2_i + sum_(k=1)^n cancel(a b) / sqrt(y) != overbrace(a, b) mat(1, 2; 3, 4) $",
        "e\u{301} a\u{308}\u{304} שָׁלוֹם #box[#place[´]e] #box[#place[/]O] x#super[2]#sub[i]",
        "L#h(-0.36em)#super(typographic: false)[A]#h(-0.15em)T#h(-0.17em)#sub[E]#h(-0.12em)X",
        "#set par(leading: 0pt)\n#set text(tracking: -0.5pt)",
        "#table(columns: 2, inset: 0pt, \"a     \", [b], [c], [d]) A #box(width: 1fr, repeat[.]) 7 #footnote[Note]",
    ];
    let mut project = Project::new("");
    for body in cases {
        assert_eq!(findings(&mut project, &format!("{body}\n#lorem(14)")), [], "{body}");
    }
}

#[test]
fn a_document_has_a_few_findings_however_much_is_wrong() {
    let body = "#for _ in range(6) { page(for n in range(40) { place(str(n)) }) }";
    let pages: Vec<_> = findings(&mut Project::new(""), body).iter().map(|finding| finding.page).collect();
    assert_eq!(pages, [1, 2, 3, 4]);
}
