//! Loading the key, and signing with it through outages.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use semel_pdf::{Error, Finish, Signer, TimestampAuthority};
use semel_stream::finish::TIME_STAMPED;
use semel_stream::{Failure, code};

use super::{Finisher, SIGN_PASSWORD_VARIABLE, command};
use crate::BoxError;

/// More than a signer reads, so that it can refuse a larger file.
const MAX_KEY_BYTES: u64 = 2 << 20;
const MAX_SIGNATURE_BYTES: usize = 64 << 10;
/// A server that took this long to fail is left alone for a while, or a run would wait for it at every document.
const SLOW_FAILURE: Duration = Duration::from_secs(5);
const REST: Duration = Duration::from_secs(30);

pub(super) fn check(finisher: &Finisher, path: &Path, may_sign: bool) -> Result<(), BoxError> {
    let signer = load(finisher, path)?;
    finisher.timestamp_url.as_deref().map(TimestampAuthority::new).transpose()?;
    // Only its answer shows whether a command has the certificate's key.
    if may_sign && finisher.sign_command.is_some() {
        signer.try_out()?;
    }
    Ok(())
}

fn load(finisher: &Finisher, path: &Path) -> Result<Signer, BoxError> {
    // Each worker reads it for itself.
    if !path.metadata()?.is_file() {
        return Err("it must be a plain file".into());
    }
    let mut file = Vec::new();
    File::open(path)?.take(MAX_KEY_BYTES).read_to_end(&mut file)?;
    let Some(line) = finisher.sign_command.clone() else {
        let password = std::env::var(SIGN_PASSWORD_VARIABLE).unwrap_or_default();
        return Ok(Signer::from_bytes(&file, &password, SystemTime::now())?);
    };
    let digest_name = Arc::new(OnceLock::<String>::new());
    let name = Arc::clone(&digest_name);
    let sign = move |message: &[u8]| {
        let mut command = command::shell(&line);
        command.envs(name.get().map(|name| ("SEMEL_SIGN_DIGEST", name)));
        Ok(command::output(command, message.into(), MAX_SIGNATURE_BYTES)?)
    };
    let signer = Signer::external(&file, sign, SystemTime::now())?;
    digest_name.get_or_init(|| signer.digest_name().into());
    Ok(signer)
}

#[derive(Default)]
pub(super) struct Signers {
    /// By whether they have their signatures stamped.
    loaded: HashMap<bool, Signer>,
    outage: Option<(Instant, Failure)>,
}

impl Signers {
    /// Does `steps` and signs, in one pass.
    pub(super) fn apply(
        &mut self,
        finisher: &Finisher,
        policy: &str,
        steps: Finish<'_>,
        pdf: &[u8],
    ) -> Result<Vec<u8>, Failure> {
        let stamps = policy == TIME_STAMPED;
        if let Some((_, failure)) = self.outage.as_ref().filter(|(since, _)| stamps && since.elapsed() < REST) {
            return Err(failure.clone());
        }
        let unusable = |cause: BoxError| Failure::new(code::FINISH_UNEQUIPPED, format!("the key cannot sign: {cause}"));
        let signer = match self.loaded.entry(stamps) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(slot) => slot.insert(load_for(finisher, stamps).map_err(unusable)?),
        };
        let started = Instant::now();
        steps.sign(signer, SystemTime::now()).apply(pdf).map_err(|error| {
            let failure = super::renderer::failure(&error);
            match error {
                // The file may hold a renewed key by the next document.
                Error::Key(_) | Error::SignerAnswer { .. } => {
                    self.loaded.clear();
                    return unusable(error.into());
                }
                Error::TimestampOutage(_) if started.elapsed() >= SLOW_FAILURE => {
                    self.outage = Some((Instant::now(), failure.clone()));
                }
                _ => {}
            }
            failure
        })
    }
}

fn load_for(finisher: &Finisher, stamps: bool) -> Result<Signer, BoxError> {
    let signer = load(finisher, finisher.sign.as_deref().ok_or("none is given")?)?;
    if !stamps {
        return Ok(signer);
    }
    let url = finisher.timestamp_url.as_deref().ok_or("no time-stamp server is given")?;
    Ok(signer.with_timestamps(TimestampAuthority::new(url)?))
}
