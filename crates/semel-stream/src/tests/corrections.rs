use super::*;
use crate::record::Sums;
use crate::run::Unrecorded;

fn summing(options: RunOptions) -> RunOptions {
    RunOptions { sums: Some(Sums::new(vec!["amount".into()], None)), ..options }
}

fn group(rows: &[Value]) -> Value {
    let mut record = rows[0].clone();
    record["lines"] = json!(rows);
    record
}

#[test]
fn a_fixed_and_resorted_file_renders_only_the_fixes() {
    let (mut office, mut records) = (Office::new(), invoices(1000));
    records.iter_mut().step_by(28).for_each(|record| record["fault"] = json!("no"));
    records[5] = Value::Null;
    assert_eq!(office.run(&records, &plain()), [963, 0, 37]);
    let fixed: Vec<_> = invoices(1000).into_iter().rev().collect();
    assert_eq!((office.run(&fixed, &plain()), office.renders()), ([37, 963, 0], 37));
    assert_eq!(office.ledger().dead_letters().unwrap(), []);
}

#[test]
fn a_reject_stays_open_until_its_key_comes_back_or_it_is_dismissed() {
    let mut office = Office::new();
    office.run(&[json!({"id": "a", "fault": "no"}), json!({"id": "b", "fault": "no"}), json!({"id": "c"})], &plain());
    let summary = office.try_run(&[json!({"id": "a"})], &plain()).unwrap();
    assert_eq!((summary.open_rejects, summary.vanished), (1, vec!["c".to_owned()]));
    assert_eq!(office.ledger().dead_letters().unwrap()[0].key, "b");
    office.run(&[json!({"id": "a"})], &RunOptions { dismiss_old_rejects: true, ..plain() });
    assert_eq!(office.ledger().dead_letter_count().unwrap(), 0);
}

#[test]
fn a_change_is_judged_by_the_bytes_and_named() {
    let record =
        |street: &str, unused: u32| [json!({"id": "a", "to": {"street": street, "city": "x"}, "unused": unused})];
    let mut office = Office::new();
    office.run(&record("old", 1), &plain());
    *office.printer.comment.lock().unwrap() = "tidied".into();
    assert_eq!((office.run(&record("old", 2), &plain()), office.renders()), ([0, 1, 0], 1));
    assert_eq!((office.run(&record("old", 2), &plain()), office.renders()), ([0, 1, 0], 0));

    // Even with the file gone, other bytes never take its place unasked.
    fs::remove_file(office.path("a.pdf")).unwrap();
    assert_eq!(office.run(&record("new", 2), &plain()), [0, 0, 1]);
    assert_eq!(office.codes(), [code::COMMIT_CONFLICT]);
    assert!(office.heard.letters[0].failure.message.contains("Changed: to.street."));
    *office.printer.style.lock().unwrap() = "bold".into();
    office.run(&record("old", 2), &plain());
    assert!(office.heard.letters[0].failure.message.contains("Changed: t.typ."));
    assert!(!office.path("a.pdf").exists());
}

#[test]
fn a_reissue_replaces_its_amount_keeps_the_history_and_is_delivered_again() {
    let (mut office, mut records) = (Office::new(), invoices(3));
    office.run(&records, &summing(plain()));
    let first = office.ledger().receipt_for("I0001").unwrap().unwrap();
    records[1]["amount"] = json!("100");
    let total = |totals: Option<crate::record::Totals>| totals.unwrap().sums[""]["amount"].to_string();
    let refused = office.try_run(&records, &summing(plain())).unwrap();
    assert_eq!((total(refused.totals), total(refused.input_totals)), ("3.30".into(), "2.20".into()));

    let options = summing(RunOptions { delivery: Some(Unrecorded::Refuse), ..overwrite() });
    let reissued = office.try_run(&records, &options).unwrap();
    assert_eq!((tally(reissued.counts), reissued.counts.reissued, reissued.open_rejects), ([1, 2, 0], 1, 0));
    assert_eq!(office.heard.offered, [("I0000".into(), 1), ("I0002".into(), 1), ("I0001".into(), 2)]);
    assert_eq!(office.ledger().history("I0001").unwrap(), [first]);
    assert_eq!(total(office.try_run(&[], &summing(plain())).unwrap().totals), "102.20");
}

#[test]
fn sums_asked_for_later_cover_reused_documents() {
    let mut office = Office::new();
    office.run(&invoices(3), &plain());
    assert_eq!((office.run(&invoices(2), &summing(plain())), office.renders()), ([0, 2, 0], 0));
    let summary = office.try_run(&[], &summing(plain())).unwrap();
    assert_eq!((summary.totals.unwrap().documents, summary.issued), (2, 3));
}

