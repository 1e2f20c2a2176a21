//! The one owner of a run. It holds the input, the output, the ledger and the deliveries, from start to proof.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use semel_core::Digest;
use semel_once::Failure;
use semel_stream::Renderer;
use semel_stream::audit::{History, Provenance, RunKind, brief_report, write_proof};
use semel_stream::commit::{Committer, PreviewCommitter};
use semel_stream::engine::RenderEngine;
use semel_stream::ledger::{Access, Ledger};
use semel_stream::run::{
    BoxError, Ending, Issuer, LocalIssuer, Precedent, Processor, RunError, RunOptions, Summary, Unrecorded,
};
use serde_json::json;

use crate::delivery::{Carrier, Deliveries, Dispatcher, Envelope, RunDeliveries};
use crate::event::{Consent, Event, Forwarder};
use crate::input::Input;
use crate::output::{Output, Place};
use crate::{Controls, Error, Finisher, Spec, unlock};

/// A run that has its output to itself, and has issued nothing yet.
pub struct Run<'a> {
    spec: &'a Spec,
    renderer: &'a mut dyn Renderer,
    input: Input,
    committer: Arc<dyn Committer>,
    ledger: Ledger,
    /// The ledger's file or URL.
    state: String,
    options: RunOptions,
    controls: Controls,
    carrier: Option<Carrier>,
    consent: Option<Consent>,
    engine_limits: String,
    requested_by: Option<String>,
    #[cfg(feature = "fleet")]
    fleet: Option<(semel_client::Queue<String>, usize)>,
}

/// What a run did.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report {
    /// What became of its records, and what the output holds.
    pub summary: Summary,
    /// What the reader passed over, such as a row of totals.
    pub notes: Vec<String>,
    /// Where its records came from.
    pub input: Provenance,
    /// Its number in the output's [`History`]. A dry run has none.
    pub number: Option<u64>,
    /// What became of each delivery, if the run delivers.
    pub deliveries: Option<Deliveries>,
}

impl Report {
    /// Whether the run reached the end of its input or its limit, and tried every delivery.
    pub fn is_finished(&self) -> bool {
        matches!(self.summary.ending, Ending::Complete | Ending::Limited)
            && self
                .deliveries
                .as_ref()
                .is_none_or(|deliveries| deliveries.not_started == 0 && deliveries.gave_up.is_none())
    }

    /// Whether it finished with nothing that needs a person or another run.
    pub fn is_clean(&self) -> bool {
        self.is_finished()
            && self.summary.counts.rejected == 0
            && self.summary.not_found.is_empty()
            && self.deliveries.as_ref().is_none_or(Deliveries::is_clean)
    }
}

impl<'a> Run<'a> {
    /// Checks the template and the input's header, then opens the output and its ledger together, and keeps other runs
    /// out of both. `renderer`, made for [`Spec::templates_folder`], only looks at templates.
    pub fn open(spec: &'a Spec, renderer: &'a mut dyn Renderer) -> Result<Self, Error> {
        Self::open_in(Output::open(&spec.out)?, spec, renderer)
    }

    pub(crate) fn open_in(mut output: Output, spec: &'a Spec, renderer: &'a mut dyn Renderer) -> Result<Self, Error> {
        if spec.dry_run {
            output.committer = Box::new(PreviewCommitter::new(output.committer));
        }
        let place = output.with_ledger(spec.state.as_deref())?;
        let carrier =
            spec.then.as_deref().map(|line| Carrier::command(line, spec.then_timeout, spec.strict)).transpose()?;
        Finisher::of(spec).check_key(!spec.dry_run)?;
        let mut input = Input::open(spec, renderer)?;
        let mut options = spec.run_options();
        options.overwrite = spec.overwrite;
        options.limit = spec.limit.map(u64::from);
        options.only = spec.only.iter().cloned().collect();
        options.append = spec.append;
        options.keep_going = spec.keep_going;
        options.expect_altered = spec.dry_run;
        options.dismiss_old_rejects = spec.dismiss_old_rejects;
        options.sums = input.sums(spec)?;
        options.survey = input.survey.take();
        options.password_fields = input.password_fields().to_vec();

        let mut ledger = place.open(if spec.dry_run { Access::Preview } else { Access::Write })?.into_ledger();
        let Place { committer, state, .. } = place;
        input.guard_passwords(spec, &Precedent::recall(&mut ledger, &*committer)?.password_fields)?;
        Ok(Self {
            ledger,
            spec,
            renderer,
            input,
            committer,
            state,
            options,
            controls: Controls::default(),
            carrier,
            consent: None,
            engine_limits: String::new(),
            requested_by: None,
            #[cfg(feature = "fleet")]
            fleet: None,
        })
    }

