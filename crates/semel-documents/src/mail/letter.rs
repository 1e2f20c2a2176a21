//! From a record to a message.

use std::fmt::Write;

use lettre::message::header::{self, ContentTransferEncoding, ContentType};
use lettre::message::{Attachment, Body, Mailbox, Mailboxes, MultiPart, SinglePart};
use lettre::{Address, Message};
use semel_rows::Spelling;
use semel_stream::record::Pattern;
use serde_json::value::RawValue;

use super::addresses::{Addresses, one_line};
use super::bodies::{Bodies, prose, read_at_most};
use crate::delivery::{Files, Unfit};
use crate::{Error, Mail};

/// Half of what RFC 5321 has every server take.
pub(super) const MAX_RECIPIENTS: usize = 50;
/// Those that were reached must fit into the text of a failure.
const MAX_RECIPIENT_BYTES: usize = 4096;
const MAX_SUBJECT_CHARS: usize = 1000;
const MAX_ATTACHMENT_BYTES: u64 = 64 << 20;
const MEDIA_TYPES: [(&str, &str); 7] = [
    ("pdf", "application/pdf"),
    ("xml", "application/xml"),
    ("csv", "text/csv"),
    ("txt", "text/plain"),
    ("png", "image/png"),
    ("jpg", "image/jpeg"),
    ("jpeg", "image/jpeg"),
];

/// The patterns and files of a [`Mail`].
pub(super) struct Stationery {
    from: Addresses,
    to: Addresses,
    cc: Addresses,
    bcc: Addresses,
    reply_to: Addresses,
    subject: Option<Pattern>,
    text: Bodies,
    html: Option<Bodies>,
    /// With their names and sizes.
    attachments: Vec<(String, usize, SinglePart)>,
    test_to: Option<Vec<Mailbox>>,
}

pub(super) struct Letter {
    pub from: Mailbox,
    pub to: Vec<Mailbox>,
    cc: Vec<Mailbox>,
    bcc: Vec<Mailbox>,
    reply_to: Vec<Mailbox>,
    subject: String,
    text: String,
    html: Option<String>,
}

impl Stationery {
    pub(super) fn new(mail: &Mail) -> Result<Self, Error> {
        let mut spelling = Spelling::default();
        spelling.date_order = mail.date_order;
        let addresses = |texts: &[String]| {
            let addresses = Addresses::new(texts)?;
            addresses.fixed().map(|_| addresses).map_err(Error::Mail)
        };
        let mut attachments = Vec::new();
        for path in &mail.attach {
            let bytes = read_at_most(path, MAX_ATTACHMENT_BYTES).map_err(Error::Mail)?;
            let name = one_line(&path.file_name().unwrap_or_default().to_string_lossy());
            attachments.push((name.clone(), bytes.len(), attachment(&name, bytes)));
        }
        let test_to =
            mail.test_to.as_ref().map(|to| Addresses::new([to])?.fill("", RawValue::NULL).map_err(Error::Mail));
        let stationery = Self {
            from: addresses(std::slice::from_ref(&mail.from))?,
            to: addresses(&mail.to)?,
            cc: addresses(&mail.cc)?,
            bcc: addresses(&mail.bcc)?,
            reply_to: addresses(&mail.reply_to)?,
            subject: mail.subject.as_deref().map(|subject| prose(subject, spelling)).transpose()?,
            text: Bodies::new(&mail.body, spelling)?,
            html: mail.html.as_deref().map(|html| Bodies::new(html, spelling)).transpose()?,
            attachments,
            test_to: test_to.transpose()?,
        };
        let lacks = |what: &str| Err(Error::Mail(format!("the message has no {what}")));
        match &stationery.text {
            _ if stationery.from.to_string().is_empty() => lacks("sender"),
            _ if stationery.to.to_string().is_empty() || stationery.test_to.as_ref().is_some_and(Vec::is_empty) => {
                lacks("recipient")
            }
            Bodies::One(body) if body.subject.is_none() && mail.subject.is_none() => lacks(NO_SUBJECT),
            _ => Ok(stationery),
        }
    }

    pub(super) fn fixed_sender(&self) -> Option<Address> {
        self.from.fixed().ok()?.pop()
    }

    pub(super) fn letter(&self, key: &str, record: &RawValue) -> Result<Letter, Unfit> {
        let explain = |cause| match record.get() {
            "null" => Unfit::Faulty("its record is not in the archive; run the input that it was made from".into()),
            _ => cause,
        };
        let to = self.to.fill(key, record).map_err(Unfit::NoAddress).map_err(explain)?;
        if to.is_empty() {
            return Err(Unfit::NoAddress(format!("{} is empty", self.to)));
        }
        let mut letter = self.letter_to(to, key, record).map_err(Unfit::Faulty).map_err(explain)?;
        if let Some(test_to) = &self.test_to {
            letter.subject = format!("[Test for {}] {}", letter.to[0].email, letter.subject);
            (letter.to, letter.cc, letter.bcc) = (test_to.clone(), Vec::new(), Vec::new());
        }
        Ok(letter)
    }

