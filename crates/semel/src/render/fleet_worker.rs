//! `semel render-worker`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use semel_documents::{open_output, unlock};
use semel_stream::fleet::serve_with;
use semel_stream::run::LocalIssuer;

use super::finish::{FinishArgs, explain};
use super::pool::PoolArgs;
use crate::connect::BrokerArgs;
use crate::exit;
use crate::signal::Interruptions;
use crate::terminal::printable;

/// Render the manifests that arrive in a queue; start and stop as many as you like
#[derive(clap::Args)]
#[command(
    after_help = "The flags of finishing are the defaults for a manifest that you push yourself. A job of `semel render --broker`\n\
                  gets only what that run asks for, so give them to the run too.\n\n\
                  Example:\n  semel render-worker --broker 10.0.0.5:6789 --templates templates --out s3://bucket/2026-12"
)]
pub(crate) struct Args {
    /// The folder that templates are in. A job can read nothing outside it
    #[arg(long, value_name = "DIR")]
    templates: PathBuf,
    /// The folder, or s3://BUCKET/PREFIX, that gets the documents. A job can write nowhere else, and replaces nothing
    #[arg(long, value_name = "DIR")]
    out: String,
    /// The queue to serve
    #[arg(long, default_value = "render")]
    queue: String,
    #[command(flatten)]
    finishing: FinishArgs,
    #[command(flatten)]
    pool: PoolArgs,
    #[command(flatten)]
    broker: BrokerArgs,
}

pub(crate) fn run(args: &Args) -> exit::Outcome {
    let templates =
        args.templates.canonicalize().map_err(|error| format!("cannot open {}: {error}", args.templates.display()))?;
    let committer = open_output(&args.out)?;
    let finisher = args.finishing.finisher();
    finisher.check().map_err(explain)?;
    let engine = args.pool.engine(&templates, &finisher, Arc::default())?;
    let queue = args.broker.connection()?.queue(&args.queue);
    let notify = Arc::new(|text: &str| eprintln!("warning: {}", printable(text)));
    eprintln!(
        "Rendering the queue {} into {}. Ctrl-C finishes the jobs in hand and stops.",
        args.queue,
        committer.location()
    );
    let issuer = LocalIssuer::new(&engine, &*committer).with_unlock(unlock);
    serve_with(finisher.defaults(), &queue, &issuer, &mut args.pool.renderer(&templates), shutdown(), notify)?;
    Ok(ExitCode::SUCCESS)
}

/// The second signal does not wait for the jobs in hand, which then go to other workers.
async fn shutdown() {
    // If nothing can listen, a signal simply ends the process.
    let Ok(mut signals) = Interruptions::listen() else { return std::future::pending().await };
    signals.next().await;
    tokio::spawn(async move {
        signals.next().await;
        std::process::exit(exit::FAILED.into());
    });
}
