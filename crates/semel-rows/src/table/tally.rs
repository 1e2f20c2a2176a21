//! Running sums of a table's columns, to tell whether a row adds up those above it. No record gets a value from here.

use std::collections::VecDeque;

use super::{Kind, Row};

/// Sums are kept in millionths.
const PLACES: u32 = 6;
const MAX_COLUMNS: usize = 512;
/// How many of the latest totals and keys a further total may reach back over.
const MAX_MARKS: usize = 64;
/// The most bytes on either side of a number, for a sign and a currency.
const MAX_DRESSING_BYTES: usize = 8;

/// A file's decimal mark may be unknown, so `1,234` is counted both ways: with a decimal point, and with a comma.
type Readings = [i128; 2];

#[derive(Clone, Copy)]
pub(super) struct Number {
    readings: Readings,
    /// What its last digit is worth, in millionths.
    unit: i128,
}

/// How a row's numbers stand to those above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Arithmetic {
    Unrelated,
    /// Within a quarter of the sum, as when some rows were filtered out or deleted.
    Near,
    /// The sum of one row, of zeros, or in only half of the columns. Records often do that.
    Trivial,
    /// The sum of two rows, and so round that records may do it: 10, 20, 30.
    Sum,
    /// A round sum of more rows. That is rare in a whole table, and not in the few lines of a document.
    Striking,
    /// A sum with three digits or more that are not zeros.
    Exact,
}

/// The sums down to some row.
#[derive(Clone, Default)]
struct Mark {
    rows: u64,
    sums: Vec<Readings>,
}

#[derive(Default)]
pub(super) struct Tally {
    now: Mark,
    /// At each total that no later one has taken in.
    totals: VecDeque<Mark>,
    /// Before the first row of each key.
    keys: VecDeque<(String, Mark)>,
}

impl Tally {
    pub(super) fn rows(&self) -> u64 {
        self.now.rows
    }

    /// The latest keys, from the last backwards.
    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().rev().map(|(key, _)| key.as_str())
    }

    pub(super) fn add(&mut self, key: &str, numbers: &[Option<Number>]) {
        if self.keys().next() != Some(key) {
            let spare = if self.keys.len() == MAX_MARKS { self.keys.pop_front() } else { None };
            let (mut text, mut mark) = spare.unwrap_or_default();
            key[..key.floor_char_boundary(crate::limits::MAX_KEY_BYTES)].clone_into(&mut text);
            mark.rows = self.now.rows;
            mark.sums.clone_from(&self.now.sums);
            self.keys.push_back((text, mark));
        }
        self.now.rows += 1;
        self.now.sums.resize(self.now.sums.len().max(numbers.len()), [0; 2]);
        for (sum, number) in self.now.sums.iter_mut().zip(numbers) {
            if let Some(Number { readings, .. }) = number {
                *sum = [sum[0].wrapping_add(readings[0]), sum[1].wrapping_add(readings[1])];
            }
        }
    }

    /// Notes a total of the last `rows` rows, so that the next one may start here.
    pub(super) fn close(&mut self, rows: u64) {
        while self.totals.pop_back_if(|mark| mark.rows > self.now.rows - rows || mark.rows == self.now.rows).is_some() {
        }
        if self.totals.len() == MAX_MARKS {
            self.totals.pop_front();
        }
        self.totals.push_back(self.now.clone());
    }

    /// The best account of `numbers` as sums, and of how many rows: those since the start, since an earlier total, or
    /// since the key that is `keys_back` before the last. A number for which `is_copied` holds need not add up.
    pub(super) fn explain(
        &self,
        numbers: &[Option<Number>],
        keys_back: usize,
        is_copied: impl Fn(usize) -> bool,
    ) -> (Arithmetic, u64) {
        let start = Mark::default();
        let key = self.keys.iter().rev().nth(keys_back).map(|(_, mark)| mark);
        let marks = key.into_iter().chain(self.totals.iter().rev()).chain([&start]);
        let accounts = marks.filter(|mark| mark.rows < self.now.rows).flat_map(|mark| {
            [0, 1].map(|reading| (self.compare(numbers, mark, reading, &is_copied), self.now.rows - mark.rows))
        });
        accounts.max().unwrap_or((Arithmetic::Unrelated, 0))
    }

    /// Whether a number is exactly the sum of its column since the start or the last total. It is quick.
    pub(super) fn has_whole_sum(&self, numbers: &[Option<Number>]) -> bool {
        let since = self.totals.back();
        numbers.iter().zip(&self.now.sums).enumerate().any(|(index, (number, sum))| {
            let before = since.and_then(|mark| mark.sums.get(index)).unwrap_or(&[0; 2]);
            let is_sum = |at: usize, value: i128| value == sum[at] || value == sum[at].wrapping_sub(before[at]);
            number.is_some_and(|Number { readings, .. }| is_sum(0, readings[0]) || is_sum(1, readings[1]))
        })
    }

    /// Whether a number for which `is_copied` does not hold is the mean of its column.
    pub(super) fn has_mean(&self, numbers: &[Option<Number>], is_copied: impl Fn(usize) -> bool) -> bool {
        let rows = i128::from(self.now.rows);
        numbers.iter().zip(&self.now.sums).enumerate().any(|(index, (number, sum))| {
            let is_mean = |number: Number, at: usize| {
                number.readings[at].wrapping_mul(rows).abs_diff(sum[at]) <= (number.unit * rows / 2).unsigned_abs()
            };
            rows > 2 && !is_copied(index) && number.is_some_and(|number| is_mean(number, 0) || is_mean(number, 1))
        })
    }

    /// How `numbers`, which are those of the first row, stand to all the rows after it.
    pub(super) fn explain_first(&self, numbers: &[Option<Number>]) -> Arithmetic {
        let first = Mark { rows: 1, sums: numbers.iter().map(|it| it.map_or([0; 2], |it| it.readings)).collect() };
        self.compare(numbers, &first, 0, |_| false).max(self.compare(numbers, &first, 1, |_| false))
    }

    fn compare(
        &self,
        numbers: &[Option<Number>],
        since: &Mark,
        reading: usize,
        is_copied: impl Fn(usize) -> bool,
    ) -> Arithmetic {
        let rows = self.now.rows - since.rows;
        let (mut sums, mut zeros, mut misses, mut is_near, mut is_round) = (0, 0, 0, false, true);
        for (index, number) in numbers.iter().enumerate() {
            let Some(Number { readings, unit }) = number else { continue };
            let at = |mark: &Mark| mark.sums.get(index).map_or(0, |sum| sum[reading]);
            let value = readings[reading];
            let (size, error) = (value.unsigned_abs(), value.abs_diff(at(&self.now).wrapping_sub(at(since))));
            // A sheet adds up the digits that it hides, so each row may be off by half of its last place.
            if error == 0 || (rows > 1 && 2 * error <= (unit.unsigned_abs() * u128::from(rows)).min(size / 500)) {
                if value == 0 {
                    zeros += 1;
                } else {
                    sums += 1;
                    is_round &= is_round_number(size);
                }
            } else if !is_copied(index) {
                misses += 1;
                is_near |= 4 * error <= size;
            }
        }
        match rows {
            2.. if sums > misses && !is_round => Arithmetic::Exact,
            3.. if sums > misses => Arithmetic::Striking,
            2.. if sums > misses => Arithmetic::Sum,
            2.. if sums > 0 && sums == misses => Arithmetic::Trivial,
            _ if sums + zeros > 0 && misses == 0 => Arithmetic::Trivial,
            2.. if sums > 0 || is_near => Arithmetic::Near,
            _ => Arithmetic::Unrelated,
        }
    }
}

