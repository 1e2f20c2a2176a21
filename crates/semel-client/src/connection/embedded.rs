use std::io;
use std::sync::Arc;

use semel_broker::{Broker, Error, Options, Storage};

use super::{Connection, ConnectionBuilder};

impl Connection {
    /// Starts a broker inside this process, and connects to it. Needs the feature `embedded`.
    ///
    /// It is the broker of `semel serve`, with the same guarantees. It listens on a free loopback port, behind a random
    /// token that only this connection has. It stops when the connection and everything made from it are dropped, and
    /// that last drop blocks until the storage is closed.
    ///
    /// To set its retention, serve its dashboard or let other programs in, start a [`Broker`] and connect to that.
    ///
    /// ```
    /// use semel_client::Connection;
    /// use semel_client::broker::Storage;
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// // Or `Storage::Sqlite("jobs.db".into())`, to keep the jobs across restarts.
    /// let numbers = Connection::embedded(Storage::Memory)?.queue::<u32>("numbers");
    /// numbers.add("double", &21).await?;
    /// assert_eq!(numbers.count().await?, 1);
    /// # Ok(())
    /// # }
    /// ```
    pub fn embedded(storage: Storage) -> Result<Self, Error> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| Error::System(io::Error::other(error)))?;
        let token = format!("{:032x}", u128::from_be_bytes(secret));
        let mut options = Options::new(storage);
        options.tokens = vec![token.clone()];
        let broker = Broker::start(options)?;
        let settings = Self::builder(broker.address().to_string()).token(token);
        Ok(ConnectionBuilder { _embedded: Some(Arc::new(broker)), ..settings }.build())
    }
}
