//! `semel token`: the file of named tokens that `semel serve --tokens` reads.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use semel_broker::{Permissions, Role, TokenFile};
use serde::Serialize;
use serde_json::json;

use crate::exit;
use crate::terminal::{Format, Table, say};

/// Make, list and revoke named tokens, each with a role and its own queues
///
/// A broker that was started with --tokens follows the file, so a change needs no restart.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  semel token new shop --role produce --queues 'mail.*' --tokens tokens.json
  semel token list --tokens tokens.json
  semel token revoke shop --tokens tokens.json")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a token and print it. The file keeps only its hash, so it cannot be shown again
    ///
    /// With neither --queues nor --sets, its role holds everywhere. With one of them, it has none of the other kind.
    #[command(after_help = "Example:\n  semel token new mailer --role work --queues 'mail.*' --tokens tokens.json")]
    #[command(mut_arg("roles", |roles| roles.required(true)))]
    New {
        /// What the log calls it
        name: String,
        #[command(flatten)]
        rights: Rights,
        #[command(flatten)]
        file: File,
    },
    /// Show every token's name, roles, queues and document sets
    #[command(after_help = "Example:\n  semel token list --tokens tokens.json --json")]
    List(File),
    /// Replace a token's roles, queues or sets, and keep the rest. Its clients must connect again
    #[command(after_help = "Example:\n  semel token change mailer --queues 'mail.eu.*' --tokens tokens.json")]
    #[command(mut_group("Rights", |rights| rights.required(true)))]
    Change {
        /// The token's name
        name: String,
        #[command(flatten)]
        rights: Rights,
        #[command(flatten)]
        file: File,
    },
    /// Remove a token. Its connections end within a second
    #[command(after_help = "Example:\n  semel token revoke mailer --tokens tokens.json")]
    Revoke {
        /// The token's name
        name: String,
        #[command(flatten)]
        file: File,
    },
}

#[derive(clap::Args)]
struct Rights {
    /// What it may do besides reading. Separate by commas to give several, as for a worker that adds jobs
    #[arg(long = "role", value_name = "ROLE", value_delimiter = ',', value_parser = role())]
    roles: Vec<Role>,
    /// Its queues, with * for any text. Repeat it, or separate by commas, for several
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    queues: Vec<String>,
    /// Its document sets, likewise
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    sets: Vec<String>,
}

#[derive(clap::Args)]
struct File {
    /// The file of named tokens
    #[arg(long = "tokens", env = "SEMEL_TOKENS", hide_env_values = true, value_name = "FILE")]
    path: PathBuf,
}

impl File {
    fn open(self) -> TokenFile {
        TokenFile::new(self.path)
    }
}

fn role() -> impl TypedValueParser<Value = Role> {
    let named =
        |name: String| Role::ALL.iter().copied().find(|role| role.name() == name).ok_or("there is no such role");
    PossibleValuesParser::new(Role::ALL.iter().map(|role| role.name())).try_map(named)
}

#[derive(Serialize)]
struct Listed {
    name: String,
    roles: Vec<&'static str>,
    queues: Vec<String>,
    sets: Vec<String>,
    /// In Unix milliseconds.
    created_at: Option<i64>,
}

pub(crate) fn run(Args { command, format }: Args) -> exit::Outcome {
    match command {
        Command::New { name, rights: Rights { roles, queues, sets }, file } => {
            let token = file.open().add(&name, Permissions::new(roles, trimmed(queues), trimmed(sets)))?;
            say(&format!("made the token {name}; keep it now, since it cannot be shown again"));
            format.done(&json!({"name": name, "token": token}), &token)
        }
        Command::List(file) => list(&file.open(), format),
        Command::Change { name, rights: Rights { roles, queues, sets }, file } => {
            file.open().change(&name, |permissions| {
                replace_if_given(&mut permissions.roles, roles);
                replace_if_given(&mut permissions.queues, trimmed(queues));
                replace_if_given(&mut permissions.sets, trimmed(sets));
            })?;
            format.done(&json!({"changed": name}), format!("changed {name}"))
        }
        Command::Revoke { name, file } => {
            file.open().revoke(&name)?;
            format.done(&json!({"revoked": name}), format!("revoked {name}"))
        }
    }
}

fn trimmed(patterns: Vec<String>) -> Vec<String> {
    patterns.iter().map(|pattern| pattern.trim().to_owned()).collect()
}

fn replace_if_given<T>(old: &mut Vec<T>, new: Vec<T>) {
    if !new.is_empty() {
        *old = new;
    }
}

fn list(file: &TokenFile, format: Format) -> exit::Outcome {
    let tokens = file.list()?.into_iter().map(|token| Listed {
        name: token.name,
        roles: token.permissions.roles.iter().map(|role| role.name()).collect(),
        queues: token.permissions.queues,
        sets: token.permissions.sets,
        created_at: token.created_at,
    });
    let row = |table: &mut Table, Listed { name, roles, queues, sets, created_at }: &Listed| {
        let [queues, sets] = [queues, sets].map(|all| if all.is_empty() { "(none)".into() } else { all.join(",") });
        let made = created_at.and_then(|at| Timestamp::from_millisecond(at).ok()).map(|at| format!("{at:.0}"));
        table.row(&[name, &roles.join(","), &queues, &sets, &made.unwrap_or_default()]);
    };
    format.list(&tokens.collect::<Vec<_>>(), &["NAME", "ROLES", "QUEUES", "SETS", "MADE"], row, "no tokens")
}