    /// Whether [`Event::Progress`] will have an estimate, which it has not for a pipe.
    pub fn has_known_length(&self) -> bool {
        self.input.reading.has_known_length()
    }

    /// The file or URL of the ledger's database, in which an [`Ambiguity`](crate::Ambiguity) is settled.
    pub fn ledger_address(&self) -> &str {
        &self.state
    }

    /// A digest of all that a dry run's answer rests on beside the input: the options, the joined files, the templates,
    /// and which run issued last. If a real run has the same, it does what that dry run said.
    pub fn basis(&mut self) -> Result<Digest, Error> {
        let last_issue = History::of(&mut self.ledger).last_issue()?;
        let options = self.input.reading.provenance().options;
        Ok(Digest::of(json!([options, self.input.templates, self.spec.sum, self.spec.by, last_issue]).to_string()))
    }

    /// Names in the output's [`History`] who asked for this run.
    #[must_use]
    pub fn requested_by(self, name: impl Into<String>) -> Self {
        Self { requested_by: Some(name.into()), ..self }
    }

    /// Once this is set, the run finishes the deliveries in hand, records what is committed, and ends. Share it with
    /// the engine.
    pub fn stop_flag(&self) -> &Arc<AtomicBool> {
        &self.controls.stop
    }

    /// Set this with the [stop flag](Self::stop_flag) to send SIGTERM to the delivery commands in hand.
    pub fn termination_flag(&self) -> &Arc<AtomicBool> {
        &self.controls.termination
    }

