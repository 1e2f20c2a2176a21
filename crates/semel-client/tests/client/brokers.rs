//! The real brokers that the suite runs against. Each test gets one of its own, which asks for a token.

use std::any::Any;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use semel_client::broker::{Options, Storage};
use semel_client::{Connection, Queue};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

const TOKEN: &str = "suite-token";

/// Makes a test of each named `async fn(&Broker)` for each kind of broker.
macro_rules! on_every_broker {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use $crate::brokers::{Broker, in_time};

            #[tokio::test]
            async fn memory() {
                in_time(super::$test(&Broker::memory())).await;
            }

            #[tokio::test]
            async fn sqlite() {
                in_time(super::$test(&Broker::sqlite())).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                in_time(super::$test(&Broker::postgres())).await;
            }

            #[tokio::test]
            #[ignore = "needs bunqueue"]
            async fn bunqueue() {
                in_time(super::$test(&Broker::bunqueue().await)).await;
            }
        }
    )*};
}
pub(crate) use on_every_broker;

pub(crate) struct Broker {
    pub(crate) connection: Connection,
    pub(crate) is_semel: bool,
    _running: Box<dyn Any>,
}

fn connect(address: impl Into<String>) -> Connection {
    Connection::builder(address).token(TOKEN).build()
}

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this test through .ci/service-tests"))
}

/// A server, and the file with its log.
struct Process(Child, PathBuf);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
        if std::thread::panicking() {
            eprintln!("the broker's log:\n{}", std::fs::read_to_string(&self.1).unwrap_or_default());
        }
    }
}

impl Broker {
    pub(crate) fn memory() -> Self {
        Self::semel(Storage::Memory, ())
    }

    pub(crate) fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self::semel(Storage::Sqlite(folder.path().join("queue.db")), folder)
    }

    pub(crate) fn postgres() -> Self {
        let (url, namespace) = (setting("SEMEL_TEST_POSTGRES"), format!("client_{:x}", fastrand::u64(..)));
        Self::semel(Storage::Postgres { url, namespace }, ())
    }

    fn semel(storage: Storage, place: impl Any) -> Self {
        let mut options = Options::new(storage);
        options.tokens = vec![TOKEN.into()];
        let broker = semel_client::broker::Broker::start(options).unwrap();
        Self { connection: connect(broker.address().to_string()), is_semel: true, _running: Box::new((broker, place)) }
    }

    pub(crate) async fn bunqueue() -> Self {
        let modules = PathBuf::from(setting("SEMEL_TEST_BUNQUEUE")).join("node_modules");
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("log");
        let free = || std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let [tcp, http] = [free(), free()].map(|listener| listener.local_addr().unwrap().port().to_string());
        let child = Command::new(modules.join(".bin/bun"))
            .arg(modules.join("bunqueue/dist/main.js"))
            .current_dir(&folder)
            .envs([("HOST", "127.0.0.1"), ("TCP_PORT", &tcp), ("HTTP_PORT", &http), ("AUTH_TOKENS", TOKEN)])
            .env("BUNQUEUE_DATA_PATH", folder.path().join("queue.db"))
            .stdout(std::fs::File::create(&log).unwrap())
            .spawn();
        let running = Box::new((Process(child.unwrap(), log), folder));
        let connection = connect(format!("127.0.0.1:{tcp}"));
        in_time(eventually(async || connection.ping().await.is_ok())).await;
        Self { connection, is_semel: false, _running: running }
    }

    pub(crate) fn queue<T>(&self) -> Queue<T> {
        self.connection.queue("work")
    }

    /// A second way to the broker, over a wire that the test can cut.
    pub(crate) async fn wire(&self) -> Wire {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let connection = connect(listener.local_addr().unwrap().to_string());
        let (broker, (up, is_up)) = (self.connection.address().to_owned(), watch::channel(true));
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (mut far, mut is_up) = (TcpStream::connect(&broker).await.unwrap(), is_up.clone());
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = is_up.wait_for(|up| !up) => {}
                        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    }
                });
            }
        });
        Wire { connection, up }
    }
}

pub(crate) struct Wire {
    pub(crate) connection: Connection,
    up: watch::Sender<bool>,
}

impl Wire {
    pub(crate) async fn cut(&self) {
        self.up.send_replace(false);
        assert!(self.connection.ping().await.is_err());
    }

    pub(crate) fn mend(&self) {
        self.up.send_replace(true);
    }
}

/// Fails a test that hangs.
pub(crate) async fn in_time<T>(test: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), test).await.expect("the test did not finish")
}

/// Waits for a state: bunqueue's listings lag behind its writes, and workers act in their own time.
pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    while !holds().await {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
