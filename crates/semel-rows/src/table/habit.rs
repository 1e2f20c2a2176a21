//! The shape that all records of a table have had so far.

use super::tally::{Number, read_numbers};
use super::{Header, Row, has_digit};

/// What has held for a column in every record so far.
#[derive(Clone, Copy)]
pub(super) struct Habit {
    pub(super) is_filled: bool,
    pub(super) is_number: bool,
    pub(super) has_digits: bool,
    pub(super) lacks_digits: bool,
    pub(super) lacks_spaces: bool,
}

impl Habit {
    pub(super) const UNBROKEN: Self =
        Self { is_filled: true, is_number: true, has_digits: true, lacks_digits: true, lacks_spaces: true };

    fn learn_spelling(&mut self, text: &str) {
        let has_digits = has_digit(text);
        self.has_digits &= has_digits;
        self.lacks_digits &= !has_digits;
        self.lacks_spaces = self.lacks_spaces && !text.contains(' ');
    }

    /// Whether its values are codes, such as `INV-7`.
    pub(super) fn holds_codes(self) -> bool {
        self.has_digits && self.lacks_spaces
    }

    /// Words among codes, or a count of the `rows` above.
    pub(super) fn is_broken_by(self, text: &str, rows: u64) -> bool {
        if self.has_digits {
            !has_digit(text) || (self.lacks_spaces && text.contains(' '))
        } else {
            self.lacks_digits && text.contains(' ') && has_count(text, rows)
        }
    }
}

/// Whether two codes are built alike, as `INV-7` and `RE-10` are, and `Total(3)` is not.
pub(super) fn are_alike(one: &str, other: &str) -> bool {
    let build = |code: &str| {
        let kind = |it: char| {
            if it.is_numeric() {
                '0'
            } else if it.is_ascii_alphabetic() {
                'a'
            } else {
                it
            }
        };
        let mut kinds: Vec<_> = code.chars().map(kind).collect();
        kinds.dedup();
        kinds
    };
    build(one) == build(other)
}

pub(super) fn has_count(text: &str, rows: u64) -> bool {
    text.split(|letter: char| !letter.is_ascii_digit()).any(|digits| digits.parse() == Ok(rows))
}

pub(super) fn learn(habits: &mut [Habit], row: &Row, numbers: &[Option<Number>], header: &Header) {
    for (index, habit) in habits.iter_mut().enumerate() {
        habit.is_number &= matches!(numbers.get(index), Some(Some(_)));
        habit.is_filled = habit.is_filled && !row.cell(index).0.is_empty();
    }
    // Spelling is asked of these two alone.
    let leftmost = header.columns.named().next().filter(|&place| place != header.key_place());
    for place in leftmost.into_iter().chain([header.key_place()]) {
        habits[place].learn_spelling(row.cell(place).0);
    }
}

/// The habits of a table whose only record is `row`.
pub(super) fn first_habits(row: &Row, header: &Header) -> Vec<Habit> {
    let (mut habits, mut numbers) = (vec![Habit::UNBROKEN; header.len()], Vec::new());
    read_numbers(row, &header.keys, &mut numbers);
    learn(&mut habits, row, &numbers, header);
    habits
}
