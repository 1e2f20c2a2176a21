//! Just enough of S3, on loopback, with faults to order.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

use percent_encoding::percent_decode_str;
use semel_core::Digest;
use semel_stream::commit::{CommitError, S3Committer};

/// What happens to one upload of a document.
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    /// Answers with this status, and stores nothing.
    Refuse(u16),
    /// Answers as S3 does when an upload stalls, and stores nothing.
    TimeOut,
    /// Stores it, and answers with this status.
    StoreAndFail(u16),
    /// Stores it, and resets the connection without an answer.
    StoreAndHangUp,
    /// Stores it, and says nothing until the client gives up.
    StoreAndFreeze,
    /// Hangs up, and these bytes arrive from another writer.
    LoseTo(&'static [u8]),
}

#[derive(Clone, Default)]
pub(crate) struct Object {
    pub(crate) bytes: Vec<u8>,
    /// Its content type, metadata and encryption.
    pub(crate) headers: HashMap<String, String>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) objects: BTreeMap<String, Object>,
    pub(crate) faults: VecDeque<Fault>,
    pub(crate) ignored_header: &'static str,
    /// Refuses a write without a checksum, as a bucket with a default retention does.
    pub(crate) has_object_lock: bool,
    /// Each request's method and key.
    pub(crate) requests: Vec<String>,
    /// Uploads of documents wait until this many are under way at once.
    pub(crate) awaited_uploads: usize,
    pub(crate) most_uploads: usize,
    uploads: usize,
}

#[derive(Clone)]
pub(crate) struct Server {
    endpoint: String,
    shared: Arc<(Mutex<State>, Condvar)>,
}

struct Request {
    method: String,
    target: String,
    headers: HashMap<String, String>,
    body: Vec<u8>,
}

impl Server {
    /// Serves one bucket, called `bucket`.
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { endpoint: format!("http://{}", listener.local_addr().unwrap()), shared: Arc::default() };
        let accepting = server.clone();
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let server = accepting.clone();
                thread::spawn(move || server.serve(connection));
            }
        });
        server
    }

    pub(crate) fn connect(&self, url: &str, more: &[(&str, &str)]) -> Result<S3Committer, CommitError> {
        let usual =
            [("AWS_ENDPOINT_URL", &*self.endpoint), ("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "key")];
        S3Committer::connect_with(url, usual.iter().chain(more).copied())
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap()
    }

    fn serve(&self, connection: TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(&connection);
        while let Some(request) = Request::read(&mut reader)? {
            let is_document = request.method == "PUT" && request.target.ends_with(".pdf");
            let mut state = self.state();
            if is_document {
                state.uploads += 1;
                state.most_uploads = state.most_uploads.max(state.uploads);
                self.shared.1.notify_all();
                state = self.shared.1.wait_while(state, |state| state.most_uploads < state.awaited_uploads).unwrap();
                state.uploads -= 1;
            }
            let fault = if is_document { state.faults.pop_front() } else { None };
            let (status, object) = match fault {
                Some(Fault::Refuse(status)) => (status, Object::default()),
                Some(Fault::TimeOut) => error(400, "RequestTimeout"),
                Some(Fault::LoseTo(bytes)) => state.answer(&Request { body: bytes.into(), ..request.bare() }),
                _ => state.answer(&request),
            };
            drop(state);
            let status = match fault {
                Some(Fault::StoreAndFail(status)) => status,
                Some(Fault::StoreAndHangUp | Fault::LoseTo(_)) => return Ok(()),
                Some(Fault::StoreAndFreeze) => return io::copy(&mut reader, &mut io::sink()).map(drop),
                _ => status,
            };
            (&connection).write_all(&reply(&request.method, status, &object))?;
        }
        Ok(())
    }
}

fn error(status: u16, code: &str) -> (u16, Object) {
    (status, Object { bytes: format!("<Error><Code>{code}</Code></Error>").into(), ..Object::default() })
}

fn e_tag(object: &Object) -> String {
    format!("\"{}\"", Digest::of(&object.bytes))
}

fn reply(method: &str, status: u16, object: &Object) -> Vec<u8> {
    let has_body = method == "GET" || (method == "PUT" && status >= 400);
    let length = if has_body || method == "HEAD" { object.bytes.len() } else { 0 };
    let headers: String = object.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!(
        "HTTP/1.1 {status} S3\r\ncontent-length: {length}\r\netag: {}\r\n\
         last-modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n{headers}\r\n",
        e_tag(object)
    );
    [head.as_bytes(), if has_body { &object.bytes } else { &[] }].concat()
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8().unwrap().into()
}

impl State {
    fn answer(&mut self, request: &Request) -> (u16, Object) {
        let empty = |status| (status, Object::default());
        if let Some(query) = request.target.strip_prefix("/bucket?") {
            let prefix = query.split('&').find_map(|pair| pair.strip_prefix("prefix=")).unwrap_or_default();
            return (200, self.listing(&decoded(&prefix.replace('+', " "))));
        }
        let Some(key) = request.target.strip_prefix("/bucket/").map(decoded) else { return empty(404) };
        self.requests.push(format!("{} {key}", request.method));
        let condition = |name| request.headers.get(name).filter(|_| name != self.ignored_header);
        let has_checksum = request.headers.keys().any(|name| name.starts_with("x-amz-checksum-"));
        match (request.method.as_str(), self.objects.get(&key)) {
            ("PUT", _) if self.has_object_lock && !has_checksum => error(400, "InvalidRequest"),
            ("PUT", Some(_)) if condition("if-none-match").is_some() => empty(412),
            ("PUT", found) if condition("if-match").is_some_and(|tag| found.map(e_tag).as_ref() != Some(tag)) => {
                empty(412)
            }
            ("PUT", _) => {
                let mut headers = request.headers.clone();
                headers.retain(|name, _| {
                    ["x-amz-meta-", "x-amz-server-side-", "content-type"].iter().any(|kept| name.starts_with(kept))
                });
                let object = Object { bytes: request.body.clone(), headers };
                self.objects.insert(key, object.clone());
                (200, object)
            }
            ("DELETE", _) => (200, self.objects.remove(&key).unwrap_or_default()),
            (_, found) => found.map_or(empty(404), |object| (200, object.clone())),
        }
    }

    fn listing(&self, prefix: &str) -> Object {
        let entries = self.objects.iter().filter(|(key, _)| key.starts_with(prefix)).map(|(key, object)| {
            let (key, size) = (key.replace('&', "&amp;").replace('<', "&lt;").replace('\r', "&#13;"), object.bytes.len());
            format!("<Contents><Key>{key}</Key><Size>{size}</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>")
        });
        let xml = format!("<ListBucketResult>{}</ListBucketResult>", entries.collect::<String>());
        Object { bytes: xml.into(), ..Object::default() }
    }
}

impl Request {
    fn read(reader: &mut impl BufRead) -> io::Result<Option<Self>> {
        let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let Some(start) = lines.next() else { return Ok(None) };
        let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let headers: HashMap<_, _> = lines.filter_map(header).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body)?;
        let mut words = start.split(' ').map(String::from);
        Ok(Some(Self { method: words.next().unwrap(), target: words.next().unwrap(), headers, body }))
    }

    fn bare(&self) -> Self {
        Self { method: self.method.clone(), target: self.target.clone(), headers: HashMap::new(), body: Vec::new() }
    }
}
