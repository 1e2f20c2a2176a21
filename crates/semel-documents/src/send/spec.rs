//! What a send is to do, as plain data.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::path::PathBuf;

use jiff::SignedDuration;
use semel_core::Digest;
use semel_rows::DateOrder;
use serde::{Deserialize, Serialize};

use crate::{Rate, Selection};

/// Which documents go out, and how. It needs either `mail` or `then`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct SendSpec {
    /// Which.
    pub documents: Selection,
    /// The messages and their server.
    pub mail: Option<Mail>,
    /// A shell command that delivers one document, and says by its exit code what happened: 0 sent, 75 try again, 65
    /// refused, 66 no address. Any other end is ambiguous.
    pub then: Option<String>,
    /// How many connections or commands work at once. The default is two connections, or one command.
    pub at_once: Option<NonZero<u16>>,
    /// How long a server may be silent, by default ten minutes, or a command may take, by default an hour.
    pub timeout: Option<SignedDuration>,
    /// The most that may go out by this channel of this output, earlier runs with a rate included.
    pub rate: Option<Rate>,
    /// Go on even when nearly every delivery fails.
    pub keep_going: bool,
    /// What a dry run gave as [`due`](crate::SendReport::due). Whatever else has become due since is skipped, be it a
    /// new document, a new revision or another address.
    #[serde(skip)]
    pub confirmed: Option<BTreeSet<Digest>>,
    /// Who asked for it, for the output's history.
    #[serde(skip)]
    pub requested_by: Option<String>,
}

/// A message for each document. Addresses, the subject, the bodies and the names of their files may hold fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Mail {
    /// The server: `smtp://USER@HOST:PORT`, or `smtps://` for TLS from the first byte. A dry run needs none.
    pub smtp: Option<String>,
    /// A file with the password, which is read for each connection. The default is `SEMEL_SMTP_PASSWORD`.
    pub smtp_password_file: Option<PathBuf>,
    /// The password is an OAuth 2 access token.
    pub xoauth2: bool,
    /// A PEM file of authorities to trust beside the system's.
    pub smtp_ca: Option<PathBuf>,
    /// Send in the clear, also beyond loopback.
    pub no_tls: bool,
    /// The sender, such as `Accounts <billing@example.com>`.
    pub from: String,
    /// The recipients, such as `{email}` or `{customer} <{email}>`.
    pub to: Vec<String>,
    /// Those who get a copy.
    pub cc: Vec<String>,
    /// Those who get a copy unseen.
    pub bcc: Vec<String>,
    /// Where answers go.
    pub reply_to: Vec<String>,
    /// The subject, for a body that does not begin with a line `Subject: ...`.
    pub subject: Option<String>,
    /// The file with the text.
    pub body: PathBuf,
    /// The file with the same in HTML.
    pub html: Option<PathBuf>,
    /// Files that every message has beside its document.
    pub attach: Vec<PathBuf>,
    /// Settles a date like `01/02/2026` in a field that is given a format.
    pub date_order: Option<DateOrder>,
    /// Send a few samples to this address alone, and record nothing.
    pub test_to: Option<String>,
}
