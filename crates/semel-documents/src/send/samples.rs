//! Real messages to a test address, of which nothing is recorded.

use std::sync::Arc;

use semel_stream::archive::Trail;
use semel_stream::ledger::{Access, RunId};

use super::{SendReport, SendSpec};
use crate::delivery::{Setback, Unfit, Verdict};
use crate::mail::Post;
use crate::output::Output;
use crate::selection::Pile;
use crate::{Controls, Error, Unrecorded};

const SAMPLES: u64 = 3;

/// Of the first documents, whether or not they have gone out.
pub(super) fn send(
    spec: &SendSpec,
    output: Output,
    post: &Arc<Post>,
    controls: &Controls,
) -> Result<SendReport, Error> {
    let mut selection = spec.documents.clone();
    selection.unrecorded = Some(Unrecorded::Unsent);
    let mut pile =
        Pile::open(&selection, output, selection.channel.clone().unwrap_or_default(), Access::Preview, controls)?;
    let wanted = selection.limit.map_or(SAMPLES.max(selection.only.len() as u64), u64::from);
    let (mut report, mut tried) = (SendReport::default(), 0);
    let outcomes = &mut report.outcomes;
    'pages: for page in pile.pages() {
        for pick in pile.picks(page)? {
            if tried == wanted || outcomes.stopped.is_some() || controls.is_stopping() {
                break 'pages;
            }
            let mut sample = || {
                let mut posting = post.posting(&pick.envelope, &[]).map_err(|unfit| match unfit {
                    Unfit::NoAddress(cause) => Verdict::Skipped(cause),
                    Unfit::Faulty(cause) => Verdict::Failed(cause),
                })?;
                posting.enclose(pick.envelope.checked_files(&**pile.archive.committer())?).map_err(Verdict::Failed)?;
                posting.ready(&mut Trail::default()).map_err(Verdict::Halted)?;
                tried += 1;
                posting.send(RunId::random().as_str()).map_err(|setback| match setback {
                    Setback::Halted(cause) => Verdict::Halted(cause),
                    Setback::Final(cause) => Verdict::Refused { is_new: true, cause: cause.to_string() },
                    Setback::Unknown(cause) => Verdict::Unknown { is_new: true, cause: cause.to_string() },
                    setback => Verdict::Failed(setback.to_string()),
                })
            };
            let verdict = sample().err().unwrap_or(Verdict::Sent);
            if let Verdict::Halted(cause) = &verdict {
                outcomes.stopped = Some(cause.clone());
            }
            outcomes.count(&pick.envelope, Vec::new(), verdict);
        }
    }
    pile.close(outcomes)?;
    Ok(report)
}
