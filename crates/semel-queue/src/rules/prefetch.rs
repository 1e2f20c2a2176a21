//! Loading in sets what rules will ask for one by one. Nothing here changes an outcome.

use std::collections::BTreeMap;

use semel_wire::command::{JobRef, NewJob, Write};

use super::show::{REPLY_BYTES, shown_bytes};
use super::{Done, Tx};
use crate::model::id::{Id, Token};
use crate::model::job::Phase;
use crate::model::queue::QueueId;
use crate::model::{keys, lists};
use crate::overlay::Wanted;
use crate::store::JobKey;

/// What a batch's commands name.
#[derive(Default)]
struct Named<'a> {
    /// With how many jobs are pulled from each.
    queues: BTreeMap<&'a str, usize>,
    ids: Vec<&'a str>,
    claimed: Vec<JobKey>,
    /// Those with options, which may lead to more records.
    new_jobs: Vec<&'a NewJob>,
    operations: Vec<&'a str>,
}

impl<'a> Named<'a> {
    fn claim(&mut self, claim: &'a JobRef) {
        match claim.token.as_deref().and_then(Token::parse) {
            Some(token) => self.claimed.push(token.job),
            None => self.ids.push(&claim.id),
        }
    }

    fn add(&mut self, command: &'a Write) {
        match command {
            Write::Push(push) => {
                self.operations.extend(push.operation_key.as_deref());
                for jobs in push.jobs.chunk_by(|job, next| job.queue == next.queue) {
                    self.queues.entry(&jobs[0].queue).or_default();
                }
                for job in &push.jobs {
                    self.ids.extend(job.custom_id.as_deref());
                    self.operations.extend(job.operation_key.as_deref());
                    self.new_jobs.extend((job.settings.is_some() || job.priority != 0).then_some(job));
                }
            }
            Write::Pull(pull) => *self.queues.entry(&pull.queue).or_default() += pull.count.unwrap_or(1),
            Write::Ack(ack) => self.claim(&ack.job),
            Write::AckMany(acks) => acks.iter().for_each(|ack| self.claim(&ack.job)),
            Write::Fail(failure) => self.claim(&failure.job),
            Write::Renew(_, renewals) => renewals.iter().for_each(|renewal| self.claim(&renewal.job)),
            Write::WaitJob(id, _) => self.ids.push(id),
            Write::Job(job, _) => self.claim(job),
            Write::Queue(..) | Write::Sweep(_) | Write::Group(..) | Write::Service(_) => {}
        }
    }
}

impl Tx<'_> {
    pub(crate) fn prefetch(&mut self, commands: &[&Write]) -> Done {
        let mut named = Named::default();
        commands.iter().for_each(|command| named.add(command));

        let mut wanted = Wanted { jobs: named.claimed.clone(), records: vec![keys::webhooks()], ..Wanted::default() };
        wanted.records.extend(named.queues.keys().map(|name| keys::queue_name(name)));
        wanted.records.extend(named.operations.iter().map(|name| keys::operation(name)));
        named.claimed.extend(self.prefetch_ids(&named.ids, wanted)?);

        let (mut wanted, mut queues) = (Wanted::default(), BTreeMap::new());
        for &name in named.queues.keys() {
            queues.extend(self.find_queue(name)?.map(|id| (name, id)));
        }
        wanted.queues.extend(queues.values());
        for new in named.new_jobs {
            let Some(&queue) = queues.get(&*new.queue) else { continue };
            wanted.records.extend((new.priority != 0).then(|| keys::priority(queue, new.priority)));
            let Some(settings) = &new.settings else { continue };
            wanted.records.extend(settings.unique_key.as_ref().map(|key| keys::dedup(queue, key)));
            wanted.records.extend(settings.group.as_ref().map(|group| keys::group(queue, group)));
        }
        self.want_moves(&mut wanted, named.claimed);
        self.db.fetch(wanted)?;

        self.prefetch_pulls(queues.into_iter().map(|(name, id)| (id, named.queues[name])))
    }

    /// Loads the jobs with these ids along with `wanted`, and returns the keys that they may have.
    pub(super) fn prefetch_ids(&mut self, ids: &[&str], mut wanted: Wanted) -> Done<Vec<JobKey>> {
        let (mut keys, mut custom) = (Vec::new(), Vec::new());
        for id in ids {
            match Id::parse(id).map(|(key, _)| key).filter(|&key| key <= self.db.meta.last_job) {
                Some(key) => keys.push(key),
                None => custom.push(keys::custom_id(id)),
            }
        }
        wanted.jobs.extend(&keys);
        wanted.records.extend(custom.iter().cloned());
        self.db.fetch(wanted)?;
        for id in &custom {
            keys.extend(self.db.record::<JobKey>(id)?);
        }
        self.db.fetch(Wanted { jobs: keys.clone(), ..Wanted::default() })?;
        Ok(keys)
    }

    fn prefetch_pulls(&mut self, pulls: impl Iterator<Item = (QueueId, usize)>) -> Done {
        let (mut wanted, mut bytes) = (Wanted::default(), 0);
        for (id, count) in pulls {
            let queue = self.db.queue(id)?;
            let rate_room = queue.rate_at(self.now).map_or(u64::MAX, |limit| limit.window.room(limit.rate, self.now));
            let room =
                if queue.paused { 0 } else { queue.counts.of(Phase::Ready).min(queue.free_slots()).min(rate_room) };
            let heads = self.db.scan_jobs(lists::phase(id, Phase::Ready), room.min(count as u64) as usize)?;
            for job in heads.iter().filter_map(|head| self.db.known_job(head.key)) {
                bytes += shown_bytes(job);
                if bytes > REPLY_BYTES {
                    return self.db.fetch(wanted);
                }
                wanted.add_shown(job);
                wanted.records.extend((job.priority != 0).then(|| keys::priority(id, job.priority)));
            }
        }
        self.db.fetch(wanted)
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
            let (settings, extra, records) = (job.settings(), job.extra(), &mut wanted.records);
            if let (Id::Custom(id), false) = (&job.id, job.phase == Phase::Active) {
                records.push(keys::custom_id(id));
            }
            records.extend(settings.unique_key.as_ref().map(|key| keys::dedup(job.queue, key)));
            records.extend(settings.group.as_ref().map(|group| keys::group(job.queue, group)));
            records.extend((extra.history_bytes > 0).then(|| keys::history(job.key())));
            wanted.jobs.extend(extra.waiters.first().map(|waiter| waiter.job));
        }
    }
}
