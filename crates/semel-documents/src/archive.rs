//! Opening what an output has issued, and settling its deliveries, with no input file.

use std::sync::Arc;

use semel_once::Database;
use semel_stream::archive::{Archive, DeliveryState, Dossier, Trail};
use semel_stream::commit::Committer;
use semel_stream::ledger::{Access, Channel, Ledger};

use crate::Error;
use crate::output::Output;

/// The archive of the output `out`, whose ledger is `state` or else its own.
///
/// With [`Access::Write`] it keeps runs out, and is refused while one goes on. Nothing is created for an output that
/// has no documents.
pub fn open_archive(out: &str, state: Option<&str>, access: Access) -> Result<Archive, Error> {
    open_in(Output::open(out)?, out, state, access).map(|(archive, _)| archive)
}

/// Also returns the ledger's file or URL.
pub(crate) fn open_in(
    output: Output,
    out: &str,
    state: Option<&str>,
    access: Access,
) -> Result<(Archive, String), Error> {
    let (address, state) = output.ledger(state)?;
    let committer: Arc<dyn Committer> = output.committer.into();
    let open =
        |access| Ledger::of_output(committer.clone(), &address, access).map(|it| Archive::new(it, committer.clone()));
    let mut archive = open(Access::Preview)?;
    if archive.is_empty()? {
        return Err(Error::NothingIssued(out.into()));
    } else if access == Access::Write {
        drop(archive);
        archive = open(access)?;
        archive.heed_withdrawals()?;
    }
    Ok((archive, state))
}

/// Says of these documents' deliveries by `channel` that they did or did not happen. Returns the keys of those that it settled.
///
/// It settles what is ambiguous, refused, or had no address. As not sent, that is tried again. As sent, it also closes
/// what has failed.
/// It can be used while a run goes on.
pub fn resolve_deliveries(
    out: &str,
    state: Option<&str>,
    keys: &[String],
    channel: &Channel,
    were_sent: bool,
    note: &str,
) -> Result<Vec<String>, Error> {
    let (mut archive, mut open) = (open_archive(out, state, Access::Preview)?, Vec::new());
    for key in keys {
        let Dossier { deliveries, revisions, .. } = archive.dossier(key)?;
        // An answer is about what is in doubt, if anything is.
        let is_in_doubt = deliveries.iter().any(|it| it.channel == *channel && it.state == DeliveryState::Ambiguous);
        let deliveries = deliveries.into_iter().filter(|delivery| match delivery.state {
            state if delivery.channel != *channel || (is_in_doubt && state != DeliveryState::Ambiguous) => false,
            // One that a person has settled in part must not be closed by the same words again.
            DeliveryState::Failed if !were_sent || delivery.history.last().is_some_and(|last| last.note.is_some()) => {
                false
            }
            DeliveryState::Failed | DeliveryState::Refused | DeliveryState::Partial | DeliveryState::Skipped => {
                revisions.last().is_some_and(|last| last.revision == delivery.revision)
            }
            state => state == DeliveryState::Ambiguous,
        });
        open.extend(deliveries.map(|delivery| (key.clone(), delivery.operation)));
    }
    let (scope, (_, address)) = (archive.into_ledger().delivery_scope(), Output::open(out)?.ledger(state)?);
    let settle = async {
        let database = Database::open_or_create(&address).await?;
        for (_, operation) in &open {
            if let Some(record) = semel_once::get(database.clone(), &scope, operation).await? {
                semel_once::resolve(database.clone(), &scope, operation, Trail::resolution(&record, were_sent, note))
                    .await?;
            }
        }
        Ok(())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(settle)).map_err(Error::Deliveries)?;
    let mut settled: Vec<_> = open.into_iter().map(|(key, _)| key).collect();
    settled.dedup();
    Ok(settled)
}
