//! Gathering the signs by which records are told from the totals and remarks of a report.

use super::habit::{Habit, are_alike, first_habits, has_count, learn};
use super::label::{Label, mentions};
use super::lookahead::Lookahead;
use super::signs::{Key, Role, Signs};
use super::tally::{Arithmetic, Number, Tally, is_number, read_numbers};
use super::{Header, Row, UNCALCULATED, has_digit};
use crate::Error;

/// Gives each row its role, by what it has learnt from the records above.
pub(super) struct Judge {
    tally: Tally,
    habits: Vec<Habit>,
    /// The last record.
    above: Option<Row>,
    /// The role of the last row that was not in doubt.
    last: Role,
    /// Whether a total of all rows has come since the last record.
    is_closed: bool,
    /// The last remark, which may be the title of a section.
    title: String,
    /// The numbers of the row in hand.
    numbers: Vec<Option<Number>>,
    /// How many rows they may add up.
    reach: u64,
    kept: Vec<String>,
    /// The first record, for as long as it may turn out to be a total of the rest.
    opener: Option<Opener>,
}

struct Opener {
    line: u64,
    key: String,
    numbers: Vec<Option<Number>>,
    /// The columns that it lacks, and that every later record has had.
    gaps: Vec<usize>,
}

impl Judge {
    pub(super) fn new(header: &Header, kept: &[String]) -> Self {
        Self {
            tally: Tally::default(),
            habits: vec![Habit::UNBROKEN; header.len()],
            above: None,
            last: Role::Record,
            is_closed: false,
            title: String::new(),
            numbers: Vec::new(),
            reach: 0,
            kept: kept.iter().map(|text| text.trim().to_owned()).collect(),
            opener: None,
        }
    }

    /// Must be followed by [`pass`](Self::pass) for the same row.
    pub(super) fn role(&mut self, row: &Row, header: &Header, below: &mut Lookahead) -> Role {
        read_numbers(row, &header.keys, &mut self.numbers);
        self.reach = 0;
        if row.fault.is_some() || header.len() < 2 || self.is_kept(row) {
            return Role::Record;
        }
        let mut habits = None;
        if self.above.is_none() && self.may_stand_above_records(row, header) {
            habits = below.peek(0).map(|next| first_habits(next, header));
        }
        let habits = habits.as_deref().or(self.above.is_some().then_some(&self.habits));
        let key = self.key(row, header, habits);
        if key == Key::Own && habits.is_some_and(|habits| habits[header.key_place()].holds_codes()) {
            return if self.is_total_in_code(row, header) { Role::Doubtful } else { Role::Record };
        }
        if key != Key::Same
            && let Some(role) = self.lone_cell(row, header, habits, below)
        {
            return role;
        }
        let (role, reach) = self.weigh(row, header, key, habits, below);
        self.reach = reach;
        role
    }

    /// Learns from a row. One that is `misshapen` adds to the sums, but says nothing about the shape of records.
    pub(super) fn pass(&mut self, row: Row, role: Role, is_misshapen: bool, header: &Header) {
        if !matches!(role, Role::Record | Role::LabelledRecord) {
            if role == Role::Remark {
                self.title = row.texts().collect();
            }
            self.tally.close(self.reach);
            self.is_closed |= role != Role::Remark && self.reach == self.tally.rows() && self.reach > 0;
            self.last = if role == Role::Doubtful { self.last } else { role };
            return;
        }
        let key = row.cell(header.key_place()).0;
        if self.tally.rows() == 0 && !has_digit(key) && !self.is_kept(&row) {
            let gaps = header.columns.named().filter(|&index| row.cell(index).0.is_empty()).collect();
            self.opener = Some(Opener { line: row.line, key: key.into(), numbers: self.numbers.clone(), gaps });
        } else if let Some(opener) = &mut self.opener {
            opener.gaps.retain(|&index| !row.cell(index).0.is_empty());
        }
        self.tally.add(key, &self.numbers);
        (self.last, self.is_closed) = (Role::Record, false);
        if !is_misshapen && (self.above.is_none() || !self.is_kept(&row)) {
            learn(&mut self.habits, &row, &self.numbers, header);
            self.above = Some(row);
        }
    }

    /// Only the end of a table can show that its first row was a total. By then that row has been given out.
    pub(super) fn finish(&mut self) -> Option<Error> {
        let Opener { line, key, numbers, gaps } = self.opener.take()?;
        (!gaps.is_empty() && self.tally.explain_first(&numbers) >= Arithmetic::Striking).then(|| {
            let cause = format!(
                "the row adds up all those below it, and looks like a total; delete it if it is one, and otherwise \
                 pass --keep {}",
                crate::error::quoted(&key)
            );
            Error::Structure { line, cause }
        })
    }

