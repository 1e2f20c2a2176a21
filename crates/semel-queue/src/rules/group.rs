//! Fair groups. Each has its own list of ready jobs, and those with any stand in a line and take turns.
//!
//! Groups that are at their concurrency limit gather at the head of the line, and the queue remembers how far they
//! reach, so that pulls start behind them. One that gets room again goes to the back.

use std::collections::BTreeMap;
use std::ops::Range;

use semel_wire::command::{self, GroupAction, GroupLimits, Rate, ReqId};
use serde::{Deserialize, Serialize};

use super::pull::Basket;
use super::save::adjust;
use super::timer::whole_second;
use super::{Done, Frame, Ruled, Tx, ok, ok_data};
use crate::model::job::Phase;
use crate::model::keys::{self, Key, Timer};
use crate::model::lists::{self, MAX_GROUP_NUMBER};
use crate::model::queue::{QueueId, Window};
use crate::overlay::Wanted;
use crate::store::Position;

/// How many groups of the line a pull loads at a time, once its first page has not filled it.
const LINE_PAGE: usize = 2000;
/// For how many different concurrency limits a queue remembers the groups that are at them.
const REMEMBERED_LIMITS: usize = 4;

pub(super) fn first_page(room: usize) -> usize {
    room.max(8)
}

/// What became of a group at its turn.
enum Turn {
    /// It gave a job, and went to the back.
    Moved,
    /// It stays where it is, at its concurrency limit.
    Full,
    /// It stays for another reason.
    Held,
}

/// A group has a record only while it has jobs, settings or a limit running.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Group {
    /// Which list its ready jobs are in. Zero while it has no record.
    pub number: u64,
    pub ready: u64,
    pub pending: u64,
    pub active: u64,
    pub paused: bool,
    /// The end of a `RateLimitGroup`.
    pub held_until: i64,
    pub window: Window,
    /// When that window ends, if it is spent.
    spent_until: i64,
    pub overrides: GroupLimits,
    /// Its place in the line.
    turn: Option<(i64, u64)>,
    tidy_at: Option<i64>,
}

impl Group {
    /// An override counts only if the pull sets that kind of limit.
    pub(crate) fn limits(&self, pull: GroupLimits) -> GroupLimits {
        GroupLimits {
            concurrency: pull.concurrency.map(|limit| self.overrides.concurrency.unwrap_or(limit)),
            rate: pull.rate.map(|rate| self.overrides.rate.unwrap_or(rate)),
        }
    }

    fn free_slots(&self, pull: GroupLimits) -> u64 {
        self.limits(pull).concurrency.map_or(u64::MAX, |limit| limit.saturating_sub(self.active))
    }

    /// When it may deliver again, if a rate or a hold stops it now.
    pub(crate) fn limited_until(&self, rate: Option<Rate>, now: i64) -> Option<i64> {
        let spent = rate.is_some_and(|rate| self.window.room(rate, now) == 0);
        Some(self.held_until.max(if spent { self.window.ends_at } else { self.spent_until }))
            .filter(|&until| until > now)
    }
}

