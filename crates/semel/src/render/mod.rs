//! `semel render`, and the commands around it: `render-worker` and `verify`.

mod args;
mod closing;
mod deliveries;
mod finish;
pub(crate) mod fleet_worker;
mod input;
pub(crate) mod pool;
pub(crate) mod verify;
mod watcher;

use std::io::{self, IsTerminal};
use std::time::Instant;

use semel_documents::{BoxError, Error, Run};
use semel_stream::run::{NumberError, RunError};

pub(crate) use args::{Args, Unrecorded};
use closing::Closing;
pub(crate) use closing::some_keys;
use watcher::Watcher;

use crate::exit;
use crate::signal::{note_termination, stop_on_signal};

pub(crate) fn run(args: &Args) -> exit::Outcome {
    let started = Instant::now();
    let spec = args.spec();
    let templates = spec.templates_folder().map_err(explain)?;
    let mut renderer = args.pool.renderer(&templates);
    let mut run = Run::open(&spec, &mut renderer).map_err(explain)?.with_engine_limits(args.pool.limits());
    if let Some(address) = args.broker.as_ref().filter(|_| !args.dry_run) {
        if args.password.is_some() {
            eprintln!(
                "warning: each password goes to its worker through the broker, which stores it until the job is done"
            );
        }
        run = run.with_fleet(args.access.connection(address)?.queue(&args.queue), args.in_flight as usize);
    }
    let engine = args.pool.engine(&templates, &args.finishing.finisher(), run.stop_flag().clone())?;
    let (state, watcher) = (run.ledger_address().to_owned(), Watcher::new(run.has_known_length(), args.dry_run));
    stop_on_signal(run.stop_flag())?;
    note_termination(run.termination_flag())?;

    // A script goes ahead after the warning, as it always has.
    if !args.yes && !args.dry_run && io::stdin().is_terminal() && io::stderr().is_terminal() {
        run = run.with_consent(watcher.question());
    }
    let report = run.on_event(watcher.listener()).finish(&engine);
    let (main_cause, rejects) = watcher.finish();
    Closing { args, state, report: report.map_err(explain)?, elapsed: started.elapsed(), main_cause, rejects }.print()
}

/// Adds what only the program knows: its flags.
fn explain(error: Error) -> BoxError {
    let hint = match &error {
        Error::NoLedger => "Add --state FILE or --state postgres://...",
        Error::TemplateOutside(_) => "Check --template and --templates.",
        Error::Run(RunError::Unrecorded { .. }) => "Say which with --unrecorded sent or --unrecorded unsent.",
        Error::NoQuery(_) => "Add --query FILE.sql.",
        Error::Run(RunError::Number(NumberError::InDoubt { .. })) => "Then say which is next with --number-from N.",
        Error::Run(RunError::Number(NumberError::Start { .. })) => "Correct --number-from, or leave it out.",
        Error::Run(_) | Error::Deliveries(_) => {
            "Nothing is lost or doubled: mend the cause, then run the same command again."
        }
        _ => return finish::explain(error),
    };
    format!("{}\n{hint}", exit::describe(&error)).into()
}
