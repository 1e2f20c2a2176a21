//! Reading on a thread of its own. In a repeat of a finished run, parsing the input is half of the work.

use std::panic::resume_unwind;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;
use std::{io, iter, thread};

/// Items cross over in chunks of about this size, and at most three chunks exist at a time.
const CHUNK_BYTES: usize = 64 << 10;
const PAUSE: Duration = Duration::from_millis(20);

/// The same items in the same order. The thread ends soon after the result is dropped.
pub(super) fn read_ahead<T: Send + 'static>(
    mut items: impl Iterator<Item = T> + Send + 'static,
    size_bytes: fn(&T) -> usize,
) -> io::Result<impl Iterator<Item = T>> {
    let (sender, chunks) = sync_channel(1);
    let reader = thread::Builder::new().name("semel-input".into()).spawn(move || {
        loop {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            while bytes < CHUNK_BYTES {
                let Some(item) = items.next() else { return drop(sender.send(chunk)) };
                bytes += size_of::<T>() + size_bytes(&item);
                chunk.push(item);
            }
            if sender.send(chunk).is_err() {
                return;
            }
        }
    })?;
    Ok(chunks.into_iter().flatten().chain(end_of(reader)))
}

/// The same items as soon as each has come, and `None` now and then while none does.
pub(super) fn with_pauses<T: Send + 'static>(
    mut items: impl Iterator<Item = T> + Send + 'static,
) -> io::Result<impl Iterator<Item = Option<T>>> {
    let (sender, received) = sync_channel(1);
    let reader = thread::Builder::new().name("semel-input".into());
    let reader = reader.spawn(move || drop(items.try_for_each(|item| sender.send(item))))?;
    let items = iter::from_fn(move || match received.recv_timeout(PAUSE) {
        Err(RecvTimeoutError::Disconnected) => None,
        item => Some(item.ok()),
    });
    Ok(items.chain(end_of(reader)))
}

/// A reader that died must not pass for the end of the input.
fn end_of<T>(reader: thread::JoinHandle<()>) -> impl Iterator<Item = T> {
    iter::once_with(move || reader.join().map_or_else(|panic| resume_unwind(panic), |()| None)).flatten()
}

#[cfg(test)]
mod tests {
    use super::read_ahead;

    #[test]
    fn items_keep_their_order_across_chunks() {
        assert!(read_ahead(0..50_000_usize, |n| n % 7 * 100).unwrap().eq(0..50_000));
    }

    #[test]
    #[should_panic(expected = "the reader died")]
    fn a_dead_reader_is_not_the_end() {
        read_ahead((0..9).inspect(|&n| assert!(n < 5, "the reader died")), |_| 0).unwrap().for_each(drop);
    }
}
