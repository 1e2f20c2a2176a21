//! What the program issues from the shipped templates, before the outside judges.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use self::tools::{Folder, P256, SIGNS, replace};
use crate::support::SEMEL;

#[allow(dead_code, reason = "the other crate's tests use the rest")]
#[path = "../../../semel-pdf/tests/pdf/support.rs"]
mod tools;

/// Mixed rates, VAT of half a cent that is rounded up and down, and a credit note.
const ROWS: &str = "\
invoice,issued,due,delivered,customer,street,postcode,city,country,country_code,electronic_address,buyer_reference,\
language,currency,corrects,description,quantity,unit_price,amount,vat_percent
MIXED,2026-03-02,2026-04-01,2026-03-01,Kunde,Weg 1,10115,Berlin,Germany,DE,9930:DE000000003,R-1,de,EUR,,Satz,3,68.00,204.00,23
MIXED,,,,,,,,,,,,,,,Buch,250,11.40,2850.00,0
MIXED,,,,,,,,,,,,,,,Karte,7,0.333,2.33,13.5
EDGE,2026-03-02,2026-04-01,2026-03-01,Client,1 rue Haute,69001,Lyon,France,FR,9957:FR12000000000,R-2,fr,EUR,,Vis,1,0.50,0.50,23
EDGE,,,,,,,,,,,,,,,Clou,1,1.005,1.01,9
CREDIT,2026-03-09,2026-04-08,2026-03-01,Buyer,1 Quay,H91 X2K4,Galway,Ireland,IE,9935:IE0000001A,R-3,en,EUR,MIXED,Return,2,-10.25,-20.50,23
";
const TOTALS: [(&str, &str); 3] = [("MIXED", "3103.56"), ("EDGE", "1.72"), ("CREDIT", "25.22")];
const INVOICES: &str = "render rows.csv --template shop/invoice.typ --key invoice --group";

/// With the shipped `example` in `shop`, and an RSA key in `seal.p12` and `seal.key`.
fn office(example: &str) -> Folder {
    let folder = Folder::with_authority();
    folder.issue("seal", "ca", "rsa:2048", SIGNS);
    folder.write("chain.pem", folder.joined("seal.pem ca.pem"));
    folder.run("openssl pkcs12 -export -inkey seal.key -in chain.pem -out seal.p12 -passout pass:right");
    folder.run(&format!("{SEMEL} init shop --example {example}"));
    folder.write("rows.csv", ROWS);
    folder
}

/// What the program printed, with its exit code last.
fn semel(folder: &Folder, password: &str, words: &str) -> String {
    folder.write("run.sh", format!("SEMEL_SIGN_PASSWORD={password} '{SEMEL}' {words} 2>&1; echo exit $?"));
    folder.run("sh run.sh")
}

#[track_caller]
fn assert_says(said: &str, texts: &[&str]) {
    assert!(texts.iter().all(|text| said.contains(text)), "not all of {texts:?} in {said}");
}

/// OpenSSL as a time-stamp server under `folder`'s root, which answers with 503 while `is_down`.
fn authority(folder: &Folder, is_down: Arc<AtomicBool>) -> String {
    let (own, listener) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    folder.issue("tsa", "root", P256, &format!("-addext extendedKeyUsage=critical,timeStamping {SIGNS}"));
    own.write("tsa.pem", folder.joined("tsa.key tsa.pem"));
    own.write(
        "config",
        "[tsa]\ndefault_tsa=tsa\nserial=serial\nsigner_cert=tsa.pem\nsigner_key=tsa.pem\nsigner_digest=sha256\n\
         default_policy=1.2.3.4\ndigests=sha256\ness_cert_id_alg=sha256",
    );
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut connection in listener.incoming().flatten().map(BufReader::new) {
            let head: Vec<_> = (&mut connection).lines().map_while(|it| it.ok().filter(|it| !it.is_empty())).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let mut query = vec![0; length.parse().unwrap()];
            connection.read_exact(&mut query).unwrap();
            own.write("query", query);
            own.run("openssl ts -reply -config config -queryfile query -out reply");
            let (status, reply) = (if is_down.load(Ordering::Relaxed) { 503 } else { 200 }, own.read("reply"));
            let head = format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", reply.len());
            connection.get_mut().write_all(&[head.as_bytes(), &reply].concat()).unwrap();
        }
    });
    url
}