    fn letter_to(&self, to: Vec<Mailbox>, key: &str, record: &RawValue) -> Result<Letter, String> {
        let body = self.text.of(key, record)?;
        let subject = body.subject.as_ref().or(self.subject.as_ref()).ok_or(format!("it has no {NO_SUBJECT}"))?;
        let html = self.html.as_ref().map(|html| html.of(key, record)?.text.fill(key, record, as_html));
        let Ok([from]) = <[Mailbox; 1]>::try_from(self.from.fill(key, record)?) else {
            return Err(format!("{} is not one sender", self.from));
        };
        let letter = Letter {
            from,
            to,
            cc: self.cc.fill(key, record)?,
            bcc: self.bcc.fill(key, record)?,
            reply_to: self.reply_to.fill(key, record)?,
            subject: one_line(&subject.fill(key, record, str::to_owned)?),
            text: body.text.fill(key, record, str::to_owned)?,
            html: html.transpose()?,
        };
        let sizes: Vec<_> = letter.recipients().map(|address| address.to_string().len() + 2).collect();
        if sizes.len() > MAX_RECIPIENTS || sizes.iter().sum::<usize>() > MAX_RECIPIENT_BYTES {
            return Err(format!(
                "it has over {MAX_RECIPIENTS} recipients, or over {MAX_RECIPIENT_BYTES} bytes of them"
            ));
        } else if letter.subject.chars().count() > MAX_SUBJECT_CHARS {
            return Err(format!("its subject has over {MAX_SUBJECT_CHARS} characters"));
        }
        Ok(letter)
    }
}

const NO_SUBJECT: &str = "subject; give one, or begin the body with a line `Subject: ...`";

impl Letter {
    pub(super) fn recipients(&self) -> impl Iterator<Item = &Address> {
        self.to.iter().chain(&self.cc).chain(&self.bcc).map(|mailbox| &mailbox.email)
    }

    /// Whether it needs SMTPUTF8.
    pub(super) fn is_international(&self) -> bool {
        let senders = self.reply_to.iter().chain([&self.from]).map(|mailbox| &mailbox.email);
        self.recipients().chain(senders).any(|address| !address.user().is_ascii())
    }

    /// The bodies and attachments, seven bits wide.
    pub(super) fn content(&self, files: Files, stationery: &Stationery) -> Result<MultiPart, String> {
        let mut parts = match self.html.clone() {
            Some(html) => MultiPart::mixed().multipart(MultiPart::alternative_plain_html(self.text.clone(), html)),
            None => MultiPart::mixed().singlepart(SinglePart::plain(self.text.clone())),
        };
        for (name, bytes) in files {
            if bytes.len() as u64 > MAX_ATTACHMENT_BYTES {
                return Err(format!(
                    "{name} is over {} MiB, which is too large for a mail",
                    MAX_ATTACHMENT_BYTES >> 20
                ));
            }
            parts = parts.singlepart(attachment(base_name(name.as_str()), bytes));
        }
        Ok(stationery.attachments.iter().fold(parts, |parts, (.., part)| parts.singlepart(part.clone())))
    }

    /// What goes to the server.
    pub(super) fn format(&self, content: MultiPart, provider_key: &str) -> Result<Vec<u8>, String> {
        let all = |mailboxes: &[Mailbox]| Mailboxes::from_iter(mailboxes.iter().cloned());
        let domain = Some(self.from.email.domain()).filter(|domain| domain.is_ascii()).unwrap_or("semel.invalid");
        let envelope = lettre::address::Envelope::new(None, self.recipients().cloned().collect());
        let mut message = Message::builder()
            .envelope(envelope.map_err(|error| error.to_string())?)
            .message_id(Some(format!("<{provider_key}@{domain}>")))
            .from(self.from.clone())
            .header(header::To::from(all(&self.to)));
        if !self.cc.is_empty() {
            message = message.header(header::Cc::from(all(&self.cc)));
        }
        if !self.reply_to.is_empty() {
            message = message.header(header::ReplyTo::from(all(&self.reply_to)));
        }
        let message = message.subject(&self.subject).multipart(content);
        Ok(message.map_err(|error| format!("the message cannot be written: {error}"))?.formatted())
    }

    /// As its reader would see it.
    pub(super) fn describe(&self, files: &Files, stationery: &Stationery) -> String {
        let (mut text, from) = (String::new(), vec![self.from.clone()]);
        let headers =
            [("From", &from), ("To", &self.to), ("Cc", &self.cc), ("Bcc", &self.bcc), ("Reply-To", &self.reply_to)];
        for (header, mailboxes) in headers.into_iter().filter(|(_, mailboxes)| !mailboxes.is_empty()) {
            let _ = writeln!(text, "{header}: {}", Mailboxes::from_iter(mailboxes.iter().cloned()));
        }
        let _ = writeln!(text, "Subject: {}", self.subject);
        let own = files.iter().map(|(name, bytes)| (base_name(name.as_str()), bytes.len()));
        for (name, size) in own.chain(stationery.attachments.iter().map(|(name, size, _)| (name.as_str(), *size))) {
            let _ = writeln!(text, "Attachment: {name} ({} KB)", size.div_ceil(1000));
        }
        for body in [&self.text].into_iter().chain(&self.html) {
            let _ = writeln!(text, "\n{}", body.trim_end().replace("\r\n", "\n"));
        }
        text
    }
}

fn base_name(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

/// Always in Base64, which alone keeps every byte.
fn attachment(name: &str, bytes: Vec<u8>) -> SinglePart {
    let extension = name.rsplit_once('.').map(|(_, extension)| extension.to_lowercase());
    let known = MEDIA_TYPES.iter().find(|(known, _)| Some(*known) == extension.as_deref());
    let media_type = ContentType::parse(known.map_or("application/octet-stream", |(_, media_type)| media_type));
    let body = Body::new_with_encoding(bytes, ContentTransferEncoding::Base64).expect("any bytes can be Base64");
    Attachment::new(name.into()).body(body, media_type.expect("the types are fixed"))
}

/// The equals sign keeps a value from adding an attribute where the file has left out the quotes.
fn as_html(value: &str) -> String {
    let escapes = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;"), ('=', "&#61;")];
    escapes.into_iter().fold(value.into(), |text, (letter, escape)| text.replace(letter, escape))
}
