//! `semel send`.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use indicatif::HumanCount;
use jiff::SignedDuration;
use semel_documents::{Mail, Outcomes, Rate, SendSpec};
use semel_rows::DateOrder;
use semel_stream::archive::DeliveryState;
use serde_json::json;

use super::selection::SelectionArgs;
use super::{conclude, watched, with_keys};
use crate::terminal::{counted, harmless, print, printable, say, shell_word};
use crate::{duration, exit};

pub(crate) const EXAMPLES: &str = "\
Examples:
  semel send --out invoices --smtp smtp://billing@mail.example.com --from 'Accounts <billing@example.com>' \\
      --to '{email}' --subject 'Invoice {key}' --body mail.txt --dry-run
  semel send --set invoices --test-to me@example.com
  semel send --set invoices --again --only INV-107 --to new@example.com
  semel send --out invoices --channel portal --then ./upload.sh

Without --out, the flags are added to the table [SET.send] of semel.toml. The password is SEMEL_SMTP_PASSWORD.
After any failure, run the same command again.
Exit code: 0 all sent, 1 some need a person or another try, 2 could not start or go on.";
const MESSAGE: &str = "Message";
const SERVER: &str = "Mail server";
const COMMAND: &str = "Another carrier";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    documents: SelectionArgs,
    /// The most that may go out in any period, also across restarts: 10/s, 30/m, 500/h or 2000/d
    #[arg(long, value_name = "N/PERIOD")]
    rate: Option<Rate>,
    /// Go on even when nearly every delivery fails
    #[arg(long)]
    keep_going: bool,

    /// The sender, such as 'Accounts <billing@example.com>'
    #[arg(long, value_name = "ADDRESS", required_unless_present = "then", help_heading = MESSAGE)]
    from: Option<String>,
    /// The recipient, such as '{email}' or '{customer} <{email}>'. A field may hold several; may be repeated
    #[arg(long, value_name = "ADDRESS", required_unless_present = "then", help_heading = MESSAGE)]
    to: Vec<String>,
    /// Who gets a copy; may be repeated
    #[arg(long, value_name = "ADDRESS", help_heading = MESSAGE)]
    cc: Vec<String>,
    /// Who gets a copy unseen; may be repeated
    #[arg(long, value_name = "ADDRESS", help_heading = MESSAGE)]
    bcc: Vec<String>,
    /// Where answers go; may be repeated
    #[arg(long, value_name = "ADDRESS", help_heading = MESSAGE)]
    reply_to: Vec<String>,
    /// The subject, such as 'Invoice {key}', unless the body begins with a line 'Subject: ...'
    #[arg(long, value_name = "TEXT", help_heading = MESSAGE)]
    subject: Option<String>,
    /// The text, with fields like {customer}. A field may choose the file: 'mail-{language}.txt'
    #[arg(long, value_name = "FILE", required_unless_present = "then", help_heading = MESSAGE)]
    body: Option<PathBuf>,
    /// The same in HTML, as an alternative
    #[arg(long, value_name = "FILE", help_heading = MESSAGE)]
    html: Option<PathBuf>,
    /// A file that every message has beside its document; may be repeated
    #[arg(long, value_name = "FILE", help_heading = MESSAGE)]
    attach: Vec<PathBuf>,
    /// Settles 01/02/2026 in a field that is given a format: dmy, mdy or ymd
    #[arg(long, value_name = "ORDER", help_heading = MESSAGE)]
    date_order: Option<DateOrder>,
    /// Send three samples, or --limit, to this address alone, and record nothing
    #[arg(long, value_name = "ADDRESS", help_heading = MESSAGE)]
    test_to: Option<String>,

    /// smtp://USER@HOST:587 for STARTTLS, or smtps://USER@HOST:465 for TLS
    #[arg(long, value_name = "URL", required_unless_present_any = ["then", "dry_run"], help_heading = SERVER)]
    smtp: Option<String>,
    /// A file with the password, which is read for each connection [default: SEMEL_SMTP_PASSWORD]
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    smtp_password_file: Option<PathBuf>,
    /// The password is an OAuth 2 access token
    #[arg(long, help_heading = SERVER)]
    xoauth2: bool,
    /// Also trust this authority, in PEM, for the server's certificate
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    smtp_ca: Option<PathBuf>,
    /// Send documents and the password in the clear, also beyond loopback
    #[arg(long, help_heading = SERVER)]
    no_tls: bool,
    /// How many connections to use at most [default: 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=64), help_heading = SERVER)]
    connections: Option<u16>,
    /// How long the server may be silent [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, help_heading = SERVER)]
    smtp_timeout: Option<Duration>,

    /// Run this shell command for each document instead. It exits with 0 sent, 75 try again, 65 refused, 66 no address
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["smtp", "from", "to", "cc", "bcc", "subject", "body", "html", "attach", "test_to", "connections"], help_heading = COMMAND)]
    then: Option<String>,
    /// How many of those commands run at once [default: 1]
    #[arg(long, value_name = "N", requires = "then", value_parser = clap::value_parser!(u16).range(1..=64), help_heading = COMMAND)]
    then_jobs: Option<u16>,
    /// How long one of them may take. It is then ended, and its delivery is ambiguous [default: 1h]
    #[arg(long, value_name = "DURATION", requires = "then", value_parser = duration::parse, help_heading = COMMAND)]
    then_timeout: Option<Duration>,
}

