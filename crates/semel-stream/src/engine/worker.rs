//! The inside of a pool's worker process.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::frame::{self, Answer, FromWorker, Greeting, ToWorker};
use super::in_process::render_one;
use super::link::Link;
use super::{Completed, Unit};
use crate::{Failure, Renderer, SharedFiles};

/// Serves a [`ProcessPool`](super::ProcessPool) on standard input and output, which nothing else may use.
///
/// Call it from the program that the pool starts. It ends the process as soon as the pool goes away, even in the
/// middle of a render, and returns only an error.
pub fn serve_pool(renderer: impl Renderer) -> io::Result<()> {
    serve_pool_with(|_| renderer)
}

/// Like [`serve_pool`], with a renderer that is given the pool's [files](super::PoolOptions::files), if it has any.
///
/// They can be read only during a render.
pub fn serve_pool_with<R: Renderer>(renderer: impl FnOnce(Option<Arc<dyn SharedFiles>>) -> R) -> io::Result<()> {
    let mut input = BufReader::new(io::stdin());
    // Not `io::stdout()`, which would cut every PDF into a write for each line.
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);

    let (greeting, _) = frame::read::<Greeting>(&mut input)?;
    restrain(greeting.memory_limit_bytes)?;
    frame::write(&output, &Greeting::new(greeting.memory_limit_bytes, greeting.shares_files), &[])?;

    // Reading never waits for rendering, so the pool's writes cannot block and its end is always noticed.
    let ((unit_sender, units), (reply_sender, replies)) = (mpsc::channel(), mpsc::channel());
    thread::Builder::new().spawn(move || {
        while let Ok((message, body)) = frame::read::<ToWorker>(&mut input) {
            match message {
                ToWorker::Render { unit, generation } => drop(unit_sender.send((unit, generation))),
                ToWorker::File(outcome) => drop(reply_sender.send(outcome.map(|()| body))),
            }
        }
        std::process::exit(0)
    })?;

    let link = Arc::new(Link { output, replies: replies.into(), generation: 0.into() });
    let mut renderer = renderer(greeting.shares_files.then(|| Arc::clone(&link) as _));
    for (Unit { index, manifest }, generation) in units {
        link.generation.store(generation, Ordering::Relaxed);
        let (mut result, goes_on) = render_one(&mut renderer, &manifest);
        let mut bytes = result.outcome.as_mut().map(|document| std::mem::take(&mut document.bytes)).unwrap_or_default();
        if bytes.len() > frame::MAX_BODY_BYTES {
            result.outcome = Err(Failure::render("the PDF is over the limit of 1 GiB; split the record"));
            bytes.clear();
        }
        let answer = Answer { completed: Completed { index, result }, goes_on };
        frame::write(&link.output, &FromWorker::Answer(answer.into()), &bytes)?;
    }
    Ok(())
}

fn restrain(memory_limit_bytes: Option<u64>) -> io::Result<()> {
    // This also reaches a worker that is stopped, and so cannot see its input close.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;

    // A record that aborts its worker must not leave a core file with customer data in it.
    lower_limit(Resource::Core, 0)?;
    // macOS neither enforces this limit nor accepts a useful value for it.
    match memory_limit_bytes {
        Some(bytes) if cfg!(target_os = "linux") => lower_limit(Resource::Data, bytes),
        _ => Ok(()),
    }
}

fn lower_limit(resource: Resource, to: u64) -> io::Result<()> {
    let limit = getrlimit(resource);
    let current = Some(limit.current.map_or(to, |current| current.min(to)));
    Ok(setrlimit(resource, Rlimit { current, ..limit })?)
}
