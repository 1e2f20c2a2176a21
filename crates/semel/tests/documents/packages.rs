//! `semel packages vendor`, against a registry on loopback, and rendering with what it brings.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use flate2::Compression;
use flate2::write::GzEncoder;
use rustix::process::Signal;
use tar::{Builder, EntryType, Header};

use crate::servers::Process;
use crate::support::{Desk, RENDER, Ran, Running, records, wait_until};

const VENDOR: &str = "packages vendor t.typ";
const TEMPLATE: &str = r#"#import "@semel/std:1.0.0": money, qr
#import "@preview/outer:1.0.0": greeting
#set page(width: 8cm, height: 4cm)
#greeting #money("1234.5", currency: "EUR", locale: "de") #qr(json("data.json").id)"#;
const OUTER: &str = "#import \"@preview/inner:1.0.0\": word\n#let greeting = [#word!]";

#[derive(Clone, Default)]
struct Registry {
    url: String,
    archives: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Registry {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry = Self { url: format!("http://{}", listener.local_addr().unwrap()), ..Self::default() };
        let served = registry.clone();
        thread::spawn(move || listener.incoming().for_each(|stream| served.answer(stream.unwrap())));
        registry
    }

    fn with_two_packages() -> Self {
        let registry = Self::start();
        registry.publish("outer", package("outer", OUTER, &[]));
        registry.publish("inner", package("inner", "#let word = [Hello]", &[]));
        registry
    }

    fn answer(&self, mut stream: TcpStream) {
        let head: Vec<_> =
            BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let path = head[0].split(' ').nth(1).unwrap();
        self.requests.lock().unwrap().push(path.into());
        let archive = self.archives.lock().unwrap().get(path).cloned();
        let (status, body) = archive.map_or(("404 Not Found", Vec::new()), |archive| ("200 OK", archive));
        let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
        let _ = stream.write_all(&[head.as_bytes(), &body].concat());
    }

