//! Commands with an entry for each of many jobs. They go a step at a time, so that others are served in between.

use std::sync::Arc;

use semel_wire::command::Write;

use super::{LONG_STEP_WORK, Ruled, STEP_ENTRIES, Tx};
use crate::call::Work;
use crate::{Answer, Call};

/// How far such a command has come.
#[derive(Debug, Clone, Default)]
pub(crate) struct Part {
    pub done: usize,
    /// The places of the entries that had no effect.
    pub ignored: Vec<usize>,
}

impl Tx<'_> {
    /// Takes the next step of an `ACKB` or a batch of renewals.
    pub(crate) fn step_through(&mut self, call: &Call, command: &Write, mut part: Part) -> Ruled<Answer> {
        let (stop_at, last) = (self.db.writes + LONG_STEP_WORK, part.done + STEP_ENTRIES);
        while part.done < last && self.db.writes < stop_at {
            let applied = match command {
                Write::AckMany(acks) if part.done < acks.len() => self.ack_entry(&acks[part.done])?,
                Write::Renew(style, all) if part.done < all.len() => self.renew(*style, &all[part.done])?,
                _ => break,
            };
            part.ignored.extend((!applied).then_some(part.done));
            part.done += 1;
        }
        match (command, &call.work) {
            (Write::AckMany(acks), _) if part.done == acks.len() => {
                super::settle::acks_reply(&call.id, acks, &part.ignored).map(Answer::Reply)
            }
            (Write::Renew(style, all), _) if part.done == all.len() => {
                super::lease::renewals_reply(&call.id, *style, all.len() - part.ignored.len()).map(Answer::Reply)
            }
            (_, Work::Rest(shared, _)) => Ok(Answer::Again(call.followed_by(Work::Rest(shared.clone(), part)))),
            _ => Ok(Answer::Again(call.followed_by(Work::Rest(Arc::new(command.clone()), part)))),
        }
    }
}
