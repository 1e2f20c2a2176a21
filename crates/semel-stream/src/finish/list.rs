//! The output's own list of seals, which outlives the ledger and all else in `.semel`.

use semel_core::Digest;
use serde::{Deserialize, Serialize};

use super::Finish;
use crate::OutputKey;
use crate::commit::{CommitError, Committer, read_all};

/// How each finished document was finished, as JSON Lines.
pub const FINISHED_FILE: &str = "semel-finished.jsonl";
pub(crate) const FINISHED_HEADING: &str = r#"{"format_version":1}"#;

#[derive(Serialize, Deserialize)]
pub(crate) struct FinishedLine {
    pub file: OutputKey,
    pub sha256: Digest,
    #[serde(flatten)]
    pub finish: Finish,
}

impl FinishedLine {
    /// A line that cannot be read is passed over. Its file is then not recognised, which never replaces it.
    pub(crate) fn listed(committer: &dyn Committer) -> Result<Vec<Self>, CommitError> {
        let bytes = read_all(committer, FINISHED_FILE)?.unwrap_or_default();
        Ok(bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect())
    }
}