#[test]
fn overwrite_never_settles_two_records_with_one_key() {
    let [issued, second, third] = [1, 2, 3].map(|n| json!({"id": "a", "n": n}));
    let mut office = Office::new();
    office.run(std::slice::from_ref(&issued), &plain());
    let bytes = office.files()["a.pdf"].clone();
    for (first, last) in [(&second, &issued), (&issued, &second), (&second, &third)] {
        let records = [vec![first.clone()], invoices(300), vec![last.clone()]].concat();
        office.run(&records, &overwrite());
        assert!(office.codes().contains(&code::DUPLICATE_KEY));
        assert_eq!(office.files()["a.pdf"], bytes);
    }
    assert_eq!(office.run(&[second.clone(), second], &overwrite()), [1, 1, 0]);
}

#[test]
fn a_reissue_under_another_name_leaves_one_file() {
    let mut office = Office::new();
    office.run(&[json!({"id": "a"})], &plain());
    assert_eq!(office.run(&[json!({"id": "a", "name": "new/a"})], &overwrite()), [1, 0, 0]);
    assert!(!office.path("a.pdf").exists());
    assert_eq!(
        crate::audit::verify(&office.folder()).map(|found| (found.intact, found.is_clean())).unwrap(),
        (1, true)
    );
}

#[test]
fn a_damaged_file_is_replaced_only_when_asked_and_is_no_revision() {
    let mut office = Office::new();
    office.run(&invoices(1), &plain());
    let files = office.files();
    fs::write(office.path("I0000.pdf"), "cut").unwrap();
    assert_eq!(office.run(&invoices(1), &plain()), [0, 0, 1]);
    assert_eq!(office.run(&invoices(1), &overwrite()), [1, 0, 0]);
    let mut after = office.files();
    // The report has one line more, for the damaged bytes, which are kept.
    let report = after.get_mut("semel-report.json").unwrap();
    let kept = report.lines().find(|line| line.contains(".semel/archive/")).unwrap().to_owned();
    assert_eq!(fs::read_to_string(office.path(kept.split('"').nth(1).unwrap())).unwrap(), "cut");
    *report = report.replace(&format!("{kept}\n"), "");
    assert_eq!(after, files);
}

#[test]
fn a_groups_rows_in_another_order_are_the_same_document() {
    let [one, two] = [1, 2].map(|n| json!({"id": "a", "item": n}));
    let mut office = Office::new();
    office.run(&[group(&[two.clone(), one.clone(), one.clone()])], &plain());
    let files = office.files();
    let resorted = [group(&[one.clone(), one.clone(), two.clone()])];
    assert_eq!((office.run(&resorted, &plain()), office.renders()), ([0, 1, 0], 0));
    fs::remove_file(office.path("a.pdf")).unwrap();
    assert_eq!(office.run(&resorted, &plain()), [1, 0, 0]);
    assert_eq!(office.files(), files);

    for (rows, changed) in
        [(vec![one.clone(), two.clone(), two.clone()], "item"), (vec![two, one], "the number of lines, from 3 to 2")]
    {
        office.run(&[group(&rows)], &plain());
        assert!(office.heard.letters[0].failure.message.contains(&format!("Changed: {changed}.")));
    }
}

#[test]
fn a_new_engine_alters_nothing() {
    let mut office = Office::new();
    office.run(&invoices(2), &plain());
    let issued = office.files()["I0000.pdf"].clone();
    *office.printer.engine.lock().unwrap() = "next".into();
    assert_eq!((office.run(&invoices(3), &overwrite()), office.renders()), ([1, 2, 0], 1));
    assert_eq!(office.files()["I0000.pdf"], issued);
}

#[test]
fn a_caller_who_writes_to_the_ledger_resets_neither_a_revision_nor_the_totals() {
    let (mut office, mut records) = (Office::new(), invoices(2));
    office.run(&records, &summing(plain()));
    records[1]["amount"] = json!("100");
    office.run(&records, &summing(overwrite()));

    let mut ledger = office.ledger();
    let receipt = ledger.receipt_for("I0001").unwrap().unwrap();
    let fingerprint = semel_core::Fingerprint::of_bytes("mine");
    ledger.commit(crate::ledger::Changes::new().mark_committed("I0001", fingerprint, receipt.clone())).unwrap();
    assert_eq!(ledger.revision("I0001").unwrap(), Some((2, receipt.sha256)));
    ledger.state().clear().unwrap();
    assert!(!ledger.state().has("all").unwrap());
    drop(ledger);
    let totals = office.try_run(&[], &summing(plain())).unwrap().totals.unwrap();
    assert_eq!(totals.sums[""]["amount"].to_string(), "100.10");
}
