//! The `semel` program: arguments, wiring, progress and messages. The rules live in the libraries.

mod duration;
mod exit;
#[cfg(feature = "render")]
mod init;
mod once;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    Once(once::Args),
}

fn main() -> ExitCode {
    exit::report(run(Cli::parse().command))
}

fn run(command: Command) -> exit::Outcome {
    match command {
        #[cfg(feature = "render")]
        Command::Init(args) => init::run(args),
        Command::Once(args) => once::run(args),
    }
}
