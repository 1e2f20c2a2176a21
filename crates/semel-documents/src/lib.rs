//! A data file and a template become documents that are issued and delivered exactly once. This is `semel render` as a
//! library.
//!
//! ```no_run
//! # #[cfg(feature = "typst")] {
//! let mut spec = semel_documents::Spec::new("invoices.csv", "invoice.typ", "invoices");
//! spec.reading.key = Some("invoice".into());
//! spec.then = Some("./mail.sh".into());
//! let report = semel_documents::run(&spec)?;
//! assert!(report.is_clean());
//! # }
//! # Ok::<(), semel_documents::Error>(())
//! ```
//!
//! After any failure, run the same [`Spec`] again. A [`Run`] gives the choices that are not data: the engine, a fleet,
//! a carrier written in Rust, and who hears of progress. Everything here blocks, and must not be called on an async
//! runtime's own threads. [`send()`] and [`bundle()`] mail and print what was issued, from the archive alone.
//! [`OnDemand`] issues and sends one document at a time, also while a run goes on.
//!
//! | Feature | Adds |
//! |---|---|
//! | `typst`, on by default | The function `run`, which renders with Typst in the calling process |
//! | `e-invoice` | Factur-X, XRechnung and Peppol |
//! | `sign` | PAdES signatures and time stamps |
//! | `mail` | Sending through a mail server |
//! | `s3` | An output at `s3://BUCKET/PREFIX` |
//! | `fleet` | Rendering on many machines, through a queue |

mod archive;
mod bundle;
mod chosen_file;
mod controls;
mod date;
mod delivery;
mod error;
mod event;
mod finish;
mod input;
#[cfg(feature = "mail")]
mod mail;
mod on_demand;
mod outcomes;
mod output;
mod run;
mod selection;
mod send;
#[cfg(test)]
mod simulation;
mod spec;

pub use archive::{open_archive, resolve_deliveries};
pub use bundle::{Batch, BundleReport, BundleSpec, bundle};
pub use controls::Controls;
pub use date::DocumentDate;
pub use delivery::{Ambiguity, Deliveries, Envelope, Rate, RateError};
pub use error::Error;
pub use event::Event;
#[cfg(feature = "sign")]
pub use finish::signer_of;
pub use finish::{Finisher, Finishing, SIGN_PASSWORD_VARIABLE, unlock};
pub use on_demand::OnDemand;
pub use outcomes::{Outcomes, Problem};
pub use output::open_output;
pub use run::{Report, Run};
pub use selection::Selection;
pub use semel_once::Failure;
pub use semel_pdf::mark_as_draft;
pub use semel_stream::Inputs;
pub use semel_stream::clerk::{ClerkError, ClerkOptions};
pub use semel_stream::ledger::Channel;
pub use semel_stream::run::{Answer, BoxError, Single, Unrecorded};
pub use send::{Dispatch, Mail, SendReport, SendSpec, send};
pub use spec::Spec;

/// Issues and delivers what `spec` describes, rendering with Typst on one core of this process.
///
/// A template that never ends cannot be stopped here. Give a [`Run`] a
/// [`ProcessPool`](semel_stream::engine::ProcessPool) for that, and for every core.
#[cfg(feature = "typst")]
pub fn run(spec: &Spec) -> Result<Report, Error> {
    let folder = spec.templates_folder()?;
    let unpinned = || semel_typst::TypstRenderer::new(&folder, Vec::new()).with_tabs_as_spaces();
    let snapshot = unpinned().snapshot();
    let renderer = || unpinned().pinned_to(snapshot.clone());
    let engine = semel_stream::engine::InProcessEngine::new(Finisher::of(spec).around(renderer()));
    Run::open(spec, &mut renderer())?.finish(&engine)
}