impl Tx<'_> {
    pub(crate) fn group(&mut self, queue: QueueId, name: &str) -> Done<Group> {
        Ok(self.db.record(&keys::group(queue, name))?.unwrap_or_default())
    }

    pub(super) fn check_group_has_room(&mut self, queue: QueueId, name: &str, max_size: Option<u64>) -> Ruled<()> {
        if let Some(max_size) = max_size
            && self.group(queue, name)?.pending >= max_size
        {
            refuse!("Group {name} has reached its maximum size of {max_size}");
        }
        Ok(())
    }

    /// Counts a job's move from one phase to another, and returns the group's number.
    pub(super) fn recount_group(&mut self, queue: QueueId, name: &str, [old, new]: [Option<Phase>; 2]) -> Done<u64> {
        if ![old, new].into_iter().flatten().any(Phase::is_unfinished) {
            return Ok(0);
        }
        let mut group = self.group(queue, name)?;
        if old == new {
            return Ok(group.number);
        }
        for (phase, by) in [(old, -1), (new, 1)] {
            adjust(&mut group.ready, by * i64::from(phase == Some(Phase::Ready)));
            adjust(&mut group.pending, by * i64::from(phase.is_some_and(Phase::is_pending)));
            adjust(&mut group.active, by * i64::from(phase == Some(Phase::Active)));
        }
        let has_new_room = old == Some(Phase::Active) && self.is_taken_for_full(queue, &group)?;
        self.save_group(queue, name, group, has_new_room)
    }

    /// Whether some pulls start behind this group.
    fn is_taken_for_full(&mut self, queue: QueueId, group: &Group) -> Done<bool> {
        let Some((at, number)) = group.turn else { return Ok(false) };
        Ok(self.db.queue(queue)?.full_until.iter().any(|(_, last)| keys::turn(queue, at, number) <= *last))
    }

    /// Stores a group, or deletes it if nothing is left of it, and returns its number.
    pub(super) fn save_group(&mut self, id: QueueId, name: &str, mut group: Group, to_the_back: bool) -> Done<u64> {
        let now = self.now;
        let in_line = group.ready > 0 && !group.paused;
        if let Some((at, number)) = group.turn.take_if(|_| to_the_back || !in_line) {
            self.db.delete_record(keys::turn(id, at, number));
        }
        if in_line && group.turn.is_none() {
            let queue = self.db.queue_mut(id)?;
            queue.clock = queue.clock.max(now);
            queue.groups.last_turn += 1;
            // Limited groups wait at the far end, so that pulls need not step over them.
            let (at, number) =
                *group.turn.insert((queue.clock.max(group.held_until).max(group.spent_until), queue.groups.last_turn));
            self.db.put_record(keys::turn(id, at, number), &name.to_owned());
        }

        let idle = group.pending + group.active == 0 && !group.paused && group.overrides == GroupLimits::default();
        let limits_end_at = group.held_until.max(group.window.ends_at);
        let tidy_at = (idle && limits_end_at > now).then(|| whole_second(limits_end_at));
        self.move_timer(std::mem::replace(&mut group.tidy_at, tidy_at), tidy_at, || Timer::Group(id, name.to_owned()));

        let kept = !idle || tidy_at.is_some();
        if kept != (group.number != 0) {
            let groups = &mut self.db.queue_mut(id)?.groups;
            adjust(&mut groups.count, if kept { 1 } else { -1 });
            // Numbers start again whenever a queue has no groups. They would wrap only after 17 billion without that.
            groups.last_number = match groups.count {
                0 => 0,
                _ if kept => groups.last_number % MAX_GROUP_NUMBER + 1,
                _ => groups.last_number,
            };
            group.number = groups.last_number;
        }
        match kept {
            true => self.db.put_record(keys::group(id, name), &group),
            false => self.db.delete_record(keys::group(id, name)),
        }
        Ok(group.number)
    }

    pub(super) fn tidy_group(&mut self, queue: QueueId, name: &str) -> Done {
        let Some(group) = self.db.record::<Group>(&keys::group(queue, name))? else { return Ok(()) };
        self.save_group(queue, name, Group { tidy_at: None, ..group }, false).map(drop)
    }

    /// Takes one job from each group in turn. A group that gave one goes to the back, where this walk meets it again.
    pub(super) fn take_from_groups(&mut self, basket: &mut Basket<'_>) -> Done {
        let (id, limits) = (basket.queue, basket.pull.group);
        let queue = self.db.queue(id)?;
        let (mut line, horizon) = (queue.groups_line(limits), queue.clock.max(self.now));
        // While `all_full`, every group that the walk has left in its place is at its limit.
        let (mut all_full, mut full_until, mut size) = (true, None, first_page(basket.room));
        let (mut seen, last_turn) = (0, queue.groups.last_turn);
        'walk: while basket.room > 0 {
            // All that was passed is remembered, so the next step goes on from here.
            if all_full && seen >= LINE_PAGE && basket.is_empty() {
                basket.unfinished = true;
                break;
            }
            let (turns, names): (Vec<_>, Vec<_>) = self.db.records::<String>(line.clone(), size)?.into_iter().unzip();
            if turns.is_empty() || (seen >= 2 * LINE_PAGE && !basket.is_empty()) {
                break;
            }
            // Those that this walk has sent to the back are loaded already.
            if turns.iter().any(|turn| keys::turn_number(turn) <= last_turn) {
                let records = names.iter().map(|name| keys::group(id, name)).collect();
                self.db.fetch(Wanted { records, ..Wanted::default() })?;
                let job_scans = self.heads_of_groups(id, &names, Vec::new(), limits, basket.room)?;
                self.db.fetch(Wanted { job_scans, ..Wanted::default() })?;
            }
            let mut any_moved = false;
            for (turn, name) in turns.into_iter().zip(names) {
                let limited = keys::turn_time(&turn) > horizon;
                // The groups that went to the back still stand before the limited ones.
                if basket.room == 0 || (limited && any_moved) {
                    break;
                }
                if limited {
                    basket.retry_by(Some(keys::turn_time(&turn)));
                    break 'walk;
                }
                line.start = keys::after(&turn);
                seen += 1;
                match self.take_turn(basket, &name, all_full)? {
                    Turn::Moved => any_moved = true,
                    Turn::Full if all_full => full_until = Some(turn),
                    Turn::Full | Turn::Held => all_full = false,
                }
            }
            size = LINE_PAGE;
        }
        limits.concurrency.zip(full_until).map_or(Ok(()), |(limit, turn)| self.remember_full(id, limit, turn))
    }

    fn remember_full(&mut self, id: QueueId, limit: u64, turn: Key) -> Done {
        let queue = self.db.queue_mut(id)?;
        // Whatever joins the line from now on must do so behind this turn.
        queue.clock = queue.clock.max(keys::turn_time(&turn));
        queue.full_until.retain(|(known, _)| *known != limit);
        queue.full_until.insert(0, (limit, turn));
        queue.full_until.truncate(REMEMBERED_LIMITS);
        Ok(())
    }

    /// The heads of the lists from which these groups will give `room` jobs in turn. `freed` names a group for each of
    /// its running jobs that is about to end.
    pub(super) fn heads_of_groups(
        &mut self,
        id: QueueId,
        names: &[String],
        freed: Vec<String>,
        limits: GroupLimits,
        mut room: usize,
    ) -> Done<Vec<(Range<Position>, usize)>> {
        let mut ending = BTreeMap::<_, u64>::new();
        freed.iter().for_each(|name| *ending.entry(name).or_default() += 1);
        let mut line: Vec<_> = names.iter().map(|name| (name, ending.remove(name).unwrap_or(0))).collect();
        line.extend(ending);
        // The list of each, how many jobs it can give, and how many it will.
        let mut shares = Vec::new();
        for (name, ending) in line {
            let group = self.group(id, name)?;
            let (rate, slots) = (group.limits(limits).rate, group.free_slots(limits).saturating_add(ending));
            let most = group.ready.min(slots).min(rate.map_or(u64::MAX, |rate| group.window.room(rate, self.now)));
            if most > 0 && group.limited_until(rate, self.now).is_none() && shares.len() < room {
                shares.push((lists::whole(lists::group_list(id, group.number)), most, 0));
            }
        }
        while room > 0 && shares.iter().any(|(_, most, share)| share < most) {
            for (_, _, share) in shares.iter_mut().filter(|(_, most, share)| share < most).take(room) {
                (*share, room) = (*share + 1, room - 1);
            }
        }
        Ok(shares.into_iter().map(|(list, _, share)| (list, share as usize)).collect())
    }

    /// A group that reaches its concurrency limit keeps its place if it `may_stay`, so that no pull has to pass it.
    fn take_turn(&mut self, basket: &mut Basket<'_>, name: &str, may_stay: bool) -> Done<Turn> {
        let (id, now, asked) = (basket.queue, self.now, basket.pull.group);
        let group = self.group(id, name)?;
        if group.free_slots(asked) == 0 {
            return Ok(Turn::Full);
        }
        let (rate, list) = (group.limits(asked).rate, lists::whole(lists::group_list(id, group.number)));
        let limited_until = group.limited_until(rate, now);
        basket.retry_by(limited_until);
        if limited_until.is_some() || self.take_from(basket, list, 1)? == 0 {
            return Ok(Turn::Held);
        }
        let mut group = self.group(id, name)?;
        if let Some(rate) = rate {
            group.window.spend(rate, 1, now);
            group.spent_until = if group.window.room(rate, now) == 0 { group.window.ends_at } else { 0 };
        }
        let stays = may_stay && group.ready > 0 && group.free_slots(asked) == 0;
        self.save_group(id, name, group, !stays)?;
        Ok(if stays { Turn::Full } else { Turn::Moved })
    }

    pub(crate) fn change_group(&mut self, id: &ReqId, which: &command::Group, action: GroupAction) -> Ruled<Frame> {
        let lifts = matches!(
            action,
            GroupAction::SetRate(None)
                | GroupAction::SetConcurrency(None)
                | GroupAction::SetPaused(false)
                | GroupAction::Lift
        );
        let queue = if lifts { self.find_queue(&which.queue)? } else { Some(self.open_queue(&which.queue)?) };
        let mut group = queue.map_or(Ok(Group::default()), |queue| self.group(queue, &which.id))?;
        let limited_until = (group.held_until, group.spent_until);
        let removed =
            |was_set: bool, is_set: bool| if is_set { ok(id) } else { ok_data(id, "removed", u8::from(was_set)) };
        let reply = match action {
            GroupAction::SetRate(rate) => {
                // Every worker may set the same limit as it starts, which must not hand out a fresh window.
                if group.overrides.rate != rate {
                    (group.window, group.spent_until) = (Window::default(), 0);
                }
                removed(std::mem::replace(&mut group.overrides.rate, rate).is_some(), rate.is_some())
            }
            GroupAction::SetConcurrency(limit) => {
                removed(std::mem::replace(&mut group.overrides.concurrency, limit).is_some(), limit.is_some())
            }
            GroupAction::SetPaused(paused) => {
                ok_data(id, "changed", std::mem::replace(&mut group.paused, paused) != paused)
            }
            GroupAction::Hold(duration) => {
                group.held_until = self.now + duration;
                ok(id)
            }
            GroupAction::Lift => {
                (group.window, group.spent_until, group.held_until) = (Window::default(), 0, 0);
                ok(id)
            }
        };
        if let Some(queue) = queue {
            let changes_its_turn = limited_until != (group.held_until, group.spent_until)
                || (matches!(action, GroupAction::SetConcurrency(_)) && self.is_taken_for_full(queue, &group)?);
            self.save_group(queue, &which.id, group, changes_its_turn)?;
            self.wake(queue)?;
        }
        reply
    }
}
