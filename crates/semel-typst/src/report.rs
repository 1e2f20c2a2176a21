//! Typst's diagnostics as text that says where, what and what to try.

use std::fmt::Write;

use semel_stream::Failure;
use typst::diag::SourceDiagnostic;
use typst::syntax::{DiagSpan, DiagSpanKind, Lines, Span};
use typst::text::FontBook;

use crate::files::Files;
use crate::folders::source_name;
use crate::options::DATE_HINT;
use crate::world::Template;
use crate::{builtin, fields};

const MAX_ERRORS: usize = 5;
const MAX_TRACE: usize = 4;
const MAX_FAMILIES: usize = 20;
const RECORD_HINT: &str = "read the record with `#let data = json(\"data.json\")`, from the template's own folder; \
                           `sys.inputs` is empty unless you pass `--inputs fields` or `--inputs json`";
const PASSWORD_HINT: &str = "the fields that the password is made from are taken out of the record";
const UNKNOWN_FAMILY: &str = "unknown font family: ";

pub(crate) struct Report<'a> {
    pub(crate) template: Template,
    pub(crate) files: &'a Files,
    pub(crate) record: &'a str,
    pub(crate) was_record_read: bool,
    pub(crate) has_password: bool,
}

impl Report<'_> {
    pub(crate) fn failure(&self, errors: &[SourceDiagnostic]) -> Failure {
        let mut lines: Vec<_> = errors.iter().take(MAX_ERRORS).map(|error| self.describe(error)).collect();
        if errors.len() > MAX_ERRORS {
            lines.push(format!("and {} more errors", errors.len() - MAX_ERRORS));
        }
        Failure::render(lines.join("\n"))
    }

    pub(crate) fn warnings(&self, warnings: &[SourceDiagnostic], book: &FontBook) -> Vec<String> {
        let mut texts: Vec<_> = warnings
            .iter()
            .map(|warning| match warning.message.strip_prefix(UNKNOWN_FAMILY) {
                // With no line number, a family that is named in ten places is still reported once.
                Some(family) => unknown_family(family, book),
                None => self.describe(warning),
            })
            .collect();
        texts.sort();
        texts.dedup();
        if !self.was_record_read && !matches!(self.record, "null" | "{}" | "[]") {
            let name = source_name(&self.template.main);
            texts.push(format!("{name} never reads data.json, so every document is the same\n  hint: {RECORD_HINT}"));
        }
        texts
    }

    fn describe(&self, diagnostic: &SourceDiagnostic) -> String {
        // A user cannot mend the built-in package, so what it refuses is told at the template's call.
        let is_built_in = |span: DiagSpan| span.id().is_some_and(|id| builtin::contains(&id));
        let mut trace = diagnostic.trace.iter().filter(|step| !is_built_in(step.span.into()));
        let (mut span, mut message) = (diagnostic.span, diagnostic.message.as_str());
        if is_built_in(span) {
            span = trace.next().map_or(Span::detached(), |call| call.span).into();
            message = message.trim_start_matches("panicked with: ").trim_start_matches("assertion failed: ");
        }
        let place = self.place(span).unwrap_or_else(|| source_name(&self.template.main));
        let mut text = format!("{place}: {message}");
        for step in trace.take(MAX_TRACE) {
            if let Some(place) = self.place(step.span.into()) {
                let _ = write!(text, "\n  {} at {place}", step.v);
            }
        }
        // Typst's advice for a path outside the root names a flag of its own program.
        let hints = diagnostic.hints.iter().map(|hint| hint.v.to_string()).filter(|hint| !hint.contains("--root"));
        for hint in hints.chain(self.own_hints(&diagnostic.message)) {
            let _ = write!(text, "\n  hint: {hint}");
        }
        text
    }

    /// Typst's errors are text only. Its version is pinned, and a test covers each wording matched here.
    fn own_hints(&self, message: &str) -> Vec<String> {
        if let Some(rest) = message.strip_prefix("dictionary does not contain key \"") {
            if !self.was_record_read {
                return vec![format!("the template has not read data.json; {RECORD_HINT}")];
            }
            let mut hints =
                fields::hints(self.record.as_bytes(), rest.rsplit_once('"').map_or(rest, |(field, _)| field));
            hints.extend(self.has_password.then(|| PASSWORD_HINT.into()));
            hints
        } else if let Some(name) = message.strip_prefix("file not found (searched at ") {
            self.missing_file(name.strip_suffix(')').unwrap_or(name)).into_iter().collect()
        } else if message.ends_with("would escape the project root") {
            vec![
                "a template reads only inside its folder; move the file there, or name a folder that holds both with \
                  `--templates`"
                    .into(),
            ]
        } else if message == "unable to get the current date" || message.ends_with("missing document date") {
            vec![DATE_HINT.into()]
        } else if message.starts_with("package not found (searched for @semel/std:") {
            vec![format!("the version that is built in is {}", builtin::NAME)]
        } else if message.starts_with("package not found") {
            vec![
                "nothing is downloaded while rendering; fetch it with `semel packages vendor TEMPLATE`, and give that \
                  the same `--templates`, if any"
                    .into(),
            ]
        } else {
            Vec::new()
        }
    }

    /// Typst has already made the path relative, so only the record still shows how it was written.
    fn missing_file(&self, name: &str) -> Option<String> {
        let file = name.rsplit('/').next().unwrap_or(name);
        let is_absolute = self.record.replace("\\/", "/").contains(&format!("\"/{name}\""));
        if is_absolute || name.split('/').any(|part| part.len() == 2 && part.ends_with(':')) {
            Some(
                "an absolute path is taken from the template's folder, and nothing outside it is read; copy the file \
                  there, and give its path from there"
                    .into(),
            )
        } else if file.rfind('.') == Some(0) {
            Some(format!("nothing stands before `{file}`; if the name comes from the record, that field is blank"))
        } else if name.split('/').any(|part| part.trim() != part || part.contains(" .")) {
            Some(format!("the name {name:?} has a stray space"))
        } else {
            None
        }
    }

    /// `file:line:column`, counted from 1.
    fn place(&self, span: DiagSpan) -> Option<String> {
        let (id, position) = match span.get() {
            DiagSpanKind::Detached => return None,
            DiagSpanKind::Number { id, num, sub_range } => {
                let source = self.files.source(id).ok()?;
                (id, source.lines().byte_to_line_column(source.range(num, sub_range)?.start))
            }
            DiagSpanKind::Range { id, .. } if id == self.template.record => (id, None),
            DiagSpanKind::Range { id, range } => {
                let bytes = self.files.bytes(id).ok()?;
                (id, Lines::new(bytes.as_str().ok()?).byte_to_line_column(range.start))
            }
        };
        let name = source_name(&id);
        Some(position.map_or_else(|| name.clone(), |(line, column)| format!("{name}:{}:{}", line + 1, column + 1)))
    }
}

fn unknown_family(family: &str, book: &FontBook) -> String {
    let mut known: Vec<_> = book.families().map(|(name, _)| name).take(MAX_FAMILIES + 1).collect();
    if let Some(last) = known.get_mut(MAX_FAMILIES) {
        *last = "…";
    }
    format!(
        "the font family {family:?} was not found, so another is used in its place\n  \
         hint: system fonts are never used; put its files in `fonts/` beside the template, or pass `--font-path`\n  \
         hint: the families found are: {}",
        known.join(", ")
    )
}
