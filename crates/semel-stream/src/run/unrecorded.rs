//! Documents of which the ledger cannot say whether they were delivered, and the caller's word on them.

use std::collections::HashMap;

use super::{RunError, Unrecorded};
use crate::commit::Committer;
use crate::key::{fold, is_reserved};
use crate::ledger::{Binding, Changes, Channel, Ledger, Origin, Table};

/// Stores what `unrecorded` says of them, or fails if it says nothing.
pub(crate) fn settle(
    committer: &dyn Committer,
    ledger: &mut Ledger,
    unrecorded: Unrecorded,
    channel: &Channel,
) -> Result<(), RunError> {
    let mut unbound: HashMap<_, _> = committer.list()?.into_iter().map(|name| (fold(&name), name)).collect();
    // A note or a `.DS_Store` beside the documents was never delivered by anyone.
    unbound.retain(|folded, _| !is_reserved(folded) && folded.ends_with(".pdf"));
    let mut found = Vec::new();
    for row in ledger.scan::<Binding>(Table::Name, "") {
        let (folded, binding) = row?;
        let name = unbound.remove(&folded).unwrap_or(folded);
        if binding.origin_on(channel) == Origin::Found {
            found.push((name, binding));
        }
    }
    found.extend(unbound.into_values().map(|name| (name, Binding::announced(Origin::Found))));

    let origin = match (unrecorded, found.iter().map(|(name, _)| name).min()) {
        (_, None) => return Ok(()),
        (Unrecorded::Refuse, Some(name)) => {
            return Err(RunError::Unrecorded { count: found.len(), example: name.clone() });
        }
        (Unrecorded::Sent, _) => Origin::Delivered,
        (Unrecorded::Unsent, _) => Origin::Known,
    };
    let mut changes = Changes::new();
    for (name, mut binding) in found {
        binding.answer(channel, origin);
        changes.put(Table::Name, &fold(&name), &binding);
    }
    Ok(ledger.commit(&changes)?)
}
