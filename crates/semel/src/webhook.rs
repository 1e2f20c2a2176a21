//! `semel webhook`: the calls that a broker has yet to make, or has given up on.

use semel_client::{Connection, WebhookCall, WebhookCallState, WebhookInfo};
use serde_json::json;

use crate::connect::{self, BrokerArgs};
use crate::exit;
use crate::terminal::{Consent, Format, Table, say, when};

/// List webhooks and their calls, and retry the calls that failed
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  semel webhook list
  semel webhook calls WEBHOOK
  semel webhook retry WEBHOOK")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show every webhook, with how many of its calls are waiting and have failed
    #[command(after_help = "Example:\n  semel webhook list --json")]
    List,
    /// Show a webhook's calls that have had their last attempt, oldest first
    #[command(after_help = "Example:\n  semel webhook calls WEBHOOK --waiting")]
    Calls {
        /// The webhook's id
        webhook: String,
        /// Show those that are still to be made instead
        #[arg(long)]
        waiting: bool,
        /// The most to show
        #[arg(long, default_value = "50", value_name = "N")]
        limit: usize,
    },
    /// Make failed calls again, under the same delivery ids
    #[command(after_help = "Example:\n  semel webhook retry WEBHOOK")]
    Retry(Failed),
    /// Delete failed calls
    #[command(after_help = "Example:\n  semel webhook discard WEBHOOK --yes")]
    Discard {
        #[command(flatten)]
        calls: Failed,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
struct Failed {
    /// The webhook's id
    webhook: String,
    /// The delivery id of one call [default: all that failed]
    delivery: Option<String>,
}

pub(crate) fn run(Args { command, format, broker }: Args) -> exit::Outcome {
    let connection = broker.connection()?;
    connect::block_on(async {
        match command {
            Command::List => list(&connection, format).await,
            Command::Calls { webhook, waiting, limit } => calls(&connection, &webhook, waiting, limit, format).await,
            Command::Retry(Failed { webhook, delivery }) => {
                find(&connection, &webhook).await?;
                let count = connection.retry_webhook_calls(&webhook, delivery.as_deref()).await?;
                let left = find(&connection, &webhook).await?.failed_calls;
                format
                    .done(&json!({"count": count, "remaining": left}), format!("retried {count}; {left} still failed"))
            }
            Command::Discard { calls: Failed { webhook, delivery }, consent } => {
                let failed = find(&connection, &webhook).await?.failed_calls;
                let which =
                    delivery.as_ref().map_or(format!("every failed call ({failed})"), |id| format!("call {id}"));
                consent.require(format!("delete {which} of webhook {webhook}"))?;
                let count = connection.delete_webhook_calls(&webhook, delivery.as_deref()).await?;
                format.done(&json!({"count": count}), format!("deleted {count}"))
            }
        }
    })
}

async fn find(connection: &Connection, id: &str) -> Result<WebhookInfo, Box<dyn std::error::Error + Send + Sync>> {
    let found = connection.webhooks().await?.into_iter().find(|webhook| webhook.id == id);
    Ok(found.ok_or_else(|| format!("there is no webhook {id:?}; `semel webhook list` shows them all"))?)
}

async fn list(connection: &Connection, format: Format) -> exit::Outcome {
    let row = |table: &mut Table, webhook: &WebhookInfo| {
        let WebhookInfo { id, url, queue, enabled, success_count, waiting_calls, failed_calls, .. } = webhook;
        let (queue, state) = (queue.as_deref().unwrap_or("all"), if *enabled { "on" } else { "off" });
        table.row(&[id, &queue, &state, success_count, waiting_calls, failed_calls, &Table::excerpt(url)]);
    };
    let header = ["ID", "QUEUE", "STATE", "MADE", "WAITING", "FAILED", "URL"];
    format.list(&connection.webhooks().await?, &header, row, "no webhooks")
}

async fn calls(connection: &Connection, webhook: &str, waiting: bool, limit: usize, format: Format) -> exit::Outcome {
    let found = find(connection, webhook).await?;
    let (state, name, total) = match waiting {
        true => (WebhookCallState::Waiting, "waiting", found.waiting_calls),
        false => (WebhookCallState::Failed, "failed", found.failed_calls),
    };
    let calls = connection.webhook_calls(webhook, state, limit).await?;
    if total > limit as u64 {
        say(&format!("showing {} of {total}; --limit shows more", calls.len()));
    }
    let row = |table: &mut Table, call: &WebhookCall| {
        let (event, error) = (json!(call.event), Table::excerpt(call.last_error.as_deref().unwrap_or_default()));
        let (event, since) = (event.as_str().unwrap_or_default(), when::relative(call.timestamp));
        table.row(&[&call.delivery_id, &event, &call.queue, &call.job_id, &since, &call.attempts, &error]);
    };
    let header = ["DELIVERY", "EVENT", "QUEUE", "JOB", "WHEN", "ATTEMPTS", "LAST ERROR"];
    format.list(&calls, &header, row, format!("no {name} calls"))
}
