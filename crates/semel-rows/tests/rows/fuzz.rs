//! Seeded random files.

use std::io::{self, Cursor};

use fastrand::Rng;
use semel_rows::{Rows, Spelling};
use serde_json::json;

use crate::book::Book;
use crate::{Read, keyed, open, read, typed};

fn text(random: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..random.usize(..=most)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}

#[test]
fn whatever_a_csv_library_writes_is_read_back() {
    let mut random = Rng::with_seed(1);
    for _ in 0..300 {
        let mut writer = csv::WriterBuilder::new()
            .delimiter(random.choice(*b",;\t|").unwrap())
            .terminator(random.choice([csv::Terminator::CRLF, csv::Terminator::Any(b'\n')]).unwrap())
            .quote_style(random.choice([csv::QuoteStyle::Always, csv::QuoteStyle::Necessary]).unwrap())
            .from_writer(Vec::new());
        writer.write_record(["a", "id", "b"]).unwrap();
        let mut expected = Vec::new();
        for id in 0..random.usize(..8) {
            let [a, b] =
                [(); 2].map(|()| text(&mut random, &["\"", ",", ";", "\t", "|", "\n", " ", "é", "x", "\\"], 6));
            writer.write_record([&a, &id.to_string(), &b]).unwrap();
            expected.push(json!({"a": a.trim(), "id": id.to_string(), "b": b.trim()}));
        }
        let bytes = writer.into_inner().unwrap();
        assert_eq!(read(&bytes, &keyed("id")).values(), expected, "{:?}", String::from_utf8_lossy(&bytes));
    }
}

/// Gives a byte at a time, as a slow pipe may.
struct Trickle(Cursor<Vec<u8>>);

impl io::Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = buffer.len().min(1);
        self.0.read(&mut buffer[..count])
    }
}

#[test]
fn noise_never_panics_and_does_not_depend_on_how_it_arrives() {
    let pieces: Vec<&str> =
        "\"|,|;|\n|\r|\r\n| |{|}|[|]|:|\\|\"id\"|id|n|1|.|-|é|Total|\u{feff}|{\"id\":1}".split('|').collect();
    let starts = ["id,n\n", "n;id\r\n", "[{\"id\":1,\"n\":1},", "{\"id\":1,\"n\":1}\n", "\n {\n\"id\":1,\"n\":1}", "x"];
    let mut random = Rng::with_seed(2);
    for _ in 0..3000 {
        let input = random.choice(starts).unwrap().to_owned() + &text(&mut random, &pieces, 20);
        let mut options = typed("id", &[random.choice(["n:decimal", "n:date", "n:text"]).unwrap()]);
        options.group = random.bool();
        let whole = open(&input, &options).and_then(Read::of);
        let trickled = Rows::from_reader(Trickle(Cursor::new(input.clone().into())), &options).and_then(Read::of);
        assert_eq!(format!("{whole:?}"), format!("{trickled:?}"), "{input:?}");
    }
}

#[test]
fn a_number_that_is_accepted_keeps_its_digits() {
    let mut random = Rng::with_seed(3);
    let significant =
        |text: &str| text.replace(|letter: char| !letter.is_ascii_digit(), "").trim_start_matches('0').to_owned();
    let pieces = ["0", "7", "12", "345", ".", ",", " ", "'", "-", "(", ")", "€", "%", "−", "é"];
    let texts = (0..20_000).map(|_| text(&mut random, &pieces, 7));
    let accepted = texts.filter_map(|text| Some((Spelling::default().decimal(&text).ok()?, text)));
    let checked = accepted.inspect(|(number, text)| assert_eq!(significant(&number.to_string()), significant(text)));
    assert!(checked.count() > 1000);
}

#[test]
fn any_number_in_any_format_gives_an_item() {
    let mut random = Rng::with_seed(4);
    let pieces =
        ["0", "00", "#", ".", ",", "%", "\"", "\\", ";", "[", "]", "_", "é", "h", "yy", "-", "General", "/", "?"];
    let numbers = ["0", "-0", "1E-300", "1E300", "9007199254740991", "-0.5", "60", "2958465.999999999", "NaN", "0.1"];
    let row = |_| format!("k|{}@{}\n", random.choice(numbers).unwrap(), text(&mut random, &pieces, 40));
    let rows: String = (0..1000).map(row).collect();
    let read = read(Book::default().sheet("Data", &format!("id|n\n{rows}")).bytes(), &keyed("id"));
    assert_eq!(read.records.len() + read.rejects.len(), 1000);
}
