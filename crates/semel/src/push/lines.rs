//! The lines of stdin, in batches of whatever has arrived, so that a file is quick and a slow pipe is not held up.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::mpsc;

/// Above any JSON that encodes to the 10 MiB that a job may carry, short of padding.
const MAX_LINE_BYTES: usize = 32 * 1024 * 1024;
const BATCH_LINES: usize = 1000;
/// A batch is closed at this size. One more line of the largest kind still leaves it within a frame.
const BATCH_BYTES: usize = 4 * 1024 * 1024;

/// A line that is not blank, or why the input cannot be read any further.
pub(super) struct Line {
    pub(super) number: u64,
    pub(super) text: Result<String, String>,
}

pub(super) struct Input {
    batches: mpsc::Receiver<Vec<Line>>,
    peeked: Option<Vec<Line>>,
}

impl Input {
    pub(super) fn from_stdin() -> Self {
        let (sender, batches) = mpsc::channel(1);
        std::thread::spawn(move || read(|batch| sender.blocking_send(batch).is_ok()));
        Self { batches, peeked: None }
    }

    /// Reads to the end, and fails if there is more than one line.
    pub(super) async fn expect_one(&mut self) -> Result<(), ()> {
        self.peeked = self.batches.recv().await;
        let several = self.peeked.as_ref().is_some_and(|batch| batch.len() > 1) || self.batches.recv().await.is_some();
        if several { Err(()) } else { Ok(()) }
    }

    /// Never empty.
    pub(super) async fn next_batch(&mut self) -> Option<Vec<Line>> {
        match self.peeked.take() {
            None => self.batches.recv().await,
            peeked => peeked,
        }
    }
}

fn read(mut send: impl FnMut(Vec<Line>) -> bool) {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(io::stdin());
    let mut reader = BufReader::with_capacity(256 * 1024, decoded);
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for number in 1.. {
        let mut line = String::new();
        let read = match reader.by_ref().take(MAX_LINE_BYTES as u64).read_line(&mut line) {
            Ok(MAX_LINE_BYTES) => Err("it is longer than 32 MiB".to_owned()),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err("it is not UTF-8; save the file as UTF-8, or convert it with iconv".to_owned())
            }
            read => read.map_err(|error| error.to_string()),
        };
        let ended = !matches!(read, Ok(1..));
        bytes += line.len();
        if read.is_err() || !line.trim().is_empty() {
            batch.push(Line { number, text: read.map(|_| line) });
        }
        let would_wait = !reader.buffer().contains(&b'\n');
        if !batch.is_empty() && (ended || would_wait || batch.len() == BATCH_LINES || bytes >= BATCH_BYTES) {
            bytes = 0;
            if !send(std::mem::take(&mut batch)) {
                return;
            }
        }
        if ended {
            return;
        }
    }
}
