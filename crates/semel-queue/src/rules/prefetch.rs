//! Loading in sets what a batch's commands name. The overlay finds the rest. Nothing here changes an outcome.

use std::borrow::Cow;
use std::collections::BTreeMap;

use semel_wire::command::{
    Extension, GroupLimits, JobAction, JobRef, NewJob, QueueAction, ServiceAction, StepAction, StepCommand, StepPlan,
    Write,
};
use semel_wire::job::{Body, Settings};

use super::schedule::overlap_key;
use super::show::{REPLY_BYTES, shown_bytes};
use super::{Done, STEP_ENTRIES, STEP_JOBS, Tx};
use crate::Call;
use crate::call::Work;
use crate::model::id::{Id, Token};
use crate::model::job::Phase;
use crate::model::keys::{self, Key, Kind};
use crate::model::lists;
use crate::model::queue::QueueId;
use crate::overlay::Wanted;
use crate::store::JobKey;

/// The most jobs that are loaded ahead for the pulls of a batch.
const PULLED_JOBS: usize = 10_000;
/// How many jobs on each side are loaded with each further job that a walk along a flow finds missing.
const NEIGHBOURS: [i64; 6] = [0, 0, 64, 1024, 10_000, 10_000];

/// What a batch's commands want of one queue.
#[derive(Default)]
struct Interest<'a> {
    /// How many jobs they pull.
    pulled: usize,
    group_limits: GroupLimits,
    /// Whether they may make its timer due.
    tended: bool,
    obliterated: bool,
    priorities: Vec<i32>,
    unique_keys: Vec<Cow<'a, str>>,
    groups: Vec<&'a str>,
}

