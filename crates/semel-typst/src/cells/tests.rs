//! Lays out random tables with Typst's own rule and with ours. Every item of every page must be the same, to the bit.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs};

use fastrand::Rng;
use semel_stream::Manifest;
use typst::utils::{LazyHash, hash128};
use typst::{Library, LibraryExt};
use typst_layout::PagedDocument;

use crate::files::Files;
use crate::folders::Folders;
use crate::fonts::FontSets;
use crate::world::{DocumentWorld, Template};

pub(super) static LINES_PLACED: AtomicUsize = AtomicUsize::new(0);

/// Each is tried once alone, then in random company.
const RULES: &[&str] = &[
    "set text(font: \"DejaVu Sans Mono\")",
    "set text(font: (\"Absent\", \"New Computer Modern\"))",
    "set text(font: ((name: \"DejaVu Sans Mono\", covers: regex(\"[0-9]\")), \"Libertinus Serif\"))",
    "set text(font: \"Absent\", fallback: false)",
    "set text(size: 7.3pt, weight: \"bold\", style: \"italic\")",
    "set text(fill: gradient.linear(red, blue))",
    "set text(size: 0pt)",
    "set text(size: -3pt)",
    "set text(top-edge: -2pt, bottom-edge: -1.3em)",
    "set text(features: (smcp: 1, sups: 1, kern: 0), alternates: true, stylistic-set: 2)",
    "set text(font: \"New Computer Modern Math\", weight: 450, stretch: 75%)",
    "set text(stroke: 0.2pt + red)",
    "set text(tracking: 0.5pt)",
    "set text(spacing: 150%)",
    "set text(baseline: 2pt)",
    "set text(overhang: false)",
    "set text(top-edge: \"bounds\", bottom-edge: \"bounds\")",
    "set text(top-edge: 1.1em, bottom-edge: \"descender\")",
    "set text(kerning: false, ligatures: false)",
    "set text(discretionary-ligatures: true, number-type: \"old-style\", fractions: true, slashed-zero: true)",
    "set text(lang: \"tr\", region: \"TR\")",
    "set text(lang: \"zh\")",
    "set text(lang: \"ar\")",
    "set text(dir: rtl)",
    "set text(dir: ltr)",
    "set text(script: \"grek\")",
    "set text(hyphenate: true)",
    "set par(justify: true)",
    "set par(linebreaks: \"optimized\")",
    "set par(first-line-indent: (amount: 1em, all: true), hanging-indent: 1em, leading: 1em)",
    "set par(justification-limits: (tracking: (min: -0.02em, max: 0.02em)))",
    "set par.line(numbering: \"1\")",
    "set align(right + bottom)",
    "set block(inset: 1pt, fill: luma(240))",
    "set block(breakable: false)",
    "set page(columns: 2)",
    "set page(width: auto, height: auto)",
    "set table.cell(breakable: false)",
    "show \"fi\": strong",
    "show regex(\"[0-9]+\"): set text(red)",
    "show text: underline",
    "show text.where(text: \"1\"): \"one\"",
    "show selector(text).or(heading): set text(blue)",
    "show text(red, \"\").func(): it => [(#it.child)]",
    "show <marked>: set text(size: 2em)",
    "show pad: set text(size: 0.8em)",
    "show pad: box",
    "show par: emph",
    "show table.cell.where(x: 1): strong",
    "show table.cell: it => it.body",
    "show: underline",
    "show: highlight",
    "show: upper",
    "show: smallcaps",
    "show: super",
    "show: hide",
    "show: strong",
    "show: emph",
    "show: pdf.artifact",
    "show: list",
    "show: figure",
    "show: it => $ #it $",
    "show: link.with(\"https://example.com\")",
    "show: rotate.with(10deg, reflow: true)",
    "show: it => context [#measure(it) #it]",
];
/// How many of the first rules may also stand inside a cell.
const LOCAL_RULES: usize = 35;
const WORDS: &[&str] = &[
    "1",
    "0.",
    "1,234.50",
    "−7.00",
    "€ 9",
    "£5",
    "1/2",
    "2026-01-31",
    "INV-",
    "To:",
    "AVA",
    "office",
    "fit;",
    "a,",
    ".",
    "-",
    " ",
    "Th",
    "Łódź",
    "İi",
    "ǅ",
    "ȸ",
    "×",
    "(x)",
    "\\\"q\\\"",
    "Ελλάς",
    "שלום",
    "张",
    "a\\nb",
    "\\t",
    "\\u{a0}",
    "\\u{ad}",
    "e\\u{301}",
    "–",
    "incomprehensibilities",
];
const BODIES: &[&str] = &[
    "[]",
    "none",
    "[*bold*]",
    "[#text(red, \"a\")<marked>]",
    "[#\"text\"<marked>]",
    "[a#footnote[b]]",
    "rect(height: 3em)",
    "$x$",
];
const TRACKS: &[&str] = &["auto", "auto", "1fr", "2fr", "9mm", "31.7mm", "40%"];
const INSETS: &[&str] = &["5pt", "0pt", "(x: 0.4em, y: 7pt)", "(left: 10%, top: 2pt)", "(y: 5% + 1pt)", "-1pt"];
const ALIGNMENTS: &[&str] = &["auto", "left", "right", "center", "end + horizon", "right + bottom", "center + top"];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn list(rng: &mut Rng, count: usize, choices: &[&str]) -> String {
    (0..count).map(|_| format!("{},", pick(rng, choices))).collect()
}

