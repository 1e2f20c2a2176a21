//! Opening a connection to the mail server: its address, TLS, and the login.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use lettre::Address;
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{Certificate, SmtpConnection, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::bodies::read_at_most;
use super::dialogue::words;
use crate::Mail;

const PASSWORD_VARIABLE: &str = "SEMEL_SMTP_PASSWORD";
/// For connecting, the greeting and the login. A server that takes longer counts as dead.
const OPENING_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_FILE_BYTES: u64 = 1 << 20;

pub(super) struct Server {
    host: String,
    port: u16,
    security: Security,
    authority: Option<Certificate>,
    /// Made at first use, since a machine that sends only to itself may have no authorities.
    tls: OnceLock<Result<TlsParameters, String>>,
    user: Option<String>,
    /// Stands in for the user where there is a password and the server asks for a login.
    sender: Option<String>,
    secret: Option<Secret>,
    mechanisms: &'static [Mechanism],
    hello: ClientId,
    timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Security {
    Tls,
    StartTls,
    StartTlsIfOffered,
    None,
}

enum Secret {
    Given(String),
    /// Read for each connection, so that a token can be renewed during a run.
    File(PathBuf),
}

/// Why there is no connection.
pub(super) struct Rebuff {
    pub cause: String,
    /// It was turned away before its login, as by a server that limits how many there may be.
    pub is_at_the_door: bool,
}

impl Server {
    /// No message shows the address, which may hold a password.
    pub(super) fn new(url: &str, mail: &Mail, sender: Option<Address>, timeout: Duration) -> Result<Self, String> {
        let malformed = || "write the server like smtp://USER@HOST:587, or smtps://USER@HOST:465".to_owned();
        let url = Url::parse(url.trim())
            .ok()
            .filter(|url| url.path().len() < 2 && url.query().is_none())
            .ok_or_else(malformed)?;
        let host = url.host_str().and_then(|host| Host::parse(host).ok()).ok_or_else(malformed)?;
        let (host, is_loopback) = match host {
            Host::Domain(name) => (name.clone(), name == "localhost"),
            Host::Ipv4(address) => (address.to_string(), address.is_loopback()),
            Host::Ipv6(address) => (address.to_string(), address.is_loopback()),
        };
        let (security, usual_port) = match url.scheme() {
            "smtps" if mail.no_tls => return Err("smtps:// is TLS, so it cannot go with --no-tls".into()),
            "smtps" => (Security::Tls, 465),
            "smtp" if mail.no_tls => (Security::None, 25),
            "smtp" if is_loopback => (Security::StartTlsIfOffered, 25),
            "smtp" => (Security::StartTls, 587),
            _ => return Err(malformed()),
        };
        let decoded =
            |text: &str| Some(percent_decode_str(text).decode_utf8_lossy().into_owned()).filter(|it| !it.is_empty());
        let given =
            url.password().and_then(decoded).or(std::env::var(PASSWORD_VARIABLE).ok().filter(|it| !it.is_empty()));
        let (user, secret) =
            (decoded(url.username()), mail.smtp_password_file.clone().map(Secret::File).or(given.map(Secret::Given)));
        if secret.is_none() && (user.is_some() || mail.xoauth2) {
            return Err(format!(
                "the login needs its password or token: set {PASSWORD_VARIABLE}, or name --smtp-password-file"
            ));
        }
        let read_authority = |path: &PathBuf| {
            Certificate::from_pem(&read_at_most(path, MAX_FILE_BYTES)?)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        let domain = sender.as_ref().map(Address::domain).filter(|domain| domain.is_ascii());
        Ok(Self {
            host,
            port: url.port().unwrap_or(usual_port),
            security,
            authority: mail.smtp_ca.as_ref().map(read_authority).transpose()?,
            tls: OnceLock::new(),
            user,
            secret,
            mechanisms: if mail.xoauth2 { &[Mechanism::Xoauth2] } else { &[Mechanism::Plain, Mechanism::Login] },
            hello: domain.map_or_else(ClientId::default, |domain| ClientId::Domain(domain.into())),
            sender: sender.as_ref().map(Address::to_string),
            timeout,
        })
    }

    pub(super) fn connect(&self) -> Result<SmtpConnection, Rebuff> {
        let Self { host, port, .. } = self;
        let rebuff = |is_at_the_door, cause: String| Rebuff {
            cause: format!("the mail server {host}:{port} {cause}"),
            is_at_the_door,
        };
        let tls =
            (self.security == Security::Tls).then(|| self.tls()).transpose().map_err(|cause| rebuff(false, cause))?;
        let opened = SmtpConnection::connect(
            (host.as_str(), *port),
            Some(self.timeout.min(OPENING_TIMEOUT)),
            &self.hello,
            tls,
            None,
        );
        let mut connection = opened.map_err(|error| rebuff(true, self.explain("cannot be reached", &error)))?;
        self.secure(&mut connection)
            .and_then(|()| self.log_in(&mut connection))
            .map_err(|cause| rebuff(false, cause))?;
        connection.set_timeout(Some(self.timeout)).map_err(|error| rebuff(true, format!("was lost: {error}")))?;
        Ok(connection)
    }

    fn explain(&self, what: &str, error: &lettre::transport::smtp::Error) -> String {
        let words = words(error);
        let hint = match self.security {
            _ if words.contains("CaUsedAsEndEntity") => {
                ". Its certificate is marked as an authority's; make it with basicConstraints=CA:FALSE"
            }
            _ if words.contains("certificate") => ". If its authority is your own, name that with --smtp-ca",
            Security::Tls if self.port == 587 => ". This port usually takes smtp://",
            Security::StartTls if self.port == 465 => ". This port usually takes smtps://",
            _ => "",
        };
        format!("{what}: {words}{hint}")
    }

    fn tls(&self) -> Result<&TlsParameters, String> {
        let build = || {
            let builder = self
                .authority
                .iter()
                .cloned()
                .fold(TlsParameters::builder(self.host.clone()), |builder, it| builder.add_root_certificate(it));
            builder.build().map_err(|error| format!("cannot be verified: {error}"))
        };
        self.tls.get_or_init(build).as_ref().map_err(String::clone)
    }

    fn secure(&self, connection: &mut SmtpConnection) -> Result<(), String> {
        match self.security {
            Security::StartTls | Security::StartTlsIfOffered if connection.can_starttls() => connection
                .starttls(self.tls()?, &self.hello)
                .map_err(|error| self.explain("failed at STARTTLS", &error)),
            Security::StartTls => {
                Err("offers no STARTTLS; to send documents and passwords in the clear, add --no-tls".into())
            }
            _ => Ok(()),
        }
    }

    fn log_in(&self, connection: &mut SmtpConnection) -> Result<(), String> {
        let is_offered = connection.server_info().get_auth_mechanism(self.mechanisms).is_some();
        let user = self.user.as_ref().or(self.sender.as_ref().filter(|_| is_offered));
        let Some((user, secret)) = user.zip(self.secret.as_ref()) else { return Ok(()) };
        if !is_offered {
            let names: Vec<_> = self.mechanisms.iter().map(Mechanism::to_string).collect();
            return Err(format!("offers no login by {}", names.join(" or ")));
        }
        let secret = match secret {
            Secret::Given(secret) => secret.clone(),
            Secret::File(path) => {
                let text =
                    std::fs::read_to_string(path).map_err(|error| format!("needs {}: {error}", path.display()))?;
                text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()
            }
        };
        connection.auth(self.mechanisms, &Credentials::new(user.clone(), secret)).map(drop).map_err(|error| {
            // XOAUTH2 turns a token down with a challenge, which the library takes for its own mistake.
            let words =
                if error.is_client() { "the password or token is wrong, or has expired".into() } else { words(&error) };
            format!("did not accept the login of {user}: {words}")
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;
    use std::time::Duration;

    use super::{Security, Server};
    use crate::Mail;

    fn server(url: &str, no_tls: bool) -> Result<Server, String> {
        Server::new(url, &Mail { no_tls, ..Mail::default() }, None, Duration::from_secs(60))
    }

    #[test]
    fn only_loopback_or_a_flag_does_without_tls() {
        let read = |url, no_tls| server(url, no_tls).map(|server| (server.security, server.port)).unwrap();
        for url in ["smtp://mail.example", "smtp://localhost.example/", "smtp://192.0.2.1", "smtp://127.0.0.1.example"]
        {
            assert_eq!((read(url, false), read(url, true)), ((Security::StartTls, 587), (Security::None, 25)), "{url}");
        }
        for url in ["smtp://LOCALHOST:2525", "smtp://127.0.0.1:2525", "smtp://[::1]:2525"] {
            assert_eq!(read(url, false), (Security::StartTlsIfOffered, 2525), "{url}");
        }
        assert_eq!(read("smtps://me@corp.example:s3cret@mail.example", false), (Security::Tls, 465));
        for url in ["mail.example:587", "http://me:s3cret@mail.example", "smtp://me:s3cret@mail.example?tls=no"] {
            assert!(server(url, false).is_err_and(|cause| !cause.contains("s3cret")), "{url}");
        }
    }

    #[test]
    fn a_server_that_must_have_tls_and_offers_none_gets_nothing() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut server = server(&format!("smtp://me:s3cret@{}", listener.local_addr().unwrap()), false).unwrap();
        server.security = Security::StartTls;
        let heard = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            stream.write_all(b"220 here\r\n250-here\r\n250 AUTH PLAIN\r\n").unwrap();
            std::io::read_to_string(stream).unwrap()
        });
        assert!(server.connect().is_err_and(|rebuff| rebuff.cause.contains("offers no STARTTLS")));
        assert_eq!(heard.join().unwrap(), "EHLO [127.0.0.1]\r\n");
    }
}
