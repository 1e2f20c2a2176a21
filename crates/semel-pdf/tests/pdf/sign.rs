use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, DnType, KeyPair, KeyUsagePurpose, SigningKey};
use semel_pdf::{Error, FacturX, Finish, KeyError, Password, Sides, Signer, attachment, verify};

use crate::finish::{PDFA_3, XML};
use crate::merge::merged;
use crate::support::{Folder, P256, P384, SIGNS, count, damaged, described, letter, replace};

fn certificate(key: &KeyPair, change: impl FnOnce(&mut CertificateParams)) -> String {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Billing");
    change(&mut params);
    params.self_signed(key).unwrap().pem()
}

fn load(file: impl AsRef<[u8]>) -> Result<Signer, KeyError> {
    Signer::from_bytes(file.as_ref(), "", SystemTime::now())
}

pub(crate) fn new_signer() -> Signer {
    let key = KeyPair::generate().unwrap();
    load(certificate(&key, |_| ()) + &key.serialize_pem()).unwrap()
}

pub(crate) fn signed(pdf: &[u8], signer: &Signer) -> Result<Vec<u8>, Error> {
    Finish::new().sign(signer, SystemTime::now()).apply(pdf)
}

#[test]
fn a_signature_names_its_signer_and_joins_the_links_and_fields() {
    let (first, second, plain) = (new_signer(), new_signer(), letter("a"));
    let once = signed(&plain, &first).unwrap();
    let twice = signed(&once, &second).unwrap();
    assert!(once.starts_with(&plain) && twice.starts_with(&once));
    assert_eq!(verify(&plain).unwrap(), []);

    let found: Vec<_> =
        verify(&twice).unwrap().into_iter().map(|one| (one.signer, one.fingerprint, one.stamped)).collect();
    assert_eq!(found, [&first, &second].map(|signer| ("CN=Billing".to_owned(), signer.fingerprint(), None)));
    assert_eq!(
        ["/Annots [6 0 R 10 0 R 13 0 R]", "(Signature1)", "(Signature2)"].map(|text| count(&twice, text)),
        [1; 3]
    );
    assert_eq!(count(&merged(&[twice], Sides::Simplex), "/Sig"), 0);
}

#[test]
fn a_signature_comes_with_an_invoice_or_a_password_but_not_before_them() {
    let (signer, password) = (new_signer(), Password::new("pin").unwrap());
    let signing = Finish::new().sign(&signer, SystemTime::now());
    let invoice = signing.factur_x(FacturX::new(XML)).apply(&described(PDFA_3, "", &[])).unwrap();
    assert_eq!(attachment(&invoice, FacturX::FILE_NAME).unwrap().unwrap(), XML);
    let payslip = signing.password(&password).apply(&letter("salary")).unwrap();
    assert!(count(&payslip, "salary") == 0 && password.file_key(&payslip).unwrap().is_some());
    assert_eq!([invoice, payslip].map(|pdf| verify(&pdf).unwrap().len()), [1, 1]);

    let late = Finish::new().password(&password).apply(&signing.apply(&letter("a")).unwrap());
    assert!(late.unwrap_err().to_string().contains("would break the signature"));
}

#[test]
fn a_change_to_a_signed_file_is_noticed() {
    let good = signed(&letter("pay 100"), &new_signer()).unwrap();
    let mut forged = good.clone();
    let last_digit = memchr::memmem::rfind(&good, b"00000>").unwrap();
    let last_digit = good[..last_digit].iter().rposition(|&digit| digit != b'0').unwrap();
    forged[last_digit] = b'0';
    for (pdf, cause) in [
        (replace(&good, "pay 100", "pay 900"), "was changed after"),
        ([&good[..], b"\n"].concat(), "something was added"),
        (replace(&good, "/ByteRange [0", "/ByteRange [1"), "leaves out more"),
        (replace(&good, "/Contents <30", "/Contents <31"), "is damaged"),
        // The year in which the certificate ends.
        (replace(&good, "180F34303936", "180F34303935"), "not made with the certificate"),
        (forged, "not made with the certificate"),
    ] {
        let error = verify(&pdf).unwrap_err();
        assert!(matches!(&error, Error::BrokenSignature(why) if why.contains(cause)), "{cause}: {error}");
    }

    let gap = memchr::memmem::rfind(&good, b"/Contents <").unwrap()..memchr::memmem::rfind(&good, b">/M").unwrap();
    for pdf in damaged(&good, 500).filter(|pdf| verify(pdf).is_ok_and(|found| !found.is_empty())) {
        assert!(pdf[..gap.start] == good[..gap.start] && pdf[gap.end..] == good[gap.end..]);
    }
}

