//! Lays out random tables with Typst's own rules and with ours.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs};

use semel_stream::{Manifest, Renderer};
use typst::diag::SourceResult;
use typst::utils::{LazyHash, hash128};
use typst::{Library, LibraryExt};
use typst_layout::PagedDocument;

use super::samples::{RULES, awkward, ordinary};
use crate::TypstRenderer;
use crate::edition::Edition;
use crate::files::Files;
use crate::folders::Folders;
use crate::fonts::FontSets;
use crate::title::Apart;
use crate::world::{DocumentWorld, Template};

pub(super) static LINES_PLACED: AtomicUsize = AtomicUsize::new(0);
pub(super) static ROWS_PLACED: AtomicUsize = AtomicUsize::new(0);

/// `SEMEL_TEST_TABLES` asks for a longer run.
fn count(usual: usize) -> usize {
    env::var("SEMEL_TEST_TABLES").map_or(usual, |count| count.parse().unwrap())
}

fn manifest() -> Manifest {
    Manifest::new("job", "main.typ", serde_json::value::to_raw_value(&()).unwrap(), "out.pdf")
}

/// Requires `view` to be the same of stock Typst's pages and of ours, for each source.
fn compare<T: PartialEq>(
    edition: Edition,
    sources: impl ExactSizeIterator<Item = String>,
    view: impl Fn(&PagedDocument) -> SourceResult<T>,
) {
    let folder = tempfile::tempdir().unwrap();
    let files = || Files::new(Folders::new(folder.path().into(), Vec::new()));
    let fonts = FontSets::default().of_template("main.typ", &files()).unwrap();
    let mut ours = Library::default();
    edition.install(&mut ours);
    let libraries = [Library::default(), ours].map(LazyHash::new);

    let (count, mut compiled, mut differing) = (sources.len(), 0, Vec::new());
    for source in sources {
        fs::write(folder.path().join("main.typ"), &source).unwrap();
        let (files, template) = (files(), Template::new("main.typ").unwrap());
        let [stock, ours] = libraries.each_ref().map(|library| {
            DocumentWorld::new(template, &manifest(), library, &files, fonts.catalogue().unwrap(), edition)
        });
        let stock = typst::compile::<PagedDocument>(&stock).output.and_then(|pages| view(&pages));
        let ours = typst::compile::<Apart>(&ours).output.and_then(|Apart(pages)| view(&pages));
        compiled += usize::from(stock.is_ok());
        differing.extend((ours != stock).then_some(source));
        comemo::evict(2);
    }
    differing.sort_by_key(String::len);
    assert!(
        differing.is_empty(),
        "{} differ, such as:\n{}",
        differing.len(),
        differing[..differing.len().min(5)].join("\n\n")
    );
    assert!(compiled * 10 > count * 9, "only {compiled} of {count} documents were valid");
}

#[test]
fn the_first_edition_has_every_item_where_the_stock_rules_put_it_to_the_bit() {
    let count = count(RULES.len() + 45);
    compare(Edition::First, (0..count).map(awkward), |document| {
        Ok(document.pages().iter().map(|page| hash128(&page.frame)).collect::<Vec<_>>())
    });
    assert!(LINES_PLACED.load(Ordering::Relaxed) > count * 3, "the shorter way was hardly taken");
}

/// Equal bytes from the stock exporter are equal pixels and equal tags.
#[test]
fn the_second_edition_has_pages_that_are_exported_as_the_stock_rules_pages_are() {
    let count = count(RULES.len() + 40);
    let sources = (0..count)
        .map(|seed| if seed >= RULES.len() && seed.is_multiple_of(4) { awkward(seed) } else { ordinary(seed) });
    compare(Edition::Second, sources, |document| {
        // The exporter panics on a few of the stock rules' pages too.
        catch_unwind(AssertUnwindSafe(|| typst_pdf::pdf(document, &Default::default()))).ok().transpose()
    });
    assert!(ROWS_PLACED.load(Ordering::Relaxed) > count, "the shorter way was hardly taken");
}

#[test]
fn the_second_edition_leaves_to_typst_what_only_looks_ordinary() {
    let sources = [
        r#"#show regex("^[0-9]{12}"): "***"; #table[*Visa* #"4111111111111111"]"#,
        r#"#show regex("[0-9]+$"): set text(red); #table[500 *EUR*]"#,
        r#"#show regex("^b"): set text(red); #table[a #text(blue)[] b]"#,
        r"#show table.cell: underline; #table(columns: 2, [a \ b \ c], align(bottom)[x])",
        r#"#show table.cell.where(x: 0): link.with("https://example.com"); #v(38mm)
        #table(columns: 2, [a \ b \ c], [x])"#,
        "#v(39.5mm)\n- #grid(columns: 2, rows: (8mm, auto), [], [], [Date], [Signature])",
    ];
    let on_a_page = |source| format!("#set page(width: 110mm, height: 60mm, margin: 5mm)\n{source}");
    compare(Edition::Second, sources.into_iter().map(on_a_page), |pages| typst_pdf::pdf(pages, &Default::default()));
}

#[test]
#[ignore = "needs typst, Poppler and Liberation Sans"]
fn finished_files_have_the_pixels_and_tags_of_the_stock_program() {
    let folder = tempfile::tempdir().unwrap();
    let fonts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../bench/documents/fonts");
    let mut renderer = TypstRenderer::new(folder.path(), vec![fonts.clone()]);
    let run = |program: &str, arguments: &[&str]| {
        let done = Command::new(program).args(arguments).current_dir(folder.path()).output().unwrap();
        assert!(done.status.success(), "{program}: {}", String::from_utf8_lossy(&done.stderr));
        (done.stdout, done.stderr)
    };
    let (count, mut compared) = (count(24), 0);
    for seed in (RULES.len()..).take(count) {
        let font = ["Liberation Sans", "Libertinus Serif"][seed % 2];
        let source = format!("#set text(font: \"{font}\")\n{}", ordinary(seed));
        fs::write(folder.path().join("main.typ"), &source).unwrap();
        // The program prints a box for a character that no font has.
        let Ok(document) = renderer.render(&manifest()) else { continue };
        fs::write(folder.path().join("ours.pdf"), document.bytes).unwrap();
        run("typst", &["compile", "--ignore-system-fonts", "--font-path", fonts.to_str().unwrap(), "main.typ"]);
        for (program, options) in [("pdftoppm", &["-r", "110"][..]), ("pdfinfo", &["-struct-text"])] {
            let [ours, stock] = ["ours.pdf", "main.pdf"].map(|pdf| run(program, &[options, &[pdf]].concat()));
            assert!(!ours.0.is_empty() && ours == stock, "{program} tells them apart:\n{source}");
        }
        compared += 1;
    }
    assert!(compared * 10 > count * 7, "only {compared} of {count} documents were valid");
}
