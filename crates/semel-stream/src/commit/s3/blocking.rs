//! An asynchronous client behind the synchronous committer seam.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use object_store::GetResult;
use tokio::runtime::{Builder, Handle, Runtime};

/// A runtime that may be used and dropped on any thread, also inside another runtime.
pub(super) struct Blocking {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Blocking {
    pub(super) fn new() -> io::Result<Self> {
        // The one worker keeps idle connections serviced between calls.
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("s3").enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub(super) fn run<T: Send>(&self, future: impl Future<Output = T> + Send) -> T {
        if Handle::try_current().is_err() {
            return self.handle.block_on(future);
        }
        let outcome = std::thread::scope(|scope| scope.spawn(|| self.handle.block_on(future)).join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Blocking {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// An object's bytes, fetched as they are read.
pub(super) struct Download {
    chunks: BoxStream<'static, object_store::Result<Vec<u8>>>,
    chunk: Cursor<Vec<u8>>,
    blocking: Arc<Blocking>,
}

impl Download {
    pub(super) fn new(object: GetResult, blocking: Arc<Blocking>) -> Self {
        Self { chunks: object.into_stream().map_ok(Vec::from).fuse().boxed(), chunk: Cursor::default(), blocking }
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().len() as u64 {
            match self.blocking.run(self.chunks.try_next()).map_err(io::Error::other)? {
                Some(chunk) => self.chunk = Cursor::new(chunk),
                None => return Ok(0),
            }
        }
        self.chunk.read(buffer)
    }
}
