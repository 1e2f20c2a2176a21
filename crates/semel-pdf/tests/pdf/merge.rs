use std::io::ErrorKind;

use semel_pdf::{Batch, Error, Part, Sides};

use crate::support::{Folder, count, damaged, letter, pdf_of, replace, stream};

pub(crate) fn merged(documents: &[Vec<u8>], sides: Sides) -> Vec<u8> {
    let mut batch = Batch::new(Vec::new(), sides).unwrap();
    for (index, document) in documents.iter().enumerate() {
        batch.append(&Part::parse(document).unwrap(), &format!("Müller ({index}) 😀")).unwrap();
    }
    batch.finish().unwrap()
}

#[test]
fn pages_are_counted_with_their_blanks() {
    let one = std::thread::spawn(|| Part::parse(&letter("a")).unwrap()).join().unwrap();
    let many = Part::parse(&merged(&vec![letter("b"); 300], Sides::Simplex)).unwrap();
    assert_eq!([one.pages(), one.pages_on_paper(Sides::Duplex), many.pages_on_paper(Sides::Duplex)], [1, 2, 300]);

    let mut batch = Batch::new(Vec::new(), Sides::Duplex).unwrap();
    assert_eq!([&one, &many, &one].map(|part| batch.append(part, "").unwrap()), [1..=1, 3..=302, 303..=303]);
    assert_eq!(batch.pages(), 304);
    assert_eq!(Part::parse(&batch.finish().unwrap()).unwrap().pages(), 304);
}

#[test]
fn a_batch_shares_what_is_equal_and_keeps_what_pages_inherit() {
    let documents = [letter("for Kim"), letter("for Ada"), replace(&letter("for Lee"), "LOGO", "ICON")];
    let batch = merged(&documents, Sides::Duplex);
    assert_eq!(batch, merged(&documents, Sides::Duplex));
    assert_eq!(["LOGO", "ICON", "for Kim", "for Ada", "for Lee"].map(|text| count(&batch, text)), [1; 5]);
    assert_eq!(["[0 0 200.123456789 100]", "/Rotate 90"].map(|text| count(&batch, text)), [6, 6]);
    assert_eq!(count(&batch, "Struct") + count(&batch, "/SD"), 0);
}

#[test]
fn each_link_leads_into_its_own_document() {
    let batch = String::from_utf8_lossy(&merged(&[letter("a"), letter("a")], Sides::Simplex)).into_owned();
    let pages: Vec<_> =
        batch.lines().zip(batch.lines().skip(1)).filter(|(_, body)| body.contains("/Contents")).collect();
    assert_eq!(pages.len(), 2);
    for (header, _) in pages {
        assert_eq!(batch.matches(&format!("/D [{} /Fit]", header.replace("obj", "R"))).count(), 1);
    }
}

fn page_with(entries: &str, catalog: &str, rest: &[&str]) -> Vec<u8> {
    let catalog = format!("<</Type/Catalog/Pages 2 0 R{catalog}>>");
    let page = format!("<</Type/Page/Parent 2 0 R/MediaBox[0 0 9 9]{entries}>>");
    pdf_of(&[&[&catalog, "<</Type/Pages/Count 1/Kids[3 0 R]>>", &page], rest].concat(), "")
}

#[test]
fn a_field_leaves_only_what_it_shows() {
    let field = |corners| format!("<</Subtype/Widget/FT/Sig/V 7 0 R/Rect[{corners}]/AP<</N 6 0 R>>>>");
    let rest: [&str; 4] = [&field("0 0 0 0"), &field("0 0 5 5"), &stream("", "% seal"), "<</ByteRange[0 1 2 3]>>"];
    let batch = merged(&[page_with("/Annots[4 0 R 5 0 R]", "", &rest)], Sides::Simplex);
    assert_eq!(["/Stamp", "% seal", "/Widget", "/ByteRange"].map(|text| count(&batch, text)), [1, 1, 0, 0]);
}

#[test]
fn objects_in_a_loop_are_never_taken_for_those_of_another_document() {
    let looped = |text| page_with("/Resources 4 0 R", "", &[&format!("<</A 5 0 R/B({text})>>"), "<</Back 4 0 R>>"]);
    assert_eq!(count(&merged(&[looped("a"), looped("b")], Sides::Simplex), "/Back"), 2);
}

