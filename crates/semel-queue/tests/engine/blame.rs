//! An account of whose fault each lost lease was, kept apart from the engine's, from what was committed.

use std::collections::BTreeMap;

use semel_wire::event::{Event, EventKind};
use serde_json::Value;

use crate::world::{leases, text};

/// How many outages one job is forgiven.
const FORGIVEN: u32 = 3;

/// A job's latest lease.
struct Run {
    token: Value,
    owner: Value,
    broker: usize,
    /// An outage came, and its worker has not been heard from since.
    cut_off: bool,
    /// Its worker has unregistered.
    left: bool,
    timed_out: bool,
}

#[derive(Default)]
pub(crate) struct Blame {
    runs: BTreeMap<String, Run>,
    outages_met: BTreeMap<String, u32>,
    /// How many leases an outage or a clean exit ended, as seen when their jobs were leased again.
    pub spared: [u64; 2],
}

impl Blame {
    /// An outage of one broker, or of all.
    pub(crate) fn outage(&mut self, broker: Option<usize>) {
        for (id, run) in self.runs.iter_mut().filter(|(_, run)| broker.is_none_or(|broker| broker == run.broker)) {
            *self.outages_met.entry(id.clone()).or_default() += u32::from(!std::mem::replace(&mut run.cut_off, true));
        }
    }

    /// Checks a committed batch: its events, and each request with its reply.
    pub(crate) fn check(&mut self, broker: usize, events: &[Event], exchanges: &[(&str, &Value, Value)]) {
        for (_, fields, _) in exchanges.iter().filter(|(cmd, _, reply)| *cmd == "JobHeartbeat" && reply["ok"] == true) {
            self.runs.entry(text(&fields["id"])).and_modify(|run| run.cut_off = false);
        }
        for event in events {
            let timed_out = event.error.as_deref() == Some("Job timeout exceeded");
            if let Some(run) =
                self.runs.get_mut(&event.job_id).filter(|_| timed_out || event.kind == EventKind::Stalled)
            {
                let forgiven = run.cut_off && self.outages_met[&event.job_id] <= FORGIVEN;
                assert!(!forgiven, "{} was charged for an outage", event.job_id);
                assert!(!run.left, "{} was charged for a clean exit", event.job_id);
                run.timed_out = timed_out;
            }
        }
        for (cmd, fields, reply) in exchanges {
            match *cmd {
                "PULLB" => leases(reply).iter().for_each(|lease| self.lease(lease, &fields["owner"], broker)),
                "ACK" | "ACKB" => {
                    let run = &self.runs[&text(&fields["id"])];
                    let counted = reply["ok"] == true && reply.get("data").is_none();
                    assert_eq!(counted, run.token == fields["token"] && !run.timed_out, "{fields} got {reply}");
                }
                "UnregisterWorker" if reply["ok"] == true => {
                    self.runs.values_mut().for_each(|run| run.left |= run.owner == fields["workerId"]);
                }
                _ => {}
            }
        }
    }

    fn lease(&mut self, lease: &Value, owner: &Value, broker: usize) {
        let (token, owner) = (lease["token"].clone(), owner.clone());
        let run = Run { token, owner, broker, cut_off: false, left: false, timed_out: false };
        if let Some(earlier) = self.runs.insert(text(&lease["id"]), run) {
            self.spared[0] += u64::from(earlier.cut_off);
            self.spared[1] += u64::from(earlier.left);
        }
    }
}
