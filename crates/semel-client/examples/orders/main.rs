//! A shop in which every order is stored, charged and invoiced once, whatever is repeated or killed.
//!
//! ```sh
//! semel serve &
//! cargo run -p semel-client --example orders &
//! curl -i localhost:3000/orders -H 'Customer: ann' -H 'Idempotency-Key: 1' --json '{"item": "book", "cents": 1999}'
//! curl localhost:3000/orders/1 -H 'Customer: ann'
//! semel render-worker --broker 127.0.0.1:6789 --templates crates/semel-client/examples/orders --out invoices
//! ```
//!
//! It keeps `shop.db` and `provider.db` in the current folder. Its arguments, both optional, are the address to listen
//! on and the broker's.

mod shop;

use std::path::Path;

use semel_client::Connection;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), shop::Error> {
    tracing_subscriber::fmt::init();
    let mut arguments = std::env::args().skip(1);
    let listener = TcpListener::bind(arguments.next().as_deref().unwrap_or("127.0.0.1:3000")).await?;
    let broker = Connection::new(arguments.next().as_deref().unwrap_or("127.0.0.1:6789"));
    println!("listening on {}", listener.local_addr()?);
    shop::run(Path::new("."), listener, broker).await
}
