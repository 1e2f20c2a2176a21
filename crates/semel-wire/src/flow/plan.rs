//! The planner: a flow in, the jobs of one `PUSHF` out.

use std::collections::HashSet;

use super::{Flow, FlowError, FlowJob, JobFault, MAX_DEPTH, MAX_JOBS};
use crate::msgpack::{Encode, MapWriter, Raw, Value};
use crate::options::{Target, check_name, check_queue};
use crate::payload::Payload;

/// The data keys in which clients repeat a job's links.
const MARKERS: [&str; 5] = ["__parentId", "__parentQueue", "__childrenIds", "__flowParentId", "__flowParentIds"];

/// A checked flow with every id and link decided. Each job comes after all that it waits for.
#[derive(Debug, Clone)]
pub struct Plan {
    jobs: Vec<PlannedJob>,
}

/// A job of a [`Plan`]. It encodes as an entry of `PUSHF`.
#[derive(Debug, Clone)]
pub struct PlannedJob {
    id: String,
    queue: String,
    input: Vec<u8>,
}

impl PlannedJob {
    /// The id from its options, or else a generated one.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its queue.
    pub fn queue(&self) -> &str {
        &self.queue
    }
}

impl Encode for PlannedJob {
    fn encode(&self, out: &mut Vec<u8>) {
        MapWriter::new(out).put("id", &self.id).put("queue", &self.queue).put("input", Raw(&self.input));
    }
}

impl Plan {
    /// Plans `flow`. A job without an id gets 128 bits from the operating system, as 32 lowercase hex digits.
    pub fn new(flow: &Flow) -> Result<Self, FlowError> {
        Planner::run(flow, &mut |_| {
            let mut bits = [0; 16];
            getrandom::fill(&mut bits).map_err(|error| FlowError::NoRandomness(error.to_string()))?;
            Ok(bits)
        })
    }

    /// Plans `flow` repeatably: a job without an id gets the bits that `id_bits` gives for its number in the flow.
    pub fn with_ids(flow: &Flow, mut id_bits: impl FnMut(usize) -> [u8; 16]) -> Result<Self, FlowError> {
        Planner::run(flow, &mut |number| Ok(id_bits(number)))
    }

    /// The jobs, in the order in which they are sent.
    pub fn jobs(&self) -> &[PlannedJob] {
        &self.jobs
    }
}

/// Job data as its producer gave it, or `None` if it carries no flow marker.
pub fn without_markers(data: Value<'_>) -> Option<Payload> {
    let entries = data.as_map()?.named();
    entries.clone().find(|(key, _)| MARKERS.contains(key))?;
    let mut out = Vec::new();
    let mut kept = MapWriter::new(&mut out);
    for (key, value) in entries.filter(|(key, _)| !MARKERS.contains(key)) {
        kept.put(key, value);
    }
    drop(kept);
    Some(Value::trusted(&out).into())
}

#[derive(Clone, Copy)]
struct Parent<'a> {
    id: &'a str,
    queue: &'a str,
}

#[derive(Default)]
struct Links<'a> {
    parent: Option<Parent<'a>>,
    children: &'a [String],
    /// The step before this one in a chain.
    previous: Option<&'a str>,
    /// Whether the children are those of a fan-in, which the TypeScript client looks for under a second key.
    fan_in: bool,
}

type IdBits<'a> = &'a mut dyn FnMut(usize) -> Result<[u8; 16], FlowError>;

struct Planner<'a> {
    id_bits: IdBits<'a>,
    taken: HashSet<String>,
    jobs: Vec<PlannedJob>,
}