/// What a batch's commands name.
#[derive(Default)]
pub(super) struct Named<'a> {
    queues: BTreeMap<&'a str, Interest<'a>>,
    ids: Vec<&'a str>,
    /// The job of each token, with the id beside it.
    claimed: Vec<(JobKey, &'a str)>,
    reprioritized: Vec<(&'a str, i32)>,
    records: Vec<Key>,
    steps: Vec<&'a StepCommand>,
    /// Whether any may end a job or its lease.
    ends_jobs: bool,
}

impl<'a> Interest<'a> {
    fn add_job(&mut self, priority: i32, settings: Option<&'a Settings>) {
        self.priorities.extend((priority != 0).then_some(priority));
        if let Some(settings) = settings {
            self.unique_keys.extend(settings.unique_key.as_deref().map(Cow::from));
            self.groups.extend(settings.group.as_deref());
        }
    }

    /// Gives up the keys of the records that it names, once its queue's id is known.
    fn take_records(&mut self, id: QueueId) -> impl Iterator<Item = Key> {
        let priorities = self.priorities.drain(..).map(move |priority| keys::priority(id, priority));
        let unique_keys = self.unique_keys.drain(..).map(move |key| keys::dedup(id, &key));
        priorities.chain(unique_keys).chain(self.groups.drain(..).map(move |group| keys::group(id, group)))
    }
}

impl<'a> Named<'a> {
    fn queue(&mut self, name: &'a str) -> &mut Interest<'a> {
        self.queues.entry(name).or_default()
    }

    pub(super) fn add_job(&mut self, queue: &'a str, priority: i32, settings: &'a Settings) {
        self.queue(queue).add_job(priority, Some(settings));
    }

    fn claim(&mut self, claim: &'a JobRef) {
        match claim.token.as_deref().and_then(Token::parse) {
            Some(token) => self.claimed.push((token.job, &claim.id)),
            None => self.ids.push(&claim.id),
        }
    }

    fn add_pushed(&mut self, jobs: &'a [NewJob]) {
        for jobs in jobs.chunk_by(|job, next| job.queue == next.queue) {
            let interest = self.queues.entry(&jobs[0].queue).or_default();
            for job in jobs {
                interest.add_job(job.priority, job.settings.as_deref());
                self.ids.extend(job.custom_id.as_deref());
                self.records.extend(job.operation_key.as_deref().map(keys::operation));
                if let Some(body) = job.linked.then(|| Body::unpack(&job.body)).flatten() {
                    self.ids.extend(body.dependencies().chain(body.parent_id.as_str()));
                }
            }
        }
    }

    fn add_worker(&mut self, id: &str) {
        self.records.extend([keys::worker(id), keys::departure(id)]);
    }

    /// `done` is how many entries of a long command earlier steps have dealt with.
    fn add(&mut self, command: &'a Write, done: usize) {
        self.ends_jobs |= matches!(command, Write::Ack(_) | Write::AckMany(_) | Write::Fail(_) | Write::Job(..));
        match command {
            Write::Push(push) => {
                self.records.extend(push.operation_key.as_deref().map(keys::operation));
                self.add_pushed(&push.jobs);
            }
            Write::Pull(pull) => {
                let interest = self.queue(&pull.queue);
                (interest.pulled, interest.group_limits) = (interest.pulled + pull.count.unwrap_or(1), pull.group);
            }
            Write::Ack(ack) => self.claim(&ack.job),
            Write::AckMany(acks) => acks[done..].iter().take(STEP_ENTRIES).for_each(|ack| self.claim(&ack.job)),
            Write::Fail(failure) => self.claim(&failure.job),
            Write::Renew(_, all) => all[done..].iter().take(STEP_ENTRIES).for_each(|renewal| self.claim(&renewal.job)),
            Write::WaitJob(id, _) => self.ids.push(id),
            Write::Job(job, action) => {
                self.claim(job);
                match action {
                    JobAction::UpdateParent(parent) => self.ids.push(parent),
                    JobAction::ChangePriority(priority, _) => self.reprioritized.push((&job.id, *priority)),
                    _ => {}
                }
                // Some of these go by the id, whatever the token.
                self.ids.extend(job.token.as_ref().map(|_| job.id.as_str()));
            }
            Write::Queue(queue, action) => match action {
                QueueAction::RemoveDeduplicationKey(key) => self.queue(queue).unique_keys.push(key.into()),
                QueueAction::RemoveDeadLetter(id) | QueueAction::RetryOne(_, id) => {
                    self.queue(queue);
                    self.ids.push(id);
                }
                QueueAction::Obliterate => self.queue(queue).obliterated = true,
                QueueAction::SetStallConfig(_) | QueueAction::SetDlqConfig(_) => self.queue(queue).tended = true,
                _ => _ = self.queue(queue),
            },
            Write::Sweep(sweep) => _ = self.queue(&sweep.queue),
            Write::Group(group, _) => self.queue(&group.queue).groups.push(&group.id),
            Write::Service(action) => self.add_service(action),
        }
    }

    fn add_service(&mut self, action: &'a ServiceAction) {
        match action {
            ServiceAction::PutSchedule(new) => {
                self.records.push(keys::schedule(&new.name));
                if new.immediately {
                    let interest = self.queue(&new.job.queue);
                    interest.add_job(new.job.priority, new.job.settings.as_deref());
                    interest.unique_keys.push(overlap_key(&new.name).into());
                }
            }
            ServiceAction::DeleteSchedule(name) => self.records.push(keys::schedule(name)),
            ServiceAction::RegisterWorker(worker) => worker.id.iter().for_each(|id| self.add_worker(id)),
            ServiceAction::WorkerHeartbeat(report) => self.records.push(keys::worker(&report.id)),
            ServiceAction::UnregisterWorker(id) => self.add_worker(id),
            ServiceAction::AddWebhook(_) | ServiceAction::RemoveWebhook(_) | ServiceAction::SetWebhookEnabled(..) => {}
        }
    }
}

impl Tx<'_> {
    /// Loads what every batch reads.
    pub(crate) fn prefetch_basics(&mut self) -> Done {
        let records = vec![keys::webhooks(), keys::webhook_backlog()];
        self.db.fetch(Wanted { records, record_scans: vec![(keys::timers(), 1)], ..Wanted::default() })
    }

    pub(crate) fn prefetch<'c>(&mut self, calls: impl Iterator<Item = &'c Call>) -> Done {
        let (mut named, mut deserted) = (Named::default(), Vec::new());
        for call in calls {
            match &call.work {
                Work::Command(command) => named.add(command, 0),
                Work::Rest(command, part) => named.add(command, part.done),
                Work::Extension(Extension::Step(command), _) => {
                    named.claim(&command.job);
                    named.steps.push(command);
                }
                Work::Disconnected => {
                    let Some(session) = self.local.sessions.get(&call.session) else { continue };
                    session.workers.iter().for_each(|id| named.add_worker(id));
                    deserted.extend(&session.queues);
                }
                _ => {}
            }
        }
        if !deserted.is_empty() {
            let job_scans = deserted.iter().map(|&id| (lists::phase(id, Phase::Active), STEP_JOBS)).collect();
            self.db.expect(Wanted { job_scans, ..Wanted::default() });
            self.db.fetch(Wanted { queues: deserted, ..Wanted::default() })?;
        }
        self.prefetch_named(named)
    }

    pub(super) fn prefetch_named(&mut self, named: Named<'_>) -> Done {
        let Named { mut queues, mut ids, claimed, reprioritized, mut records, steps, ends_jobs } = named;
        for (name, interest) in &mut queues {
            let key = keys::queue_name(name);
            if self.db.lacks_record(&key) {
                records.push(key);
            } else if let Some(id) = self.find_queue(name)? {
                records.extend(interest.take_records(id));
            }
        }
        let mut wanted = Wanted { jobs: claimed.iter().map(|&(key, _)| key).collect(), records, ..Wanted::default() };
        ids.iter().for_each(|id| self.want_id(&mut wanted, id));
        self.db.fetch(wanted)?;
        let is_stale = |&&(key, id): &&(JobKey, &str)| self.db.known_job(key).is_none_or(|job| !job.id.is(key, id));
        ids.extend(claimed.iter().filter(is_stale).map(|&(_, id)| id));
        let mut jobs = self.prefetch_ids(&ids)?;
        jobs.extend(claimed.iter().map(|&(key, _)| key));

        let (mut wanted, mut pulls, mut tended) = (Wanted::default(), BTreeMap::new(), Vec::new());
        let mut doomed = Vec::new();
        for (name, mut interest) in queues {
            let Interest { pulled, group_limits, tended: is_tended, obliterated, .. } = interest;
            let Some(id) = self.find_queue(name)? else { continue };
            wanted.queues.push(id);
            wanted.records.extend(interest.take_records(id));
            pulls.extend((pulled > 0).then_some((id, (pulled, group_limits))));
            tended.extend(is_tended.then_some(id));
            doomed.extend(obliterated.then_some(id));
        }
        for (id, priority) in reprioritized {
            let Some(key) = self.key_of(id)? else { continue };
            wanted.records.extend(self.db.known_job(key).map(|job| keys::priority(job.queue, priority)));
        }
        for command in steps {
            self.want_steps(&mut wanted, command)?;
        }
        self.want_moves(&mut wanted, jobs.iter().copied());
        self.db.fetch(wanted)?;

        // A job that ends may be one too many of those that its queue keeps, and makes room for a pull.
        let (mut leaving, mut surplus) = (BTreeMap::<_, Vec<_>>::new(), Wanted::default());
        for job in jobs.iter().filter_map(|&key| self.db.known_job(key)).filter(|_| ends_jobs) {
            leaving.entry(job.queue).or_default().push(job.key());
        }
        for (&id, jobs) in &leaving {
            let queue = self.db.queue(id)?;
            let limits =
                [(Phase::Completed, self.local.config.completed_max_count), (Phase::Failed, queue.dlq.max_entries)];
            for (phase, most) in limits {
                if most.is_some_and(|most| queue.counts.of(phase) + jobs.len() as u64 > most) {
                    surplus.job_scans.push((lists::phase(id, phase), jobs.len() + 2));
                    tended.push(id);
                }
            }
        }
        self.db.fetch(surplus)?;
        self.expect_tending(&tended, &doomed);
        self.prefetch_pulls(pulls, &leaving)
    }

    fn want_steps(&mut self, wanted: &mut Wanted, command: &StepCommand) -> Done {
        let key = match command.job.token.as_deref().and_then(Token::parse) {
            Some(token) => Some(token.job),
            None => self.key_of(&command.job.id)?,
        };
        let job = key.and_then(|key| self.db.known_job(key));
        let Some((key, journal)) = key.zip(job.and_then(|job| job.steps.as_ref())) else { return Ok(()) };
        wanted.records.push(keys::step(key, matches!(command.action, StepAction::Signal(_)), &command.name));
        if let StepAction::Begin(_, plan) = &command.action {
            wanted.records.extend(journal.just_failed.iter().map(|name| keys::step(key, false, name)));
            if let StepPlan::Wait(signal, _) = plan {
                wanted.records.push(keys::step(key, true, signal));
            }
        }
        Ok(())
    }

    fn generated_key(&self, id: &str) -> Option<JobKey> {
        Id::parse(id).map(|(key, _)| key).filter(|&key| key <= self.db.meta.last_job)
    }

    fn want_id(&self, wanted: &mut Wanted, id: &str) {
        match self.generated_key(id) {
            Some(key) => wanted.jobs.push(key),
            None => wanted.records.push(keys::custom_id(id)),
        }
    }

    fn key_of(&mut self, id: &str) -> Done<Option<JobKey>> {
        match self.generated_key(id) {
            Some(key) => Ok(Some(key)),
            None => self.db.record(&keys::custom_id(id)),
        }
    }

    /// Loads the jobs with these ids, and returns the keys that they may have.
    fn prefetch_ids(&mut self, ids: &[&str]) -> Done<Vec<JobKey>> {
        let (mut wanted, mut keys, mut custom) = (Wanted::default(), Vec::new(), Vec::new());
        for id in ids {
            let key = self.generated_key(id);
            keys.extend(key);
            // An id that looks generated is looked up as a custom one too, unless its job is there.
            let job = key.and_then(|key| self.db.known_job(key));
            if job.is_none_or(|job| job.phase == Phase::Removed || !job.id.is(job.key(), id)) {
                custom.push(keys::custom_id(id));
            }
        }
        wanted.records.extend(custom.iter().filter(|key| self.db.lacks_record(key)).cloned());
        self.db.fetch(wanted)?;
        for id in &custom {
            keys.extend(self.db.record::<JobKey>(id)?);
        }
        self.db.fetch(Wanted { jobs: keys.clone(), ..Wanted::default() })?;
        Ok(keys)
    }

    /// `leaving` has, by queue, the jobs that the batch may end.
    fn prefetch_pulls(
        &mut self,
        pulls: BTreeMap<QueueId, (usize, GroupLimits)>,
        leaving: &BTreeMap<QueueId, Vec<JobKey>>,
    ) -> Done {
        let (mut heads, mut later, mut grouped, mut budget) = (Vec::new(), Wanted::default(), Vec::new(), PULLED_JOBS);
        let mut first = Wanted::default();
        for (id, (count, limits)) in pulls {
            let (queue, count) = (self.db.queue(id)?, count.min(budget));
            let leaving = leaving.get(&id).map_or(&[][..], Vec::as_slice);
            let rate_room = queue.rate_at(self.now).map_or(u64::MAX, |limit| limit.window.room(limit.rate, self.now));
            let slots = if queue.paused { 0 } else { queue.free_slots().saturating_add(leaving.len() as u64) };
            let room = queue.counts.of(Phase::Ready).min(slots).min(rate_room).min(count as u64) as usize;
            budget -= room;
            // The commands before a pull may give it more.
            later.job_scans.push((lists::phase(id, Phase::Ready), count));
            later.record_scans.push((queue.groups_line(limits), count));
            heads.push((lists::phase(id, Phase::Ready), room));
            if room > 0 && queue.counts.grouped > 0 {
                first.record_scans.push((queue.groups_line(limits), super::group::first_page(room)));
                grouped.push((id, room, limits, leaving));
            }
        }
        let pages = first.record_scans.clone();
        first.job_scans.clone_from(&heads);
        let next_heads: Vec<_> = heads.iter().map(|(span, room)| (span.clone(), 2 * room)).collect();
        self.db.fetch(first)?;

        let (mut groups, mut names) = (Wanted::default(), Vec::new());
        for ((line, limit), &(id, ..)) in pages.into_iter().zip(&grouped) {
            let page: Vec<_> = self.db.records::<String>(line, limit)?.into_iter().map(|(_, name)| name).collect();
            groups.records.extend(page.iter().map(|name| keys::group(id, name)));
            names.push(page);
        }
        self.db.fetch(groups)?;
        for ((id, room, limits, leaving), names) in grouped.into_iter().zip(names) {
            let ungrouped = self.db.scan_jobs(lists::phase(id, Phase::Ready), room)?.len();
            let freed = leaving.iter().filter(|_| limits.concurrency.is_some());
            let freed = freed.filter_map(|&key| self.db.known_job(key)?.group().map(str::to_owned)).collect();
            heads.extend(self.heads_of_groups(id, &names, freed, limits, room - ungrouped)?);
        }
        self.db.fetch(Wanted { job_scans: heads.clone(), ..Wanted::default() })?;

        let (mut wanted, mut bytes) = (Wanted::default(), 0);
        for (span, limit) in heads {
            for head in self.db.scan_jobs(span, limit)? {
                let Some(job) = self.db.known_job(head.key) else { continue };
                bytes += shown_bytes(job);
                if bytes <= REPLY_BYTES {
                    wanted.add_shown(job);
                    wanted.records.extend([Kind::Priority, Kind::Dedup].iter().filter_map(|kind| kind.key_for(job)));
                }
            }
        }
        // Bodies cost a round trip anyway. It also brings what the next pull, and the end of these jobs, will need.
        if !wanted.bodies.is_empty() {
            wanted.job_scans = next_heads;
        }
        self.db.fetch(wanted)?;
        self.db.expect(later);
        Ok(())
    }

    /// Loads what moving or removing these jobs will touch. Their own rows must have been read.
    pub(super) fn prefetch_moves(&mut self, jobs: impl IntoIterator<Item = JobKey>) -> Done {
        let mut wanted = Wanted::default();
        self.want_moves(&mut wanted, jobs);
        self.db.fetch(wanted)
    }

    fn want_moves(&self, wanted: &mut Wanted, jobs: impl IntoIterator<Item = JobKey>) {
        for job in jobs.into_iter().filter_map(|key| self.db.known_job(key)) {
            if wanted.queues.last() != Some(&job.queue) {
                wanted.queues.push(job.queue);
            }
            let kinds = [Kind::Dedup, Kind::Group, Kind::History].into_iter();
            let kinds = kinds.chain((job.phase != Phase::Active).then_some(Kind::CustomId));
            wanted.records.extend(kinds.filter_map(|kind| kind.key_for(job)));
            wanted.jobs.extend(job.extra().waiters.first().map(|waiter| waiter.job));
        }
    }

    /// Loads the next job of a walk along a flow, in which each job names the next. Jobs that were pushed together have
    /// neighbouring keys, so a walk that keeps finding jobs `missing` loads ever more of those.
    pub(super) fn prefetch_along(&mut self, key: JobKey, missing: &mut usize) -> Done {
        if !self.db.lacks_job(key) {
            return Ok(());
        }
        let reach = NEIGHBOURS.get(*missing).copied().unwrap_or(0);
        *missing += 1;
        self.db.fetch(Wanted { jobs: ((key - reach).max(1)..=key + reach).collect(), ..Wanted::default() })
    }
}
