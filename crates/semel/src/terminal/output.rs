//! Results on stdout, and messages and questions on stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use serde::Serialize;

use super::{Table, harmless};
use crate::exit;

/// Prints `text`, and says whether anybody still reads it. A reader that has seen enough is no failure.
pub(crate) fn print(text: impl AsRef<[u8]>) -> io::Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

/// The end of a command that has only `text` left to print.
pub(crate) fn print_result(text: impl AsRef<[u8]>) -> exit::Outcome {
    print(text)?;
    Ok(ExitCode::SUCCESS)
}

/// Writes a line to stderr, made harmless. A worker or relay goes on when nobody reads its messages.
pub(crate) fn say(line: &str) {
    let _ = io::stderr().write_all((harmless(line) + "\n").as_bytes());
}

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

impl Format {
    #[cfg(feature = "render")]
    pub(crate) fn is_json(self) -> bool {
        self.json
    }

    /// Either `value` as a line of JSON, or `text`, which the caller has made harmless.
    pub(crate) fn choose(self, value: &impl Serialize, text: impl Display) -> serde_json::Result<String> {
        Ok(if self.json { harmless(&serde_json::to_string(value)?) + "\n" } else { text.to_string() })
    }

    pub(crate) fn show(self, value: &impl Serialize, text: impl Display) -> exit::Outcome {
        print_result(self.choose(value, text)?)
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
            say(&if_none.to_string());
            return Ok(ExitCode::SUCCESS);
        }
        let mut table = Table::new(header);
        items.iter().for_each(|item| row(&mut table, item));
        self.show(&items, table)
    }
}

#[derive(clap::Args, Clone, Copy, Default)]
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