#[test]
fn a_key_that_cannot_sign_is_refused_when_it_is_loaded() {
    let [key, other] = [(); 2].map(|()| KeyPair::generate().unwrap());
    let edwards = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let (secret, good) = (key.serialize_pem(), certificate(&key, |_| ()));
    let expired = certificate(&key, |params| params.not_after = rcgen::date_time_ymd(2020, 1, 31));
    let early = certificate(&key, |params| params.not_before = rcgen::date_time_ymd(3000, 1, 1));
    let for_exchange = certificate(&key, |params| params.key_usages = vec![KeyUsagePurpose::KeyAgreement]);
    for (file, cause) in [
        (format!("{secret}{expired}"), "CN=Billing expired on 2020-01-31"),
        (format!("{secret}{early}"), "not valid before 3000-01-01"),
        (format!("{secret}{for_exchange}"), "not meant for signing"),
        (other.serialize_pem() + &good, "does not match"),
        (edwards.serialize_pem() + &certificate(&edwards, |_| ()), "must be RSA"),
        (other.serialize_pem() + &secret + &good, "it holds 2"),
        (good.clone(), "it holds 0"),
        (secret.clone(), "no certificate"),
        (String::new(), "neither PEM nor"),
    ] {
        let message = load(file).unwrap_err().to_string();
        assert!(message.contains(cause), "{cause}: {message}");
    }

    let renewed =
        load(format!("\u{FEFF}Bag Attributes\n{expired}{secret}{good}").replace("\r\n", "\n").replace('\n', "\r\n"));
    let renewed = renewed.unwrap();
    let too_late = Finish::new().sign(&renewed, renewed.expires() + Duration::from_secs(1)).apply(&letter("a"));
    assert!(matches!(too_late, Err(Error::Key(KeyError::Expired { .. }))));
}

#[test]
fn an_outside_signer_is_held_to_its_certificate() {
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    let (public, now) = (certificate(&key, |_| ()).into_bytes(), SystemTime::now());

    let random = ring::rand::SystemRandom::new();
    let algorithm = &ring::signature::ECDSA_P384_SHA384_FIXED_SIGNING;
    let bare = ring::signature::EcdsaKeyPair::from_pkcs8(algorithm, key.serialized_der(), &random).unwrap();
    for signer in [
        Signer::external(&public, move |message| Ok(key.sign(message)?), now).unwrap(),
        Signer::external(&public, move |message| Ok(bare.sign(&random, message).unwrap().as_ref().into()), now)
            .unwrap(),
    ] {
        assert_eq!(signer.digest_name(), "sha384");
        assert_eq!(verify(&signed(&letter("a"), &signer).unwrap()).unwrap()[0].fingerprint, signer.fingerprint());
    }

    let other = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    let wrong = Signer::external(&public, move |message| Ok(other.sign(message)?), now).unwrap();
    let silent = Signer::external(&public, |_| Ok(Vec::new()), now).unwrap();
    for error in [signed(&letter("a"), &wrong).unwrap_err(), silent.try_out().unwrap_err()] {
        assert!(matches!(error, Error::SignerAnswer { .. }) && !error.is_retryable());
    }
    let error = Signer::external(&public, |_| Err("no card".into()), now).unwrap().try_out().unwrap_err();
    assert!(error.is_retryable() && error.to_string().ends_with("no card"));
}