fn cell(rng: &mut Rng, kind: &str) -> String {
    let words: Vec<_> = (0..rng.choice([0, 1, 1, 1, 1, 2, 2, 5]).unwrap()).map(|_| pick(rng, WORDS)).collect();
    let text = format!("\"{}\"", words.join(" "));
    match rng.u8(..16) {
        0 => pick(rng, BODIES).into(),
        1 => format!("{kind}.cell(rowspan: 2, {text})"),
        2 => format!("{kind}.cell(inset: {}, align: {}, {text})", pick(rng, INSETS), pick(rng, ALIGNMENTS)),
        3 => format!("pad(x: 2pt, {text})"),
        4..=6 => format!("{{ {}; {text} }}", pick(rng, &RULES[..LOCAL_RULES])),
        _ => text,
    }
}

fn document(seed: usize) -> String {
    let rng = &mut Rng::with_seed(seed as u64);
    let rules = match RULES.get(seed) {
        Some(&rule) => vec![rule],
        None => (0..rng.usize(..4)).map(|_| pick(rng, RULES)).collect(),
    };
    // A page rule is not allowed inside what a show rule may wrap around it.
    let (page_rules, rules): (Vec<_>, Vec<_>) = rules.into_iter().partition(|rule| rule.starts_with("set page"));
    let rules: String = page_rules.iter().chain(&rules).map(|rule| format!("#{rule}\n")).collect();
    let (kind, columns, height) = (pick(rng, &["table", "table", "grid"]), rng.usize(1..5), rng.u32(30..90));
    let (tracks, alignments) = (list(rng, columns, TRACKS), list(rng, columns, ALIGNMENTS));
    let rows = pick(rng, &["auto", "auto", "auto", "(auto, 9mm)", "2mm", "(1fr, auto)"]);
    let (inset, gutter) = (pick(rng, INSETS), pick(rng, &["0pt", "0pt", "3pt"]));
    let header = if rng.bool() { format!("{kind}.header(\"Head\"),") } else { String::new() };
    let footer = if rng.u8(..4) == 0 { format!("{kind}.footer(\"Foot.\"),") } else { String::new() };
    let cells: String = (0..rng.usize(1..14)).map(|_| cell(rng, kind) + ",").collect();
    format!(
        "#set page(width: 120mm, height: {height}mm, margin: 5mm)\n{rules}\
         #{kind}(columns: ({tracks}), align: ({alignments}), rows: {rows}, inset: {inset}, gutter: {gutter},\n\
         {header}{cells}{footer})\n\
         #table(columns: (auto, 1fr), align: right, \"1\", \"1/2 AVA office.\", \"a \", \"a b\")\n\
         Baseline #box(pad(1pt, \"in a box\"))"
    )
}

/// `SEMEL_TEST_TABLES` asks for a longer run.
#[test]
fn every_table_is_laid_out_as_by_the_stock_rule() {
    let count = env::var("SEMEL_TEST_TABLES").map_or(RULES.len() + 60, |count| count.parse().unwrap());
    let folder = tempfile::tempdir().unwrap();
    let files = || Files::new(Folders::new(folder.path().into(), Vec::new()));
    let fonts = FontSets::default().of_template("main.typ", &files()).unwrap();
    let manifest = Manifest::new("job", "main.typ", serde_json::value::to_raw_value(&()).unwrap(), "out.pdf");
    let mut ours = Library::default();
    super::install(&mut ours);
    let libraries = [Library::default(), ours].map(LazyHash::new);

    let mut compiled = 0;
    for seed in 0..count {
        let source = document(seed);
        fs::write(folder.path().join("main.typ"), &source).unwrap();
        let files = files();
        let [stock, ours] = libraries.each_ref().map(|library| {
            let template = Template::new("main.typ").unwrap();
            let world = DocumentWorld::new(template, &manifest, library, &files, &fonts.catalogue().unwrap().store);
            let pages = typst::compile::<PagedDocument>(&world).output;
            pages.map(|document| document.pages().iter().map(|page| hash128(&page.frame)).collect::<Vec<_>>())
        });
        assert_eq!(ours, stock, "seed {seed}:\n{source}");
        compiled += usize::from(stock.is_ok());
        comemo::evict(2);
    }
    assert!(compiled * 10 > count * 9, "only {compiled} of {count} documents were valid");
    assert!(LINES_PLACED.load(Ordering::Relaxed) > count * 3, "the shorter way was hardly taken");
}
