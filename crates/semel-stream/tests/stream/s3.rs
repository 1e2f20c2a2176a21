//! What only an object store can get wrong.

use std::sync::Barrier;

use semel_core::Digest;
use semel_stream::commit::{CommitError, Committer, Refusal, S3Committer};

use crate::committers::{commit, stored, suite};
use crate::s3_server::{Fault, Object, Server};

fn start() -> (Server, S3Committer) {
    let server = Server::start();
    let committer = server.connect("s3://bucket/out", &[]).unwrap();
    (server, committer)
}

fn real(prefix: &str) -> S3Committer {
    let variable = |name: &str| std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"));
    let settings = [
        ("AWS_ENDPOINT_URL", variable("SEMEL_TEST_S3")),
        ("AWS_ACCESS_KEY_ID", variable("AWS_ACCESS_KEY_ID")),
        ("AWS_SECRET_ACCESS_KEY", variable("AWS_SECRET_ACCESS_KEY")),
    ];
    S3Committer::connect_with(&format!("s3://semel-test/{:x}/{prefix}", fastrand::u64(..)), settings).unwrap()
}

#[test]
fn the_s3_committer_passes_the_suite() {
    for url in ["s3://bucket", "s3://bucket/März 2026/"] {
        suite(|| Box::new(Server::start().connect(url, &[]).unwrap()));
    }
}

#[test]
#[ignore = "needs S3"]
fn the_s3_committer_passes_the_suite_on_a_real_server() {
    suite(|| Box::new(real("März 2026")));
}

#[test]
#[ignore = "needs S3"]
fn large_files_and_long_listings_arrive_whole() {
    let committer = real("large");
    let names: Vec<String> = (0..1001).map(|n| format!("{n:04}+a=b.pdf")).collect();
    let batch: Vec<_> = names.iter().map(|name| commit(&committer, name, name.as_bytes())).collect();
    assert!(committer.commit_batch(&batch).unwrap().iter().all(Result::is_ok));
    assert_eq!(committer.list().unwrap(), names);

    let bytes: Vec<u8> = (0..5_000_000_u32).flat_map(u32::to_le_bytes).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &bytes).unwrap();
    committer.publish("SHA256SUMS", file.path()).unwrap();
    assert_eq!(committer.digest("SHA256SUMS").unwrap(), Some(Digest::of(bytes)));
}

#[test]
fn a_new_document_is_one_request_and_carries_its_digest() {
    let (server, committer) = start();
    committer.list().unwrap();
    assert_eq!(server.state().requests, [""; 0]);
    committer.commit(commit(&committer, "a.pdf", b"one")).unwrap().unwrap();
    server.state().requests.clear();
    committer.commit(commit(&committer, "b.pdf", b"two")).unwrap().unwrap();

    let state = server.state();
    assert_eq!(state.requests, ["PUT out/b.pdf"]);
    let headers = &state.objects["out/b.pdf"].headers;
    assert_eq!(headers["x-amz-meta-sha256"], Digest::of(b"two").to_string());
    assert_eq!(headers["content-type"], "application/pdf");
}

#[test]
fn a_write_whose_reply_is_lost_is_a_success() {
    for fault in [Fault::StoreAndFail(500), Fault::StoreAndHangUp, Fault::StoreAndFreeze] {
        let server = Server::start();
        let committer = server.connect("s3://bucket/out", &[("AWS_TIMEOUT", "1s")]).unwrap();
        server.state().faults.extend([fault]);
        assert!(!committer.commit(commit(&committer, "a.pdf", b"one")).unwrap().unwrap().reused);
        server.state().faults.extend([fault]);
        let correction = commit(&committer, "a.pdf", b"two").replacing(Digest::of(b"one"));
        assert!(!committer.commit(correction).unwrap().unwrap().reused);
        assert_eq!((stored(&committer, "a.pdf").unwrap(), server.state().faults.len()), (b"two".into(), 0));
    }
}