    /// `Total(3)` and `99999` are codes too. Nearly every row ends at the first, quick test.
    fn is_total_in_code(&self, row: &Row, header: &Header) -> bool {
        let Some(above) = self.above.as_ref().filter(|_| self.tally.has_whole_sum(&self.numbers)) else { return false };
        let (arithmetic, _) = self.tally.explain(&self.numbers, 0, |index| above.cell(index).0 == row.cell(index).0);
        let place = header.key_place();
        (arithmetic >= Arithmetic::Sum && !are_alike(row.cell(place).0, above.cell(place).0))
            || (arithmetic >= Arithmetic::Striking && row.texts().any(|text| Label::of(text) >= Label::Phrase))
    }

    fn is_kept(&self, row: &Row) -> bool {
        self.kept.iter().any(|kept| !kept.is_empty() && row.texts().any(|text| text == kept))
    }

    /// The first row has nothing above it to be compared with. It waits for the second only if it looks odd by itself.
    fn may_stand_above_records(&self, row: &Row, header: &Header) -> bool {
        let key = row.cell(header.key_place()).0;
        let has_empty_cell = header.columns.named().any(|index| row.cell(index).0.is_empty());
        (!has_digit(key) || key.contains(' ')) && (has_empty_cell || Label::of(key) >= Label::Phrase)
    }

    fn key(&self, row: &Row, header: &Header, habits: Option<&[Habit]>) -> Key {
        let place = header.key_place();
        let text = row.cell(place).0;
        let above = self.above.as_ref();
        if !text.contains(char::is_alphanumeric) || header.keys.iter().any(|&key| row.cell(key).0.is_empty()) {
            return Key::Missing;
        }
        if above.is_some_and(|above| text == above.cell(place).0) {
            return Key::Same;
        }
        // Labels start with a capital, and user names, of which only some have digits, do not.
        let may_be_label = || !text.starts_with(char::is_lowercase) || Label::of(text) >= Label::Phrase;
        let rows = self.tally.rows();
        let is_count = text.parse() == Ok(rows)
            && above.is_some_and(|above| {
                above.cell(place).0.len() > text.len() && above.filled().count() > row.filled().count()
            });
        if is_count || (habits.is_some_and(|habits| habits[place].is_broken_by(text, rows)) && may_be_label()) {
            Key::Foreign
        } else {
            Key::Own
        }
    }

    /// In a table with an empty row after every record, one more means nothing.
    fn is_set_off(&self, row: &Row) -> bool {
        row.follows_gap && self.above.as_ref().is_none_or(|above| !above.follows_gap || self.tally.rows() < 2)
    }

    /// The role of a row that is one cell of text, at the left, if that is unlike its column or stands in a footer.
    fn lone_cell(&self, row: &Row, header: &Header, habits: Option<&[Habit]>, below: &mut Lookahead) -> Option<Role> {
        let (place, text) = sole_cell(row)?;
        if header.columns.names.get(place)?.is_empty() {
            return Some(Role::Remark);
        }
        let habits = habits.filter(|_| is_leftmost(place, header) && !is_number_alone(text))?;
        let (words, rows) = (text.split(' ').count(), self.tally.rows());
        let is_sentence = has_digit(text) && words > 3;
        let is_unlike = habits[place].is_broken_by(text, rows) || (habits[place].lacks_digits && is_sentence);
        let is_apart = self.above.is_none() || self.last != Role::Record || self.is_set_off(row);
        if !is_unlike && !is_apart {
            return None;
        }
        if is_unlike && below.peek(0).is_some_and(|next| header.is_repeated_by(next).unwrap_or(false)) {
            return Some(Role::Remark);
        }
        let is_last = self.above.is_some() && below.peek(0).is_none_or(|next| sole_cell(next).is_some());
        if !header.keys.is_empty() && !header.keys.contains(&place) {
            return (is_apart && (is_unlike || is_last || self.is_closed)).then_some(Role::Remark);
        }

        // The cell could also be the key of a record that has nothing else.
        let is_in_footer = is_last && (self.is_closed || self.last == Role::Remark);
        let is_cut_off = !row.from_workbook && row.len() == 1;
        let is_prose = words > 2 || (words > 1 && (is_cut_off || has_count(text, rows)));
        let lacks_values = (0..habits.len()).any(|index| index != place && habits[index].is_filled);
        let is_remark = if is_in_footer {
            is_unlike || is_prose || is_cut_off
        } else {
            is_unlike && is_prose && self.above.is_some() && (is_apart || (is_last && has_digit(text)))
        };
        if is_remark && (lacks_values || is_cut_off) {
            Some(Role::Remark)
        } else {
            (is_remark || is_in_footer || ((is_last || is_unlike) && is_prose && lacks_values))
                .then_some(Role::Doubtful)
        }
    }

