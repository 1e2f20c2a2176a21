//! The `orders` example, over HTTP.

#[path = "../../../examples/orders/shop/mod.rs"]
mod shop;

use std::net::SocketAddr;

use semel_client::Listing;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::start_broker;
use crate::brokers::{eventually, in_time};

async fn call(shop: SocketAddr, line: &str, key: &str, body: Value) -> (u16, Value) {
    let (mut socket, body) = (TcpStream::connect(shop).await.unwrap(), body.to_string());
    let headers = format!("Host: shop\r\nConnection: close\r\nCustomer: ann\r\nIdempotency-Key: {key}\r\n");
    let content = format!("Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    socket.write_all(format!("{line} HTTP/1.1\r\n{headers}{content}").as_bytes()).await.unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).await.unwrap();
    let body = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap_or_default();
    (response[9..12].parse().unwrap(), body)
}

/// Repeats the request as a client should, while it is in progress or the shop is unavailable.
async fn order(shop: SocketAddr, key: &str, cents: u32) -> (u16, Value) {
    loop {
        let answer = call(shop, "POST /orders", key, json!({"item": "book", "cents": cents})).await;
        if !matches!(answer.0, 409 | 503) {
            return answer;
        }
    }
}

async fn settled(shop: SocketAddr, id: u32) -> Value {
    let show = async || call(shop, &format!("GET /orders/{id}"), "", Value::Null).await.1;
    eventually(async || show().await["status"].as_str().is_some_and(|status| status != "placed")).await;
    show().await
}

#[tokio::test]
async fn each_order_is_stored_charged_and_invoiced_once() {
    let (folder, (_running, broker)) = (tempfile::tempdir().unwrap(), start_broker());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let customer = async {
        // The provider loses its answer to the first charge.
        let placed = (201, json!({"order": 1}));
        assert_eq!(tokio::join!(order(address, "a", 1999), order(address, "a", 1999)), (placed.clone(), placed));
        assert_eq!(order(address, "a", 2000).await.0, 422);
        assert_eq!(settled(address, 1).await, json!({"order": 1, "status": "paid", "invoice": 1}));

        assert_eq!(order(address, "b", 100_001).await, (201, json!({"order": 2})));
        assert_eq!(settled(address, 2).await, json!({"order": 2, "status": "declined", "invoice": null}));
        assert_eq!(order(address, "c", 500).await, (201, json!({"order": 3})));
        assert_eq!(settled(address, 3).await, json!({"order": 3, "status": "paid", "invoice": 2}));

        let manifests = async || broker.queue::<()>("render").jobs(Listing::new()).await.unwrap();
        eventually(async || manifests().await.len() >= 2).await;
        let file = |job: &semel_client::JobInfo| job.data.decode::<Value>().unwrap()["output_key"].take();
        assert_eq!(Vec::from_iter(manifests().await.iter().map(file)), ["invoice-1.pdf", "invoice-2.pdf"]);
    };
    tokio::select! {
        ended = shop::run(folder.path(), listener, broker.clone()) => panic!("{ended:?}"),
        () = in_time(customer) => {}
    }
    let books = shop::open(&folder.path().join("provider.db")).await.unwrap();
    let charges = sqlx::query_scalar::<_, i64>("SELECT cents FROM charges ORDER BY id").fetch_all(&books).await;
    assert_eq!(charges.unwrap(), [1999, 500]);
}
