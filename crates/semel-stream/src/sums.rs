//! Reading `SHA256SUMS`, as `sha256sum` and editors leave it.

use semel_core::Digest;

use crate::commit::{CommitError, Committer, read_all};

/// Every document issued into the output, in the format of `sha256sum`.
pub const SUMS_FILE: &str = "SHA256SUMS";

/// The list as it is stored.
pub(crate) struct SumsFile(Vec<u8>);

impl SumsFile {
    pub(crate) fn read(committer: &dyn Committer) -> Result<Option<Self>, CommitError> {
        Ok(read_all(committer, SUMS_FILE)?.map(Self))
    }

    pub(crate) fn digest(&self) -> Digest {
        Digest::of(&self.0)
    }

    /// Each name and digest, or the number of a line that is neither blank nor an entry.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Result<(&str, Digest), usize>> {
        let text = self.0.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.0);
        let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end).zip(1..);
        lines.filter(|(line, _)| !line.is_empty() && !line.starts_with(b"#")).map(|(line, at)| entry(line).ok_or(at))
    }
}

fn entry(line: &[u8]) -> Option<(&str, Digest)> {
    let (digest, name) = str::from_utf8(line).ok()?.split_once(' ')?;
    let name = name.strip_prefix([' ', '*'])?;
    Some((name.strip_prefix("./").unwrap_or(name), digest.to_ascii_lowercase().parse().ok()?))
}
