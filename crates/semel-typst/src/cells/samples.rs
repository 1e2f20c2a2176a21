//! Random tables, each from its seed.

use fastrand::Rng;

/// Each is tried once alone, then in random company.
pub(super) const RULES: &[&str] = &[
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
    "show table.cell: it => if it.y == 1 { emph(it) } else { set text(gray); it }",
    "show table.cell.where(x: 0): set align(center + horizon)",
    "show table.cell: set par(justify: false, leading: 0.3em)",
    "show table.cell.where(y: 2): it => table.cell(inset: 1em)[(#it.body)]",
    "show grid.cell: it => [#it ]",
    "show table.cell: it => context [#here().page() #it]",
    "show strong: set text(red)",
    "show emph: set text(size: 1.4em, weight: 700)",
    "show strong: set strong(delta: 0)",
    "show strong.where(delta: 300): set text(blue)",
    "show strong: set par(leading: 2em)",
    "show regex(\"^[0-9]|[.,]$\"): set text(red)",
    "show table.cell: underline",
    "show linebreak: [;]",
    "show block: set text(blue)",
    "set strong(delta: 100)",
    "set text(costs: (widow: 0%, orphan: 0%))",
    "set par(justify: true, linebreaks: \"simple\")",
    "set page(footer: context counter(page).display(\"1/1\", both: true))",
    "set page(header: context query(strong).map(it => repr(it.location().position())).join())",
    "show: block.with(height: 2cm)",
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
    "9,50\\u{a0}€",
    "1\\u{202f}000",
    "\\u{a0}",
    "1–3",
    "–",
    "a—",
    "§\\u{a0}4",
    "20°m²³¥",
    "Ελλάς",
    "שלום",
    "张",
    "a\\nb",
    "\\t",
    "\\u{ad}",
    "e\\u{301}",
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

fn rules(rng: &mut Rng, seed: usize) -> String {
    let rules = match RULES.get(seed) {
        Some(&rule) => vec![rule],
        None => (0..rng.usize(..4)).map(|_| pick(rng, RULES)).collect(),
    };
    // A page rule is not allowed inside what a show rule may wrap around it.
    let (page_rules, rules): (Vec<_>, Vec<_>) = rules.into_iter().partition(|rule| rule.starts_with("set page"));
    page_rules.iter().chain(&rules).map(|rule| format!("#{rule}\n")).collect()
}

/// A table with every kind of track and cell.
pub(super) fn awkward(seed: usize) -> String {
    let rng = &mut Rng::with_seed(seed as u64);
    let rules = rules(rng, seed);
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

/// What people put in cells, with `@` for some words.
const PROSE: &[&str] = &[
    "[*#@* \\ #@]",
    "[#@ \\ #text(0.8em, gray, @)]",
    "[ #@  _#@ *#@*_ #@. ]",
    "[#@ \\ *#@* \\ 1/2 \\ #@ \\ ]",
    "text(size: 7pt)[#@ \\ #@]",
    "[#@ \\ \\ #@]",
    "[*#@* *.*]",
    "align(right + bottom, @)",
    "[#align(center, @) ]",
    "[#set par(leading: 2pt)\n#@ \\ #@]",
    "[#@ -- \"#@\" #h(1em) #super[2]]",
    "link(\"https://example.com\", underline(@))",
    "[#@\n\n#@]",
    "context [#counter(page).display() #@]",
    "strong[]",
    "[]",
    "\"\"",
    "lorem(9)",
    "lorem(30)",
];
/// How many of the first words are plain.
const PLAIN_WORDS: usize = 33;

/// A longer table of running text.
pub(super) fn ordinary(seed: usize) -> String {
    let rng = &mut Rng::with_seed(seed as u64);
    let (rules, kind, columns) = (rules(rng, seed), pick(rng, &["table", "table", "grid"]), rng.usize(1..5));
    let (tracks, alignments) = (list(rng, columns, TRACKS), list(rng, columns, ALIGNMENTS));
    let inset = pick(rng, &["5pt", "5pt", "0pt", "(x: 0.4em, y: 7pt)"]);
    let gutter = pick(rng, &["0pt", "0pt", "3pt", "(auto, 1pt)"]);
    let repeats = |rng: &mut Rng, part: &str| match rng.u8(..5) {
        0 | 1 => format!("{kind}.{part}(repeat: {}, [*The {part}*]),", rng.u8(..4) > 0),
        _ => String::new(),
    };
    let (header, footer) = (repeats(rng, "header"), repeats(rng, "footer"));
    let mut column = 0;
    let mut cell = |rng: &mut Rng| {
        column = column % columns + 1;
        let form = if rng.u8(..3) == 0 { pick(rng, PROSE) } else { "@" };
        let mut body = String::new();
        for (index, part) in form.split('@').enumerate() {
            let words: Vec<_> = (0..rng.usize(1..3)).map(|_| pick(rng, &WORDS[..PLAIN_WORDS])).collect();
            body += &if index > 0 { format!("(\"{}\"){part}", words.join(" ")) } else { part.into() };
        }
        match rng.u8(..30) {
            0 | 1 if column < columns => {
                column += 1;
                format!("{kind}.cell(colspan: 2, {body})")
            }
            2 => format!("{kind}.cell(inset: {}, align: {}, {body})", pick(rng, INSETS), pick(rng, ALIGNMENTS)),
            3 => format!("{kind}.cell(breakable: false, fill: yellow, {body})"),
            4 => format!("{kind}.hline(stroke: 2pt), {body}"),
            5 => format!("{{ {}; {body} }}", pick(rng, &RULES[..LOCAL_RULES])),
            _ => body,
        }
    };
    let cells: String = (0..columns * rng.usize(1..9)).map(|_| cell(rng) + ",").collect();
    let rows = pick(rng, &["auto", "auto", "auto", "auto", "(auto, 3em)", "11mm"]);
    let (height, space) = (rng.u32(40..120), rng.u32(..25));
    format!(
        "#set document(title: \"Table {seed}\")\n#set page(width: 150mm, height: {height}mm, margin: 5mm)\n{rules}\
         #v({space}mm)\n#{kind}(columns: ({tracks}), align: ({alignments}), inset: {inset}, gutter: {gutter},\n\
         rows: {rows}, {header}{cells}{footer})\nAfter"
    )
}
