//! Fair groups. Each has its own list of ready jobs, and those with any stand in a line and take turns.

use semel_wire::command::{self, GroupAction, GroupLimits, Rate, ReqId};
use serde::{Deserialize, Serialize};

use super::pull::Basket;
use super::save::adjust;
use super::timer::whole_second;
use super::{Done, Frame, Ruled, Tx, ok, ok_data};
use crate::model::job::Phase;
use crate::model::keys::{self, Timer};
use crate::model::lists::{self, MAX_GROUP_NUMBER};
use crate::model::queue::{QueueId, Window};
use crate::overlay::Wanted;

/// How many groups of the line a pull loads at a time.
const LINE_PAGE: usize = 200;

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
        self.save_group(queue, name, group, false)
    }

    /// Stores a group, or deletes it if nothing is left of it, and returns its number.
    fn save_group(&mut self, id: QueueId, name: &str, mut group: Group, to_the_back: bool) -> Done<u64> {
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
        let (id, now) = (basket.queue, self.now);
        let (mut line, horizon) = (keys::turns(id), self.db.queue(id)?.clock.max(now));
        while basket.room > 0 {
            let page = self.db.records::<String>(line.clone(), basket.room.clamp(8, LINE_PAGE))?;
            if page.is_empty() {
                break;
            }
            self.db.fetch(Wanted {
                records: page.iter().map(|(_, name)| keys::group(id, name)).collect(),
                ..Wanted::default()
            })?;
            let mut any_moved = false;
            for (turn, name) in page {
                let limited = keys::turn_time(&turn) > horizon;
                // The groups that went to the back still stand before the limited ones.
                if basket.room == 0 || (limited && any_moved) {
                    break;
                }
                if limited {
                    basket.retry_by(Some(keys::turn_time(&turn)));
                    return Ok(());
                }
                line.start = keys::after(&turn);
                any_moved |= self.take_turn(basket, &name)?;
            }
        }
        Ok(())
    }

    fn take_turn(&mut self, basket: &mut Basket<'_>, name: &str) -> Done<bool> {
        let (id, now) = (basket.queue, self.now);
        let group = self.group(id, name)?;
        let limits = group.limits(basket.pull.group);
        let limited_until = group.limited_until(limits.rate, now);
        basket.retry_by(limited_until);
        if limited_until.is_some()
            || limits.concurrency.is_some_and(|limit| group.active >= limit)
            || self.take_from(basket, lists::whole(lists::group_list(id, group.number)), 1)? == 0
        {
            return Ok(false);
        }
        let mut group = self.group(id, name)?;
        if let Some(rate) = limits.rate {
            group.window.spend(rate, 1, now);
            group.spent_until = if group.window.room(rate, now) == 0 { group.window.ends_at } else { 0 };
        }
        self.save_group(id, name, group, true).map(|_| true)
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
            let changes_its_turn = limited_until != (group.held_until, group.spent_until);
            self.save_group(queue, &which.id, group, changes_its_turn)?;
            self.wake(queue)?;
        }
        reply
    }
}
