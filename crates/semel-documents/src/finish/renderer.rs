//! The steps of finishing, around any renderer.

use std::collections::BTreeMap;
use std::time::Instant;

use semel_core::Digest;
use semel_pdf::{FacturX, Finish, Password};
use semel_stream::finish::Extent;
use semel_stream::{Document, Failure, Manifest, Renderer, Sources, code};

use super::{Finisher, SIGN_PASSWORD_VARIABLE, command};

const MAX_FILTERED_BYTES: usize = 1 << 30;
const EMBEDDED_INVOICE: &str = "factur-x.xml";

/// A renderer that finishes each document as its manifest asks. [`Finisher::around`] makes one.
pub struct Finishing {
    finisher: Finisher,
    renderer: Box<dyn Renderer>,
    #[cfg(feature = "sign")]
    signers: super::signing::Signers,
}

impl Finishing {
    pub(super) fn new(finisher: Finisher, renderer: Box<dyn Renderer>) -> Self {
        Self {
            finisher,
            renderer,
            #[cfg(feature = "sign")]
            signers: Default::default(),
        }
    }

    fn finish(&mut self, manifest: &Manifest, mut pdf: Vec<u8>, invoice: Option<&str>) -> Result<Vec<u8>, Failure> {
        let password = manifest.password.as_ref().map(|password| Password::new(password.text().unwrap_or_default()));
        let password = password.transpose().map_err(|error| Failure::invalid(error.to_string()))?;
        // `None` while there is nothing to do, so that a filter's bytes are committed as they are.
        let mut steps = invoice.map(|xml| Finish::new().factur_x(FacturX::new(xml.as_bytes())));
        if let Some(line) = self.finisher.finish.as_deref().filter(|_| manifest.filter.is_some()) {
            pdf = filter(line, manifest, apply(steps.take(), pdf)?, invoice)?;
        }
        if let Some(password) = &password {
            steps = Some(steps.unwrap_or_default().password(password));
        }
        match manifest.signature_policy().filter(|_| manifest.extent() != Extent::Unsigned) {
            #[cfg(feature = "sign")]
            Some(policy) => self.signers.apply(&self.finisher, policy, steps.unwrap_or_default(), &pdf),
            #[cfg(not(feature = "sign"))]
            Some(_) => Err(Failure::new(code::FINISH_UNEQUIPPED, crate::Error::Feature("sign").to_string())),
            None => apply(steps, pdf),
        }
    }
}

fn apply(steps: Option<Finish<'_>>, pdf: Vec<u8>) -> Result<Vec<u8>, Failure> {
    let Some(steps) = steps else { return Ok(pdf) };
    steps.apply(&pdf).map_err(|error| failure(&error))
}

pub(super) fn failure(error: &semel_pdf::Error) -> Failure {
    Failure::new(if error.is_retryable() { code::FINISH_OUTAGE } else { code::FINISH_FAILED }, error.to_string())
}

fn filter(line: &str, manifest: &Manifest, pdf: Vec<u8>, invoice: Option<&str>) -> Result<Vec<u8>, Failure> {
    let mut command = command::shell(line);
    command.env("SEMEL_DOCUMENT_KEY", manifest.key()).env_remove(SIGN_PASSWORD_VARIABLE);
    let filtered = command::output(command, pdf, MAX_FILTERED_BYTES).map_err(|error| {
        let code = if error.is_passing() { code::FINISH_OUTAGE } else { code::FINISH_FAILED };
        Failure::new(code, format!("the filter failed: {error}"))
    })?;
    let fault = |what: String| Failure::new(code::FINISH_FAILED, format!("the filter {what}"));
    semel_pdf::check(&filtered)
        .map_err(|error| fault(format!("must print a PDF on stdout, and printed {} bytes; {error}", filtered.len())))?;
    let attached = || semel_pdf::attachment(&filtered, EMBEDDED_INVOICE).ok().flatten();
    if invoice.is_some_and(|xml| attached().is_none_or(|attached| attached != xml.as_bytes())) {
        return Err(fault(format!("has dropped or changed the attachment {EMBEDDED_INVOICE}; it must keep that")));
    }
    Ok(filtered)
}

impl Renderer for Finishing {
    fn render(&mut self, manifest: &Manifest) -> Result<Document, Failure> {
        if !manifest.needs_finishing() {
            return self.renderer.render(manifest);
        }
        if let Some(lack) = self.finisher.lack(manifest).filter(|_| manifest.extent() != Extent::Render) {
            return Err(Failure::new(code::FINISH_UNEQUIPPED, lack));
        }
        let mut document = self.renderer.render(manifest)?;
        let started = Instant::now();
        let invoice: Option<String> = match &manifest.e_invoice {
            #[cfg(feature = "e-invoice")]
            Some(format) => super::invoice::write(format, &mut document)?,
            #[cfg(not(feature = "e-invoice"))]
            Some(_) => {
                return Err(Failure::new(code::FINISH_UNEQUIPPED, crate::Error::Feature("e-invoice").to_string()));
            }
            None => None,
        };
        if manifest.extent() == Extent::Render {
            return Ok(document);
        }
        let pdf = self.finish(manifest, std::mem::take(&mut document.bytes), invoice.as_deref())?;
        document.timings.insert("finish".into(), started.elapsed());
        Ok(document.finished_as(pdf))
    }

    fn check(&mut self, manifest: &Manifest) -> Result<Sources, Failure> {
        self.renderer.check(manifest)
    }

    fn source_digest(&mut self, template: &str, source: &str) -> Option<Digest> {
        self.renderer.source_digest(template, source)
    }

    fn is_engine(&self, source: &str) -> bool {
        self.renderer.is_engine(source)
    }

    fn is_spent(&self) -> bool {
        self.renderer.is_spent()
    }

    fn refresh(&mut self) {
        self.renderer.refresh();
    }

    fn source_files(&mut self, template: &str, source: &str) -> Option<Vec<Vec<u8>>> {
        self.renderer.source_files(template, source)
    }

    fn revived(&self, sources: BTreeMap<String, Vec<Vec<u8>>>) -> Option<Box<dyn Renderer>> {
        Some(Box::new(Self::new(self.finisher.clone(), self.renderer.revived(sources)?)))
    }

    fn may_export(&mut self, template: &str, name: &str) -> bool {
        self.renderer.may_export(template, name)
    }

    fn may_read(&mut self, template: &str, name: &str) -> bool {
        self.renderer.may_read(template, name)
    }

    fn twin(&self) -> Option<Box<dyn Renderer>> {
        Some(Box::new(Self::new(self.finisher.clone(), self.renderer.twin()?)))
    }
}
