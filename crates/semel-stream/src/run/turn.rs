//! The hold on an output that whoever delivers is given.

use super::RunError;
use crate::ledger::Ledger;

/// A ledger, with all that its run must do before another may write to it.
pub trait Turn {
    /// The ledger.
    fn ledger(&mut self) -> &mut Ledger;

    /// As [`Ledger::make_way`], at any time. It may also answer true if nobody has written.
    fn make_way(&mut self) -> Result<bool, RunError>;
}

/// For a run that issues nothing.
impl Turn for Ledger {
    fn ledger(&mut self) -> &mut Ledger {
        self
    }

    fn make_way(&mut self) -> Result<bool, RunError> {
        Ok(Ledger::make_way(self)?)
    }
}
