//! Delivering each revision of a document once by a channel, as a leased operation in the ledger's database.

mod carrier;
mod dispatcher;
mod in_run;
mod pace;
mod rules;
mod tally;

pub use self::carrier::Envelope;
pub(crate) use self::carrier::{Carrier, Load};
#[cfg(feature = "mail")]
pub(crate) use self::carrier::{Files, Setback, Unfit};
pub(crate) use self::dispatcher::{Dispatcher, Errand, REQUEST_LABEL};
pub(crate) use self::in_run::RunDeliveries;
pub use self::pace::{Rate, RateError};
pub(crate) use self::rules::{Plan, Verdict, plan, standing, to_settle};
pub use self::tally::{Ambiguity, Deliveries};
