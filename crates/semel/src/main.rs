//! The `semel` program: arguments, wiring, progress and messages. The rules live in the libraries.

mod backup;
mod completions;
mod connect;
mod cron;
#[cfg(feature = "render")]
mod deliver;
#[cfg(feature = "render")]
mod doc;
mod duration;
mod exit;
mod import;
#[cfg(feature = "render")]
mod init;
mod job;
mod job_flags;
mod monitor;
mod once;
#[cfg(feature = "render")]
mod packages;
#[cfg(feature = "render")]
mod project;
mod push;
mod queue;
mod relay;
#[cfg(feature = "render")]
mod render;
mod serve;
mod signal;
mod terminal;
mod token;
mod warnings;
mod webhook;
mod work;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Layout and the queue's engine both live on small allocations, at which this beats the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Documents, operations and jobs that happen exactly once.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[cfg(feature = "render")]
    Init(init::Args),
    Push(Box<push::Args>),
    Work(work::Args),
    Step(work::step::Args),
    #[cfg(feature = "render")]
    Render(Box<render::Args>),
    #[cfg(feature = "render")]
    Run(project::run::Args),
    #[cfg(feature = "render")]
    Send(project::one_step::SendArgs),
    #[cfg(feature = "render")]
    Bundle(project::one_step::BundleArgs),
    #[cfg(feature = "render")]
    Doc(Box<doc::Args>),
    #[cfg(feature = "render")]
    Packages(packages::Args),
    #[cfg(feature = "render")]
    RenderWorker(render::fleet_worker::Args),
    #[cfg(feature = "render")]
    Verify(render::verify::Args),
    #[cfg(feature = "render")]
    PoolWorker(render::pool::WorkerArgs),
    Queue(queue::Args),
    Job(job::Args),
    Cron(cron::Args),
    Webhook(webhook::Args),
    Once(once::Args),
    Relay(relay::Args),
    Serve(serve::Args),
    Token(token::Args),
    Backup(backup::Args),
    Import(import::Args),
    Completions(completions::Args),
}

fn main() -> ExitCode {
    exit::report(run(Cli::parse().command))
}

fn run(command: Command) -> exit::Outcome {
    if !matches!(command, Command::Serve(_)) {
        warnings::show();
    }
    match command {
        #[cfg(feature = "render")]
        Command::Init(args) => init::run(args),
        Command::Push(args) => push::run(*args),
        Command::Work(args) => work::run(args),
        Command::Step(args) => work::step::run(args),
        #[cfg(feature = "render")]
        Command::Render(args) => render::run(&args),
        #[cfg(feature = "render")]
        Command::Run(args) => project::run::run(&args),
        #[cfg(feature = "render")]
        Command::Send(args) => project::one_step::send(&args),
        #[cfg(feature = "render")]
        Command::Bundle(args) => project::one_step::bundle(&args),
        #[cfg(feature = "render")]
        Command::Doc(args) => doc::run(*args),
        #[cfg(feature = "render")]
        Command::Packages(args) => packages::run(args),
        #[cfg(feature = "render")]
        Command::RenderWorker(args) => render::fleet_worker::run(&args),
        #[cfg(feature = "render")]
        Command::Verify(args) => render::verify::run(&args),
        #[cfg(feature = "render")]
        Command::PoolWorker(args) => render::pool::serve(args),
        Command::Queue(args) => queue::run(args),
        Command::Job(args) => job::run(args),
        Command::Cron(args) => cron::run(args),
        Command::Webhook(args) => webhook::run(args),
        Command::Once(args) => once::run(args),
        Command::Relay(args) => relay::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Token(args) => token::run(args),
        Command::Backup(args) => backup::run(args),
        Command::Import(args) => import::run(args),
        Command::Completions(args) => completions::run(args),
    }
}
