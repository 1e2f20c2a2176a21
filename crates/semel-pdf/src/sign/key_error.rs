use std::time::SystemTime;

use x509_cert::der::DateTime;

/// Why a key or its certificate cannot sign.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The file is damaged, or in a form that is not read.
    #[error("the file cannot be read: {0}")]
    Unreadable(String),
    /// The key is encrypted, and the password was empty.
    #[error("the key is protected by a password, and none was given")]
    PasswordNeeded,
    /// The password does not open the key.
    #[error("the key's password is wrong")]
    WrongPassword,
    /// There is no private key, or more than one.
    #[error("the file must hold one private key, and it holds {0}")]
    KeyCount(usize),
    /// There is no certificate.
    #[error("the file holds no certificate; a PEM file takes the key and its certificates one after another")]
    NoCertificate,
    /// None of the certificates is the key's.
    #[error("the key does not match the certificate")]
    Mismatch,
    /// The key is of another kind or size.
    #[error("the key must be RSA of 2048, 3072 or 4096 bits, or ECDSA on P-256 or P-384")]
    Algorithm,
    /// The certificate's key usage allows neither digital signatures nor non-repudiation.
    #[error("the certificate of {subject} is not meant for signing")]
    NotForSigning {
        /// Whose it is.
        subject: String,
    },
    /// The certificate's time has not come.
    #[error("the certificate of {subject} is not valid before {}", date(.starts))]
    NotYetValid {
        /// Whose it is.
        subject: String,
        /// Its first moment.
        starts: SystemTime,
    },
    /// The certificate's time is over.
    #[error("the certificate of {subject} expired on {}", date(.ended))]
    Expired {
        /// Whose it is.
        subject: String,
        /// Its last moment.
        ended: SystemTime,
    },
}

fn date(time: &SystemTime) -> String {
    DateTime::from_system_time(*time).map_or_else(|_| format!("{time:?}"), |date| date.to_string())
}