impl Planner<'_> {
    fn run(flow: &Flow, id_bits: IdBits<'_>) -> Result<Plan, FlowError> {
        let mut planner = Planner { id_bits, taken: HashSet::new(), jobs: Vec::new() };
        match flow {
            Flow::Trees(roots) => roots.iter().try_for_each(|root| planner.tree(root, None, 1).map(drop))?,
            Flow::Chain(steps) => planner.chain(steps)?,
            Flow::FanIn { parallel, last } => planner.fan_in(parallel, last)?,
        }
        Ok(Plan { jobs: planner.jobs })
    }

    fn tree(&mut self, job: &FlowJob, parent: Option<Parent<'_>>, level: usize) -> Result<String, FlowError> {
        if level > MAX_DEPTH {
            return Err(FlowError::TooDeep);
        }
        let id = self.allocate(job)?;
        let this = Some(Parent { id: &id, queue: &job.queue });
        let children = job.children.iter().map(|child| self.tree(child, this, level + 1));
        let children = children.collect::<Result<Vec<_>, _>>()?;
        self.emit(job, &id, &Links { parent, children: &children, ..Links::default() })?;
        Ok(id)
    }

    fn chain(&mut self, steps: &[FlowJob]) -> Result<(), FlowError> {
        let mut previous = None;
        for step in steps {
            previous = Some(self.step(step, &Links { previous: previous.as_deref(), ..Links::default() })?);
        }
        Ok(())
    }

    fn fan_in(&mut self, parallel: &[FlowJob], last: &FlowJob) -> Result<(), FlowError> {
        let id = self.allocate(childless(last)?)?;
        let links = Links { parent: Some(Parent { id: &id, queue: &last.queue }), ..Links::default() };
        let children = parallel.iter().map(|job| self.step(job, &links)).collect::<Result<Vec<_>, _>>()?;
        self.emit(last, &id, &Links { children: &children, fan_in: true, ..Links::default() })
    }

    fn step(&mut self, job: &FlowJob, links: &Links<'_>) -> Result<String, FlowError> {
        let id = self.allocate(childless(job)?)?;
        self.emit(job, &id, links)?;
        Ok(id)
    }

    fn allocate(&mut self, job: &FlowJob) -> Result<String, FlowError> {
        if self.taken.len() == MAX_JOBS {
            return Err(FlowError::TooManyJobs);
        }
        let id = match &job.options.job_id {
            Some(id) => id.clone(),
            None => format!("{:032x}", u128::from_be_bytes((self.id_bits)(self.taken.len())?)),
        };
        if self.taken.insert(id.clone()) { Ok(id) } else { Err(FlowError::DuplicateId(id)) }
    }

    fn emit(&mut self, job: &FlowJob, id: &str, links: &Links<'_>) -> Result<(), FlowError> {
        let mut input = Vec::new();
        write_input(job, links, &mut MapWriter::new(&mut input)).map_err(|fault| blame(job, fault))?;
        self.jobs.push(PlannedJob { id: id.to_owned(), queue: job.queue.clone(), input });
        Ok(())
    }
}

fn blame(job: &FlowJob, fault: JobFault) -> FlowError {
    FlowError::Job { name: job.name.clone(), fault }
}

fn childless(job: &FlowJob) -> Result<&FlowJob, FlowError> {
    if job.children.is_empty() { Ok(job) } else { Err(blame(job, JobFault::UnexpectedChildren)) }
}

fn write_input(job: &FlowJob, links: &Links<'_>, input: &mut MapWriter<'_>) -> Result<(), JobFault> {
    check_name("name", &job.name)?;
    check_queue(&job.queue)?;
    job.options.write(Target::Flow, input)?;
    if let (None, Some(policy)) = (links.parent, job.options.policies().next()) {
        return Err(JobFault::PolicyWithoutParent(policy));
    }

    let children = Some(links.children).filter(|children| !children.is_empty());
    input
        .put("name", &job.name)
        .put_some("parentId", links.parent.map(|parent| parent.id))
        .put_some("childrenIds", children)
        .put_some("dependsOn", children)
        .put_some("dependsOn", links.previous.map(|id| [id]));

    let given = job.data.as_ref().map_err(Clone::clone)?;
    let mut data = input.map("data");
    for (key, value) in given.value().as_map().ok_or(JobFault::DataNotMap)?.named() {
        if key == "name" || key.starts_with("__") {
            return Err(JobFault::ReservedKey(key.to_owned()));
        }
        data.put(key, value);
    }
    data.put_some("__parentId", links.parent.map(|parent| parent.id))
        .put_some("__parentQueue", links.parent.map(|parent| parent.queue))
        .put_some("__childrenIds", children)
        .put_some("__flowParentId", links.previous)
        .put_some("__flowParentIds", children.filter(|_| links.fan_in));
    Ok(())
}
