//! `semel completions`: a script that teaches a shell the commands and flags.

use clap::CommandFactory;

use crate::{Cli, exit, terminal};

/// Print a script that lets your shell complete commands and flags
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  semel completions bash > ~/.local/share/bash-completion/completions/semel
  semel completions zsh > \"${fpath[1]}/_semel\"
  semel completions fish > ~/.config/fish/completions/semel.fish")]
pub(crate) struct Args {
    /// Your shell
    shell: clap_complete::Shell,
}

pub(crate) fn run(args: Args) -> exit::Outcome {
    // The generator panics on a failed write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "semel", &mut script);
    terminal::print_result(script)
}
