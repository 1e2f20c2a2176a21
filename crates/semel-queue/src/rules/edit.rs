//! Commands that change one job.

use semel_wire::command::{JobAction, JobRef, ReqId};
use semel_wire::event::EventKind;
use semel_wire::job::{Body, FailureReason, with_entries};
use semel_wire::limits::{GROUP_PRIORITY, PRIORITY};
use semel_wire::msgpack::{Encode, Value};

use super::ending::Setback;
use super::lease::{Claim, bad_token};
use super::{Done, Frame, NOT_FOUND, Ruled, Tx, ok, ok_data, ok_field};
use crate::model::codec::unpack;
use crate::model::job::{Job, Phase, Settlement};

/// The keys with which clients find their way through a flow.
const FLOW_MARKERS: [&str; 5] = ["__parentId", "__parentQueue", "__childrenIds", "__flowParentId", "__flowParentIds"];

pub(crate) fn not_active<T>(job: &Job) -> Ruled<T> {
    refuse!("Job is not active (current state: {})", job.state())
}

/// Whether the action would end a lease.
fn is_move(action: &JobAction) -> bool {
    use JobAction::{ChangeDelay, Discard, MoveToDelayed, MoveToWait, MoveToWaitingChildren};
    matches!(action, Discard | ChangeDelay(_) | MoveToDelayed(..) | MoveToWait(_) | MoveToWaitingChildren)
}

