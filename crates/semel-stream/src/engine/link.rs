//! A worker's line to its pool, over which it also asks for the pool's [`SharedFiles`].

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, mpsc};

use super::frame::{self, FromWorker, ReadError};
use crate::{SharedFiles, lock};

#[derive(Debug)]
pub(super) struct Link {
    pub output: File,
    /// Locked from a question to its reply, so that replies need no ids.
    pub replies: Mutex<mpsc::Receiver<Result<Vec<u8>, ReadError>>>,
    /// As it was when the pool sent the unit in hand.
    pub generation: AtomicU64,
}

impl SharedFiles for Link {
    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let replies = lock(&self.replies);
        frame::write(&self.output, &FromWorker::Read(name.into()), &[])?;
        Ok(replies.recv().map_err(io::Error::other)??)
    }

    fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }
}
