use semel_pdf::{Error, FacturX, Finish, Part, Password, PasswordError, attachment, check};
use sha2::{Digest, Sha256};

use crate::support::{Folder, count, damaged, described, letter, replace, stream};

pub(crate) const XML: &[u8] = b"<CrossIndustryInvoice/>";
pub(crate) const PDFA_3: &str = "<rdf:Description><id:part>3</id:part></rdf:Description>";

fn with_invoice(pdf: &[u8]) -> Result<Vec<u8>, Error> {
    Finish::new().factur_x(FacturX::new(XML)).apply(pdf)
}

fn encrypted(pdf: &[u8], password: &str) -> Result<Vec<u8>, Error> {
    Finish::new().password(&Password::new(password).unwrap()).apply(pdf)
}

#[test]
fn an_invoice_joins_the_attachments_that_are_there() {
    let catalog = "/AF[5 0 R]/Names<</EmbeddedFiles<</Kids[<</Names[(terms.txt)5 0 R]>>]>>>>";
    let plain = described(PDFA_3, catalog, &["<</EF<</F 6 0 R>>>>", &stream("", "30 days")]);
    let finished = with_invoice(&plain).unwrap();
    check(&finished).unwrap();
    assert!(finished.starts_with(&plain));
    assert_eq!(attachment(&finished, FacturX::FILE_NAME).unwrap().unwrap(), XML);
    assert_eq!(attachment(&finished, "terms.txt").unwrap().unwrap(), b"30 days");
    assert_eq!(attachment(&plain, FacturX::FILE_NAME).unwrap(), None);
    assert_eq!(count(&finished, "[(factur-x.xml) 8 0 R (terms.txt) 5 0 R]") + count(&finished, "/AF [5 0 R 8 0 R]"), 2);
    assert_eq!(Part::parse(&finished).unwrap().pages(), 1);
}

/// An archive makes a lost invoice again and compares its digest.
#[test]
fn attaching_an_invoice_gives_the_bytes_that_it_always_gave() {
    let xml: String = (0..500).map(|line| format!("<Line>{}</Line>", line * line)).collect();
    let finished = Finish::new().factur_x(FacturX::new(xml.as_bytes())).apply(&described(PDFA_3, "", &[])).unwrap();
    let digest: String = Sha256::digest(finished).iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(digest, "5fa3b2d741e4640e863fc098e58b2c53ac5e22a8c717aee29bc7d8f847cc6c62");
}

#[test]
fn an_invoice_needs_a_pdfa_3_without_one() {
    with_invoice(&described(r#"<rdf:Description id:part="3"/>"#, "", &[])).unwrap();
    for other in [letter("a"), described(&PDFA_3.replace('3', "2"), "", &[])] {
        assert!(matches!(with_invoice(&other), Err(Error::NotPdfA3)));
    }
    let twice = with_invoice(&with_invoice(&described(PDFA_3, "", &[])).unwrap());
    assert!(twice.unwrap_err().to_string().contains("factur-x.xml already"));
    for depth in [1000, 3990, 100_000] {
        assert!(with_invoice(&described(&"<a>".repeat(depth), "", &[])).is_err());
    }
}

#[test]
fn a_password_hides_every_string_and_stream() {
    let plain = letter("salary");
    let locked = encrypted(&plain, "pin").unwrap();
    check(&locked).unwrap();
    assert_eq!(["salary", "LOGO", "a secret", "(top)"].map(|text| count(&locked, text)), [0; 4]);
    assert_eq!(count(&encrypted(&described("", "", &[]), "pin").unwrap(), "(first)"), 0);
    assert!(matches!(Part::parse(&locked), Err(Error::Encrypted)));
    assert!(matches!(encrypted(&locked, "pin"), Err(Error::Encrypted)));
    assert!(matches!(encrypted(&described(PDFA_3, "", &[]), "pin"), Err(Error::PasswordWithPdfA)));
    assert_eq!(Finish::new().apply(&plain).unwrap(), plain);
}

#[test]
fn only_its_password_gives_the_key_of_a_file() {
    let key = |password, pdf: &[u8]| Password::new(password).unwrap().file_key(pdf).unwrap();
    let [one, other] = [(); 2].map(|()| encrypted(&letter("a"), "Zo\u{EB} 1").unwrap());
    assert!(key("Zo\u{EB} 1", &one).is_some());
    assert_eq!(key("Zo\u{EB} 1", &one), key("Zoe\u{308} 1", &one));
    assert_ne!(key("Zo\u{EB} 1", &one), key("Zo\u{EB} 1", &other));
    assert_eq!([key("Zoe 1", &one), key("Zoe 1", &letter("a"))], [None, None]);
}

#[test]
fn a_password_that_would_not_work_as_written_is_refused() {
    use PasswordError::{Character, Empty, TooLong, Variant};
    for text in ["José Nº1", "Größe½", "\u{FB01}n", "a\u{A0}b", "a\u{AD}b", "\u{2126}"] {
        assert_eq!(Password::new(text).unwrap_err(), Variant, "{text}");
    }
    for (text, error) in
        [("", Empty), (" \t", Empty), ("\u{AD}", Empty), (&"ü".repeat(64), TooLong), ("a\n", Character)]
    {
        assert_eq!(Password::new(text).unwrap_err(), error, "{text:?}");
    }
    assert_eq!(format!("{:?}", Password::new(&"x".repeat(127)).unwrap()), "Password(..)");
}

#[test]
fn a_file_that_is_not_whole_fails_the_check() {
    let good = letter("a");
    check(&good).unwrap();
    for bad in
        [&[][..], &good[..good.len() - 30], &replace(&good, "8 0 obj", "8 0 xxx"), &[b"Done\n", &good[..]].concat()]
    {
        assert!(matches!(check(bad), Err(Error::Malformed(_))));
    }
}

#[test]
fn what_comes_of_a_damaged_file_holds_the_invoice() {
    let finished: Vec<_> =
        damaged(&described(PDFA_3, "", &[]), 2000).filter_map(|pdf| with_invoice(&pdf).ok()).collect();
    assert!((50..1950).contains(&finished.len()));
    for pdf in finished {
        assert_eq!(attachment(&pdf, FacturX::FILE_NAME).unwrap().unwrap(), XML);
    }
}

#[test]
#[ignore = "needs Typst, qpdf, Poppler and the judges"]
fn the_judge_accepts_an_encrypted_file_and_not_a_weaker_one() {
    let folder = Folder::new();
    folder.typeset("plain.pdf", 2, "ua-1");
    folder.run("qpdf --object-streams=generate --linearize plain.pdf packed.pdf");
    let judge = |password: &str| {
        folder.judge(&format!("encrypted.py out.pdf --password {password} --plain plain.pdf --secret Invoice"))
    };
    for (source, password) in [("plain.pdf", "Grüße"), ("packed.pdf", "0815")] {
        folder.write("out.pdf", encrypted(&folder.read(source), password).unwrap());
        judge(password).unwrap();
    }
    assert!(judge("815").unwrap_err().contains("invalid password"));
    folder.run("qpdf --encrypt 0815 owner 128 --use-aes=y -- plain.pdf out.pdf");
    assert!(judge("0815").unwrap_err().contains("not AES-256"));

    folder.run("qpdf --encrypt 0815 owner 256 -- packed.pdf out.pdf");
    check(&folder.read("out.pdf")).unwrap();
    let key = Password::new("0815").unwrap().file_key(&folder.read("out.pdf")).unwrap().unwrap();
    let key: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
    assert!(folder.run("qpdf --password=0815 --show-encryption --show-encryption-key out.pdf").contains(&key));
}
