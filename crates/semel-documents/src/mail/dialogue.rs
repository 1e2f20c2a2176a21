//! One message, told to the server step by step, since only the step says whether a silence means "not sent".

use std::cell::Cell;
use std::error::Error as _;

use lettre::Address;
use lettre::transport::smtp::Error;
use lettre::transport::smtp::client::SmtpConnection;
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::{Extension, MailBodyParameter, MailParameter};
use lettre::transport::smtp::response::{Response, Severity};

use super::addresses::one_line;

const MAX_WORDS_CHARS: usize = 400;
/// The server is closing the connection.
const CLOSING: u16 = 421;
const LOGIN_REQUIRED: u16 = 530;

#[derive(Default)]
pub(super) struct Transcript {
    pub accepted: Vec<Address>,
    pub rejections: Vec<Rejection>,
    /// `None` while the server waits for the message.
    pub end: Option<End>,
}

pub(super) struct Rejection {
    pub address: Address,
    pub is_final: bool,
    pub words: String,
}

pub(super) enum End {
    /// For the recipients that were accepted.
    Accepted(String),
    NoRecipient,
    /// The connection takes no more messages, and a new one may.
    Spent(String),
    /// The server objects to us, and not to this message.
    Halted(String),
    Failed(String),
    Refused(String),
    /// The final dot was sent, and nothing came back.
    Unknown(String),
}

impl From<End> for Transcript {
    fn from(end: End) -> Self {
        Self { end: Some(end), ..Self::default() }
    }
}

/// Names the sender and the recipients, which commits the server to nothing. [`tell`] comes next if that has no end.
pub(super) fn offer(
    connection: &mut SmtpConnection,
    from: &Address,
    recipients: &[Address],
    is_international: bool,
) -> Transcript {
    let mut transcript = Transcript::default();
    let offered =
        begin(connection, from, is_international).and_then(|()| address(connection, recipients, &mut transcript));
    Transcript { end: offered.err(), ..transcript }
}

fn begin(connection: &mut SmtpConnection, from: &Address, is_international: bool) -> Result<(), End> {
    let has = |extension| connection.server_info().supports_feature(extension);
    let mut parameters = Vec::new();
    if is_international {
        if !has(Extension::SmtpUtfEight) {
            return Err(End::Refused("the server takes no address with letters beyond ASCII (SMTPUTF8)".into()));
        }
        parameters.push(MailParameter::SmtpUtfEight);
        parameters.extend(has(Extension::EightBitMime).then_some(MailParameter::Body(MailBodyParameter::EightBitMime)));
    }
    connection.command(Mail::new(Some(from.clone()), parameters)).map(drop).map_err(|error| {
        match error.is_permanent() {
            true => End::Halted(format!("the mail server takes no mail from {from}: {}", words(&error))),
            false => End::Spent(words(&error)),
        }
    })
}

fn address(connection: &mut SmtpConnection, recipients: &[Address], transcript: &mut Transcript) -> Result<(), End> {
    for address in recipients.iter().cloned() {
        match connection.command(Rcpt::new(address.clone(), Vec::new())) {
            Ok(_) => transcript.accepted.push(address),
            Err(error) if code(&error).is_none() || is_cap(&error) || is_about_us(&error) => {
                return Err(before_message(&error));
            }
            Err(error) => {
                transcript.rejections.push(Rejection { address, is_final: error.is_permanent(), words: words(&error) })
            }
        }
    }
    if transcript.accepted.is_empty() { Err(End::NoRecipient) } else { Ok(()) }
}

pub(super) fn tell(connection: &mut SmtpConnection, message: &[u8]) -> End {
    match connection.command(Data) {
        Ok(response) if response.code().severity == Severity::PositiveIntermediate => {}
        Ok(response) => return End::Failed(format!("the server answered DATA with {}", answer(&response))),
        Err(error) => return before_message(&error),
    }
    // The library asks for more only after it has written the message, and writes the final dot after that.
    let is_written = Cell::new(false);
    let parts = [message].into_iter().chain(std::iter::from_fn(|| {
        is_written.set(true);
        None
    }));
    match connection.message_iter(parts) {
        Ok(response) if response.code().severity == Severity::PositiveCompletion => End::Accepted(answer(&response)),
        Ok(response) => End::Unknown(format!("the server answered the message with {}", answer(&response))),
        Err(error) if error.is_permanent() => End::Refused(words(&error)),
        Err(error) if is_cap(&error) && code(&error) != Some(CLOSING) => End::Spent(words(&error)),
        Err(error) if error.is_transient() || !is_written.get() => End::Failed(words(&error)),
        Err(error) => End::Unknown(format!("no answer came after the message's end: {}", words(&error))),
    }
}

fn before_message(error: &Error) -> End {
    match words(error) {
        words if is_cap(error) => End::Spent(words),
        words if is_about_us(error) => End::Halted(format!("the mail server takes no mail from us: {words}")),
        words if error.is_permanent() => End::Refused(words),
        words => End::Failed(words),
    }
}

/// Whether the server takes no more messages on this connection. Only 421 is a code for that.
fn is_cap(error: &Error) -> bool {
    code(error) == Some(CLOSING)
        || (error.is_transient() && mentions(error, &["too many messages", "session", "connection"]))
}

/// Postfix and others keep their objection to a sender or a missing login until a recipient is named.
fn is_about_us(error: &Error) -> bool {
    let signs = [" 5.1.7 ", " 5.1.8 ", "sender address rejected", "client host rejected", "authentication required"];
    code(error) == Some(LOGIN_REQUIRED) || (error.is_permanent() && mentions(error, &signs))
}

fn mentions(error: &Error, signs: &[&str]) -> bool {
    let words = words(error).to_lowercase();
    signs.iter().any(|sign| words.contains(sign))
}

fn code(error: &Error) -> Option<u16> {
    error.status().map(u16::from)
}

fn answer(response: &Response) -> String {
    short(&format!("{} {}", response.code(), response.message().collect::<Vec<_>>().join(" ")))
}

/// The server's own, if it had any.
pub(super) fn words(error: &Error) -> String {
    let cause = error.source().map(ToString::to_string);
    match (code(error), cause) {
        (Some(code), cause) => short(&format!("{code} {}", cause.unwrap_or_default())),
        (None, _) if error.is_timeout() => "the server did not answer in time".into(),
        (None, Some(cause)) if cause == "incomplete response" => "the server closed the connection".into(),
        (None, cause) => short(&cause.unwrap_or_else(|| error.to_string())),
    }
}

fn short(text: &str) -> String {
    one_line(text).chars().take(MAX_WORDS_CHARS).collect()
}
