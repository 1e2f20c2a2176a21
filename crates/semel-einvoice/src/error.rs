use std::collections::HashSet;
use std::fmt;

/// So many broken rules are spelled out in an error's text. One mistake can break a rule on each of a thousand lines.
const SHOWN: usize = 8;

/// Why a document has no XML. The text is one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The template did not call `invoice(...)`.
    #[error("an e-invoice needs a template that lays out its page through invoice(...) of @semel/std:1.0.0")]
    Missing,
    /// The template called `invoice(...)` so many times, with different results.
    #[error("the template calls invoice(...) {0} times, but an e-invoice holds one invoice")]
    Several(usize),
    /// The metadata is not what `invoice(...)` writes.
    #[error("the metadata under <semel-invoice> is not from invoice(...) of @semel/std:1.0.0: {0}")]
    Unreadable(String),
    /// The invoice breaks these rules, which are at least one.
    #[error("not a valid e-invoice: {}", summary(.0))]
    Rules(Vec<Violation>),
}

impl Error {
    /// Several rules often ask for the same thing, and then the first speaks for them.
    pub(crate) fn rules(mut broken: Vec<Violation>) -> Self {
        let mut seen = HashSet::new();
        broken.retain(|violation| seen.insert((violation.field.clone(), violation.message.clone())));
        Self::Rules(broken)
    }
}

fn summary(broken: &[Violation]) -> String {
    let mut parts: Vec<_> = broken.iter().take(SHOWN).map(Violation::to_string).collect();
    if broken.len() > SHOWN {
        parts.push(format!("and {} more", broken.len() - SHOWN));
    }
    parts.join("; ")
}

/// A broken rule.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// The rule as its makers name it, such as `BR-DE-15`, or `XML` for what the syntax cannot hold.
    pub rule: String,
    /// The argument of `invoice(...)` to correct, such as `seller.vat-id` or `unit of line 3`.
    pub field: String,
    /// What is wrong, as the rest of a sentence that begins with the field.
    pub message: String,
}

impl Violation {
    pub(crate) fn new(rule: impl Into<String>, field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { rule: rule.into(), field: field.into(), message: message.into() }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ({})", self.field, self.message, self.rule)
    }
}