impl Args {
    pub(crate) fn spec(&self) -> SendSpec {
        let mut spec = SendSpec::default();
        spec.documents = self.documents.selection();
        spec.mail = self.body.clone().map(|body| self.mail(body));
        spec.then.clone_from(&self.then);
        spec.at_once = self.then_jobs.or(self.connections).and_then(NonZero::new);
        let timeout = if self.then.is_some() { self.then_timeout } else { self.smtp_timeout };
        spec.timeout = timeout.map(|limit| SignedDuration::try_from(limit).unwrap_or(SignedDuration::MAX));
        (spec.rate, spec.keep_going) = (self.rate, self.keep_going);
        spec
    }

    fn mail(&self, body: PathBuf) -> Mail {
        let mut mail = Mail::default();
        mail.smtp.clone_from(&self.smtp);
        mail.smtp_password_file.clone_from(&self.smtp_password_file);
        mail.smtp_ca.clone_from(&self.smtp_ca);
        mail.from = self.from.clone().unwrap_or_default();
        mail.to.clone_from(&self.to);
        mail.cc.clone_from(&self.cc);
        mail.bcc.clone_from(&self.bcc);
        mail.reply_to.clone_from(&self.reply_to);
        mail.subject.clone_from(&self.subject);
        mail.html.clone_from(&self.html);
        mail.attach.clone_from(&self.attach);
        mail.test_to.clone_from(&self.test_to);
        (mail.body, mail.xoauth2, mail.no_tls, mail.date_order) = (body, self.xoauth2, self.no_tls, self.date_order);
        mail
    }

    fn advice(&self, outcome: DeliveryState) -> String {
        let SelectionArgs { out, state, channel, .. } = &self.documents;
        let mut place = format!("--out {}{}", shell_word(out), if state.is_some() { " --state ..." } else { "" });
        place.extend(channel.iter().map(|channel| format!(" --channel {channel}")));
        match outcome {
            DeliveryState::Ambiguous => format!(
                "None of these is repeated. Look up its provider key, with which its Message-ID begins, and then say: semel doc resolve KEY... --as sent|unsent {place}"
            ),
            DeliveryState::Refused | DeliveryState::Partial => format!(
                "To try those who were refused, add --again, or --again --only KEY --to ADDRESS. To leave it: semel doc resolve KEY --as sent {place}"
            ),
            DeliveryState::Skipped => {
                "Each is sent once that is mended and its record is rendered again. To leave such documents out, use --where."
                    .into()
            }
            _ => "The same command tries these again.".into(),
        }
    }
}

pub(crate) fn run(args: &Args) -> exit::Outcome {
    let report = watched(|controls| semel_documents::send(&args.spec(), controls))?;
    let (outcomes, is_dry_run) = (&report.outcomes, args.documents.dry_run);
    let Outcomes { sent, sent_before, failed, refused, skipped, ambiguous, .. } = *outcomes;
    let [before, failed, refused, skipped, ambiguous] =
        [sent_before, failed, refused, skipped, ambiguous].map(HumanCount);
    let rest =
        format!("{before} sent before, {failed} failed, {refused} refused, {skipped} skipped, {ambiguous} ambiguous");
    let chosen = counted(outcomes.chosen(), "document");
    print(match &args.test_to {
        _ if args.documents.json => harmless(&with_keys(json!(report), outcomes, is_dry_run).to_string()) + "\n",
        _ if is_dry_run => {
            let message = report.message.as_deref().map(|message| printable(message) + "\n").unwrap_or_default();
            format!("{message}Dry run of {chosen}: {} to send, {rest}\n", HumanCount(sent))
        }
        Some(address) => format!("Sent {} to {}. Nothing was recorded.\n", counted(sent, "sample"), harmless(address)),
        None => format!("{chosen}: {} sent, {rest}\n", HumanCount(sent)),
    })?;
    let code = conclude(outcomes, |outcome| args.advice(outcome));
    if is_dry_run {
        say("Nothing was sent. To see real messages first, use --test-to ADDRESS in place of --dry-run.");
    }
    Ok(code)
}