#[test]
#[ignore = "needs OpenSSL, Poppler, veraPDF and the judges"]
fn a_signed_and_stamped_factur_x_passes_every_judge_and_a_spoiled_one_none() {
    let (folder, is_down) = (office("invoice"), Arc::new(AtomicBool::new(true)));
    let url = authority(&folder, Arc::clone(&is_down));
    let words = format!("{INVOICES} --out out --e-invoice factur-x --sign seal.p12 --timestamp-url {url}");
    assert_says(&semel(&folder, "wrong", &words), &["password is wrong", "SEMEL_SIGN_PASSWORD", "exit 2"]);
    assert_says(&semel(&folder, "right", &words), &["0 rendered", "SPEC-FINISH-OUTAGE", "exit 1"]);
    is_down.store(false, Ordering::Relaxed);
    assert_says(&semel(&folder, "right", &format!("{words} --sum total")), &["3 rendered", "3080.06", "exit 0"]);
    for (name, total) in TOTALS {
        folder.judge(&format!("einvoice.py out/{name}.pdf --total {total}")).unwrap();
    }
    assert_says(&folder.judge("signature.py out/MIXED.pdf --ca root.pem --timestamp").unwrap(), &["ok: B-T"]);

    // The key stays with an outside signer.
    let outside = "--sign chain.pem --sign-command 'openssl dgst -\"$SEMEL_SIGN_DIGEST\" -sign seal.key'";
    let words = format!("{INVOICES} --out ua --only EDGE --e-invoice factur-x --pdf-standard a-3a,ua-1 {outside}");
    assert_says(&semel(&folder, "", &words), &["exit 0"]);
    assert_says(&folder.judge("signature.py ua/EDGE.pdf --ca root.pem").unwrap(), &["ok: B-B"]);
    let verdicts = folder.judge("pdfa.py out/MIXED.pdf out/EDGE.pdf out/CREDIT.pdf ua/EDGE.pdf").unwrap();
    assert_says(&verdicts.to_lowercase(), &["pdf/a-3b", "pdf/a-3a", "pdf/ua-1"]);

    folder.write("spoiled.pdf", replace(&folder.read("out/MIXED.pdf"), "/AFRelationship", "/AFRelationshop"));
    for judge in ["einvoice.py spoiled.pdf", "signature.py spoiled.pdf --ca root.pem", "pdfa.py spoiled.pdf"] {
        assert_says(&folder.judge(judge).unwrap_err(), &["FAIL"]);
    }
}

#[test]
#[ignore = "needs OpenSSL and the judges"]
fn the_xml_that_stands_alone_meets_the_standard() {
    let folder = office("invoice");
    for format in ["xrechnung", "peppol"] {
        assert_says(&semel(&folder, "", &format!("{INVOICES} --out {format} --e-invoice {format}")), &["exit 0"]);
        for (name, total) in TOTALS {
            // The formats' own rules are in no package, which is the one fault that the judge may find.
            let verdict = folder.judge(&format!("einvoice.py {format}/{name}.xml --total {total}")).unwrap_err();
            let faults: Vec<_> = verdict.lines().filter(|line| line.starts_with("FAIL")).collect();
            assert!(matches!(faults[..], [only] if only.ends_with("were not given with --rules")), "{verdict}");
        }
    }
}

#[test]
#[ignore = "needs OpenSSL, Poppler, qpdf and the judges"]
fn a_payslip_is_encrypted_alone_and_with_a_signature() {
    let folder = office("payslip");
    let rows = String::from_utf8(folder.read("shop/payslips.csv")).unwrap();
    let [names, first] = [0, 1].map(|line| rows.lines().nth(line).unwrap().split(','));
    let cell = |wanted| names.clone().zip(first.clone()).find(|(name, _)| *name == wanted).unwrap().1;
    let (key, pin) = (cell("payslip"), cell("pin"));
    let render = format!("render shop/payslips.csv --template shop/payslip.typ --key payslip --group --only {key}");
    assert_says(&semel(&folder, "", &format!("{render} --out plain")), &["exit 0"]);
    for flags in ["--out locked", "--out signed --sign seal.p12"] {
        assert_says(&semel(&folder, "right", &format!("{render} --password '{{pin}}' {flags}")), &["exit 0"]);
    }
    let judge = |out| {
        folder.judge(&format!("encrypted.py {out}/{key}.pdf --password {pin} --plain plain/{key}.pdf --secret Sample"))
    };
    assert_eq!(["locked", "signed", "plain"].map(|out| judge(out).is_ok()), [true, true, false]);
    folder.judge(&format!("signature.py signed/{key}.pdf --ca root.pem --password {pin}")).unwrap();
}