#[test]
#[ignore = "needs OpenSSL"]
fn keys_are_read_as_openssl_writes_them() {
    let folder = Folder::with_authority();
    for key in ["rsa:2048", P384] {
        folder.issue("seal", "ca", key, SIGNS);
        let expected = load(folder.joined("ca.pem seal.pem seal.key")).unwrap().fingerprint();
        let export = "pkcs12 -export -inkey seal.key -in seal.pem -certfile ca.pem";
        for (command, password) in [
            (export, "Grüße"),
            (export, ""),
            (&format!("{export} -legacy"), "Grüße"),
            ("pkcs8 -topk8 -in seal.key", "Grüße"),
            ("pkcs8 -topk8 -v2 des3 -v2prf hmacWithSHA1 -in seal.key", "pin"),
            ("pkey -traditional -in seal.key", ""),
        ] {
            let protection =
                if command.starts_with("pkey") { String::new() } else { format!(" -passout pass:{password}") };
            folder.run(&format!("openssl {command} -out file{protection}"));
            let file = folder.joined(if command.starts_with("pkcs12") { "file" } else { "file seal.pem" });
            let open = |password| Signer::from_bytes(&file, password, SystemTime::now());
            assert_eq!(open(password).expect(command).fingerprint(), expected);
            if !password.is_empty() {
                let errors = [open("").unwrap_err(), open("other").unwrap_err()];
                assert_eq!(errors, [KeyError::PasswordNeeded, KeyError::WrongPassword], "{command}");
            }
        }
        assert_eq!(load(folder.joined("seal.key ca.pem")).unwrap_err(), KeyError::Mismatch);
    }
    folder.run("openssl pkey -traditional -aes256 -in seal.key -out file -passout pass:pin1");
    assert!(load(folder.joined("file seal.pem")).unwrap_err().to_string().contains("obsolete"));
    for key in ["rsa:1024", "ec -pkeyopt ec_paramgen_curve:P-521", "ec -pkeyopt ec_paramgen_curve:brainpoolP256r1"] {
        folder.issue("odd", "ca", key, SIGNS);
        assert_eq!(load(folder.joined("odd.key odd.pem ca.pem")).unwrap_err(), KeyError::Algorithm, "{key}");
    }
}

#[test]
#[ignore = "needs Typst, OpenSSL, qpdf, Poppler and the judges"]
fn the_judge_accepts_our_signatures_and_not_a_changed_file() {
    let folder = Folder::with_authority();
    let plain = folder.typeset("plain.pdf", 2, "1.7");
    folder.run("qpdf --object-streams=generate plain.pdf packed.pdf");
    let judge = |pdf: &[u8], flags: &str| {
        folder.write("out.pdf", pdf);
        folder.judge(&format!("signature.py out.pdf --ca root.pem{flags}"))
    };
    let [rsa, p256, p384] = ["rsa:2048", P256, P384].map(|key| {
        folder.issue("seal", "ca", key, SIGNS);
        load(folder.joined("seal.key ca.pem seal.pem")).unwrap()
    });

    let good = signed(&plain, &rsa).unwrap();
    judge(&good, "").unwrap();
    judge(&signed(&signed(&folder.read("packed.pdf"), &rsa).unwrap(), &p384).unwrap(), "").unwrap();
    folder.run("qpdf --check out.pdf");
    let password = Password::new("pin").unwrap();
    judge(&Finish::new().password(&password).sign(&p256, SystemTime::now()).apply(&plain).unwrap(), " --password pin")
        .unwrap();
    folder.judge("encrypted.py out.pdf --password pin --plain plain.pdf --secret Invoice").unwrap();
    assert!(judge(&replace(&good, "Invoice", "Receipt"), "").unwrap_err().contains("the signed bytes were changed"));

    folder.write("batch.pdf", merged(&[good], Sides::Simplex));
    folder.judge("batch.py batch.pdf plain.pdf").unwrap();
}

#[test]
#[ignore = "needs Typst, Poppler, veraPDF and the judges"]
fn pdfa_and_pdfua_survive() {
    let (folder, signer) = (Folder::new(), new_signer());
    let signing = Finish::new().sign(&signer, SystemTime::now());
    let mut files = String::new();
    for (name, standard, finish) in [
        ("1.pdf", "a-1b", signing),
        ("2.pdf", "a-2a", signing),
        ("3.pdf", "a-3a,ua-1", signing.factur_x(FacturX::new(XML))),
        ("4.pdf", "a-4", signing),
        ("invoice.pdf", "a-3b", Finish::new().factur_x(FacturX::new(XML))),
    ] {
        folder.write(name, finish.apply(&folder.typeset(name, 2, standard)).unwrap());
        files += &format!(" {name}");
    }
    assert!(folder.run("pdfinfo 3.pdf").contains("Invoice 3.pdf"));
    folder.run("pdfdetach -saveall 3.pdf");
    assert_eq!(folder.read(FacturX::FILE_NAME), XML);

    folder.write("spoiled.pdf", replace(&folder.read("invoice.pdf"), "name>Version<", "name>Edition<"));
    let said = folder.judge(&format!("pdfa.py spoiled.pdf{files}")).unwrap_err();
    let lines = |start| said.lines().filter(|line| line.starts_with(start)).collect::<Vec<_>>();
    assert!(matches!(lines("FAIL")[..], [only] if only.contains("spoiled.pdf")), "{said}");
    assert!(lines("ok").len() == 6 && said.contains("PDF/UA-1"), "{said}");
}
