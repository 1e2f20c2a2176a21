//! A server that each test plays by hand, frame by frame.
//!
//! No test here waits for a timeout: [`skip`] moves the runtime's clock once the server has seen what it expects.

mod flows;
mod replies;
mod requests;
mod tls;
mod transport;
mod worker;

use std::time::Duration;

use semel_client::{Connection, Error, Payload};
use semel_wire::msgpack;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

struct Server {
    listener: TcpListener,
}

impl Server {
    async fn start() -> Self {
        Self { listener: TcpListener::bind("127.0.0.1:0").await.unwrap() }
    }

    fn address(&self) -> String {
        self.listener.local_addr().unwrap().to_string()
    }

    fn connection(&self) -> Connection {
        Connection::new(self.address())
    }

    async fn accept(&self) -> Peer {
        let (socket, _) = self.listener.accept().await.unwrap();
        socket.set_nodelay(true).unwrap();
        Peer(socket)
    }

    /// The kernel queues connections in order, so ours is the first only if the client made none.
    async fn assert_untouched(&self) {
        let probe = TcpStream::connect(self.address()).await.unwrap();
        assert_eq!(self.listener.accept().await.unwrap().1, probe.local_addr().unwrap(), "the client connected");
    }
}

struct Peer<S = TcpStream>(S);

impl<S: AsyncRead + AsyncWrite + Unpin> Peer<S> {
    /// The next frame's body, or `None` once the client has closed the socket.
    async fn body(&mut self) -> Option<Vec<u8>> {
        let mut body = vec![0; self.0.read_u32().await.ok()? as usize];
        self.0.read_exact(&mut body).await.unwrap();
        Some(body)
    }

    async fn next(&mut self) -> Option<Value> {
        Some(Payload::from(msgpack::Value::parse(&self.body().await?).unwrap()).decode().unwrap())
    }

    async fn expect(&mut self, command: &str) -> Value {
        let request = self.next().await.expect("the client closed the socket");
        assert_eq!(request["cmd"], command, "{request}");
        request
    }

    async fn expect_closed(&mut self) {
        assert_eq!(self.next().await, None);
    }

    async fn send_bytes(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).await.unwrap();
        self.0.flush().await.unwrap();
    }

    async fn send(&mut self, message: Value) {
        self.send_bytes(&framed(&msgpack::to_vec(Payload::new(&message).unwrap()))).await;
    }

    /// Answers with `fields`, and with `ok: true` unless they have an `error`.
    async fn reply(&mut self, request: &Value, mut fields: Value) {
        fields["ok"] = fields.get("error").is_none().into();
        fields["reqId"] = request["reqId"].clone();
        self.send(fields).await;
    }

    async fn answer(&mut self, command: &str, fields: Value) -> Value {
        let request = self.expect(command).await;
        self.reply(&request, fields).await;
        request
    }
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

fn ping(connection: &Connection) -> JoinHandle<Result<(), Error>> {
    let connection = connection.clone();
    tokio::spawn(async move { connection.ping().await })
}

/// Makes one call, answers it with `fields`, and gives the request, less its id, and the call's result.
async fn exchange<T>(call: impl AsyncFnOnce(Connection) -> T, fields: Value) -> (Value, T) {
    let server = Server::start().await;
    let serve = async {
        let mut peer = server.accept().await;
        let mut request = peer.next().await.unwrap();
        peer.reply(&request, fields).await;
        request.as_object_mut().unwrap().remove("reqId");
        request
    };
    tokio::join!(serve, call(server.connection()))
}

fn job(id: &str) -> Value {
    json!({"id": id, "queue": "q", "name": "n", "data": null})
}
