use semel_wire::msgpack::{ArrayWriter, MapWriter, Raw};
use semel_wire::options::{Target, check_name};
use serde::Serialize;

use crate::connection::{self, Request};
use crate::{Error, JobOptions, Payload, Queue};

const OPERATION_KEYS: &str = "operation-keys";

/// A job to add, with options.
#[derive(Debug, Clone)]
#[must_use]
pub struct NewJob<T> {
    pub(crate) name: String,
    pub(crate) data: T,
    pub(crate) options: JobOptions,
    pub(crate) operation_key: Option<String>,
}

impl<T> NewJob<T> {
    /// A job with the default options. The name tells a handler what kind of job it is; `data` reaches it as given.
    pub fn new(name: impl Into<String>, data: T) -> Self {
        Self { name: name.into(), data, options: JobOptions::new(), operation_key: None }
    }

    /// The job's options.
    pub fn options(self, options: JobOptions) -> Self {
        Self { options, ..self }
    }

    /// A key of 1 to 256 characters under which the broker remembers this addition for 24 hours.
    ///
    /// Adding the job again, alone or in any bulk, gives the first id and creates nothing, even if the job is gone by
    /// then. A broker without operation keys, such as bunqueue, gives [`Error::Unsupported`].
    pub fn operation_key(self, key: impl Into<String>) -> Self {
        Self { operation_key: Some(key.into()), ..self }
    }
}

impl<T: Serialize> NewJob<T> {
    fn write(&self, target: Target, fields: &mut MapWriter<'_>) -> Result<(), Error> {
        check_name("name", &self.name)?;
        self.operation_key.iter().try_for_each(|key| check_name("operation key", key))?;
        fields.put("name", &self.name).put("data", Payload::new(&self.data)?);
        fields.put_some("opKey", self.operation_key.as_ref());
        Ok(self.options.write(target, fields)?)
    }

    /// Finds the faults that adding this job would find locally, so that one job need not spoil a bulk.
    pub fn check(&self) -> Result<(), Error> {
        self.write(Target::Bulk, &mut MapWriter::new(&mut Vec::new()))
    }
}

/// The broker's answer for one job that was [submitted](Queue::submit).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Submitted {
    /// The id of the new job, or of the one that was there.
    pub id: String,
    /// Whether nothing was added, because the job's id, deduplication key or operation key was taken.
    ///
    /// bunqueue does not say, so with it this is always false.
    pub duplicate: bool,
}

/// Puts an operation key on a whole request.
pub(crate) fn keyed(request: Request, key: &str) -> Result<Request, Error> {
    check_name("operation key", key)?;
    Ok(request.put("opKey", key).needs(OPERATION_KEYS))
}

impl<T: Serialize> Queue<T> {
    /// Adds a job with the default options, and gives its id.
    pub async fn add(&self, name: &str, data: &T) -> Result<String, Error> {
        let request = self.push(&NewJob::new(name, data))?;
        self.connection.call(request).await?.field("id")
    }

    /// Adds a job, and gives its id. If the broker finds it to be a duplicate, that is the id of the job it has.
    ///
    /// [`submit`](Self::submit) also says which of the two it was.
    pub async fn add_job(&self, job: NewJob<T>) -> Result<String, Error> {
        Ok(self.submit(job).await?.id)
    }

    /// Like [`add_job`](Self::add_job), and says whether the job was there already, so that nothing was added.
    pub async fn submit(&self, job: NewJob<T>) -> Result<Submitted, Error> {
        let request = self.push(&job)?;
        let reply = self.connection.call(request).await?;
        let duplicate = ["duplicate", "replayed"].into_iter().any(|flag| reply.get(flag).is_some());
        Ok(Submitted { id: reply.field("id")?, duplicate })
    }

    /// Adds jobs in one command, and gives their ids in the same order. One invalid job refuses them all.
    ///
    /// A semel broker takes up to 10,000, and together they must fit in 64 MiB. About a thousand at a time is quickest.
    pub async fn add_bulk(&self, jobs: impl IntoIterator<Item = NewJob<T>>) -> Result<Vec<String>, Error> {
        Ok(self.submit_bulk(jobs).await?.into_iter().map(|job| job.id).collect())
    }

    /// Like [`add_bulk`](Self::add_bulk), and says of each job whether it was there already.
    pub async fn submit_bulk(&self, jobs: impl IntoIterator<Item = NewJob<T>>) -> Result<Vec<Submitted>, Error> {
        let (request, count) = self.push_bulk(jobs)?;
        if count == 0 {
            return Ok(Vec::new());
        }
        let reply = self.connection.call(request).await?;
        let ids: Vec<String> = reply.field("ids")?;
        if ids.len() != count {
            return Err(reply.malformed(format_args!("{count} jobs were sent, and {} ids came back", ids.len())));
        }
        let mut jobs: Vec<_> = ids.into_iter().map(|id| Submitted { id, duplicate: false }).collect();
        for place in reply.field::<Option<Vec<usize>>>("duplicates")?.unwrap_or_default() {
            jobs.get_mut(place).ok_or_else(|| reply.malformed("a duplicate that was not sent"))?.duplicate = true;
        }
        Ok(jobs)
    }

    fn push(&self, job: &NewJob<impl Serialize>) -> Result<Request, Error> {
        let fields = connection::map(|fields| job.write(Target::Push, fields))?;
        let request = self.request("PUSH").put_all(fields.value());
        Ok(if job.operation_key.is_some() { request.needs(OPERATION_KEYS) } else { request })
    }

    fn push_bulk(&self, jobs: impl IntoIterator<Item = NewJob<T>>) -> Result<(Request, usize), Error> {
        let (mut out, mut count, mut any_key) = (Vec::new(), 0, false);
        let mut list = ArrayWriter::new(&mut out);
        for job in jobs {
            job.write(Target::Bulk, &mut list.map()).map_err(|error| in_bulk(error, count))?;
            any_key |= job.operation_key.is_some();
            count += 1;
        }
        drop(list);
        let request = self.request("PUSHB").put("jobs", Raw(&out));
        Ok((if any_key { request.needs(OPERATION_KEYS) } else { request }, count))
    }
}

fn in_bulk(error: Error, index: usize) -> Error {
    match error {
        Error::Option(mut error) => {
            error.option = format!("jobs[{index}]: {}", error.option);
            error.into()
        }
        error => Error::Payload(serde::ser::Error::custom(format_args!("jobs[{index}]: {error}"))),
    }
}
