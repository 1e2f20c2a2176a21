//! The end of a run: its result on stdout, what to do next on stderr, and the exit code.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use indicatif::HumanCount;
use semel_documents::Report;
use semel_stream::audit::{REJECTS_FILE, REPORT_FILE};
use semel_stream::ledger::DeadLetter;
use semel_stream::record::Totals;
use semel_stream::run::{Counts, Ending, Summary};
use serde_json::json;

use super::args::Args;
use super::deliveries;
use crate::exit;
use crate::terminal::{printable, shell_word};

const KEYS_SHOWN: usize = 10;

pub(super) struct Closing<'a> {
    pub args: &'a Args,
    /// The ledger's file or URL.
    pub state: String,
    pub report: Report,
    pub elapsed: Duration,
    pub main_cause: String,
    /// The first of them, or all of a dry run.
    pub rejects: Vec<DeadLetter>,
}

impl Closing<'_> {
    pub(super) fn print(&self) -> exit::Outcome {
        let result = if self.args.json { format!("{}\n", self.json()) } else { printable(&self.text()?) };
        // The work is done whether or not anyone still reads.
        let _ = io::stdout().write_all(result.as_bytes());
        for line in self.advice() {
            eprintln!("{}", printable(&line));
        }
        Ok(ExitCode::from(match self.report.is_finished() {
            true if self.report.is_clean() => 0,
            true => exit::FINDINGS,
            false => exit::FAILED,
        }))
    }

    fn json(&self) -> serde_json::Value {
        let Summary { ending, counts, vanished, open_rejects, issued, input_totals, totals, .. } = &self.report.summary;
        let reject = |letter: &DeadLetter| json!({"line": letter.line, "key": letter.key, "code": letter.failure.code, "cause": letter.failure.message});
        let mut object = json!(counts);
        let more = [
            ("ending", json!(ending)),
            ("dry_run", json!(self.args.dry_run)),
            ("seconds", json!(self.elapsed.as_secs_f64())),
            ("vanished_keys", json!(vanished)),
            ("withdrawn", json!(Some(self.report.summary.withdrawn).filter(|&count| count > 0))),
            ("keys_not_found", json!((!self.args.only.is_empty()).then_some(&self.report.summary.not_found))),
            ("warnings", json!(self.report.summary.warnings)),
            ("documents_with_warnings", json!(self.report.summary.documents_with_warnings)),
            ("input_totals", json!(input_totals)),
            ("totals", json!(totals)),
            ("deliveries", json!(self.report.deliveries.as_ref().map(|all| deliveries::json(all, &self.state)))),
            ("rejects", self.rejects.iter().map(reject).collect()),
            ("open_rejects", json!((!self.args.dry_run).then_some(open_rejects))),
            ("documents_in_output", json!((!self.args.dry_run).then_some(issued))),
        ];
        for (name, value) in more.into_iter().filter(|(_, value)| !value.is_null()) {
            object[name] = value;
        }
        object
    }

    fn text(&self) -> Result<String, std::fmt::Error> {
        let Counts { documents, rendered, reused, rejected, reissued, altered, .. } = self.report.summary.counts;
        let [new, changed, faulty, rendered, reused, rejected] =
            [rendered - reissued, reissued + altered, rejected - altered, rendered, reused, rejected].map(HumanCount);
        let documents = plural(documents, "document");
        let mut text = if self.args.dry_run {
            format!("Dry run of {documents}: {new} new, {reused} reused, {changed} changed, {faulty} rejected\n")
        } else {
            let reissued = if reissued > 0 { format!(" ({} reissued)", HumanCount(reissued)) } else { String::new() };
            let seconds = self.elapsed.as_secs_f64();
            format!(
                "{documents} in {seconds:.1} s: {rendered} rendered{reissued}, {reused} reused, {rejected} rejected\n"
            )
        };
        if let Some(totals) = &self.report.summary.input_totals {
            write_totals(&mut text, "of this input", totals)?;
        }
        if let Some(totals) = self
            .report
            .summary
            .totals
            .as_ref()
            .filter(|&totals| Some(totals) != self.report.summary.input_totals.as_ref())
        {
            write_totals(&mut text, "in the output", totals)?;
        }
        if let Some(all) = &self.report.deliveries {
            writeln!(text, "{}", deliveries::line(all))?;
        }
        Ok(text)
    }

    fn advice(&self) -> Vec<String> {
        let (args, Summary { ending, counts, vanished, open_rejects, issued, totals, .. }) =
            (self.args, &self.report.summary);
        let out = args.out.trim_end_matches('/');
        let mut lines: Vec<_> = self.report.notes.iter().map(|note| format!("note: {note}")).collect();
        if !vanished.is_empty() {
            lines.push(format!("Issued earlier and not in this input: {}.", some_keys(vanished)));
        }
        let Summary { not_found, withdrawn, void, .. } = &self.report.summary;
        if !not_found.is_empty() {
            lines.push(format!("Named by --only and not in this input: {}.", some_keys(not_found)));
        }
        if *withdrawn > 0 {
            lines.push(format!(
                "Passed over, as void or erased, and counted as reused: {}.",
                plural(*withdrawn, "record")
            ));
        }
        let issued = issued.saturating_sub(*void);
        if let Some(totals) = totals.as_ref().filter(|totals| totals.documents < issued && !args.dry_run) {
            lines.push(format!(
                "The totals leave out {} issued without these sums.",
                plural(issued - totals.documents, "document")
            ));
        }
        if let count @ 1.. = self.report.summary.documents_with_warnings {
            let documents = plural(count, "document") + if count == 1 { " has" } else { " have" };
            let list = if args.dry_run { "--json".into() } else { format!("{out}/{REPORT_FILE}") };
            let advice = if args.deny_warnings {
                "What is issued stays issued"
            } else {
                "To reject such documents, add --deny-warnings"
            };
            lines.push(format!("{documents} text that piles up or runs off its page; {list} has the list. {advice}."));
        }
        if counts.altered > 0 {
            lines.push(format!(
                "{} would alter what is issued. To reissue, add --overwrite.",
                plural(counts.altered, "record")
            ));
        }
        if counts.rejected > 0 && !args.dry_run {
            lines.push(format!("Every reject is in {out}/{REJECTS_FILE}. Fix them and run the same command again: only they are rendered."));
        }
        if *open_rejects > counts.rejected && *ending == Ending::Complete && !args.dry_run {
            let old = plural(open_rejects - counts.rejected, "reject");
            lines.push(format!("Still open from earlier inputs: {old}, in {out}/{REJECTS_FILE}. To close them, add --dismiss-old-rejects."));
        }
        let delivered = self.report.deliveries.as_ref();
        lines.extend(delivered.into_iter().flat_map(|all| deliveries::advice(all, &self.state)));
        let gave_up = delivered.and_then(|all| all.gave_up.as_deref());
        lines.extend(match ending {
            _ if gave_up.is_some() => gave_up.map(|reason| {
                format!("error: stopped early, because {reason}. Mend the --then command, or add --keep-going.")
            }),
            Ending::GaveUp => {
                Some(format!("error: stopped early, because nearly everything fails. Mend it, or add --keep-going. The usual cause:\n{}", self.main_cause))
            }
            _ if !self.report.is_finished() => {
                Some("Stopped. Nothing is lost: run the same command again to go on.".into())
            }
            _ if args.dry_run => Some("Nothing was written. Leave out --dry-run to issue the documents.".into()),
            _ if args.limit.is_some() && delivered.is_some_and(|all| all.sent > 0) => delivered.map(|all| {
                format!(
                    "This was no test: {} really delivered, and will not be again. To try a command, give it an output \
                     of its own. Leave out --limit to go on with the rest.",
                    plural(all.sent, "document") + if all.sent == 1 { " was" } else { " were" }
                )
            }),
            Ending::Limited => Some(format!("The samples are in {out}. Leave out --limit to render the rest.")),
            _ if counts.documents == 0 => Some("The input holds no records.".into()),
            _ if counts.rejected == 0 => Some(format!("The documents are in {out}. To check them at any time: semel verify {}", shell_word(out))),
            _ => None,
        });
        lines
    }
}

pub(crate) fn some_keys(keys: &[String]) -> String {
    let more = if keys.len() > KEYS_SHOWN { ", ..." } else { "" };
    format!("{} ({}{more})", plural(keys.len() as u64, "key"), keys[..keys.len().min(KEYS_SHOWN)].join(", "))
}

fn write_totals(text: &mut String, scope: &str, totals: &Totals) -> std::fmt::Result {
    writeln!(text, "Totals over {} {scope}:", plural(totals.documents, "document"))?;
    let rows = totals
        .sums
        .iter()
        .flat_map(|(class, sums)| sums.iter().map(move |(field, sum)| (format!("{field} {class}"), sum)));
    let rows: Vec<_> = rows.collect();
    let width = rows.iter().map(|(label, _)| label.chars().count()).max().unwrap_or(0).min(60);
    rows.iter().try_for_each(|(label, sum)| writeln!(text, "  {label:width$} {sum:>16}"))
}

pub(crate) fn plural(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
