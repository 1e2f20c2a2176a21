//! `semel render`, and the commands around it: `render-worker` and `verify`.

mod ahead;
mod args;
mod closing;
mod courier;
pub(crate) mod fleet_worker;
mod input;
mod output;
pub(crate) mod pool;
mod source;
pub(crate) mod verify;
mod watcher;

use std::sync::Arc;
use std::time::Instant;

use semel_stream::audit::write_proof;
use semel_stream::commit::{Committer, PreviewCommitter};
use semel_stream::fleet::Fleet;
use semel_stream::ledger::Access;
use semel_stream::run::{BoxError, Press, Processor, RunError, RunOptions, Unrecorded};

pub(crate) use args::Args;
use closing::Closing;
use courier::Courier;
use output::Output;
use source::Source;
use watcher::Watcher;

use crate::exit;
use crate::signal::stop_on_signal;

pub(crate) fn run(args: &Args) -> exit::Outcome {
    let started = Instant::now();
    let (templates, template) = source::locate_template(args)?;
    let mut renderer = args.pool.renderer(&templates);
    let output = Output::open(&args.out)?;
    let state = output.state(args.state.as_deref())?;
    let source = Source::open(args, &template, &mut renderer)?;
    let options = options(args, &source)?;

    let mut ledger = output.ledger(&state, if args.dry_run { Access::Preview } else { Access::Write })?;
    let committer: Arc<dyn Committer> =
        if args.dry_run { Arc::new(PreviewCommitter::new(output.committer)) } else { output.committer.into() };
    let then = args.then.as_ref().filter(|_| !args.dry_run);
    let courier = then
        .map(|command| Courier::open(args, command, &state, committer.clone(), options.stop.clone()))
        .transpose()?;
    let reading = source.reading.clone();
    let mut watcher = Watcher::new(reading.clone(), args.dry_run, courier);

    let engine = args.pool.engine(&templates, options.stop.clone())?;
    let press = Press::new(&engine, &*committer);
    let fleet = fleet(args, &source, press, &options, &watcher)?;
    let processor = match (args.dry_run, &fleet) {
        (true, _) => Processor::volatile(press, &mut ledger, &mut renderer),
        (false, None) => Processor::crash_safe(press, &mut ledger, &mut renderer)?,
        (false, Some(fleet)) => Processor::crash_safe(press, &mut ledger, &mut renderer)?.with_issuer(fleet),
    };
    stop_on_signal(&options.stop)?;
    let summary = processor.run(source.into_items()?, &options, &mut watcher).map_err(explain)?;
    let input = reading.provenance();
    if !args.dry_run {
        write_proof(&mut ledger, &*committer, &summary, &input).map_err(explain)?;
    }

    let deliveries =
        watcher.courier.take().map(|courier| courier.finish(&mut ledger, &summary.vanished)).transpose()?;
    let (main_cause, rejects) = (watcher.main_cause().to_owned(), watcher.kept.take());
    drop(watcher);
    Closing { args, summary, elapsed: started.elapsed(), notes: input.notes, main_cause, rejects, deliveries }.print()
}

fn options(args: &Args, source: &Source) -> Result<RunOptions, BoxError> {
    let mut options = RunOptions::default();
    options.run_id = source.run_id(args);
    options.overwrite = args.overwrite;
    options.limit = args.limit.map(u64::from);
    options.keep_going = args.keep_going;
    options.expect_altered = args.dry_run;
    options.dismiss_old_rejects = args.dismiss_old_rejects;
    options.sums = source.sums(args)?;
    options.delivery = args.then.as_ref().map(|_| match args.unrecorded {
        None => Unrecorded::Refuse,
        Some(args::Unrecorded::Sent) => Unrecorded::Sent,
        Some(args::Unrecorded::Unsent) => Unrecorded::Unsent,
    });
    Ok(options)
}

/// A dry run renders here, because workers commit what they render.
fn fleet<'a>(
    args: &Args,
    source: &Source,
    press: Press<'a>,
    options: &RunOptions,
    watcher: &Watcher,
) -> Result<Option<Fleet<'a>>, BoxError> {
    let Some(address) = args.broker.as_ref().filter(|_| !args.dry_run) else { return Ok(None) };
    let queue = args.access.connection(address)?.queue(&args.queue);
    let bar = watcher.bar.clone();
    let notify = Arc::new(move |text: &str| watcher::say(&bar, &format!("warning: {text}")));
    let mut fleet = Fleet::connect(queue, press, options.stop.clone(), notify)?.with_in_flight(args.in_flight as usize);
    for (template, digest) in &source.templates {
        fleet.pin_template(template, *digest);
    }
    Ok(Some(fleet))
}

fn explain(error: RunError) -> BoxError {
    match error {
        RunError::Unrecorded { .. } => {
            format!("{error}.\nSay which with --unrecorded sent or --unrecorded unsent.").into()
        }
        _ => format!("{error}\nNothing is lost or doubled: mend the cause, then run the same command again.").into(),
    }
}
