//! The tokens that a running broker accepts, and keeping them as their file says.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use super::file::Stamp;
use super::{Caller, NamedToken, TokenError, TokenFile};
use crate::{Options, lock};

const RELOAD_INTERVAL: Duration = Duration::from_millis(250);
/// An editor that saves a file may leave it missing or empty for a moment.
const SAVING_TIME: Duration = Duration::from_millis(500);

/// Only digests are kept, so a comparison reveals not even a length.
pub(crate) struct Tokens {
    unnamed: Vec<[u8; 32]>,
    /// Whoever has one of those, or everyone if no token is required.
    full_access: Caller,
    /// By digest.
    named: Mutex<HashMap<[u8; 32], Caller>>,
    source: Option<Mutex<Source>>,
    failing: AtomicBool,
}

/// The file, as it was last seen.
struct Source {
    file: TokenFile,
    stamp: Option<Stamp>,
    /// What was last applied, or found to be broken.
    text: Option<Vec<u8>>,
    gone_since: Option<Instant>,
}

impl Tokens {
    pub(crate) fn new(options: &Options) -> Result<Self, TokenError> {
        let file = options.token_file.as_ref().map(TokenFile::new);
        let named = file.as_ref().map(TokenFile::list).transpose()?;
        let tokens = Self {
            unnamed: options.tokens.iter().map(|token| Sha256::digest(token).into()).collect(),
            full_access: Caller::with_full_access(if options.asks_for_token() { "(unnamed)" } else { "(anonymous)" }),
            named: Mutex::default(),
            source: file.map(|file| Mutex::new(Source { file, stamp: None, text: None, gone_since: None })),
            failing: AtomicBool::new(false),
        };
        named.inspect(|named| tokens.replace(named));
        Ok(tokens)
    }

    /// Whether clients must authenticate. It depends on the options alone, never on what the file holds.
    pub(crate) fn required(&self) -> bool {
        !self.unnamed.is_empty() || self.source.is_some()
    }

    /// Whether the file cannot be used, if there is one.
    pub(crate) fn file_is_failing(&self) -> Option<bool> {
        self.source.as_ref().map(|_| self.failing.load(Relaxed))
    }

    /// Who a client is that offers this token, or none.
    pub(crate) fn admit(&self, offered: Option<&str>) -> Option<Caller> {
        if self.required() { self.holder(offered?) } else { Some(self.full_access.clone()) }
    }

    /// Whose token this is. With none configured, it is nobody's.
    pub(crate) fn holder(&self, offered: &str) -> Option<Caller> {
        let digest: [u8; 32] = Sha256::digest(offered).into();
        if self.unnamed.iter().fold(Choice::from(0), |found, token| found | token.ct_eq(&digest)).into() {
            return Some(self.full_access.clone());
        }
        let find = || lock(&self.named).get(&digest).cloned();
        find().or_else(|| {
            // A script uses a new token at once, and clients take a refusal as final.
            let mut source = lock(self.source.as_ref()?);
            if source.file.stamp() != source.stamp {
                self.reload(&mut source);
            }
            find()
        })
    }

    /// Follows the file for ever. It compares contents, since two changes can have the same time and size.
    pub(crate) async fn follow_file(self: Arc<Self>) {
        while self.source.is_some() {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let tokens = self.clone();
            let reload = move || tokens.source.iter().for_each(|source| tokens.reload(&mut lock(source)));
            _ = tokio::task::spawn_blocking(reload).await;
        }
    }

    /// Removing or emptying the file revokes every token. A slip in it changes nothing, so that it stops no worker.
    fn reload(&self, source: &mut Source) {
        source.stamp = source.file.stamp();
        let read = match source.file.read() {
            Err(TokenError::Missing { .. }) => Ok(Vec::new()),
            read => read,
        };
        let is_gone = read.as_ref().is_ok_and(|text| text.trim_ascii().is_empty());
        source.gone_since = is_gone.then(|| source.gone_since.unwrap_or_else(Instant::now));
        if source.gone_since.is_some_and(|since| since.elapsed() < SAVING_TIME) {
            return;
        }
        let is_known = source.text.as_ref() == read.as_ref().ok() && (read.is_ok() || self.failing.load(Relaxed));
        if is_known {
            return;
        }
        source.text = read.as_ref().ok().cloned();
        let named = read.and_then(|text| source.file.parse(&text));
        self.failing.store(named.is_err() || is_gone, Relaxed);
        match named {
            Ok(named) => self.replace(&named),
            Err(error) => return tracing::error!(%error, "the named tokens stay as they were"),
        }
        if is_gone {
            tracing::warn!("the file of tokens is missing or empty, so no named token is accepted");
        }
    }

    /// A token that is as it was keeps its connections. Any other loses them.
    fn replace(&self, tokens: &[NamedToken]) {
        let mut named = lock(&self.named);
        let (mut old, mut added) = (std::mem::take(&mut *named), 0);
        for token in tokens {
            let new = Caller::named(token);
            let is_same =
                |old: &&Caller| (old.name(), old.grant(), old.sets()) == (new.name(), new.grant(), new.sets());
            let kept = old.get(&token.digest).filter(is_same).is_some().then(|| old.remove(&token.digest)).flatten();
            added += usize::from(kept.is_none());
            named.insert(token.digest, kept.unwrap_or(new));
        }
        drop(named);
        for caller in old.values() {
            caller.revoke();
            tracing::info!(token = caller.name(), "a token was revoked or changed, and loses its connections");
        }
        if added > 0 || !old.is_empty() {
            tracing::info!(count = tokens.len(), "read the named tokens");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Storage;

    #[test]
    fn only_a_whole_token_is_accepted() {
        let mut options = Options::new(Storage::Memory);
        assert!(Tokens::new(&options).unwrap().holder("").is_none());
        options.tokens = vec!["first".into(), "second".into()];
        let tokens = Tokens::new(&options).unwrap();
        assert!(tokens.holder("first").is_some() && tokens.holder("second").is_some());
        for wrong in ["", "firs", "first ", "First", "firstsecond"] {
            assert!(tokens.holder(wrong).is_none(), "{wrong:?}");
        }
    }
}
