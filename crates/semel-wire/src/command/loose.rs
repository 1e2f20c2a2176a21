//! Fields as programs in untyped languages really fill them. bunqueue's clients pass such values on unchecked, and its
//! broker takes them, so each is read for what its sender meant.

use std::borrow::Cow;

use super::field::{Field, Parsed, SAFE};
use crate::limits;
use crate::msgpack::{Kind, Value};

impl Field<'_> {
    /// A switch. A number is on unless it is zero, and a map, such as BullMQ's `{count: 100}`, is on.
    ///
    /// Text is refused, since JavaScript would take `"false"` for on.
    pub(super) fn switch(self) -> Parsed<bool> {
        match self.value.kind() {
            Kind::Int(_) | Kind::Float(_) => Ok(self.value.as_f64().is_some_and(|number| number.abs() > 0.0)),
            Kind::Map(_) => Ok(true),
            _ => self.bool(),
        }
    }

    /// Any number but NaN, or text that spells one, as a setting from the environment does.
    pub(super) fn number(self) -> Parsed<f64> {
        let spelt = || self.value.as_str()?.trim().parse().ok();
        let number = self.value.as_f64().or_else(spelt).filter(|number| !number.is_nan());
        number.ok_or_else(|| self.refuse("must be a number"))
    }

    /// How many of something. A fraction is dropped, less than none is none, and infinity is as many as there can be.
    pub(super) fn amount(self) -> Parsed<u64> {
        Ok(self.number()?.clamp(0.0, SAFE as f64) as u64)
    }

    /// A duration that was computed from a time, which may have passed since.
    pub(super) fn remaining(self) -> Parsed<i64> {
        self.rounded(self.number()?.max(0.0), 0..=limits::YEAR_MS)
    }

    /// A setting of a queue that must be above zero.
    pub(super) fn setting(self, max: i64) -> Parsed<i64> {
        self.rounded(self.number()?, 1..=max)
    }

    /// A duration, where zero or less stands for the default.
    pub(super) fn duration_if_any(self) -> Parsed<Option<i64>> {
        Ok(Some(self.remaining()?).filter(|&duration| duration > 0))
    }

    /// Text for people. Any other value is shown as JSON, and what is long is cut, so that it still fails its job.
    pub(super) fn text(self) -> String {
        let bytes = match self.value.kind() {
            Kind::Str(bytes) => Cow::Borrowed(bytes),
            _ => Cow::Owned(start_of_json(self.value)),
        };
        let text = String::from_utf8_lossy(&bytes[..bytes.len().min(limits::TEXT_BYTES + 4)]);
        text[..text.floor_char_boundary(limits::TEXT_BYTES)].to_owned()
    }
}

/// The writer fills up and fails, which ends the work on a large value early.
fn start_of_json(value: Value<'_>) -> Vec<u8> {
    let mut json = vec![0; limits::TEXT_BYTES + 4];
    let mut room = &mut json[..];
    let _ = serde_json::to_writer(&mut room, &value);
    let unused = room.len();
    json.truncate(json.len() - unused);
    json
}