    /// Has `listener` hear what happens.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self { controls: self.controls.on_event(listener), ..self }
    }

    /// Takes its flags and its listener from `controls`, as when the engine was made first.
    #[must_use]
    pub fn with_controls(self, controls: Controls) -> Self {
        Self { controls, ..self }
    }

    /// Has `consent` asked, after a warning with the same text, before many documents are reissued though their records
    /// are unchanged. If it answers no, none is reissued. By default the run goes ahead.
    #[must_use]
    pub fn with_consent(self, consent: impl Fn(&str) -> bool + Send + 'static) -> Self {
        Self { consent: Some(Box::new(consent)), ..self }
    }

    /// Delivers through a function, which may block, instead of [`Spec::then`].
    ///
    /// [`Failure::Retryable`] says that nothing was sent, and [`Failure::Final`] that it was refused for good. `?` gives
    /// [`Failure::Unknown`], which is listed and never repeated.
    #[must_use]
    pub fn with_carrier(
        self,
        carrier: impl Fn(&Envelope) -> Result<(), Failure<BoxError>> + Send + Sync + 'static,
    ) -> Self {
        Self { carrier: Some(Carrier::Function(Arc::new(carrier))), ..self }
    }

    /// Describes the engine's limits of time and memory. They decide which records are rejected, so a run with other
    /// limits tries again the rejects of one that was cut short.
    #[must_use]
    pub fn with_engine_limits(self, engine_limits: impl Into<String>) -> Self {
        Self { engine_limits: engine_limits.into(), ..self }
    }

    /// Has the workers of `queue` render, with about `in_flight` jobs at once. A dry run still renders here, because
    /// workers commit what they render.
    #[cfg(feature = "fleet")]
    #[must_use]
    pub fn with_fleet(self, queue: semel_client::Queue<String>, in_flight: usize) -> Self {
        Self { fleet: Some((queue, in_flight)).filter(|_| !self.spec.dry_run), ..self }
    }

    /// Issues and delivers every document, and leaves the proof in the output.
    pub fn finish(mut self, engine: &dyn RenderEngine) -> Result<Report, Error> {
        let (spec, committer) = (self.spec, Arc::clone(&self.committer));
        let local = LocalIssuer::new(engine, &*committer).with_warnings_denied(spec.deny_warnings).with_unlock(unlock);
        let local = if spec.dry_run { local.without_signing() } else { local };
        self.options.stop = Arc::clone(&self.controls.stop);
        self.input.warnings.iter().for_each(|text| self.controls.tell(Event::Warning(text)));
        if self.input.is_unsurveyed {
            self.options.survey = self.ledger.aside(|| self.input.survey_exports(spec, &local))?.0?;
        }
        if spec.deny_warnings {
            self.engine_limits.push_str(" deny-warnings");
        }
        self.options.run_id = self.input.run_id(spec, &self.engine_limits);
        self.options.delivery = self.carrier.as_ref().map(|_| spec.unrecorded.unwrap_or(Unrecorded::Refuse));
        let carrier = self.carrier.take().filter(|_| !spec.dry_run);
        let mut dispatcher = carrier.map(|carrier| self.open_deliveries(carrier)).transpose()?;

        let fleet = self.connect_fleet(local)?;
        let opening = json!({"input": {"name": self.input.reading.provenance().name}});
        let begin = || History::of(&mut self.ledger).begin(RunKind::Issue, self.requested_by.as_deref(), opening);
        let entry = (!spec.dry_run).then(begin).transpose()?;
        let mut processor = match spec.dry_run {
            true => Processor::volatile(local, &mut self.ledger, self.renderer),
            false => Processor::crash_safe(local, &mut self.ledger, self.renderer)?,
        };
        if let Some(fleet) = &fleet {
            processor = processor.with_issuer(&**fleet);
        }
        if let Some(dispatcher) = &mut dispatcher {
            processor = processor.with_delivery(dispatcher);
        }
        let reading = self.input.reading.clone();
        let mut observer = Forwarder {
            listener: &self.controls.listener,
            reading: &reading,
            consent: self.consent.as_ref(),
            rejects: Vec::new(),
        };
        let summary = processor.run(self.input.into_items().map_err(RunError::from)?, &self.options, &mut observer)?;

        let input = reading.provenance();
        if !spec.dry_run {
            write_proof(&mut self.ledger, &*committer, &summary, &input)?;
        }
        let deliveries = dispatcher.map(|dispatcher| dispatcher.finish(&mut self.ledger, &summary)).transpose()?;
        let (report, is_idle) = (brief_report(&summary, &input), summary.counts.rendered == 0);
        let end = |entry| History::of(&mut self.ledger).end(entry, report, observer.rejects, is_idle);
        let number = entry.map(end).transpose()?;
        self.ledger.close()?;
        Ok(Report { summary, notes: input.notes.clone(), input, number, deliveries })
    }

    fn open_deliveries(&self, carrier: Carrier) -> Result<RunDeliveries, Error> {
        let mut dispatcher =
            Dispatcher::open(carrier, (&self.ledger, &self.state), Arc::clone(&self.committer), self.controls.clone())?;
        dispatcher.at_once = self.spec.then_jobs.map_or(1, |jobs| jobs.get().into());
        dispatcher.keep_going = self.spec.keep_going;
        Ok(RunDeliveries::new(dispatcher))
    }

    #[cfg(feature = "fleet")]
    fn connect_fleet<'p>(&mut self, local: LocalIssuer<'p>) -> Result<Option<Box<dyn Issuer + 'p>>, RunError> {
        let Some((queue, in_flight)) = self.fleet.take() else { return Ok(None) };
        let listener = Arc::clone(&self.controls.listener);
        let notify = Arc::new(move |text: &str| listener(Event::Warning(text)));
        let fleet = semel_stream::fleet::Fleet::connect(queue, local, Arc::clone(&self.options.stop), notify)?;
        let mut fleet = fleet.with_in_flight(in_flight);
        if let Some(renderer) = self.renderer.twin() {
            fleet = fleet.with_sources_of(renderer);
        }
        for (template, digest) in &self.input.templates {
            fleet.pin_template(template, *digest);
        }
        Ok(Some(Box::new(fleet)))
    }

    #[cfg(not(feature = "fleet"))]
    fn connect_fleet<'p>(&mut self, _: LocalIssuer<'p>) -> Result<Option<Box<dyn Issuer + 'p>>, RunError> {
        Ok(None)
    }
}