/// At most two digits, and then zeros.
fn is_round_number(mut size: u128) -> bool {
    while size >= 100 && size.is_multiple_of(10) {
        size /= 10;
    }
    size < 100
}

/// Fills `numbers` with those of `row`, by column. Keys are names, even if they are made of digits.
pub(super) fn read_numbers(row: &Row, keys: &[usize], numbers: &mut Vec<Option<Number>>) {
    numbers.clear();
    numbers.extend((0..row.len().min(MAX_COLUMNS)).map(|index| match row.cell(index) {
        (_, Kind::MergedNumber) => number("0", true),
        (text, kind) if !keys.contains(&index) => number(text, kind == Kind::Number),
        _ => None,
    }));
}

pub(super) fn is_number(text: &str) -> bool {
    number(text, false).is_some()
}

/// Runs on every cell, so it is quicker and more lenient than the reading of a typed column, and allocates nothing.
fn number(text: &str, has_point: bool) -> Option<Number> {
    let bytes = text.as_bytes();
    let start = bytes.iter().take(MAX_DRESSING_BYTES + 1).position(u8::is_ascii_digit)?;
    let end = bytes.len() - bytes.iter().rev().take(MAX_DRESSING_BYTES + 1).position(u8::is_ascii_digit)?;
    let (mut digits, mut places, mut mark, mut marks) = (0_i64, 0, 0, 0);
    let mut is_mixed = false;
    let start = if matches!(bytes[..start], [b'.'] | [b'-', b'.']) { start - 1 } else { start };
    for &byte in &bytes[start..end] {
        match byte {
            b'0'..=b'9' => (digits, places) = (digits.checked_mul(10)?.checked_add((byte - b'0').into())?, places + 1),
            b'.' | b',' => {
                is_mixed |= marks > 0 && byte != mark;
                (mark, marks, places) = (byte, marks + 1, 0);
            }
            // Spaces and apostrophes between thousands, plain or typographic.
            b' ' | b'\'' | 0xc2 | 0xa0 | 0xe2 | 0x80 | 0xaf | 0x89 | 0x99 => {}
            _ => return None,
        }
    }
    let whole = i128::from(digits) * sign(&text[..start], &text[end..], marks > 0)? * 10_i128.pow(PLACES);
    let fraction = || match PLACES.checked_sub(places) {
        Some(shift) => (whole.signum() * i128::from(digits) * 10_i128.pow(shift), 10_i128.pow(shift)),
        None => (10_i128.checked_pow(places).map_or(0, |scale| whole / scale), 1),
    };
    let (readings, unit) = match (marks, places) {
        (0, _) => ([whole; 2], 10_i128.pow(PLACES)),
        (1, 3) if !has_point => {
            let (value, unit) = fraction();
            (if mark == b'.' { [value, whole] } else { [whole, value] }, unit)
        }
        (2.., 3) if !is_mixed => ([whole; 2], 10_i128.pow(PLACES)),
        (2.., _) if !is_mixed => return None,
        _ => {
            let (value, unit) = fraction();
            ([value; 2], unit)
        }
    };
    Some(Number { readings, unit })
}

/// `None` if what surrounds the digits makes a code or a phrase of them, as in `A-1` and `12 High St`, but not
/// in `EUR1.50`.
fn sign(before: &str, after: &str, has_mark: bool) -> Option<i128> {
    if before.is_empty() && after.is_empty() {
        return Some(1);
    }
    let letters = before.chars().chain(after.chars()).filter(|letter| letter.is_alphabetic()).count();
    if letters > 3 || (before.trim_end_matches('-').ends_with(char::is_alphabetic) && !(has_mark && letters == 3)) {
        return None;
    }
    let is_negative = before.contains(['-', '−', '(']) || after.starts_with('-');
    Some(if is_negative { -1 } else { 1 })
}
