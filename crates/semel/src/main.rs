//! The `semel` program: arguments, wiring, progress and messages. The rules live in the libraries.

mod exit;
#[cfg(feature = "render")]
mod init;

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
}

fn main() -> ExitCode {
    exit::report(run(Cli::parse().command))
}

fn run(command: Command) -> exit::Outcome {
    match command {
        #[cfg(feature = "render")]
        Command::Init(args) => init::run(args),
    }
}
