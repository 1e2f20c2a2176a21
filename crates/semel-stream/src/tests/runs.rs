use super::*;
use crate::audit::{REJECTS_FILE, SUMS_FILE, verify};
use crate::commit::PreviewCommitter;
use crate::ledger::RunId;
use crate::run::{Ending, Unrecorded};

#[test]
fn a_repeat_renders_only_what_is_gone() {
    let (mut office, records) = (Office::new(), invoices(150));
    assert_eq!(office.run(&records, &plain()), [150, 0, 0]);
    assert_eq!(office.heard.warnings, ["mind the font"]);
    let files = office.files();
    assert_eq!((office.run(&records, &plain()), office.renders()), ([0, 150, 0], 0));

    fs::remove_file(office.path("I0007.pdf")).unwrap();
    assert_eq!((office.run(&records, &plain()), office.renders()), ([1, 149, 0], 1));
    office.lose_ledger();
    assert_eq!((office.run(&records, &plain()), office.renders()), ([0, 150, 0], 150));
    assert_eq!(office.files(), files);
}

#[test]
fn a_repeated_row_is_reused_and_a_rival_is_rejected() {
    let (good, bad) = (json!({"id": "a"}), json!({"id": "b", "fault": "no"}));
    let mut office = Office::new();
    let records = [good.clone(), good, json!({"id": "a", "n": 2}), bad.clone(), bad, Value::Null];
    assert_eq!(office.run(&records, &plain()), [1, 1, 4]);
    assert_eq!(
        office.codes(),
        [code::DUPLICATE_KEY, code::RENDER_EXCEPTION, code::DUPLICATE_KEY, code::MANIFEST_INVALID]
    );
    assert_eq!(office.files()["a.pdf"], r#"{"id":"a"}"#);
}

#[test]
fn keys_and_names_are_bound_one_to_one() {
    let mut office = Office::new();
    assert_eq!(office.run(&[json!({"id": "É1"}), json!({"id": "e\u{301}1"})], &plain()), [1, 0, 1]);
    assert_eq!(office.codes(), [code::NAME_TAKEN]);
    assert_eq!(office.run(&[json!({"id": "other", "name": "é1"})], &overwrite()), [0, 0, 1]);
    assert_eq!(office.codes(), [code::NAME_TAKEN]);
    assert_eq!(office.run(&[json!({"id": "É1", "name": "second-copy"})], &plain()), [0, 0, 1]);
    assert_eq!(office.codes(), [code::COMMIT_CONFLICT]);
    assert_eq!(office.files().keys().filter(|name| name.ends_with(".pdf")).count(), 1);
}

#[test]
fn a_derived_key_leaves_out_the_job_id() {
    let job = |id: &str| Ok(Item::document(1, Manifest::new(id, "t.typ", to_raw_value(&json!({})).unwrap(), "a.pdf")));
    let mut office = Office::new();
    let mut run =
        |jobs: Vec<_>| tally(office.run_on(&office.folder(), &mut office.ledger(), jobs, &plain()).unwrap().counts);
    assert_eq!(run(vec![job("first"), job("second")]), [1, 1, 0]);
    assert_eq!(run(vec![job("third")]), [0, 1, 0]);
    assert_eq!(office.renders(), 0);
}

#[test]
fn other_bytes_than_the_content_hash_are_not_committed() {
    let pinned = |id: &str, bytes: &str| {
        let mut manifest = manifest(&json!({"id": id}));
        manifest.content_hash = Some(Digest::of(bytes).to_string());
        Ok(Item::document(1, manifest))
    };
    let mut office = Office::new();
    let jobs = [pinned("a", r#"{"id":"a"}"#), pinned("b", "other")];
    office.run_on(&office.folder(), &mut office.ledger(), jobs, &plain()).unwrap();
    assert_eq!(office.codes(), [code::COMMIT_INTEGRITY]);
    assert!(office.path("a.pdf").exists() && !office.path("b.pdf").exists());
}

#[test]
fn only_a_timeout_is_retried() {
    let mut office = Office::new();
    office.run(&[json!({"id": "a", "fault": "timeout"}), json!({"id": "b", "fault": "no"})], &plain());
    assert_eq!(office.heard.letters.iter().map(|letter| letter.attempts.get()).collect::<Vec<_>>(), [3, 1]);
    assert_eq!(office.renders(), 4);
}

#[test]
fn a_resumed_run_keeps_its_rejects_and_a_finished_one_tries_them_again() {
    let mut records = invoices(100);
    records[1]["fault"] = json!("timeout");
    let id = RunId::new("one").unwrap();
    let options = || RunOptions { run_id: Some(id.clone()), ..plain() };
    let mut office = Office::new();
    let cut_short = items(&records[..50]).into_iter().chain([Err("the pipe broke".into())]);
    assert!(matches!(
        office.run_on(&office.folder(), &mut office.ledger(), cut_short, &options()),
        Err(RunError::Input(_))
    ));
    assert_eq!(office.ledger().checkpoint(&id).unwrap().unwrap().committed_offset, 50);

    fs::remove_file(office.path("I0003.pdf")).unwrap();
    assert_eq!((office.run(&records, &options()), office.renders()), ([51, 48, 1], 51));
    assert_eq!(office.ledger().checkpoint(&id).unwrap(), None);
    assert_eq!((office.run(&records, &options()), office.renders()), ([0, 99, 1], 3));
    assert_eq!(office.ledger().dead_letter_count().unwrap(), 1);
}

#[test]
fn a_stop_leaves_a_true_proof_and_a_checkpoint() {
    let options = RunOptions { run_id: Some(RunId::new("one").unwrap()), ..plain() };
    let (mut office, records) = (Office::new(), invoices(500));
    let stopping = items(&records).into_iter().enumerate().map(|(index, item)| {
        options.stop.fetch_or(index == 100, Ordering::Relaxed);
        item
    });
    let summary = office.run_on(&office.folder(), &mut office.ledger(), stopping, &options).unwrap();
    assert_eq!(summary.ending, Ending::Interrupted);
    assert!(summary.vanished.is_empty() && (100..500).contains(&summary.counts.rendered));
    assert!(verify(&office.folder()).unwrap().is_clean());
    assert_eq!(
        office.ledger().checkpoint(options.run_id.as_ref().unwrap()).unwrap().unwrap().committed_offset,
        summary.counts.rendered
    );
}

#[test]
fn a_run_gives_up_only_when_nearly_everything_fails() {
    let ending = |fault: &str, every: usize, options: RunOptions| {
        let mut records = invoices(2000);
        records.iter_mut().step_by(every).for_each(|record| record["fault"] = json!(fault));
        let summary = Office::new().try_run(&records, &options).unwrap();
        (summary.ending, summary.counts.documents)
    };
    assert!(matches!(ending("no", 1, plain()), (Ending::GaveUp, 200..1000)));
    assert_eq!(ending("timeout", 1, plain()), (Ending::GaveUp, 4));
    assert_eq!(ending("no", 2, plain()), (Ending::Complete, 2000));
    assert_eq!(ending("no", 1, RunOptions { keep_going: true, ..plain() }), (Ending::Complete, 2000));
    assert_eq!(ending("no", 2, RunOptions { limit: Some(7), ..plain() }), (Ending::Limited, 7));
}

#[test]
fn a_crash_safe_run_needs_durable_parts() {
    let office = Office::new();
    let (engine, mut printer) = (InProcessEngine::new(Printer::default()), Printer::default());
    let mut part = |committer: &dyn Committer, mut ledger| {
        Processor::crash_safe(LocalIssuer::new(&engine, committer), &mut ledger, &mut printer).err()
    };
    assert!(matches!(part(&office.folder(), Ledger::in_memory()), Some(RunError::NotDurable("ledger"))));
    let preview = PreviewCommitter::new(Box::new(office.folder()));
    assert!(matches!(part(&preview, office.ledger()), Some(RunError::NotDurable("committer"))));
    assert!(part(&office.folder(), office.ledger()).is_none());
}

#[test]
fn documents_that_the_ledger_never_saw_are_not_delivered_on_a_guess() {
    let delivering = |unrecorded| RunOptions { delivery: Some(unrecorded), ..plain() };
    for (answer, offered) in [(Unrecorded::Sent, 2), (Unrecorded::Unsent, 5)] {
        let mut office = Office::new();
        office.run(&invoices(3), &plain());
        office.lose_ledger();
        // Neither before nor after a run without delivery has taken them into a new ledger.
        for _ in 0..2 {
            let refused = office.try_run(&invoices(5), &delivering(Unrecorded::Refuse));
            assert!(matches!(refused, Err(RunError::Unrecorded { count: 3, .. })));
            office.run(&invoices(4), &plain());
        }
        for unrecorded in [answer, Unrecorded::Refuse] {
            office.run(&invoices(5), &delivering(unrecorded));
            assert_eq!(office.heard.offered.len(), offered);
        }
    }
}

#[test]
fn no_cell_of_the_rejects_is_a_formula() {
    let mut office = Office::new();
    office.run(&[json!({"id": "=1+1", "fault": " @SUM(A1)"}), json!({"id": "b", "fault": "x;=1\n-2 \"q\""})], &plain());
    let expected = "\u{feff}\"line\",\"key\",\"code\",\"cause\",\"attempts\"\n\
                    \"1\",\"'=1+1\",\"SPEC-RENDER-EXCEPTION\",\"' @SUM(A1)\",\"1\"\n\
                    \"2\",\"b\",\"SPEC-RENDER-EXCEPTION\",\"x;'=1\n'-2 \"\"q\"\"\",\"1\"\n";
    assert_eq!(office.files()[REJECTS_FILE], expected);
}

#[test]
fn verify_names_every_missing_altered_and_extra_file_without_a_ledger() {
    let mut office = Office::new();
    office.run(&invoices(40), &plain());
    office.lose_ledger();
    fs::remove_file(office.path("I0001.pdf")).unwrap();
    fs::write(office.path("I0002.pdf"), office.files()["I0003.pdf"].clone()).unwrap();
    fs::write(office.path("semel-note.txt"), "").unwrap();
    let found = verify(&office.folder()).unwrap();
    assert_eq!(
        json!(found),
        json!({"intact": 38, "missing": ["I0001.pdf"], "altered": ["I0002.pdf"], "extra": ["semel-note.txt"]})
    );

    // Striking a document from the list does not hide it.
    let sums: String = office.files()[SUMS_FILE].split_inclusive('\n').filter(|line| !line.contains("I0001")).collect();
    fs::write(office.path(SUMS_FILE), sums).unwrap();
    assert_eq!(verify(&office.folder()).unwrap().altered, ["I0002.pdf", SUMS_FILE]);
}
