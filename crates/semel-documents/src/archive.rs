//! Opening what an output has issued, and settling its deliveries, with no input file.

use semel_once::Database;
use semel_stream::archive::{Archive, Trail};
use semel_stream::ledger::{Access, Channel};

use crate::Error;
use crate::delivery::to_settle;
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
    let place = output.with_ledger(state)?;
    let mut archive = place.look()?;
    if archive.is_empty()? {
        return Err(Error::NothingIssued(out.into()));
    } else if access == Access::Write {
        drop(archive);
        archive = place.open(access)?;
    }
    Ok((archive, place.state))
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
    let ((mut archive, address), mut open) = (open_in(Output::open(out)?, out, state, Access::Preview)?, Vec::new());
    for key in keys {
        let operations = to_settle(archive.dossier(key)?, channel, were_sent);
        open.extend(operations.into_iter().map(|operation| (key.clone(), operation)));
    }
    let scope = archive.into_ledger().delivery_scope();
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