    fn publish(&self, name: &str, archive: Vec<u8>) {
        self.archives.lock().unwrap().insert(format!("/preview/{name}-1.0.0.tar.gz"), archive);
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    /// A command that knows only this registry, and only the desk's own package folders.
    fn command(&self, desk: &Desk, words: &str) -> Command {
        let mut command = desk.command(words);
        command.env("SEMEL_PACKAGE_REGISTRY", &self.url).env("NO_PROXY", "127.0.0.1");
        command.env("TYPST_PACKAGE_PATH", desk.path("local")).env("TYPST_PACKAGE_CACHE_PATH", desk.path("cache"));
        command
    }

    fn run(&self, desk: &Desk, words: &str) -> Ran {
        Ran::of(&mut self.command(desk, words))
    }
}

fn manifest(name: &str) -> String {
    format!("[package]\nname = \"{name}\"\nversion = \"1.0.0\"\nentrypoint = \"lib.typ\"")
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The `others` are empty, and their names are written as they are given.
fn package(name: &str, code: &str, others: &[(&str, EntryType)]) -> Vec<u8> {
    let (manifest, mut archive) = (manifest(name), Builder::new(Vec::new()));
    let files = [("typst.toml", EntryType::Regular, manifest.as_str()), ("./lib.typ", EntryType::Regular, code)];
    for (name, kind, text) in files.into_iter().chain(others.iter().map(|&(name, kind)| (name, kind, ""))) {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(text.len() as u64);
        header.set_cksum();
        archive.append(&header, text.as_bytes()).unwrap();
    }
    gzip(&archive.into_inner().unwrap())
}

fn desk(template: &str) -> Desk {
    let desk = Desk::with(&records(2));
    desk.write("t.typ", template);
    desk
}

#[test]
fn vendored_packages_serve_workers_a_fleet_and_the_archive() {
    let (registry, desk) = (Registry::with_two_packages(), desk(TEMPLATE));
    registry.run(&desk, RENDER).assert(2, &["@preview/outer:1.0.0", "semel packages vendor"]);
    assert_eq!(registry.take_requests(), [""; 0], "rendering downloads nothing");

    registry.run(&desk, VENDOR).assert(0, &["downloaded @preview/outer:1.0.0", "downloaded @preview/inner:1.0.0"]);
    assert_eq!(registry.take_requests(), ["/preview/outer-1.0.0.tar.gz", "/preview/inner-1.0.0.tar.gz"]);
    registry.run(&desk, VENDOR).assert(0, &["kept @preview/outer:1.0.0", "kept @preview/inner:1.0.0"]);
    assert_eq!(registry.take_requests(), [""; 0]);
    assert_eq!(desk.render(RENDER), [2, 0, 0]);
    let issued = desk.read("out/SHA256SUMS");

    let broker = Process::broker(&desk, "");
    let fleet = format!("--out fleet --broker {}", broker.address());
    let _worker = desk.start(&format!("render-worker --jobs 1 --templates . {fleet}"));
    assert_eq!(desk.render(&RENDER.replace("--out out", &fleet)), [2, 0, 0]);
    assert_eq!(desk.read("fleet/SHA256SUMS"), issued);

    fs::remove_dir_all(desk.path("packages")).unwrap();
    ["t.typ", "out/R0000.pdf"].iter().for_each(|name| fs::remove_file(desk.path(name)).unwrap());
    desk.run("doc restore --out out").assert(0, &["1 restored"]);
    desk.run("verify out").assert(0, &["2 documents intact"]);
    assert_eq!(desk.read("out/SHA256SUMS"), issued);
}

#[test]
fn local_packages_are_copied_and_then_no_longer_read() {
    let registry = Registry::start();
    let desk = desk("#json(\"data.json\").id #include \"parts/head.typ\"");
    desk.write("parts/head.typ", "#if true { import \"@local/house:1.0.0\": greeting; greeting }");
    desk.write("local/local/house/1.0.0/typst.toml", manifest("house"));
    desk.write("local/local/house/1.0.0/lib.typ", OUTER);
    desk.write("local/local/house/1.0.0/.git/config", "");
    symlink(desk.path("rows.jsonl"), desk.path("local/local/house/1.0.0/elsewhere")).unwrap();
    desk.write("cache/preview/inner/1.0.0/typst.toml", manifest("inner"));
    desk.write("cache/preview/inner/1.0.0/lib.typ", "#let word = [Hello]");
    registry.run(&desk, RENDER).assert(0, &["2 rendered"]);

    registry.run(&desk, VENDOR).assert(0, &["copied @local/house:1.0.0", "copied @preview/inner:1.0.0"]);
    assert_eq!(registry.take_requests(), [""; 0]);
    assert!(desk.files("packages/local").keys().eq(["house/1.0.0/lib.typ", "house/1.0.0/typst.toml"]));
    desk.write("cache/preview/inner/1.0.0/lib.typ", "#let word = [Goodbye]");
    registry.run(&desk, RENDER).assert(0, &["0 rendered, 2 reused, 0 rejected"]);

    desk.write("t.typ", "#import \"@local/absent:1.0.0\"");
    registry.run(&desk, VENDOR).assert(2, &["@local/absent:1.0.0, which t.typ imports", "local folders"]);
    assert_eq!(registry.take_requests(), [""; 0]);
}

#[test]
fn templates_in_subfolders_share_the_packages_of_their_folder() {
    let (registry, desk) = (Registry::with_two_packages(), desk(""));
    desk.write("letters/en/t.typ", TEMPLATE);
    registry.run(&desk, "packages vendor --templates letters t.typ").assert(2, &["there is no template t.typ in"]);
    for name in ["letters/en/t.typ", "en/t.typ"] {
        registry.run(&desk, &format!("packages vendor --templates letters {name}")).assert(0, &["letters/packages"]);
    }
    assert_eq!(desk.read("letters/packages/preview/outer/1.0.0/lib.typ"), OUTER);
}

#[test]
fn an_edited_copy_of_the_built_in_package_is_reported_and_changes_nothing() {
    let (registry, desk) = (Registry::with_two_packages(), desk(TEMPLATE));
    registry.run(&desk, VENDOR).assert(0, &["@semel/std:1.0.0 for editors"]);
    assert_eq!(desk.render(RENDER), [2, 0, 0]);
    let copy = "packages/semel/std/1.0.0/lib.typ";
    desk.write(copy, "#panic()");
    assert_eq!(desk.render(RENDER), [0, 2, 0]);
    registry.run(&desk, VENDOR).assert(2, &["lib.typ differs from the built-in file"]);
    assert_eq!(desk.read(copy), "#panic()");
}

#[test]
fn a_bad_archive_leaves_nothing() {
    let (registry, desk) = (Registry::start(), desk("#import \"@preview/outer:1.0.0\""));
    registry.run(&desk, VENDOR).assert(2, &["the registry has no package of that name and version"]);

    let outside = desk.path("outside");
    let whole = package("outer", "", &[]);
    let mut flipped = whole.clone();
    flipped[whole.len() - 6] ^= 1;
    let with = |name: &str, kind| package("outer", "", &[(name, kind)]);
    let cases = [
        (with("../../outside", EntryType::Regular), "outside its folder"),
        (with(outside.to_str().unwrap(), EntryType::Regular), "outside its folder"),
        (with("link", EntryType::Symlink), "is a link"),
        (with("link", EntryType::Link), "is a link"),
        (with(&["a"; 33].join("/"), EntryType::Regular), "32 folders deep"),
        (package("other", "", &[]), "mismatched name"),
        (whole[..whole.len() - 9].into(), "damaged"),
        (flipped, "damaged"),
        (b"<html>Sign in</html>".into(), "damaged"),
        (gzip(&[0; 1024]), "no typst.toml"),
        (vec![0; (64 << 20) + 1], "over the limit of 64 MiB"),
    ];
    for (archive, cause) in cases {
        registry.publish("outer", archive);
        registry.run(&desk, VENDOR).assert(2, &["cannot vendor @preview/outer:1.0.0, which t.typ imports", cause]);
        assert!(desk.files(".").keys().eq(["rows.jsonl", "t.typ"]), "after {cause}");
    }
}

#[test]
fn a_package_that_is_too_large_is_refused() {
    let (registry, desk) = (Registry::start(), desk("#import \"@local/huge:1.0.0\""));
    desk.write("local/local/huge/1.0.0/typst.toml", manifest("huge"));
    fs::File::create(desk.path("local/local/huge/1.0.0/zeros")).unwrap().set_len(257 << 20).unwrap();
    registry.run(&desk, VENDOR).assert(2, &["over the limit of 256 MiB"]);
    assert!(desk.files("packages").is_empty());
}

#[test]
fn a_kill_leaves_no_half_package_and_the_next_call_finishes() {
    let (mut registry, desk) = (Registry::with_two_packages(), desk("#import \"@preview/outer:1.0.0\""));
    let stalling = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = std::mem::replace(&mut registry.url, format!("http://{}", stalling.local_addr().unwrap()));
    let mut running = Running::of(&mut registry.command(&desk, VENDOR));
    let (mut stream, _) = stalling.accept().unwrap();
    stream.read_exact(&mut [0; 3]).unwrap();
    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n\x1f\x8b").unwrap();
    wait_until("it has begun a package", || desk.path("packages/.unfinished").exists());
    running.signal(Signal::KILL);
    assert_eq!(running.finish().code, None);
    assert!(!desk.path("packages/preview").exists());

    // What a kill during unpacking would have left.
    desk.write("packages/.unfinished/half.typ", "");
    registry.url = url;
    registry.run(&desk, VENDOR).assert(0, &[]);
    let files = ["inner/1.0.0/lib.typ", "inner/1.0.0/typst.toml", "outer/1.0.0/lib.typ", "outer/1.0.0/typst.toml"];
    assert!(desk.files("packages").into_keys().eq(files.map(|name| format!("preview/{name}"))));
}
