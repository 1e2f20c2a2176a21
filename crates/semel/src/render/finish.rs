//! The flags that give a machine its means of finishing, for `render` and `render-worker`.

use std::path::PathBuf;

use semel_documents::{BoxError, Error, Finisher, SIGN_PASSWORD_VARIABLE};

use crate::exit;

pub(super) const HEADING: &str = "Finishing";

#[derive(clap::Args)]
pub(crate) struct FinishArgs {
    /// Sign each document (PAdES) with this PKCS#12 or PEM file, whose password is in SEMEL_SIGN_PASSWORD
    #[arg(long, value_name = "KEY", help_heading = HEADING)]
    sign: Option<PathBuf>,
    /// Have this shell command sign, as for an HSM: it reads bytes and prints their signature. KEY is then the certificate
    #[arg(long, value_name = "COMMAND", requires = "sign", help_heading = HEADING)]
    sign_command: Option<String>,
    /// Have this RFC 3161 server stamp each signature. Without its stamp, no document is issued
    #[arg(long, value_name = "URL", requires = "sign", help_heading = HEADING)]
    timestamp_url: Option<String>,
    /// Pass each PDF through this shell command, from stdin to stdout, before it is signed and encrypted
    #[arg(long, value_name = "COMMAND", help_heading = HEADING)]
    finish: Option<String>,
}

impl FinishArgs {
    pub(super) fn finisher(&self) -> Finisher {
        let mut finisher = Finisher::default();
        finisher.sign.clone_from(&self.sign);
        finisher.sign_command.clone_from(&self.sign_command);
        finisher.timestamp_url.clone_from(&self.timestamp_url);
        finisher.finish.clone_from(&self.finish);
        finisher
    }
}

/// Adds where a key's password comes from.
pub(super) fn explain(error: Error) -> BoxError {
    match &error {
        Error::SigningKey { source, .. } if source.to_string().contains("password") => {
            format!("{}\nPut it in the variable {SIGN_PASSWORD_VARIABLE}.", exit::describe(&error)).into()
        }
        _ => error.into(),
    }
}
