//! The connections of one run, which are reused for as long as the server takes messages on them.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lettre::Address;
use lettre::transport::smtp::client::SmtpConnection;
use lettre::transport::smtp::commands::Rset;

use super::dialogue::{End, Transcript, offer, tell};
use super::letter::Letter;
use super::server::{Rebuff, Server};

const GOODBYE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Pool {
    server: Server,
    /// Why the server takes no mail from us. Holding it is the turn to connect, so a wrong password is tried once.
    halted: Mutex<Option<String>>,
    stock: Mutex<Stock>,
    returned: Condvar,
}

struct Stock {
    idle: Vec<SmtpConnection>,
    open: usize,
    /// How many the server has turned out to allow.
    most: usize,
}

/// A connection in use, which goes back to its pool when this is dropped.
pub(super) struct Line {
    pool: Arc<Pool>,
    connection: Option<SmtpConnection>,
    /// It was open before this message, so the server may have tired of it.
    is_old: bool,
    /// It is in the middle of a message, and of no use for another.
    is_busy: bool,
}

impl Pool {
    pub(super) fn new(server: Server) -> Self {
        let stock = Stock { idle: Vec::new(), open: 0, most: usize::MAX }.into();
        Self { server, halted: Mutex::default(), stock, returned: Condvar::new() }
    }

    fn stock(&self) -> MutexGuard<'_, Stock> {
        self.stock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn take(self: &Arc<Self>) -> Result<Line, String> {
        let line =
            |connection, is_old| Line { pool: Arc::clone(self), connection: Some(connection), is_old, is_busy: false };
        let mut halted = self.halted.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            halted.clone().map_or(Ok(()), Err)?;
            let waiting =
                self.returned.wait_while(self.stock(), |stock| stock.idle.is_empty() && stock.open >= stock.most);
            let mut stock = waiting.unwrap_or_else(PoisonError::into_inner);
            if let Some(connection) = stock.idle.pop() {
                return Ok(line(connection, true));
            }
            let others = stock.open;
            drop(stock);
            match self.server.connect() {
                Ok(connection) => {
                    self.stock().open += 1;
                    return Ok(line(connection, false));
                }
                Err(Rebuff { is_at_the_door: true, .. }) if others > 0 => self.stock().most = others,
                Err(Rebuff { cause, .. }) => *halted = Some(cause),
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.stock().idle.drain(..).for_each(say_goodbye);
    }
}

impl Line {
    pub(super) fn offer(&mut self, letter: &Letter, recipients: &[Address]) -> Transcript {
        let offered =
            self.connection.as_mut().map(|it| offer(it, &letter.from.email, recipients, letter.is_international()));
        let transcript = offered.unwrap_or_else(|| End::Spent("the connection is closed".into()).into());
        self.recover(&transcript);
        self.renewed(&transcript, letter, recipients).unwrap_or(transcript)
    }

    /// Sends the message, unless `transcript` has its end.
    pub(super) fn finish(mut self, letter: &Letter, transcript: &mut Transcript, message: &[u8]) {
        while let (None, Some(connection)) = (&transcript.end, &mut self.connection) {
            transcript.end = Some(tell(connection, message));
            self.recover(transcript);
            // The claim has named its recipients, so a new connection must take exactly those.
            let renewed = self.renewed(transcript, letter, &transcript.accepted);
            if renewed.is_some_and(|it| it.end.is_none() && it.rejections.is_empty()) {
                transcript.end = None;
            }
        }
    }

    /// An old connection that turns out to be spent has carried nothing of the message, so a new one is offered it.
    fn renewed(&mut self, last: &Transcript, letter: &Letter, recipients: &[Address]) -> Option<Transcript> {
        if !matches!(last.end, Some(End::Spent(_) | End::Halted(_))) || !std::mem::take(&mut self.is_old) {
            return None;
        }
        Some(match self.pool.server.connect() {
            Ok(connection) => {
                self.connection = Some(connection);
                self.offer(letter, recipients)
            }
            // The next message finds out whether the server is dead.
            Err(Rebuff { cause, is_at_the_door: true }) => End::Failed(cause).into(),
            Err(Rebuff { cause, .. }) => End::Halted(cause).into(),
        })
    }

    /// Keeps the connection only if it is fit for what comes next.
    fn recover(&mut self, Transcript { end, rejections, .. }: &Transcript) {
        self.is_busy = end.is_none();
        let Some(mut connection) = self.connection.take() else { return };
        let is_fit = match end {
            None | Some(End::Accepted(_)) => true,
            Some(End::Refused(_) | End::NoRecipient) if rejections.iter().all(|it| it.is_final) => {
                connection.command(Rset).is_ok()
            }
            // Whatever followed a message that was broken off would become a part of it.
            Some(End::Unknown(_) | End::Failed(_)) => return,
            Some(_) => false,
        };
        if is_fit { self.connection = Some(connection) } else { say_goodbye(connection) }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let mut stock = self.pool.stock();
        match self.connection.take().filter(|_| !self.is_busy) {
            Some(connection) => stock.idle.push(connection),
            None => stock.open -= 1,
        }
        self.pool.returned.notify_all();
    }
}

fn say_goodbye(mut connection: SmtpConnection) {
    let _ = connection.set_timeout(Some(GOODBYE_TIMEOUT));
    connection.abort();
}
