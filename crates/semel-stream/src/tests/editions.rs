use std::fs;

use super::{Office, invoices, overwrite, plain};
use crate::code;

/// Three documents from a renderer that named no edition, and is now at its third.
fn upgraded() -> Office {
    let mut office = Office::new();
    assert_eq!(office.run(&invoices(3), &plain()), [3, 0, 0]);
    office.printer.edition = Some(3);
    office
}

fn editions(office: &Office, keys: &[&str]) -> Vec<Option<u32>> {
    office.ledger().entries(keys).unwrap().into_iter().map(|entry| entry.unwrap().1.receipt.edition).collect()
}

#[test]
fn only_new_documents_get_the_new_edition_and_each_is_made_again_in_its_own() {
    let mut office = upgraded();
    assert_eq!((office.run(&invoices(4), &plain()), office.renders()), ([1, 3, 0], 1));
    let issued = office.files();
    assert!(issued["I0003.pdf"].ends_with("ed. 3") && !issued["I0000.pdf"].contains("ed."));

    office.printer.edition = Some(4);
    for renders in [4 + 1, 1 + 1] {
        ["I0000.pdf", "I0003.pdf"].into_iter().for_each(|name| fs::remove_file(office.path(name)).unwrap());
        assert_eq!((office.run(&invoices(4), &plain()), office.renders()), ([2, 2, 0], renders));
        assert_eq!(editions(&office, &["I0000", "I0001", "I0003"]), [Some(1), None, Some(3)]);
        assert_eq!(office.files()["I0000.pdf"], issued["I0000.pdf"]);
        assert_eq!(office.files()["I0003.pdf"], issued["I0003.pdf"]);
    }
}

#[test]
fn a_new_edition_alters_and_reissues_nothing_with_or_without_the_ledger() {
    for (options, loses_ledger) in [(plain(), false), (plain(), true), (overwrite(), false), (overwrite(), true)] {
        let mut office = upgraded();
        let issued = office.files();
        *office.printer.comment.lock().unwrap() = "edited".into();
        if loses_ledger {
            office.lose_ledger();
        }
        fs::remove_file(office.path("I0001.pdf")).unwrap();
        assert_eq!(office.run(&invoices(3), &options), [1, 2, 0]);
        for name in ["I0000.pdf", "I0001.pdf", "I0002.pdf", "SHA256SUMS"] {
            assert_eq!(office.files()[name], issued[name], "{name}");
        }
        assert_eq!(editions(&office, &["I0000", "I0001", "I0002"]), [Some(1); 3]);
    }
}

#[test]
fn a_change_is_still_refused_and_its_reissue_gets_the_new_edition() {
    for loses_ledger in [false, true] {
        let (mut office, mut records) = (upgraded(), invoices(3));
        if loses_ledger {
            office.lose_ledger();
        }
        records[1]["amount"] = "9.99".into();
        assert_eq!(office.run(&records, &plain()), [0, 2, 1]);
        assert_eq!(office.codes(), [code::COMMIT_CONFLICT]);
        assert_eq!(office.run(&records, &overwrite()), [1, 2, 0]);
        assert!(office.files()["I0001.pdf"].ends_with("ed. 3"));

        records[1]["amount"] = "8.88".into();
        assert_eq!((office.run(&records, &overwrite()), office.renders()), ([1, 2, 0], 1));
    }
}

#[test]
fn finished_documents_of_an_earlier_edition_are_recognised() {
    let mut records = invoices(2);
    records[0]["signature"] = crate::finish::SIGNED.into();
    records[1]["e_invoice"] = "factur-x".into();
    for (options, loses_ledger) in [(plain(), false), (plain(), true), (overwrite(), false), (overwrite(), true)] {
        let mut office = Office::new();
        assert_eq!(office.run(&records, &plain()), [2, 0, 0]);
        let issued = office.files();
        office.printer.edition = Some(2);
        *office.printer.comment.lock().unwrap() = "edited".into();
        if loses_ledger {
            office.lose_ledger();
        }
        assert_eq!(office.run(&records, &options), [0, 2, 0], "{:?}", office.heard.letters);
        fs::remove_file(office.path("I0001.pdf")).unwrap();
        assert_eq!(office.run(&records, &options), [1, 1, 0]);
        for name in ["I0000.pdf", "I0001.pdf"] {
            assert_eq!(office.files()[name], issued[name], "{name}");
        }
    }
}
