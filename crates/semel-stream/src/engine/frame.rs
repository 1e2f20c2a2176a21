//! What a pool and its workers say to each other: two lengths, a JSON head, and a body of raw bytes.

use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The largest document that a worker may return: 1 GiB.
pub(super) const MAX_BODY_BYTES: usize = 1 << 30;
const MAX_HEAD_BYTES: usize = 2 * crate::MAX_VARIABLES_BYTES;

/// The pool's first frame, which the worker sends back once it has applied it.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Greeting {
    /// A program that was upgraded during a run must not serve its older parent.
    pub version: String,
    pub memory_limit_bytes: Option<u64>,
    #[serde(default)]
    pub shares_files: bool,
}

impl Greeting {
    pub(super) fn new(memory_limit_bytes: Option<u64>, shares_files: bool) -> Self {
        Self { version: format!("{}+frames.2", env!("CARGO_PKG_VERSION")), memory_limit_bytes, shares_files }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToWorker<U = super::Unit> {
    Render {
        unit: U,
        generation: u64,
    },
    /// The reply to [`FromWorker::Read`]. The file's bytes are the frame's body.
    File(Result<(), ReadError>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum FromWorker {
    Answer(Box<Answer>),
    /// Asks for one of the pool's shared files.
    Read(String),
}

/// As much of an [`io::Error`] as a renderer's messages tell apart.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ReadError {
    NotFound,
    PermissionDenied,
    Other(String),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            io::ErrorKind::PermissionDenied => Self::PermissionDenied,
            _ => Self::Other(error.to_string()),
        }
    }
}

impl From<ReadError> for io::Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::NotFound => io::ErrorKind::NotFound.into(),
            ReadError::PermissionDenied => io::ErrorKind::PermissionDenied.into(),
            ReadError::Other(message) => Self::other(message),
        }
    }
}

/// A worker's reply to a unit. The document's bytes are the frame's body.
#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    pub completed: super::Completed,
    /// False when the worker asks to be replaced.
    pub goes_on: bool,
}

pub(super) fn write(mut to: impl Write, head: &impl Serialize, body: &[u8]) -> io::Result<()> {
    let mut frame = vec![0; 8];
    serde_json::to_writer(&mut frame, head)?;
    let lengths = ((frame.len() as u64 - 8) << 32) | body.len() as u64;
    frame[..8].copy_from_slice(&lengths.to_be_bytes());
    frame.extend_from_slice(body);
    to.write_all(&frame)
}

/// Anything that is not a frame gives [`io::ErrorKind::InvalidData`].
pub(super) fn read<T: DeserializeOwned>(mut from: impl Read) -> io::Result<(T, Vec<u8>)> {
    let mut lengths = [0; 8];
    from.read_exact(&mut lengths)?;
    let lengths = u64::from_be_bytes(lengths);
    let (head_len, body_len) = ((lengths >> 32) as usize, lengths as u32 as usize);
    if head_len > MAX_HEAD_BYTES || body_len > MAX_BODY_BYTES {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "its output is not a frame"));
    }
    let (mut head, mut body) = (vec![0; head_len], vec![0; body_len]);
    from.read_exact(&mut head)?;
    from.read_exact(&mut body)?;
    let head = serde_json::from_slice(&head).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    Ok((head, body))
}
