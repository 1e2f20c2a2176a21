//! Results on stdout, and questions on stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use serde::Serialize;

use super::{Table, harmless};
use crate::exit;

/// Prints `text`, and says whether anybody still reads it. A reader that has seen enough is no failure.
pub(crate) fn print(text: impl Display) -> io::Result<bool> {
    match io::stdout().write_all(text.to_string().as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

impl Format {
    /// Either `value` as a line of JSON, or `text`, which the caller has made harmless.
    pub(crate) fn choose(self, value: &impl Serialize, text: impl Display) -> serde_json::Result<String> {
        Ok(if self.json { harmless(&serde_json::to_string(value)?) + "\n" } else { text.to_string() })
    }

    pub(crate) fn show(self, value: &impl Serialize, text: impl Display) -> exit::Outcome {
        print(self.choose(value, text)?)?;
        Ok(ExitCode::SUCCESS)
    }

    /// Reports what a command did, in one sentence.
    pub(crate) fn done(self, value: &impl Serialize, sentence: impl Display) -> exit::Outcome {
        self.show(value, harmless(&sentence.to_string()) + "\n")
    }

    /// Shows `items` as a table, or says on stderr that there are none.
    pub(crate) fn list<T: Serialize>(
        self,
        items: &[T],
        header: &[&str],
        row: impl Fn(&mut Table, &T),
        if_none: impl Display,
    ) -> exit::Outcome {
        if items.is_empty() && !self.json {
            eprintln!("{}", harmless(&if_none.to_string()));
            return Ok(ExitCode::SUCCESS);
        }
        let mut table = Table::new(header);
        items.iter().for_each(|item| row(&mut table, item));
        self.show(&items, table)
    }
}

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Fails unless `--yes` was given, or a person at a terminal agrees to `action`.
    pub(crate) fn require(self, action: impl Display) -> Result<(), String> {
        let action = harmless(&action.to_string());
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(format!("this would {action}; add --yes to go ahead"));
        }
        eprint!("This will {action}. Go ahead? [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).map_err(|error| format!("cannot read the answer: {error}"))?;
        if matches!(&*answer.trim().to_lowercase(), "y" | "yes") { Ok(()) } else { Err("nothing was changed".into()) }
    }
}
