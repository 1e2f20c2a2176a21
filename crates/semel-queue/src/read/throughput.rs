//! `Throughput`: how many jobs ended in each of the last minutes.

use semel_wire::command::ReqId;

use crate::model::codec;
use crate::model::keys;
use crate::model::queue::Minute;
use crate::rules::{Frame, Ruled, Tx, ok_with};
use crate::store::Reads;

const MINUTE_MS: i64 = 60_000;
/// The most past minutes, of all queues, that one round trip brings.
const MINUTES_A_TRIP: usize = 150_000;

impl Tx<'_> {
    /// Oldest first. The last minute is the one in progress.
    pub(super) fn read_throughput(&mut self, id: &ReqId, name: Option<&str>, minutes: i64) -> Ruled<Frame> {
        let mut queues = match name {
            Some(name) => vec![self.queue_named(name)?],
            None => self.queues()?,
        };
        let first = self.now.div_euclid(MINUTE_MS) - minutes + 1;
        // Past minutes are kept in a ring, so those asked for may wrap around its end.
        let from = first.rem_euclid(Minute::KEPT);
        let slots = [from..from + minutes, 0..from + minutes - Minute::KEPT];
        let mut sums = vec![(0, 0); minutes as usize];
        let mut add = |minute: Minute| {
            if let Some(sum) = usize::try_from(minute.number - first).ok().and_then(|index| sums.get_mut(index)) {
                *sum = (sum.0 + minute.completed, sum.1 + minute.failed);
            }
        };
        queues.retain(|queue| queue.minute.number >= first);
        for queues in queues.chunks(MINUTES_A_TRIP / minutes.max(1) as usize) {
            let mut reads = Reads::default();
            for queue in queues {
                add(queue.minute);
                for slots in slots.iter().filter(|slots| !slots.is_empty()) {
                    let [start, end] = [slots.start, slots.end].map(|slot| keys::minute(queue.id, slot as u16));
                    reads.record_scans.push((start..end, Minute::KEPT as usize));
                }
            }
            for (_, value) in self.db.store.read_all(&reads)?.record_scans.into_iter().flatten() {
                add(codec::decode(&value)?);
            }
        }
        ok_with(id, |reply| {
            let (completed, failed): (Vec<u64>, Vec<u64>) = sums.into_iter().unzip();
            reply.map("data").put("start", first * MINUTE_MS).put("completed", completed).put("failed", failed);
        })
    }
}
