//! Who gets which events.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use semel_wire::event::EventKind;

use crate::Caller;
use crate::inbox::{ALL_QUEUES, Subscription};
use crate::news::EventFrame;
use crate::outbox::Outbox;
use crate::session::Session;

struct Subscriber {
    outbox: Arc<Outbox>,
    kinds: Option<Vec<EventKind>>,
    caller: Option<Caller>,
}

#[derive(Default)]
pub(super) struct Subscribers {
    by_queue: HashMap<String, HashMap<u64, Subscriber>>,
    queue_of: HashMap<u64, String>,
    /// Whether the set of queues has changed since other brokers were told of it.
    changed: bool,
}

/// Whether the subscriptions of other brokers take in this queue.
pub(super) fn is_watched(watched: &HashSet<String>, queue: &str) -> bool {
    watched.contains(queue) || watched.contains(ALL_QUEUES)
}

impl Subscribers {
    pub(super) fn set(&mut self, session: &Session, subscription: Option<Subscription>) {
        if let Some(queue) = self.queue_of.remove(&session.id)
            && let Some(subscribers) = self.by_queue.get_mut(&queue)
        {
            subscribers.remove(&session.id);
            if subscribers.is_empty() {
                self.by_queue.remove(&queue);
                self.changed = true;
            }
        }
        if let Some(Subscription { queue, kinds }) = subscription {
            self.changed |= !self.by_queue.contains_key(&queue);
            self.queue_of.insert(session.id, queue.clone());
            let subscriber = Subscriber { outbox: session.outbox.clone(), kinds, caller: session.caller().cloned() };
            self.by_queue.entry(queue).or_default().insert(session.id, subscriber);
        }
    }

    pub(super) fn want(&self, queue: &str) -> bool {
        self.by_queue.contains_key(queue) || self.by_queue.contains_key(ALL_QUEUES)
    }

    /// The queues that have subscribers, if that has changed since the last call.
    pub(super) fn take_change(&mut self) -> Option<Vec<String>> {
        std::mem::take(&mut self.changed).then(|| self.by_queue.keys().cloned().collect())
    }

    /// Subscribers that have missed events can only learn of it by losing their connection.
    pub(super) fn disconnect_all(&self) {
        self.by_queue.values().flat_map(HashMap::values).for_each(|subscriber| subscriber.outbox.close());
    }

    pub(super) fn publish(&self, event: &EventFrame) {
        let lists = [&*event.queue, ALL_QUEUES].into_iter().filter_map(|queue| self.by_queue.get(queue));
        for Subscriber { outbox, kinds, caller } in lists.flat_map(HashMap::values) {
            let may_hear = caller.as_ref().is_some_and(|caller| caller.sees_queue(&event.queue));
            if may_hear && kinds.as_ref().is_none_or(|kinds| kinds.contains(&event.kind)) {
                outbox.send(event.frame.clone());
            }
        }
    }
}
