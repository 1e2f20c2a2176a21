//! The sum of all that an output holds, so that a run which only adds to it need not read it all.
//!
//! It is a cache. A run takes it out of the ledger before it changes anything, and only the proof puts it back.

use std::io::{self, Write};

use semel_core::Digest;
use serde::{Deserialize, Serialize};
use sha2::digest::common::hazmat::SerializableState;
use sha2::{Digest as _, Sha256};

use super::owner::BEHIND_ROW;
use super::{Changes, Ledger, LedgerError, NUMBERS_FILE, Table};
use crate::OutputKey;
use crate::commit::Committer;
use crate::finish::FINISHED_FILE;
use crate::record::Totals;
use crate::sums::SUMS_FILE;

const ROW: &str = "balance";
/// Present from when a run that issues first makes way until the next proof.
const PROMISE_ROW: &str = "proving";

#[derive(Serialize, Deserialize)]
pub(crate) struct Balance {
    pub issued: u64,
    pub totals: Option<Totals>,
    pub sums: Tail,
    pub numbers: Option<Tail>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished: Option<Tail>,
    /// The lines that this run has to add to the three lists.
    #[serde(skip)]
    pub added: [String; 3],
}

/// What it takes to know a file's digest after more has been added to it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tail {
    pub size_bytes: u64,
    pub sha256: Digest,
    state: Vec<u8>,
}

/// Counts and hashes what is written to it.
#[derive(Default)]
pub(crate) struct Hasher(Sha256, u64);

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        self.1 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl From<Hasher> for Tail {
    fn from(Hasher(hasher, size_bytes): Hasher) -> Self {
        Self { size_bytes, state: hasher.serialize().to_vec(), sha256: Digest::from_bytes(hasher.finalize().into()) }
    }
}

impl Tail {
    /// `None` if another version of the library wrote the state.
    pub(crate) fn extended(&self, bytes: &[u8]) -> Option<Self> {
        let hasher = Sha256::deserialize(self.state[..].try_into().ok()?).ok()?;
        let is_sound = hasher.clone().finalize()[..] == self.sha256.as_bytes()[..];
        is_sound.then(|| Hasher(hasher.chain_update(bytes), self.size_bytes + bytes.len() as u64).into())
    }
}

impl Ledger {
    /// Removes the balance, and returns it if it speaks for the output as it is.
    pub(crate) fn take_balance(&mut self, committer: &dyn Committer) -> Result<Option<Balance>, LedgerError> {
        let Some(balance) = self.get_one::<Balance>(Table::Output, ROW)? else { return Ok(None) };
        self.commit(Changes::new().remove_balance())?;
        self.checked(committer, balance)
    }

    /// The same without removing it, which the caller must do with its first change.
    pub(crate) fn read_balance(&mut self, committer: &dyn Committer) -> Result<Option<Balance>, LedgerError> {
        self.get_one(Table::Output, ROW)?.map_or(Ok(None), |balance| self.checked(committer, balance))
    }

    fn checked(&mut self, committer: &dyn Committer, balance: Balance) -> Result<Option<Balance>, LedgerError> {
        let sizes = committer.sizes(&[SUMS_FILE, NUMBERS_FILE, FINISHED_FILE].map(OutputKey::reserved).each_ref())?;
        let tails = [Some(&balance.sums), balance.numbers.as_ref(), balance.finished.as_ref()];
        let expected = tails.map(|tail| tail.map(|tail| tail.size_bytes));
        Ok((sizes == expected && !self.is_behind()?).then_some(balance))
    }

    /// Whether the output has gone on without this ledger, which has yet to catch up.
    pub(crate) fn is_behind(&mut self) -> Result<bool, LedgerError> {
        Ok(self.get_one::<bool>(Table::Output, BEHIND_ROW)?.is_some())
    }

    pub(crate) fn put_balance(&mut self, balance: &Balance) -> Result<(), LedgerError> {
        self.commit(Changes::new().put_balance(balance))
    }

    /// Tells guests that this run will write the whole proof, with their documents in it.
    pub(crate) fn promise_proof(&mut self) -> Result<(), LedgerError> {
        match self.get_one::<bool>(Table::Output, PROMISE_ROW)? {
            Some(_) => Ok(()),
            None => self.commit(Changes::new().put(Table::Output, PROMISE_ROW, &true)),
        }
    }

    /// Whether a run that is still going on has promised that.
    pub(crate) fn is_proof_promised(&mut self) -> Result<bool, LedgerError> {
        Ok(self.get_one::<bool>(Table::Output, PROMISE_ROW)?.is_some() && self.has_host()?)
    }
}

impl Changes {
    pub(crate) fn remove_balance(&mut self) -> &mut Self {
        self.remove(Table::Output, ROW)
    }

    pub(crate) fn put_balance(&mut self, balance: &Balance) -> &mut Self {
        self.put(Table::Output, ROW, balance).remove(Table::Output, PROMISE_ROW)
    }
}
