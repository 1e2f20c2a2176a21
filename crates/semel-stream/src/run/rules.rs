//! What is to be done with a job, given what there is of its document. Every run decides here. No I/O.

use super::task::{Job, Prior, Step};
use crate::ledger::DeadLetter;
use crate::{Failure, OutputKey, code};

/// What a change to an issued document leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OnChange {
    Reject,
    Wait,
    Reissue,
}

/// Who else has a job's file name.
#[derive(Clone, Copy)]
pub(super) enum NameOwner<'a> {
    Nobody,
    Key(&'a str),
    Line(u64),
}

/// What the run knows besides the job itself.
#[derive(Clone, Copy)]
pub(super) struct Circumstances<'a> {
    pub on_change: OnChange,
    pub name_owner: NameOwner<'a>,
    /// Left for this very record by an earlier start of the same run.
    pub earlier_reject: Option<&'a DeadLetter>,
    /// Another record in this input has the same key.
    pub is_contested: bool,
    pub is_void: bool,
}

pub(super) fn decide(job: &Job, circumstances: Circumstances<'_>) -> Step {
    let Circumstances { on_change, name_owner, earlier_reject, is_contested, is_void } = circumstances;
    let on_change = match (&job.prior, earlier_reject) {
        (Prior::Outdated { has_same_record: false, changes, .. }, _) if is_void && !changes.is_empty() => {
            let message = "its document is void, and stays as it is; give the corrected record a new key";
            return Step::reject(Failure::new(code::VOID, message));
        }
        _ if is_void => return Step::PassOver,
        (Prior::Intact(_), _) => return Step::Reuse,
        (_, Some(letter)) => return Step::Reject(letter.failure.clone(), letter.attempts),
        (Prior::Nothing, _) => OnChange::Reject,
        // Numbers go in the order of the input, so this cannot wait for a reissue.
        _ if job.needs_number() => OnChange::Reject,
        _ => on_change,
    };
    match (on_change, name_owner, job.prior.issued()) {
        (OnChange::Wait, ..) => Step::Wait,
        (_, NameOwner::Key(key), _) => Step::reject(name_taken(job, &format!("the key {key:?}"))),
        (_, NameOwner::Line(line), _) => Step::reject(name_taken(job, &format!("line {line}"))),
        (OnChange::Reissue, ..) if !is_contested => Step::Reissue,
        (.., Some((name, sha256)))
            if job.prior.entry().is_some() && *name != job.name
                || cannot_give_the_issued_file(job)
                || job.manifest.content_hash.as_ref().is_some_and(|hash| *hash != sha256.to_string()) =>
        {
            Step::reject(altered(&job.prior, name))
        }
        _ if job.needs_number() => Step::Number,
        _ => Step::Issue,
    }
}

/// Whether that is plain without a render, and so without a signature made in vain.
fn cannot_give_the_issued_file(job: &Job) -> bool {
    let finish = job.prior.finish();
    // A ledger that took the document over may not know how it was finished.
    let is_certain = finish.is_some() || job.prior.entry().is_some_and(|entry| entry.sources.is_some());
    (is_certain && finish.is_some() != job.manifest.needs_finishing())
        || (!job.has_file && finish.is_some_and(|finish| finish.is_unique()))
}

/// The rejection of a record that would alter what was issued as `name`.
pub(super) fn altered(prior: &Prior, name: &OutputKey) -> Failure {
    let is_unchanged = match prior {
        Prior::Outdated { changes, has_same_record, .. } => *has_same_record && changes.is_empty(),
        _ => true,
    };
    if is_unchanged && prior.finish().is_some() {
        let message = format!(
            "{name} is missing or damaged, and finishing it again gives other bytes than were issued; put it back from \
             a backup, or reissue it"
        );
        return Failure::new(code::COMMIT_CONFLICT, message);
    }
    let changed = match prior {
        Prior::Outdated { changes, .. } if changes.is_empty() => "the order or spelling of its values".into(),
        Prior::Outdated { changes, .. } => changes.join(", "),
        _ => "unknown, as its ledger is lost".into(),
    };
    let message = format!("it would alter {name}, which is issued. Changed: {changed}. Undo that, or reissue it");
    Failure::new(code::COMMIT_CONFLICT, message)
}

pub(super) fn name_taken(job: &Job, owner: &str) -> Failure {
    let message =
        format!("its file name, {}, belongs to {owner}, letter case aside; name files by something unique", job.name);
    Failure::new(code::NAME_TAKEN, message)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use semel_core::Digest;
    use serde_json::value::RawValue;

    use super::*;
    use crate::Manifest;
    use crate::commit::{Action, Commit, Target};
    use crate::ledger::Entry;

    const PLAIN: Circumstances<'_> = Circumstances {
        on_change: OnChange::Reject,
        name_owner: NameOwner::Nobody,
        earlier_reject: None,
        is_contested: false,
        is_void: false,
    };

    fn entry(name: &str) -> Entry {
        let commit = Commit::new("a", Target::new("file", OutputKey::new(name).unwrap()), b"", Digest::of(b""));
        Entry::bare(commit.receipt(Action::Create, Timestamp::UNIX_EPOCH), 1)
    }

    fn outdated(name: &str) -> Prior {
        Prior::Outdated { entry: entry(name), changes: vec!["amount".into()], has_same_record: false }
    }

    fn step(prior: Prior, circumstances: Circumstances<'_>) -> String {
        let manifest = Manifest::new("a", "t.typ", RawValue::NULL.to_owned(), "a.pdf");
        let job = Job { prior, ..Job::new(manifest, false, OutputKey::new("a.pdf").unwrap(), Digest::of(b"")) };
        match decide(&job, circumstances) {
            Step::Reject(failure, _) => failure.code,
            step => format!("{step:?}"),
        }
    }

    #[test]
    fn only_what_may_change_waits_or_is_reissued() {
        for (on_change, changing, renamed) in [
            (OnChange::Reject, "Issue", code::COMMIT_CONFLICT),
            (OnChange::Wait, "Wait", "Wait"),
            (OnChange::Reissue, "Reissue", "Reissue"),
        ] {
            let priors =
                [Prior::Nothing, Prior::Intact(entry("a.pdf")), Prior::FileOnly, outdated("a.pdf"), outdated("b.pdf")];
            let steps = priors.map(|prior| step(prior, Circumstances { on_change, ..PLAIN }));
            assert_eq!(steps, ["Issue", "Reuse", changing, changing, renamed]);
        }
    }

    #[test]
    fn a_reissue_takes_neither_a_contested_key_nor_a_name_that_is_taken() {
        let reissuing = Circumstances { on_change: OnChange::Reissue, ..PLAIN };
        assert_eq!(step(outdated("a.pdf"), Circumstances { is_contested: true, ..reissuing }), "Issue");
        let taken = Circumstances { name_owner: NameOwner::Key("b"), ..reissuing };
        assert_eq!(step(outdated("b.pdf"), taken), code::NAME_TAKEN);
    }
}