#[test]
fn what_cannot_be_printed_faithfully_is_refused() {
    let good = letter("a");
    let chain: Vec<_> = (5..5000).map(|next| format!("[{next} 0 R]")).collect();
    for (pdf, cause) in [
        (b"<html>".to_vec(), "does not start with %PDF"),
        (good[..good.len() / 2].to_vec(), "its end is missing"),
        (replace(&good, "4 0 obj", "9 0 obj"), "object 4 is not at byte"),
        (replace(&good, "/Length 4", "/Length 2"), "the end of a stream"),
        (replace(&good, "Kids[3", "Kids[2"), "in the page tree twice"),
        (replace(&good, "Kids[3", "Kids[9"), "a page is missing"),
        (replace(&good, "Contents 4", "Contents 9"), "contents of a page are missing"),
        (pdf_of(&["<<>>"], "/Encrypt<<>>"), "protected by a password"),
        (pdf_of(&["<<>>"], "/Prev 29"), "form a loop"),
        (page_with("", "/Names<</Dests 4 0 R>>", &["<</Kids[4 0 R]>>"]), "has a loop"),
        (page_with("", "/OCProperties<</D<</OFF[4 0 R]>>>>", &["<</Type/OCG>>"]), "hidden layers"),
        (page_with("/Resources 4 0 R", "", &chain.iter().map(String::as_str).collect::<Vec<_>>()), "nests more than"),
    ] {
        let message = Part::parse(&pdf).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert!(matches!(Batch::new(Vec::new(), Sides::Simplex).unwrap().finish(), Err(Error::EmptyBatch)));
}

#[test]
fn a_full_disk_is_reported() {
    let mut disk = [0; 100];
    let error = Batch::new(&mut disk[..], Sides::Simplex).unwrap().append(&Part::parse(&letter("a")).unwrap(), "");
    assert!(matches!(error, Err(Error::Io(error)) if error.kind() == ErrorKind::WriteZero));
}

#[test]
fn a_damaged_file_is_refused_or_gives_a_readable_batch() {
    let readable: Vec<_> = damaged(&letter("a"), 3000).filter(|pdf| Part::parse(pdf).is_ok()).collect();
    assert!((100..2900).contains(&readable.len()));
    assert_eq!(Part::parse(&merged(&readable, Sides::Simplex)).unwrap().pages() as usize, readable.len());
}

#[test]
#[ignore = "needs Typst, qpdf, Poppler and the judges"]
fn the_judge_accepts_a_batch_and_not_one_out_of_order() {
    let folder = Folder::new();
    let mut documents = vec![
        folder.typeset("a.pdf", 1, "1.7"),
        folder.typeset("b.pdf", 2, "a-3b,ua-1"),
        folder.typeset("c.pdf", 3, "2.0"),
    ];
    folder.run("qpdf --object-streams=generate --linearize c.pdf d.pdf");
    folder.run("qpdf --object-streams=generate --qdf a.pdf e.pdf");
    documents.extend(["d.pdf", "e.pdf"].map(|name| folder.read(name)));
    let judge = "batch.py batch.pdf a.pdf b.pdf c.pdf d.pdf e.pdf --duplex";

    folder.write("batch.pdf", merged(&documents, Sides::Duplex));
    assert!(folder.judge(judge).unwrap().contains("ok: 14 pages"));
    assert!(folder.run("pdfinfo -url batch.pdf").matches("https://example.com/pay").count() == 5);
    let outline = folder.run("qpdf --json --json-key=outlines batch.pdf");
    assert!(outline.contains("Müller (4) 😀") && outline.contains(r#""destpageposfrom1": 13"#), "{outline}");
    // The last page of the third document links back to its first.
    assert!(folder.run("pdftohtml -xml -stdout -i -f 7 -l 7 batch.pdf").contains("#5\">"));

    documents.swap(0, 1);
    folder.write("batch.pdf", merged(&documents, Sides::Duplex));
    assert!(folder.judge(judge).unwrap_err().contains("page 1 does not show a.pdf"));

    for pdf in damaged(&folder.read("d.pdf"), 300) {
        assert!(Part::parse(&pdf).map_or(true, |part| part.pages() <= 3));
    }
}