impl Tx<'_> {
    pub(crate) fn change_job(&mut self, id: &ReqId, claim: &JobRef, action: &JobAction) -> Ruled<Frame> {
        if claim.token.is_some() && !is_move(action) {
            self.check_not_anothers(claim)?;
        }
        match action {
            JobAction::Progress(progress, message) => self.report_progress(&claim.id, *progress, message.as_deref())?,
            JobAction::AddLog(level, message) => return self.add_log(id, &claim.id, level, message),
            JobAction::ClearLogs(keep) => self.clear_logs(&claim.id, *keep)?,
            JobAction::Cancel => match self.find(&claim.id)? {
                // Whoever names a job gives up what it does not know, but not what it has to undo.
                Some(job) if job.phase.is_pending() && job.steps.as_ref().is_some_and(|it| it.undoable > 0) => {
                    self.remove(job)?;
                    return ok_field(id, "undoing", true);
                }
                Some(job) if job.phase.is_pending() || job.phase == Phase::Completed => self.remove_at_once(job)?,
                Some(job) => refuse!("Job cannot be cancelled (current state: {})", job.state()),
                None => refuse!("Job not found or cannot be cancelled"),
            },
            JobAction::Update(data) => self.update_data(&claim.id, Value::trusted(data))?,
            JobAction::ChangePriority(priority, lifo) => self.change_priority(&claim.id, *priority, *lifo)?,
            JobAction::Promote => match self.find(&claim.id)? {
                Some(job) if job.phase == Phase::Delayed => self.promote(job)?,
                _ => refuse!("Job not found or not delayed"),
            },
            JobAction::Discard => self.discard(claim)?,
            JobAction::ChangeDelay(delay) => {
                const REFUSAL: &str = "Job not found or cannot change delay";
                match self.claim_to_move(claim, Settlement::MovedToDelayed, REFUSAL)? {
                    Some(job) if !job.phase.is_unfinished() => refuse!("{REFUSAL}"),
                    Some(job) => self.put_off(job, *delay, None)?,
                    None => {}
                }
            }
            JobAction::MoveToDelayed(delay, reason) => {
                match self.claim_to_move(claim, Settlement::MovedToDelayed, NOT_FOUND)? {
                    Some(job) if !job.phase.is_unfinished() => return not_active(&job),
                    Some(job) => self.put_off(job, *delay, reason.as_deref())?,
                    None => {}
                }
            }
            JobAction::MoveToWait(reason) => self.move_to_wait(claim, reason.as_deref())?,
            JobAction::MoveToWaitingChildren => {
                self.wait_for_children(claim)?;
                return ok_data(id, "moved", true);
            }
            JobAction::RemoveDeduplicationKey => {
                let removed = self.find(&claim.id)?.map_or(Ok(false), |job| self.release_dedup_key(&job))?;
                return ok_data(id, "removed", removed);
            }
            JobAction::UpdateParent(parent) => self.update_parent(&claim.id, parent)?,
            JobAction::RemoveChildDependency => return ok_field(id, "removed", self.detach_child(&claim.id)?),
            JobAction::RemoveUnprocessedChildren => self.remove_unprocessed_children(&claim.id)?,
        }
        ok(id)
    }

    /// Refuses a worker whose job is running under another lease.
    fn check_not_anothers(&mut self, claim: &JobRef) -> Ruled<()> {
        match self.find(&claim.id)? {
            Some(job) if job.phase == Phase::Active && Claim::on(&job, claim) != Claim::Current => {
                Err(bad_token(claim))
            }
            _ => Ok(()),
        }
    }

    /// The job, if the sender may move it, or `None` if the sender has made this very move already, or the job's
    /// steps have made another.
    ///
    /// A leased job needs its token. Any other needs none, but a worker whose job went to another has no say.
    fn claim_to_move(&mut self, claim: &JobRef, how: Settlement, if_missing: &str) -> Ruled<Option<Job>> {
        let Some(job) = self.find_claimed(claim)? else { refuse!("{if_missing}") };
        let job = match (Claim::on(&job, claim), claim.token.is_some()) {
            (Claim::Current, _) => Some(job),
            (Claim::Past(past), true) if past == how => None,
            _ if job.phase == Phase::Removed => refuse!("{if_missing}"),
            (Claim::Lapsed, true) => self.reclaim(job)?,
            _ if job.phase == Phase::Active => return Err(bad_token(claim)),
            (Claim::None | Claim::Past(Settlement::Lost | Settlement::TimedOut | Settlement::Suspended), true) => {
                return Err(bad_token(claim));
            }
            _ => Some(job),
        };
        let Some(mut job) = job else { return Ok(None) };
        let is_diverted =
            job.phase == Phase::Active && how != Settlement::Discarded && self.divert(&mut job, how, None)?;
        Ok((!is_diverted).then_some(job))
    }

    /// Ends a job's stay in its phase, and its lease if it has one, at no cost in attempts or stalls.
    fn hand_back(&mut self, job: &mut Job, how: Settlement, reason: Option<&str>) -> Done {
        job.settle(how);
        self.edit_history(job, |history, job| {
            history.close(job);
            if let Some(reason) = reason {
                history.hand_back(reason.to_owned());
            }
        })
    }

    fn put_off(&mut self, mut job: Job, delay: i64, reason: Option<&str>) -> Done {
        self.emit(EventKind::Delayed, &job, |event| event.delay = Some(delay))?;
        self.hand_back(&mut job, Settlement::MovedToDelayed, reason)?;
        self.move_sleep(&mut job, self.now + delay)?;
        self.requeue(job, self.now + delay)
    }

    pub(super) fn promote(&mut self, mut job: Job) -> Done {
        self.move_sleep(&mut job, self.now)?;
        (job.phase, job.run_at) = (Phase::Ready, self.now);
        self.save(job)
    }

    fn move_to_wait(&mut self, claim: &JobRef, reason: Option<&str>) -> Ruled<()> {
        const UNKNOWN: &str = "Cannot move job from state 'unknown' to waiting";
        let Some(mut job) = self.claim_to_move(claim, Settlement::MovedToWait, UNKNOWN)? else { return Ok(()) };
        let waits_for_nothing = job.phase == Phase::Blocked && job.extra().blockers == 0;
        match job.phase {
            Phase::Ready => {}
            Phase::Delayed => self.promote(job)?,
            Phase::Failed => self.revive(job)?,
            _ if job.phase == Phase::Active || waits_for_nothing => {
                job.drop_hold();
                self.hand_back(&mut job, Settlement::MovedToWait, reason)?;
                self.requeue(job, self.now)?;
            }
            _ => refuse!("Cannot move job from state '{}' to waiting", job.state()),
        }
        Ok(())
    }

    fn wait_for_children(&mut self, claim: &JobRef) -> Ruled<()> {
        const REFUSAL: &str = "Job is not active";
        let Some(mut job) = self.claim_to_move(claim, Settlement::MovedToChildren, REFUSAL)? else { return Ok(()) };
        if job.phase != Phase::Active {
            refuse!("{REFUSAL}");
        }
        self.emit(EventKind::WaitingChildren, &job, |event| event.prev = Some(job.state()))?;
        self.hand_back(&mut job, Settlement::MovedToChildren, None)?;
        if job.extra().adopted {
            // The children that it added during this run may all be done, or one's failure may have let it continue.
            return Ok(self.requeue(job, self.now)?);
        }
        // One that has no children yet waits for its first.
        job.extra_mut().released = false;
        Ok(self.requeue_in(job, Phase::Blocked)?)
    }

    fn discard(&mut self, claim: &JobRef) -> Ruled<()> {
        let Some(mut job) = self.claim_to_move(claim, Settlement::Discarded, NOT_FOUND)? else { return Ok(()) };
        if !job.phase.is_unfinished() {
            return not_active(&job);
        }
        job.settle(Settlement::Discarded);
        Ok(self.give_up(job, Setback::new(FailureReason::ExplicitFail, Some("Job was discarded".into())))?)
    }

    fn report_progress(&mut self, id: &str, progress: f64, message: Option<&str>) -> Ruled<()> {
        let Some(mut job) = self.find(id)? else { refuse!("{NOT_FOUND}") };
        if job.phase != Phase::Active {
            return not_active(&job);
        }
        (job.extra_mut().progress, job.heartbeat_at) = (progress, self.now);
        if let Some(message) = message {
            self.edit_history(&mut job, |history, _| history.progress_message = Some(message.to_owned()))?;
        }
        self.emit(EventKind::Progress, &job, |event| event.progress = Some(progress))?;
        Ok(self.save(job)?)
    }

    fn update_data(&mut self, id: &str, data: Value<'_>) -> Ruled<()> {
        let Some(mut job) = self.find(id)?.filter(|job| job.phase != Phase::Completed) else {
            refuse!("Job not found or cannot be updated")
        };
        let packed = self.db.body(job.key())?;
        let body = unpack(&packed)?;
        let in_flow = job.extra().linked || !body.parent_id.is_nil();
        let markers = FLOW_MARKERS.map(|key| (key, body.data.get_nullable(key).filter(|_| in_flow)));
        let kept: Vec<_> =
            markers.iter().filter_map(|(key, value)| Some((*key, Some(value.as_ref()? as &dyn Encode)))).collect();
        let marked = (!kept.is_empty()).then(|| with_entries(data, &kept));
        self.replace_body(&mut job, Body { data: marked.as_deref().map_or(data, Value::trusted), ..body }.pack());
        // A worker that is late ran the earlier data.
        job.settled.take_if(|(_, how)| *how == Settlement::Lost);
        Ok(self.save(job)?)
    }

    fn change_priority(&mut self, id: &str, priority: i32, lifo: Option<bool>) -> Ruled<()> {
        let Some(mut job) = self.find(id)?.filter(|job| job.phase.is_pending()) else {
            refuse!("Job not found or not in queue")
        };
        match job.group() {
            Some(_) if !(0..=GROUP_PRIORITY).contains(&priority) => refuse!("priority must be at least 0"),
            None if priority > PRIORITY => refuse!("priority must be at most {PRIORITY}"),
            _ => {}
        }
        (job.priority, job.lifo) = (priority, lifo.unwrap_or(job.lifo));
        Ok(self.save(job)?)
    }
}