#[test]
fn after_a_lost_reply_another_writers_bytes_are_reused_or_a_conflict() {
    let (server, committer) = start();
    server.state().faults.extend([Fault::LoseTo(b"one")]);
    assert!(committer.commit(commit(&committer, "a.pdf", b"one")).unwrap().unwrap().reused);

    let correction = commit(&committer, "a.pdf", b"two").replacing(Digest::of(b"one"));
    for commit in [correction, commit(&committer, "b.pdf", b"one")] {
        let name = commit.target.key.clone();
        server.state().faults.extend([Fault::LoseTo(b"other")]);
        let conflict = Refusal::Conflict { key: name.clone(), found: Digest::of(b"other") };
        assert_eq!(committer.commit(commit).unwrap(), Err(conflict));
        assert_eq!(stored(&committer, name.as_str()).unwrap(), b"other");
    }
}

#[test]
fn a_busy_server_is_tried_again() {
    let (server, committer) = start();
    let correction = commit(&committer, "a.pdf", b"two").replacing(Digest::of(b"one"));
    for commit in [commit(&committer, "a.pdf", b"one"), correction] {
        let bytes = commit.bytes;
        server.state().faults.extend([409, 503, 409, 429, 500].map(Fault::Refuse));
        assert!(!committer.commit(commit).unwrap().unwrap().reused);
        assert_eq!(stored(&committer, "a.pdf").unwrap(), bytes);
    }
}

#[test]
fn an_upload_that_s3_gave_up_on_is_tried_again() {
    let (server, committer) = start();
    server.state().faults.extend([Fault::TimeOut; 2]);
    assert!(!committer.commit(commit(&committer, "a.pdf", b"one")).unwrap().unwrap().reused);
    assert_eq!((stored(&committer, "a.pdf").unwrap(), server.state().faults.len()), (b"one".into(), 0));
}

#[test]
fn a_bucket_with_object_lock_takes_every_write() {
    let locked = || {
        let server = Server::start();
        server.state().has_object_lock = true;
        server
    };
    suite(|| Box::new(locked().connect("s3://bucket/out", &[]).unwrap()));
    let plain = locked().connect("s3://bucket/out", &[("AWS_REQUEST_CHECKSUM_CALCULATION", "WHEN_REQUIRED")]).unwrap();
    assert!(plain.commit(commit(&plain, "a.pdf", b"one")).unwrap_err().to_string().contains("InvalidRequest"));
}

#[test]
fn an_encryption_key_is_used_or_refused() {
    let (kms, own) = (("AWS_SSE_KMS_KEY_ID", "key-7"), ("AWS_SSE_CUSTOMER_KEY_BASE64", "a2V5"));
    let kind = |kind| ("AWS_SERVER_SIDE_ENCRYPTION", kind);
    let used = [
        (&[kms][..], "", "aws:kms"),
        (&[kms], "-aws-kms-key-id", "key-7"),
        (&[kms, kind("aws:kms:dsse")], "", "aws:kms:dsse"),
        (&[own], "-customer-key", "a2V5"),
    ];
    for (settings, header, value) in used {
        let server = Server::start();
        let committer = server.connect("s3://bucket", settings).unwrap();
        committer.commit(commit(&committer, "a.pdf", b"one")).unwrap().unwrap();
        assert_eq!(server.state().objects["a.pdf"].headers[&format!("x-amz-server-side-encryption{header}")], value);
    }
    for settings in [[kms, kind("AES256")], [own, kind("aws:kms")], [kms, own]] {
        let refusal = Server::start().connect("s3://bucket", &settings).map(drop).unwrap_err().to_string();
        assert!(refusal.contains("would not be used"), "{refusal}");
    }
}

