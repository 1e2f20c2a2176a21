//! Opening what an output has issued, and settling its deliveries, with no input file.

use std::sync::Arc;

use semel_once::{Database, Resolution};
use semel_stream::archive::{Archive, DeliveryState};
use semel_stream::commit::Committer;
use semel_stream::ledger::{Access, Ledger};

use crate::Error;
use crate::output::Output;

/// The archive of the output `out`, whose ledger is `state` or else its own.
///
/// With [`Access::Write`] it keeps runs out, and is refused while one goes on. Nothing is created for an output that
/// has no documents.
pub fn open_archive(out: &str, state: Option<&str>, access: Access) -> Result<Archive, Error> {
    let output = Output::open(out)?;
    let (address, _) = output.ledger(state)?;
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
    Ok(archive)
}

/// Says of the deliveries of these documents that they did or did not happen. Returns the keys of those that it settled.
///
/// It settles what is ambiguous and, as not sent, also what was refused or had no address, so that it is tried again.
/// It can be used while a run goes on.
pub fn resolve_deliveries(
    out: &str,
    state: Option<&str>,
    keys: &[String],
    were_sent: bool,
    note: &str,
) -> Result<Vec<String>, Error> {
    let (mut archive, mut open) = (open_archive(out, state, Access::Preview)?, Vec::new());
    for key in keys {
        let deliveries = archive.dossier(key)?.deliveries.into_iter().filter(|delivery| match delivery.state {
            DeliveryState::Refused | DeliveryState::Skipped => !were_sent,
            state => state == DeliveryState::Ambiguous,
        });
        open.extend(deliveries.map(|delivery| (key.clone(), delivery.operation)));
    }
    let (scope, (_, address)) = (archive.into_ledger().delivery_scope(), Output::open(out)?.ledger(state)?);
    let settle = async {
        let database = Database::open_or_create(&address).await?;
        for (_, operation) in &open {
            let resolution = if were_sent { Resolution::done(Vec::new(), note) } else { Resolution::not_done(note) };
            semel_once::resolve(database.clone(), &scope, operation, resolution).await?;
        }
        Ok(())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(settle)).map_err(Error::Deliveries)?;
    let mut settled: Vec<_> = open.into_iter().map(|(key, _)| key).collect();
    settled.dedup();
    Ok(settled)
}