    /// The row's role, and how many rows it adds up.
    fn weigh(
        &self,
        row: &Row,
        header: &Header,
        key: Key,
        habits: Option<&[Habit]>,
        below: &mut Lookahead,
    ) -> (Role, u64) {
        let (place, rows) = (header.key_place(), self.tally.rows());
        let text = row.cell(place).0;
        let has_number =
            |index: usize| matches!(self.numbers.get(index), Some(Some(_))) || row.cell(index).0 == UNCALCULATED;
        let is_copied = |index| self.above.as_ref().is_some_and(|above| above.cell(index).0 == row.cell(index).0);
        let own_texts = || {
            row.filled().filter(|&(index, text)| {
                !has_number(index) && !is_copied(index) && text.contains(char::is_alphanumeric)
            })
        };
        let has_gaps = habits.is_some_and(|habits| {
            let lacks = |index: usize| row.cell(index).0.is_empty() || (habits[index].is_number && !has_number(index));
            (0..habits.len()).any(|index| habits[index].is_filled && !header.keys.contains(&index) && lacks(index))
        });
        let mut label = match key {
            Key::Own => Label::of(text),
            Key::Same if own_texts().nth(1).is_some() => return (Role::Record, 0),
            _ => own_texts().map(|(_, text)| Label::of(text)).max().unwrap_or(Label::None),
        };
        let keys_searched = if label == Label::None { 1 } else { usize::MAX };
        let keys_back = self.tally.keys().take(keys_searched).position(|key| mentions(text, key));
        if label == Label::None && !has_gaps && key == Key::Own && own_texts().nth(1).is_some() {
            return (Role::Record, 0);
        }
        let names_section = |(index, text): (usize, &str)| {
            mentions(text, &self.title) || self.above.as_ref().is_some_and(|above| mentions(text, above.cell(index).0))
        };
        if label == Label::Phrase && (keys_back.is_some() || own_texts().any(names_section)) {
            label = Label::Plain;
        }

        let (mut arithmetic, mut reach) = self.tally.explain(&self.numbers, keys_back.unwrap_or(0), is_copied);
        if arithmetic < Arithmetic::Trivial && row.texts().any(|text| text == UNCALCULATED) && label >= Label::Phrase {
            (arithmetic, reach) = (Arithmetic::Trivial, rows);
        }
        if label == Label::None
            && arithmetic < Arithmetic::Sum
            && !has_gaps
            && keys_back.is_none()
            && !self.is_closed
            && matches!(key, Key::Own | Key::Same)
        {
            return (Role::Record, 0);
        }
        let next = below.peek(0);
        let is_record = |next: &Row| {
            let is_set_off =
                next.follows_gap && !row.follows_gap && self.above.as_ref().is_some_and(|above| !above.follows_gap);
            !is_set_off
                && sole_cell(next).is_none()
                && !next.filled().take(2).any(|(_, text)| Label::of(text) >= Label::Phrase)
        };
        let signs = Signs {
            key,
            label,
            arithmetic,
            has_gaps,
            own_texts: own_texts()
                .filter(|(index, _)| header.columns.names.get(*index).is_none_or(|name| !name.is_empty()))
                .count(),
            is_starred: row.filled().next().is_some_and(|(_, text)| text.bytes().all(|byte| byte == b'*')),
            is_count: row.filled().filter(|(index, _)| has_number(*index)).map(|(_, text)| text.parse()).eq([Ok(rows)]),
            is_mean: self.tally.has_mean(&self.numbers, is_copied),
            adds_up_all: arithmetic >= Arithmetic::Trivial && reach == rows,
            names_own_cell: row.filled().any(|(index, cell)| index != place && mentions(text, cell)),
            ends_group: next.is_none_or(|next| next.cell(place).0 != text),
            is_after_end: self.is_closed,
            mentions_key: keys_back.is_some(),
            is_at_foot: rows > 0 && !next.is_some_and(is_record),
            is_apart: self.above.is_none() || self.is_closed || self.is_set_off(row),
            is_exception: next
                .zip(habits)
                .is_none_or(|(next, habits)| !is_record(next) || !habits[place].is_broken_by(next.cell(place).0, rows)),
        };
        (signs.role(), if arithmetic >= Arithmetic::Trivial { reach } else { 0 })
    }
}

fn is_leftmost(place: usize, header: &Header) -> bool {
    header.columns.named().next() == Some(place)
}

fn is_number_alone(text: &str) -> bool {
    is_number(text) && !text.contains(char::is_alphabetic)
}

fn sole_cell(row: &Row) -> Option<(usize, &str)> {
    let mut cells = row.filled();
    cells.next().filter(|_| cells.next().is_none())
}
