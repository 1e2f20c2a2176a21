use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread;
use std::time::{Duration, SystemTime};

use semel_pdf::{Error, Signer, TimestampAuthority, verify};

use crate::sign::{new_signer, signed};
use crate::support::{Folder, P256, SIGNS, letter};

/// A server that writes `answer` to a request, and then waits until the client hangs up. An empty answer hangs up.
fn authority(mut answer: impl FnMut(Vec<u8>) -> Vec<u8> + Send + 'static) -> TimestampAuthority {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://kim:secret@{}/tsa?key=secret", listener.local_addr().unwrap());
    thread::spawn(move || {
        for connection in listener.incoming() {
            let mut connection = BufReader::new(connection.unwrap());
            let head: Vec<_> =
                (&mut connection).lines().map_while(|line| line.ok().filter(|line| !line.is_empty())).collect();
            let Some(length) = head.iter().find_map(|line| line.strip_prefix("content-length: ")) else { continue };
            assert!(head.contains(&"authorization: Basic a2ltOnNlY3JldA==".to_owned()));
            let mut query = vec![0; length.parse().unwrap()];
            connection.read_exact(&mut query).unwrap();
            let answer = answer(query);
            if !answer.is_empty() && connection.get_mut().write_all(&answer).is_ok() {
                let _ = io::copy(&mut connection, &mut io::sink());
            }
        }
    });
    TimestampAuthority::new(&url).unwrap()
}

fn http(status: u16, body: &[u8]) -> Vec<u8> {
    let head =
        format!("HTTP/1.1 {status} -\r\nconnection: close\r\nlocation: /\r\ncontent-length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

#[test]
fn without_a_stamp_there_is_no_file_and_an_outage_may_be_retried() {
    let declined = b"\x30\x11\x30\x0F\x02\x01\x02\x30\x06\x0C\x04No\x1B!\x03\x02\x07\x80";
    let system_failure = b"\x30\x0C\x30\x0A\x02\x01\x02\x03\x05\x06\x00\x00\x00\x40";
    let granted_without_token = b"\x30\x05\x30\x03\x02\x01\x00";
    for (answer, is_outage, cause) in [
        (Vec::new(), true, "connection closed"),
        (http(503, b""), true, "503"),
        (http(429, b""), true, "429"),
        (http(200, system_failure), true, "gave no reason"),
        (http(401, b""), false, "401"),
        (http(302, b""), false, "302"),
        (http(200, b"<html>"), false, "not a time stamp"),
        (http(200, granted_without_token), false, "not a time stamp"),
        (http(200, declined), false, r#"declined with "No\u{1b}!""#),
        (http(200, &[0; 40_000]), false, "larger than 32 KiB"),
    ] {
        let signer = new_signer().with_timestamps(authority(move |_| answer.clone()));
        let error = signed(&letter("a"), &signer).unwrap_err();
        assert!(error.is_retryable() == is_outage && error.to_string().contains(cause), "{cause}: {error}");
        assert!(!format!("{error:?}").contains("secret"));
    }
    for url in ["", "tsa.invalid", "ftp://tsa.invalid"] {
        assert!(matches!(TimestampAuthority::new(url), Err(Error::TimestampRefused(_))));
    }
}

#[test]
fn a_server_that_stalls_is_given_up() {
    let whole = http(200, b"0123");
    for sent in [5, whole.len() - 1] {
        let start = whole[..sent].to_vec();
        let stalling = authority(move |_| start.clone()).with_timeout(Duration::from_millis(100));
        let error = new_signer().with_timestamps(stalling).try_out().unwrap_err();
        assert!(error.is_retryable() && error.to_string().contains("timed out"), "{error}");
    }
}

/// OpenSSL as a time-stamp authority under `folder`'s root, with these extensions. `alter` sees each query and reply.
fn openssl(folder: &Folder, extensions: &str, alter: fn(&mut Vec<u8>)) -> TimestampAuthority {
    let own = Folder::new();
    folder.issue("tsa", "root", "rsa:2048", &format!("-addext extendedKeyUsage=critical,timeStamping {extensions}"));
    own.write("tsa.pem", folder.joined("tsa.key tsa.pem"));
    own.write(
        "config",
        "[tsa]\ndefault_tsa=tsa\nserial=serial\nsigner_cert=tsa.pem\nsigner_key=tsa.pem\nsigner_digest=sha256\n\
         default_policy=1.2.3.4\ndigests=sha256\ness_cert_id_alg=sha256\nclock_precision_digits=3\nordering=yes\n\
         accuracy=secs:1",
    );
    authority(move |mut query| {
        alter(&mut query);
        own.write("query", query);
        own.run("openssl ts -reply -config config -queryfile query -out reply");
        let mut reply = own.read("reply");
        alter(&mut reply);
        http(200, &reply)
    })
}

#[test]
#[ignore = "needs OpenSSL"]
fn a_stamp_for_something_else_is_refused() {
    fn flip(message: &mut [u8], is_query: bool, from_end: usize) {
        if is_query == (message.len() < 100) {
            message[message.len() - from_end] ^= 1;
        }
    }
    let folder = Folder::with_authority();
    for (alter, cause) in [
        ((|message| flip(message, true, 4)) as fn(&mut Vec<u8>), "another request"),
        (|message| flip(message, true, 20), "other data"),
        (|message| flip(message, false, 1), "signature that is not valid"),
    ] {
        let error = new_signer().with_timestamps(openssl(&folder, SIGNS, alter)).try_out().unwrap_err();
        assert!(matches!(&error, Error::TimestampRefused(why) if why.contains(cause)), "{cause}: {error}");
    }
}

#[test]
#[ignore = "needs Typst, OpenSSL, Poppler and the judges"]
fn the_judge_accepts_a_stamp_of_any_length_and_misses_one_that_is_absent() {
    let folder = Folder::with_authority();
    folder.issue("seal", "ca", P256, SIGNS);
    let plain = folder.typeset("plain.pdf", 1, "1.7");
    let signer = || Signer::from_bytes(&folder.joined("seal.key seal.pem ca.pem"), "", SystemTime::now()).unwrap();
    let judge = |pdf: &[u8]| {
        folder.write("out.pdf", pdf);
        folder.judge("signature.py out.pdf --ca root.pem --timestamp")
    };

    for padding in [1, 12_000] {
        let extensions = format!("{SIGNS} -addext nsComment={}", "x".repeat(padding));
        let stamping = signer().with_timestamps(openssl(&folder, &extensions, |_| ()));
        let before = SystemTime::now() - Duration::from_secs(1);
        let stamped = signed(&plain, &stamping).unwrap();
        assert!((before..=SystemTime::now()).contains(&verify(&stamped).unwrap()[0].stamped.unwrap()));
        assert!(judge(&stamped).unwrap().contains("ok: B-T"));
    }
    assert!(judge(&signed(&plain, &signer()).unwrap()).unwrap_err().contains("no valid, trusted time stamp"));
}
