//! The rule that tells a total from a record.
//!
//! A total adds up rows above it, and differs from them in shape: it has no key like theirs, and lacks cells that they
//! all have. Records do each of these by chance. So a row is left out only where several signs agree, and with fewer
//! it is rejected: a person then decides, and neither is a record lost nor a total issued.

use super::label::Label;
use super::tally::Arithmetic;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Record,
    /// A record that has a word like "Total" in it, and is worth a person's look.
    LabelledRecord,
    Doubtful,
    Total,
    /// A footer, or the title of a section.
    Remark,
}

/// What stands in a row's key column, beside the keys above.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Key {
    /// Nothing, or only signs such as `*`.
    Missing,
    /// Words, where the others are codes.
    Foreign,
    /// The key of the row above.
    Same,
    Own,
}

/// What is known of a row that may be a total.
#[derive(Debug)]
pub(super) struct Signs {
    pub(super) key: Key,
    pub(super) label: Label,
    pub(super) arithmetic: Arithmetic,
    /// It lacks a value, or a number, that every record so far has had.
    pub(super) has_gaps: bool,
    /// Its cells of text that are not copied from the row above. A total has its label, and perhaps a currency.
    pub(super) own_texts: usize,
    /// It starts with a cell of stars, which is how SAP marks a total.
    pub(super) is_starred: bool,
    /// Its only number is that of the rows above.
    pub(super) is_count: bool,
    /// One of its numbers is the mean of those above.
    pub(super) is_mean: bool,
    /// What it may add up is every row so far.
    pub(super) adds_up_all: bool,
    /// Its key has the text of another of its cells, as `Total EUR` has beside `EUR`.
    pub(super) names_own_cell: bool,
    /// The row below has another key.
    pub(super) ends_group: bool,
    /// A total of all rows has come since the last record.
    pub(super) is_after_end: bool,
    /// Its key is that of a row above, with more words.
    pub(super) mentions_key: bool,
    /// No record follows directly.
    pub(super) is_at_foot: bool,
    /// It stands above all records, or after an empty row or the grand total.
    pub(super) is_apart: bool,
    /// The row below has a key like those above again.
    pub(super) is_exception: bool,
}

impl Signs {
    pub(super) fn role(&self) -> Role {
        if self.is_total() {
            Role::Total
        } else if self.is_doubtful() {
            Role::Doubtful
        } else if self.label >= Label::Phrase && self.own_texts <= 1 {
            Role::LabelledRecord
        } else {
            Role::Record
        }
    }

    fn is_total(&self) -> bool {
        let Self { has_gaps, is_at_foot, mentions_key, .. } = *self;
        let (may_add_up, adds_up) = (self.arithmetic >= Arithmetic::Trivial, self.arithmetic >= Arithmetic::Sum);
        let most_texts = if self.key == Key::Foreign && self.label >= Label::Phrase { 2 } else { 1 };
        self.own_texts <= most_texts
            && match (self.key, self.label) {
                (Key::Missing, Label::Plain) => true,
                (Key::Missing, label)
                    if self.is_after_end && is_at_foot && (label == Label::Phrase || (self.is_count && has_gaps)) =>
                {
                    true
                }
                (Key::Missing, Label::Phrase) => adds_up || (may_add_up && has_gaps),
                (Key::Missing, Label::Name) => adds_up,
                (Key::Missing, Label::None) if self.own_texts == 0 => may_add_up && (has_gaps || self.is_starred),
                (Key::Foreign, Label::Plain) => may_add_up || has_gaps || is_at_foot,
                (Key::Foreign, Label::Phrase) => adds_up || (has_gaps && (may_add_up || is_at_foot)),
                (Key::Foreign, Label::Name) => adds_up && (has_gaps || is_at_foot),
                (Key::Foreign, Label::None) if mentions_key => may_add_up && (adds_up || has_gaps),
                (Key::Missing | Key::Foreign, Label::None) => adds_up && has_gaps && is_at_foot,
                (Key::Same, Label::Plain) => adds_up || (may_add_up && has_gaps),
                (Key::Own, Label::Plain) => {
                    self.arithmetic >= Arithmetic::Striking || (may_add_up && (has_gaps || is_at_foot || mentions_key))
                }
                (Key::Own, Label::Phrase) => adds_up && has_gaps,
                (Key::Same | Key::Own, _) => false,
            }
    }

    fn is_doubtful(&self) -> bool {
        let Self { has_gaps, is_at_foot, is_apart, .. } = *self;
        let (may_add_up, adds_up) = (self.arithmetic >= Arithmetic::Trivial, self.arithmetic >= Arithmetic::Sum);
        let (is_striking, is_bare) = (self.arithmetic >= Arithmetic::Striking, self.own_texts <= 1);
        let is_near = self.arithmetic == Arithmetic::Near && is_at_foot;
        match (self.key, self.label) {
            (Key::Missing | Key::Foreign, Label::Plain) => true,
            (Key::Missing | Key::Foreign, Label::Phrase) => is_bare || may_add_up || has_gaps || is_at_foot,
            (Key::Missing | Key::Foreign, _) => {
                (adds_up && (is_bare || has_gaps || is_striking))
                    || (may_add_up && is_bare && (has_gaps || self.is_exception))
                    || (has_gaps && (is_apart || (is_bare && is_at_foot)))
                    || (is_near && self.label == Label::Name)
            }
            (Key::Same, Label::Plain) => is_bare || adds_up,
            (Key::Same, Label::None) => {
                (adds_up && has_gaps && is_bare)
                    || (self.ends_group
                        && ((self.arithmetic == Arithmetic::Exact && is_bare)
                            || (may_add_up && has_gaps && self.own_texts == 0)))
            }
            (Key::Same, _) => adds_up || (may_add_up && self.ends_group),
            (Key::Own, _) if has_gaps && (self.is_after_end || is_striking) => true,
            (Key::Own, _)
                if has_gaps && is_at_foot && is_bare && (self.is_count || self.is_mean || self.adds_up_all) =>
            {
                true
            }
            (Key::Own, Label::Phrase) if self.names_own_cell => true,
            (Key::Own, Label::None) => {
                let is_odd = is_striking || (adds_up && has_gaps && is_at_foot);
                is_bare && (is_odd || (self.mentions_key && (adds_up || (may_add_up && has_gaps))))
            }
            (Key::Own, Label::Plain) => may_add_up || is_near || (is_bare && (has_gaps || is_at_foot)),
            (Key::Own, Label::Phrase) => adds_up || is_near || (may_add_up && is_bare),
            (Key::Own, Label::Name) => adds_up || is_near || (may_add_up && is_bare && (has_gaps || is_at_foot)),
        }
    }
}