#[test]
fn keys_that_other_programs_wrote_are_listed_as_they_are() {
    let (server, committer) = start();
    let names = [" a.pdf ", "../up", "/a.pdf", "100%41 <Key>&.pdf", "Icon\r", "a\u{1}b", "a//b", "b.pdf"];
    server.state().objects.extend(names.map(|name| (format!("out/{name}"), Object::default())));
    assert_eq!(committer.list().unwrap(), names);
}

#[test]
fn connecting_leaves_the_choice_of_cryptography_to_the_program() {
    let _connected = start();
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}

#[test]
fn a_server_that_says_no_fails_the_batch_at_once() {
    let (server, committer) = start();
    for status in [400, 403] {
        server.state().faults.extend([Fault::Refuse(status)]);
        let message = committer.commit(commit(&committer, "a.pdf", b"one")).unwrap_err().to_string();
        assert!(message.contains("s3://bucket/out/a.pdf") && message.contains(&status.to_string()), "{message}");
    }
    let Err(CommitError::Unusable { reason, .. }) = server.connect("s3://misspelt", &[]) else { panic!("connected") };
    assert!(reason.contains("check that the bucket exists"), "{reason}");
}

#[test]
fn a_server_that_ignores_a_condition_is_found_before_the_first_document() {
    for (header, name) in [("if-none-match", "If-None-Match"), ("if-match", "If-Match")] {
        let (server, committer) = start();
        server.state().ignored_header = header;
        for _ in 0..2 {
            let error =
                committer.commit(commit(&committer, "a.pdf", b"one").replacing(Digest::of(b"old"))).unwrap_err();
            assert!(error.to_string().contains(&format!("the server ignores {name},")), "{error}");
        }
        assert!(server.state().requests.iter().all(|request| request.ends_with("out/.semel/probe")));
    }
}

#[test]
fn an_altered_object_is_not_believed_for_its_metadata() {
    let (server, committer) = start();
    committer.commit(commit(&committer, "a.pdf", b"one")).unwrap().unwrap();
    server.state().objects.get_mut("out/a.pdf").unwrap().bytes = b"two".into();
    assert!(matches!(committer.commit(commit(&committer, "a.pdf", b"one")), Ok(Err(Refusal::Conflict { .. }))));
    assert_eq!(committer.digest("a.pdf").unwrap(), Some(Digest::of(b"two")));
}

#[test]
fn only_objects_under_the_prefix_are_listed_or_read() {
    let (server, committer) = start();
    let keys = ["out/", "out/2026/", "out/2026/a.pdf", "out/empty.pdf", "out/.semel/probe", "outer/b.pdf", "c.pdf"];
    server.state().objects.extend(keys.map(|key| (key.to_owned(), Object::default())));
    assert_eq!(committer.list().unwrap(), ["2026/a.pdf", "empty.pdf"]);
    for name in ["../c.pdf", "/c.pdf", "", "2026/"] {
        assert_eq!(stored(&committer, name), None, "{name}");
    }
}

#[test]
fn uploads_run_in_parallel_up_to_a_bound_that_threads_share() {
    let (server, committer) = start();
    server.state().awaited_uploads = 32;
    let together = Barrier::new(3);
    let upload = |thread: u32| {
        let names: Vec<String> = (0..40).map(|n| format!("{thread}-{n}.pdf")).collect();
        let batch: Vec<_> = names.iter().map(|name| commit(&committer, name, b"one")).collect();
        together.wait();
        let receipts = committer.commit_batch(&batch).unwrap();
        assert!(receipts.iter().flatten().map(|receipt| receipt.target.key.as_str()).eq(&names));
    };
    std::thread::scope(|scope| (0..3).for_each(|thread| drop(scope.spawn(move || upload(thread)))));
    assert_eq!(server.state().most_uploads, 32);
}

#[test]
fn it_can_be_used_inside_an_async_program() {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let (_, committer) = start();
        committer.commit(commit(&committer, "a.pdf", b"one")).unwrap().unwrap();
        assert_eq!(stored(&committer, "a.pdf").unwrap(), b"one");
    });
}
