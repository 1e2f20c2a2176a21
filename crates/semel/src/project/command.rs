//! One step of a set, ready to run.

use std::process::ExitCode;

use semel_documents::BoxError;

use super::flags::{Settings, Step};
use crate::deliver::{bundle, send};
use crate::{exit, render};

pub(super) enum Command {
    Render(Box<render::Args>),
    Send(Box<send::Args>),
    Bundle(Box<bundle::Args>),
}

impl Command {
    pub(super) fn parse(step: Step, settings: &Settings) -> Result<Self, String> {
        let within = |cause| format!("for `{}`, {cause}", step.name());
        Ok(match step {
            Step::Render => Self::Render(settings.parse(step)?),
            Step::Send => Self::Send(settings.parse(step).map_err(within)?),
            Step::Bundle => Self::Bundle(settings.parse(step).map_err(within)?),
        })
    }
}

/// Keeps the worst exit code. Returns false once a command could not go on, and leaves out those after it.
pub(super) fn run_all(commands: &[Command], worst: &mut ExitCode) -> Result<bool, BoxError> {
    for command in commands {
        let code = match command {
            Command::Render(args) => render::run(args),
            Command::Send(args) => send::run(args),
            Command::Bundle(args) => bundle::run(args),
        }?;
        if code != ExitCode::SUCCESS {
            *worst = code;
            if code != ExitCode::from(exit::FINDINGS) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
