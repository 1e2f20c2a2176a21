use semel_pdf::{Batch, Error, FacturX, Finish, Part, Password, Sides, attachment, check, compact};
use sha2::{Digest, Sha256};

use crate::finish::{PDFA_3, XML};
use crate::support::{count, damaged, described, letter, replace};

fn bundled(pdf: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut batch = Batch::new(&mut file, Sides::Duplex).unwrap();
    batch.append(&Part::parse(pdf).unwrap(), "a").unwrap();
    batch.finish().unwrap();
    file
}

#[test]
fn a_compact_file_is_bundled_and_finished_like_the_plain_one() {
    let packed = compact(&letter("a")).unwrap();
    assert_eq!([count(&packed, "/ObjStm"), count(&packed, "/Type/Page"), count(&packed, "LOGO")], [2, 0, 1]);
    assert!(bundled(&packed) == bundled(&letter("a")));
    let locked = Finish::new().password(&Password::new("secret").unwrap()).apply(&packed).unwrap();
    assert_eq!([count(&locked, "/ObjStm"), count(&locked, "/StructElem")], [0, 1]);

    let tags = vec!["<</Type/StructElem/S/P>>"; 2500];
    let packed = compact(&described(PDFA_3, "", &tags)).unwrap();
    assert!(packed.len() < 2500 * 8 && count(&packed, "/ObjStm") == 4);
    let finished = Finish::new().factur_x(FacturX::new(XML)).apply(&packed).unwrap();
    check(&finished).unwrap();
    assert_eq!(attachment(&finished, FacturX::FILE_NAME).unwrap().unwrap(), XML);
    // An archive makes a lost invoice again and compares its digest.
    let digest: String = Sha256::digest(&finished).iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(digest, "a0f41befeedd30a38b96584ca747086ff01e81d8f0331db0fa0b9b2f61af5458");
    assert!(matches!(compact(&finished), Err(Error::Unsupported(_))));
}

#[test]
fn a_file_of_version_1_4_stays_as_it_is() {
    let old = replace(&letter("a"), "%PDF-1.7", "%PDF-1.4");
    assert!(compact(&old).unwrap() == old);
}

#[test]
fn no_damage_causes_a_panic() {
    let file = letter("a");
    let refused = damaged(&file, 2000).filter(|pdf| compact(pdf).is_err());
    assert!(refused.count() > 100);
}
