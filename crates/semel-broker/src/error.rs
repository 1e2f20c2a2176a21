use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a broker could not start, or a backup could not be made. No variant holds a password or a token.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field is shown in its variant's message")]
pub enum Error {
    /// An address beyond loopback was asked for, with neither a token nor [`allow_anonymous`](crate::Options).
    #[error(
        "{address} is open to other machines and no token is set; give --token, or --allow-anonymous to let anyone in"
    )]
    Exposed { address: SocketAddr },
    /// A token is empty, which is what an unset variable in a script gives.
    #[error("a token is empty; give a long random one, or none")]
    EmptyToken,
    /// The name of a PostgreSQL namespace is not one that needs no quoting.
    #[error("{name:?} cannot be a namespace; use up to 48 lower-case letters, digits and underscores, a letter first")]
    Namespace { name: String },
    /// An address cannot be bound.
    #[error("cannot listen on {address}")]
    Listen { address: SocketAddr, source: io::Error },
    /// A certificate or key cannot be used.
    #[error("cannot use {} for TLS: {reason}", file.display())]
    Tls { file: PathBuf, reason: String },
    /// The file or schema belongs to something else, and was left as it is.
    #[error("{place} is not a semel queue, and was left untouched; choose another place")]
    Foreign { place: String },
    /// The file or schema was written by a later release, and was left as it is.
    #[error("{place} has format {found}, and this semel reads up to {supported}; it was left untouched. Upgrade semel")]
    Newer { place: String, found: u32, supported: u32 },
    /// Another broker is running on the file.
    #[error("another broker is using {}; stop it, or use PostgreSQL to run several", file.display())]
    InUse { file: PathBuf },
    /// The database cannot be opened.
    #[error("cannot open {place}")]
    Storage { place: String, source: Cause },
    /// The copy cannot be written.
    #[error("cannot back up to {}", file.display())]
    Backup { file: PathBuf, source: Cause },
    /// The system refused a thread or another resource.
    #[error("cannot start the broker")]
    System(#[source] io::Error),
    /// The file of named tokens cannot be used.
    #[error(transparent)]
    Tokens(#[from] crate::TokenError),
    /// One of the tokens that give full access was made as a named one.
    #[error("a named token is among those that give full access, and would lose its limits; take it out of them")]
    NamedTokenInFull,
    /// A [`Mount`](crate::mount::Mount) cannot be served.
    #[error("cannot mount the routes: {reason}")]
    Mount { reason: String },
}
