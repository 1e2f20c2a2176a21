//! A numeric cell as the decimal that the sheet shows.
//!
//! A cell holds a binary float, of which a spreadsheet shows at most 15 digits, cut to the places of its format.
//! Those digits are what a person saw and checked. Separators, colours and currency signs are left to the template.

use rust_decimal::{Decimal, RoundingStrategy};

/// From here on a float no longer holds every whole number.
const FIRST_INEXACT_INTEGER: f64 = (1_u64 << 53) as f64;
const MAX_PLACES: u32 = 28;

/// What matters of a number format such as `#,##0.00`, `0%` or `"INV-"00000`.
#[derive(Clone, Debug, Default)]
pub(super) struct NumberFormat {
    /// The fewest and the most places shown, if the format sets them.
    places: Option<(u32, u32)>,
    percent: bool,
    /// For a format that pads whole numbers with zeros, or names them: its text, with `None` for each digit.
    mask: Vec<Option<char>>,
}

pub(super) struct Shown {
    pub(super) text: String,
    /// The cell's own value, if the format hides some of its digits.
    pub(super) rounded_from: Option<Decimal>,
}

impl NumberFormat {
    pub(super) fn parse(code: &str) -> Self {
        let (mut symbols, mut mask) = (String::new(), Vec::new());
        let mut letters = code.chars();
        while let Some(letter) = letters.next() {
            match letter {
                ';' => break,
                '"' => mask.extend(letters.by_ref().take_while(|&letter| letter != '"').map(Some)),
                '\\' => mask.extend(letters.next().map(Some)),
                '[' => _ = letters.find(|&letter| letter == ']'),
                '_' | '*' => _ = letters.next(),
                _ => {
                    symbols.push(letter);
                    mask.push(Some(letter).filter(|&letter| letter != '0'));
                }
            }
        }
        // General, text, scientific, fractions, and amounts scaled to thousands all give the plain value.
        let scaled = symbols.trim_end_matches(|letter| !"0#,".contains(letter)).ends_with(',');
        if !symbols.contains(['0', '#']) || symbols.contains(['E', 'e', '/', '@']) || scaled {
            return Self::default();
        }
        let (whole, fraction) = symbols.split_once('.').unwrap_or((&symbols, ""));
        let count = |digits: &[char]| (fraction.matches(digits).count() as u32).min(MAX_PLACES);
        // `"INV-"0` is part of a number's name, where `"CHF "0` is dressing.
        let prefix: String = mask.iter().map_while(|&place| place).collect();
        let is_named = prefix.contains(char::is_alphabetic) && prefix.ends_with(['-', '/', '_']);
        if (whole.matches('0').count() < 2 && !is_named) || symbols.contains(['#', '?', ',', '.', '%']) {
            mask.clear();
        }
        Self { places: Some((count(&['0']), count(&['0', '#', '?']))), percent: symbols.contains('%'), mask }
    }

    /// Fails, with the reason, if the cell cannot have kept the digits that were typed into it.
    pub(super) fn show(&self, value: f64) -> Result<Shown, &'static str> {
        let mut exact = decimal(value)
            .ok_or("has more digits than a spreadsheet keeps; format the column as text and enter it again")?;
        if self.percent {
            exact = (exact * Decimal::ONE_HUNDRED).normalize();
        }
        let mut shown = exact;
        if let Some((fewest, most)) = self.places {
            shown = exact.round_dp_with_strategy(most, RoundingStrategy::MidpointAwayFromZero).normalize();
            shown.rescale(shown.scale().max(fewest));
        }
        let text = match shown.to_string() {
            digits if self.percent => digits + "%",
            digits if !self.mask.is_empty() && shown.is_sign_positive() => self.masked(&digits),
            digits => digits,
        };
        Ok(Shown { text, rounded_from: (shown != exact).then_some(exact) })
    }

    /// Digits fill the mask from the right, and its first place takes all that are left over.
    fn masked(&self, digits: &str) -> String {
        let places = self.mask.iter().filter(|place| place.is_none()).count();
        let padded = "0".repeat(places.saturating_sub(digits.len())) + digits;
        let mut take = padded.len() - places + 1;
        let mut digits = padded.chars();
        let mut text = String::new();
        for place in &self.mask {
            match place {
                Some(literal) => text.push(*literal),
                None => text.extend(digits.by_ref().take(std::mem::replace(&mut take, 1))),
            }
        }
        text
    }
}

fn decimal(value: f64) -> Option<Decimal> {
    if value.is_nan() || value.abs() >= FIRST_INEXACT_INTEGER {
        return None;
    }
    if value.fract() == 0.0 {
        return Some(Decimal::from(value as i64));
    }
    // What is too small for a decimal is the residue of a subtraction that should have given zero.
    Some(Decimal::from_scientific(&format!("{value:.14e}")).unwrap_or_default().normalize())
}
