//! One document now: issuing, previewing and sending single records of a set.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use semel_stream::archive::Archive;
use semel_stream::clerk::{Clerk, ClerkError, ClerkOptions};
use semel_stream::engine::RenderEngine;
use semel_stream::run::Answer;
use semel_stream::{Failure, Renderer};

use crate::input::Form;
use crate::output::{Output, Place};
use crate::send::{carrier_of, send_one};
use crate::{Dispatch, Error, Finisher, SendSpec, Spec, unlock};

const SEND_POLL: Duration = Duration::from_millis(100);

/// Issues the documents of a [`Spec`] one at a time, into the same output and ledger as its runs, and while they go on.
///
/// Its methods block, and any number of threads may call them. It reads no input file, reissues nothing, and delivers
/// only when it is asked to.
///
/// ```no_run
/// # #[cfg(feature = "typst")] {
/// use semel_documents::{Answer, ClerkOptions, OnDemand, Spec};
/// use semel_stream::engine::InProcessEngine;
///
/// let mut spec = Spec::new("invoices.csv", "invoice.typ", "invoices");
/// spec.reading.key = Some("invoice".into());
/// let renderer = || semel_typst::TypstRenderer::new(".", Vec::new());
/// let engine = Box::new(InProcessEngine::new(renderer()));
/// let invoices = OnDemand::open(&spec, Box::new(renderer()), engine, ClerkOptions::default())?;
/// if let Answer::Issued(document) = invoices.issue(r#"{"invoice": "A-17", "amount": "12.50"}"#)? {
///     println!("{} has the digest {}", document.receipt.target.key, document.receipt.sha256);
/// }
/// # }
/// # Ok::<(), semel_documents::Error>(())
/// ```
pub struct OnDemand {
    form: Form,
    place: Place,
    clerk: Clerk,
    patience: Duration,
}

impl OnDemand {
    /// Checks the template and the signing key, and finishes what a crash has left undone.
    ///
    /// `renderer` and `engine` are as for a [`Run`](crate::Run). Only with a
    /// [`ProcessPool`](semel_stream::engine::ProcessPool) does a template that never ends hurt just its own record.
    pub fn open(
        spec: &Spec,
        renderer: Box<dyn Renderer>,
        engine: Box<dyn RenderEngine>,
        options: ClerkOptions,
    ) -> Result<Self, Error> {
        Self::open_in(Output::open(&spec.out)?, spec, (renderer, engine), options)
    }

    pub(crate) fn open_in(
        output: Output,
        spec: &Spec,
        (mut renderer, engine): (Box<dyn Renderer>, Box<dyn RenderEngine>),
        mut options: ClerkOptions,
    ) -> Result<Self, Error> {
        let place = output.with_ledger(spec.state.as_deref())?;
        Finisher::of(spec).check()?;
        let (form, patience) = (Form::new(spec, &mut *renderer)?, options.patience);
        options.denies_warnings = spec.deny_warnings;
        options.unlock = Some(unlock);
        let clerk =
            Clerk::start(Arc::clone(&place.committer), place.address.clone(), (engine.into(), renderer), options)?;
        Ok(Self { form, place, clerk, patience })
    }

    /// Issues the document of `record`, which is a JSON object, unless it has one. After an error, call it again.
    ///
    /// Where rows are grouped, `record` is a list of rows, or has them as `lines` beside the fields that they share. If
    /// the spec's input is a table, the record is read as a row of it: names and values become what they would there.
    pub fn issue(&self, record: &str) -> Result<Answer, Error> {
        let (item, options) = self.form.read(record)?;
        Ok(self.clerk.issue(item, options)?)
    }

    /// The PDF that `record` would give, marked as a draft, unsigned, and with a count of zero in its number.
    pub fn preview(&self, record: &str) -> Result<Result<Vec<u8>, Failure>, Error> {
        let mark = |pdf: &[u8]| semel_pdf::mark_as_draft(pdf).map_err(|error| Failure::render(error.to_string()));
        Ok(self.clerk.preview(self.form.read(record)?.0)?.and_then(|document| mark(&document.bytes)))
    }

    /// Sends a document by the carrier and the channel of `spec`, unless it has gone out. With
    /// [`again`](crate::Selection::again) it then sends one more copy.
    ///
    /// A second call with the same `request` tries again only what has certainly failed. The rest of the spec's
    /// selection does not apply, nor does its rate. With a `revision`, it fails unless that is the current one.
    pub fn send(&self, spec: &SendSpec, key: &str, revision: Option<u32>, request: &str) -> Result<Dispatch, Error> {
        if spec.documents.dry_run || spec.mail.as_ref().is_some_and(|mail| mail.test_to.is_some()) {
            return Err(Error::NotOnDemand("its send is a trial"));
        }
        let started = Instant::now();
        while started.elapsed() < self.patience {
            match send_one((&self.place, self.patience), (spec, carrier_of(spec)?), (key, revision), request)? {
                Some(dispatch) => return Ok(dispatch),
                None => thread::sleep(SEND_POLL),
            }
        }
        Err(ClerkError::Late.into())
    }

    /// What has been issued, for reading. It keeps nobody waiting.
    pub fn archive(&self) -> Result<Archive, Error> {
        self.place.look()
    }

    /// As [`Clerk::close`]. Dropping it does the same.
    pub fn close(&self) {
        self.clerk.close();
    }
}
