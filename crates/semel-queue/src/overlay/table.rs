use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::ops::Range;

use foldhash::HashMap;

/// How many values a scan fetches at least, so that a run of single pulls shares a round trip.
pub(super) const READ_AHEAD: usize = 32;

/// What a [`Table`] needs to know about the values in it.
pub(super) trait Shape {
    type Key: Clone + Hash + Ord;
    type Place: Clone + Ord;
    type Value: Clone;

    /// Where scans find the value, if they do.
    fn place(key: &Self::Key, value: &Self::Value) -> Option<Self::Place>;
    /// The next possible place.
    fn after(place: &Self::Place) -> Self::Place;
    /// About how much memory the pair takes.
    fn bytes(key: &Self::Key, value: Option<&Self::Value>) -> usize;
    /// Whether a later batch is likely to want the value.
    fn is_hot(value: &Self::Value) -> bool;
}

#[derive(Clone)]
struct Slot<V> {
    /// `None` is a key known to have no value.
    value: Option<V>,
    /// Whether the store has a value for the key.
    stored: bool,
    /// The last mark under which it changed, or zero if this batch has not changed it.
    changed_at: u64,
}

/// A key, and what the table had for it before a change.
type Undo<K, V> = (K, Option<Slot<V>>);

/// What a batch did to one key.
pub(super) enum Change<'a, V> {
    New(&'a V),
    Changed(&'a V),
    Deleted,
}

/// One shape of the store, as far as it has been read, with the batch's changes laid over it.
pub(super) struct Table<S: Shape> {
    slots: HashMap<S::Key, Slot<S::Value>>,
    /// The places of the values in `slots`.
    order: BTreeSet<S::Place>,
    /// Disjoint spans, by start, in which `order` has every value that exists.
    covered: BTreeMap<S::Place, S::Place>,
    changed: Vec<S::Key>,
    undo: Vec<Undo<S::Key, S::Value>>,
    mark: u64,
    bytes: usize,
}

impl<S: Shape> Default for Table<S> {
    fn default() -> Self {
        let (slots, order, covered, changed, undo) = Default::default();
        Self { slots, order, covered, changed, undo, mark: 1, bytes: 0 }
    }
}

impl<S: Shape> Table<S> {
    /// The outer `None` means that the store must be asked.
    #[inline]
    pub(super) fn get(&self, key: &S::Key) -> Option<Option<&S::Value>> {
        self.slots.get(key).map(|slot| slot.value.as_ref())
    }

    /// Takes in what the store holds, unless the table knows better.
    pub(super) fn adopt(&mut self, key: S::Key, value: Option<S::Value>) {
        if !self.slots.contains_key(&key) {
            self.replace(&key, Some(Slot { stored: value.is_some(), value, changed_at: 0 }));
        }
    }

    /// Changes a key. If the table has not seen it, `stored` says whether the store may have it.
    pub(super) fn set(&mut self, key: S::Key, value: Option<S::Value>, stored: bool) {
        let stored = self.slots.get(&key).map_or(stored, |slot| slot.stored);
        let old = self.replace(&key, Some(Slot { value, stored, changed_at: self.mark }));
        let changed_at = old.as_ref().map_or(0, |slot| slot.changed_at);
        if changed_at == 0 {
            self.changed.push(key.clone());
        }
        if changed_at != self.mark {
            self.undo.push((key, old));
        }
    }

    /// Changes a value where it is. That must change neither its place nor its size.
    #[inline]
    pub(super) fn modify(&mut self, key: &S::Key) -> Option<&mut S::Value> {
        let slot = self.slots.get_mut(key)?;
        if slot.changed_at != self.mark {
            if slot.changed_at == 0 {
                self.changed.push(key.clone());
            }
            self.undo.push((key.clone(), Some(slot.clone())));
            slot.changed_at = self.mark;
        }
        slot.value.as_mut()
    }

    fn replace(&mut self, key: &S::Key, new: Option<Slot<S::Value>>) -> Option<Slot<S::Value>> {
        let place = |slot: &Option<Slot<S::Value>>| S::place(key, slot.as_ref()?.value.as_ref()?);
        let bytes = |slot: &Option<Slot<S::Value>>| slot.as_ref().map_or(0, |slot| S::bytes(key, slot.value.as_ref()));
        let (new_place, new_bytes) = (place(&new), bytes(&new));
        let old = match new {
            Some(slot) => self.slots.insert(key.clone(), slot),
            None => self.slots.remove(key),
        };
        let old_place = place(&old);
        if old_place != new_place {
            if let Some(place) = old_place {
                self.order.remove(&place);
            }
            self.order.extend(new_place);
        }
        self.bytes = self.bytes + new_bytes - bytes(&old);
        old
    }

    /// The places of the first `limit` values in `span` as far as they are known, and the part in which to seek more.
    pub(super) fn known(&self, span: &Range<S::Place>, limit: usize) -> (Vec<S::Place>, Option<Range<S::Place>>) {
        if span.is_empty() {
            return (Vec::new(), None);
        }
        let end = self.covered_until(&span.start).map_or(&span.start, |end| end.min(&span.end));
        let found: Vec<_> = self.order.range(&span.start..end).take(limit).cloned().collect();
        let rest = (found.len() < limit && *end < span.end).then(|| end.clone()..span.end.clone());
        (found, rest)
    }

    /// Takes in the store's answer to a scan for the first `limit` values in `span`.
    pub(super) fn adopt_scan(&mut self, span: Range<S::Place>, limit: usize, values: Vec<(S::Key, S::Value)>) {
        let last = values.last().filter(|_| values.len() >= limit).and_then(|(key, value)| S::place(key, value));
        self.cover(span.start..last.map_or(span.end, |last| S::after(&last)));
        values.into_iter().for_each(|(key, value)| self.adopt(key, Some(value)));
    }

    /// Whether a scan has shown all that is at `place`.
    pub(super) fn covers(&self, place: &S::Place) -> bool {
        self.covered_until(place).is_some()
    }

    /// The most stored values that the batch's changes can hide from a scan.
    pub(super) fn changes(&self) -> usize {
        self.changed.len()
    }

    fn covered_until(&self, place: &S::Place) -> Option<&S::Place> {
        self.covered.range(..=place).next_back().map(|(_, end)| end).filter(|end| place < *end)
    }

    fn cover(&mut self, mut span: Range<S::Place>) {
        while let Some((start, end)) =
            self.covered.range(..=&span.end).next_back().filter(|(_, end)| **end >= span.start)
        {
            let start = start.clone();
            span = start.clone().min(span.start)..end.clone().max(span.end);
            self.covered.remove(&start);
        }
        self.covered.insert(span.start, span.end);
    }

    /// A point that [`undo_to`](Self::undo_to) can return to.
    pub(super) fn mark(&mut self) -> usize {
        self.mark += 1;
        self.undo.len()
    }

    pub(super) fn undo_to(&mut self, point: usize) {
        for (key, old) in self.undo.split_off(point).into_iter().rev() {
            if old.is_none() {
                // A scan may have passed over the stored value while this change hid it.
                self.covered.clear();
            }
            self.replace(&key, old);
        }
        self.mark += 1;
    }

    /// Gives up every point that was marked.
    pub(super) fn keep(&mut self) {
        self.undo.clear();
    }

    /// Reports the batch's net changes in key order, then treats them as stored and shrinks to `budget` bytes.
    pub(super) fn flush(&mut self, budget: usize, mut report: impl FnMut(&S::Key, Change<'_, S::Value>)) {
        let mut changed = std::mem::take(&mut self.changed);
        changed.sort_unstable();
        for key in changed {
            let Some(slot) = self.slots.get_mut(&key).filter(|slot| slot.changed_at != 0) else { continue };
            match (&slot.value, slot.stored) {
                (Some(value), false) => report(&key, Change::New(value)),
                (Some(value), true) => report(&key, Change::Changed(value)),
                (None, true) => report(&key, Change::Deleted),
                (None, false) => {}
            }
            (slot.stored, slot.changed_at) = (slot.value.is_some(), 0);
            let hot = slot.value.as_ref().is_some_and(S::is_hot);
            let place = slot.value.as_ref().filter(|_| !hot).and_then(|value| S::place(&key, value));
            if !hot && place.is_none_or(|place| self.covered_until(&place).is_none()) {
                self.replace(&key, None);
            }
        }
        self.undo.clear();
        let room = self.slots.capacity().max(self.undo.capacity()) * size_of::<Slot<S::Value>>();
        if (self.bytes + self.covered.len() * 128).max(room / 2) > budget {
            *self = Self::default();
        }
    }
}
