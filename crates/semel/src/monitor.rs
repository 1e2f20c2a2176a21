//! Health and metrics over HTTP, for a command that keeps running and is not the broker.
//!
//! They show no names and no data, and so ask for no token.

use std::convert::Infallible;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const CONNECTIONS: usize = 64;
const CONNECTION_TIME: Duration = Duration::from_secs(15);

pub(crate) trait Monitored: Send + Sync + 'static {
    /// Why it is not doing its work, if it is not.
    fn trouble(&self) -> impl Future<Output = Option<&'static str>> + Send;

    fn metrics(&self, registry: &mut Registry) -> impl Future<Output = ()> + Send;
}

/// Zero for never.
pub(crate) fn timestamp(at: Option<SystemTime>) -> ConstGauge<f64> {
    ConstGauge::new(at.and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok()).unwrap_or_default().as_secs_f64())
}

/// Serves on a thread of its own, so that it answers while the work is stuck, and until the process ends.
pub(crate) fn serve(address: SocketAddr, subject: Arc<impl Monitored>) -> Result<(), String> {
    let start = || {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let bound = listener.local_addr()?;
        std::thread::Builder::new()
            .name("monitor".into())
            .spawn(move || runtime.block_on(accept(listener, subject)))?;
        io::Result::Ok(bound)
    };
    let bound = start().map_err(|error| format!("cannot listen on {address}: {error}"))?;
    // Nobody need be reading.
    let _ = writeln!(io::stdout(), "http on {bound}");
    Ok(())
}

async fn accept(listener: TcpListener, subject: Arc<impl Monitored>) {
    let room = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let subject = subject.clone();
        let service = service_fn(move |request: hyper::Request<_>| {
            let (subject, method, path) = (subject.clone(), request.method().clone(), request.uri().path().to_owned());
            async move { Ok::<_, Infallible>(answer(&*subject, &method, &path).await) }
        });
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            let _ = tokio::time::timeout(CONNECTION_TIME, connection).await;
            drop(place);
        });
    }
}

async fn answer(subject: &impl Monitored, method: &Method, path: &str) -> Response<String> {
    let (status, text) = match path {
        _ if ![Method::GET, Method::HEAD].contains(method) => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into()),
        "/healthz" => (StatusCode::OK, "ok\n".into()),
        "/readyz" => match subject.trouble().await {
            Some(trouble) => (StatusCode::SERVICE_UNAVAILABLE, format!("{trouble}\n")),
            None => (StatusCode::OK, "ok\n".into()),
        },
        "/metrics" => {
            let (mut registry, mut text) = (Registry::default(), String::new());
            subject.metrics(&mut registry).await;
            // Writing to a string cannot fail.
            _ = prometheus_text::encode(&mut text, &registry);
            (StatusCode::OK, text)
        }
        _ => (StatusCode::NOT_FOUND, "there are /healthz, /readyz and /metrics\n".into()),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}
