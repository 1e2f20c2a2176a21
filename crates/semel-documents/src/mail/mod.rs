//! Mail as a carrier: a message from each record, and a server that is told one step at a time.

mod addresses;
mod bodies;
mod dialogue;
mod letter;
mod pool;
mod server;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;
use lettre::Address;
use lettre::message::MultiPart;
use semel_stream::archive::Trail;

use self::dialogue::{End, Transcript};
use self::letter::{Letter, Stationery};
use self::pool::{Line, Pool};
use self::server::Server;
use crate::delivery::{Carrier, Envelope, Files, Setback, Unfit};
use crate::{Error, Mail};

/// What RFC 5321 asks a client to wait after the final dot.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// All that the messages of one run share.
pub(crate) struct Post {
    stationery: Stationery,
    /// A dry run has none.
    pool: Option<Arc<Pool>>,
}

/// One message on its way.
pub(crate) struct Posting {
    post: Arc<Post>,
    letter: Letter,
    /// Those of the letter's that do not have it yet.
    recipients: Vec<Address>,
    reached: Vec<String>,
    content: Option<MultiPart>,
    offered: Option<(Line, Transcript)>,
}

impl Post {
    /// Connects to nothing yet.
    pub(crate) fn new(mail: &Mail, timeout: Option<SignedDuration>, is_dry_run: bool) -> Result<Self, Error> {
        let (stationery, timeout) = (Stationery::new(mail)?, Carrier::time_limit(timeout, DEFAULT_TIMEOUT)?);
        let server = mail.smtp.as_deref().map(|url| Server::new(url, mail, stationery.fixed_sender(), timeout));
        match server.transpose().map_err(Error::Mail)? {
            None if !is_dry_run => Err(Error::NoCarrier),
            server => Ok(Self { stationery, pool: server.map(|server| Pool::new(server).into()) }),
        }
    }

    pub(crate) fn posting(self: &Arc<Self>, envelope: &Envelope, reached: &[String]) -> Result<Posting, Unfit> {
        let letter = self.stationery.letter(&envelope.key, &envelope.record)?;
        let mut taken: HashSet<_> = reached.iter().map(|address| address.to_lowercase()).collect();
        let recipients: Vec<_> =
            letter.recipients().filter(|it| taken.insert(it.to_string().to_lowercase())).cloned().collect();
        if recipients.is_empty() {
            return Err(Unfit::Faulty("each of these recipients has it from an attempt that others refused; close that with `semel doc resolve KEY --as sent`".into()));
        }
        Ok(Posting {
            post: Arc::clone(self),
            letter,
            recipients,
            reached: reached.into(),
            content: None,
            offered: None,
        })
    }
}

impl Posting {
    pub(crate) fn addresses(&self) -> Vec<String> {
        self.recipients.iter().map(Address::to_string).collect()
    }

    pub(crate) fn describe(&self, files: &Files) -> String {
        self.letter.describe(files, &self.post.stationery)
    }

    pub(crate) fn enclose(&mut self, files: Files) -> Result<(), String> {
        self.content = Some(self.letter.content(files, &self.post.stationery)?);
        Ok(())
    }

    /// Tells the server whom the message is for, and notes in `trail` whom it takes. Fails if it takes no mail from us.
    ///
    /// That sends nothing. Done before the claim, it lets the claim say exactly whom a doubt is about.
    pub(crate) fn ready(&mut self, trail: &mut Trail) -> Result<(), String> {
        let Some(pool) = &self.post.pool else { return Ok(()) };
        let mut line = pool.take()?;
        let transcript = line.offer(&self.letter, &self.recipients);
        match &transcript.end {
            Some(End::Halted(cause)) => return Err(cause.clone()),
            Some(_) => {}
            None => trail.left_out = transcript.rejections.iter().map(|it| it.address.to_string()).collect(),
        }
        self.offered = Some((line, transcript));
        Ok(())
    }

    /// Returns the server's words, if it has taken the message for everyone.
    pub(crate) fn send(mut self, provider_key: &str) -> Result<String, Setback> {
        let ((line, mut transcript), content) =
            self.offered.take().zip(self.content.take()).ok_or(Setback::NotStarted)?;
        let message = self.letter.format(content, provider_key);
        line.finish(&self.letter, &mut transcript, &message.map_err(|cause| Setback::Failed(cause.into()))?);
        self.judge(transcript)
    }

    fn judge(mut self, Transcript { accepted, rejections, end }: Transcript) -> Result<String, Setback> {
        let end = end.ok_or(Setback::NotStarted)?;
        let mut words: Vec<_> = rejections.iter().map(|it| format!("{}: {}", it.address, it.words)).collect();
        let is_final = match end {
            End::Accepted(answer) if rejections.is_empty() => return Ok(answer),
            End::Accepted(answer) => {
                self.reached.extend(accepted.iter().map(Address::to_string));
                words.push(format!("for the others, {answer}"));
                rejections.iter().all(|it| it.is_final)
            }
            End::NoRecipient => rejections.iter().all(|it| it.is_final),
            End::Halted(cause) => return Err(Setback::Halted(cause)),
            End::Unknown(cause) => return Err(Setback::Unknown([vec![cause], words].concat().join("; ").into())),
            End::Spent(ref cause) | End::Failed(ref cause) | End::Refused(ref cause) => {
                words.insert(0, cause.clone());
                matches!(end, End::Refused(_))
            }
        };
        let is_reached =
            |address: &Address| self.reached.iter().any(|it| it.to_lowercase() == address.to_string().to_lowercase());
        let are_all_copies = !self.letter.to.iter().any(|to| is_reached(&to.email));
        let cause = Trail::failure_after(&self.reached, are_all_copies, &words.join("; ")).into();
        Err(if is_final { Setback::Final(cause) } else { Setback::Failed(cause) })
    }
}
