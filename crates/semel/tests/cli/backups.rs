//! `semel backup` into a folder or a bucket: retention, the schedule and its metrics.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::harness::{Monitored, SEMEL, Server, eventually, refusal};

fn backup(db: &Path, to: impl AsRef<Path>, words: &str) -> Command {
    let mut command = Command::new(SEMEL);
    command.args(["backup", "--db"]).args([db, to.as_ref()]).args(words.split_whitespace()).stderr(Stdio::piped());
    command
}

/// Takes a backup, and returns its name.
fn take(db: &Path, to: impl AsRef<Path>, words: &str) -> String {
    let output = backup(db, to, words).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    said.split(" (").next().unwrap().rsplit('/').next().unwrap().to_owned()
}

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// `put` stores a stranger under a name, `list` gives all names, and `get` the bytes of one.
fn keeps_the_newest_of_its_own(
    to: &Path,
    put: impl Fn(&str),
    list: impl Fn() -> Vec<String>,
    get: impl Fn(&str) -> Vec<u8>,
) {
    let (broker, other) = (Server::start(&[]), Server::start(&[]));
    // So large that it goes to a bucket in parts.
    let mut client = broker.connect();
    (0..9).for_each(|_| _ = client.push("q", json!("x".repeat(1 << 20))));
    let oldest = take(&broker.db(), to, "");
    let of_other = take(&other.db(), to, "--keep 1");
    let mut kept = vec![of_other.clone(), "notes.txt".into(), format!("{oldest}.checked")];
    kept.push(oldest.replace("Z.db", "Z copy.db"));
    kept[1..].iter().for_each(|name| put(name));
    let newer = take(&broker.db(), to, "--keep 2");
    assert!(list().contains(&oldest));
    let newest = take(&broker.db(), to, "--keep 2");
    kept.extend([newer, newest.clone()]);
    kept.sort();
    assert_eq!(list(), kept);

    // A backup that fails deletes nothing, and nor does one of a file that was made anew.
    let (db, folder) = (broker.db(), tempfile::tempdir().unwrap());
    ["", "-wal", "-shm"].into_iter().for_each(|suffix| fs::remove_file(format!("{}{suffix}", db.display())).unwrap());
    fs::write(&db, "no longer a database").unwrap();
    refusal(&mut backup(&db, to, "--keep 1"));
    fs::write(&db, get(&of_other)).unwrap();
    kept.push(take(&db, to, "--keep 1"));
    kept.sort();
    assert_eq!(list(), kept);

    let restored = folder.path().join("restored.db");
    fs::write(&restored, get(&newest)).unwrap();
    assert_eq!(Server::on(&restored).connect().count("q", "waiting"), 9);
}

#[test]
fn a_folder_keeps_the_newest_backups_of_a_file_and_all_else() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let (put, get) = (|name: &str| fs::write(at(name), "").unwrap(), |name: &str| fs::read(at(name)).unwrap());
    keeps_the_newest_of_its_own(folder.path(), put, || names(folder.path()), get);
    assert!(refusal(&mut backup(&at("db"), at("typo"), "--keep 1")).contains("is not a folder"));
}

#[cfg(feature = "s3")]
#[test]
#[ignore = "needs S3"]
fn a_bucket_keeps_the_newest_backups_of_a_file_and_all_else() {
    use semel_stream::commit::{Committer, S3Committer};

    use crate::harness::setting;

    assert_eq!(setting("AWS_ENDPOINT_URL"), setting("SEMEL_TEST_S3"));
    let url = format!("s3://semel-test/backups-{:x}", fastrand::u64(..));
    let (bucket, stranger) = (S3Committer::connect(&url).unwrap(), tempfile::NamedTempFile::new().unwrap());
    let get = |name: &str| {
        let mut bytes = Vec::new();
        bucket.read(name).unwrap().unwrap().read_to_end(&mut bytes).unwrap();
        bytes
    };
    let put = |name: &str| bucket.publish(name, stranger.path()).unwrap();
    keeps_the_newest_of_its_own(Path::new(&url), put, || bucket.list().unwrap(), get);
}

#[test]
fn a_schedule_shows_its_last_success_rides_out_failures_and_goes_on_after_a_restart() {
    let (broker, home) = (Server::start(&[]), tempfile::tempdir().unwrap());
    let [folder, away] = ["backups", "away"].map(|name| home.path().join(name));
    fs::create_dir(&folder).unwrap();
    let last = |backups: &Monitored| backups.metric("semel_backup_last_success_timestamp_seconds");
    let mut backups = Monitored::start(&mut backup(&broker.db(), &folder, "--every 1s --keep 1"));
    eventually("there is a backup", || backups.get("/readyz").0 == 200);

    fs::rename(&folder, &away).unwrap();
    eventually("a backup fails", || backups.metric("semel_backup_failures_total") > 0.0);
    let before = last(&backups);
    assert_eq!((backups.get("/readyz").0, backups.get("/healthz").0, before > 1e9), (503, 200, true));
    eventually("bunqueue's alert on a stale backup would fire", || {
        let twice = 2.0 * backups.metric("bunqueue_backup_interval_seconds");
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        let age = now - backups.metric("bunqueue_backup_last_success_timestamp_seconds");
        backups.metric("bunqueue_backup_enabled") == 1.0 && age.min(backups.metric("bunqueue_uptime_seconds")) > twice
    });
    fs::rename(&away, &folder).unwrap();
    eventually("it succeeds again", || last(&backups) > before && backups.get("/readyz").0 == 200);
    let before = last(&backups);
    backups.stop();

    let held = names(&folder);
    let mut backups = Monitored::start(&mut backup(&broker.db(), &folder, "--every 1h --keep 1"));
    assert!(last(&backups) >= before);
    backups.stop();
    assert_eq!(names(&folder), held);
}
