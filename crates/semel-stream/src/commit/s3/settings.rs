//! From an `s3://` address and the `AWS_*` settings to a client. Nothing here touches the network.

use std::collections::BTreeMap;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, Checksum};
use object_store::path::Path;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use url::Url;

use super::transport::Connector;

/// Credentials that AWS's own tools prefer to a profile's.
const OWN_CREDENTIALS: [&[&str]; 2] =
    [&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"]];
/// The role of the machine or container, which they use only if no profile is named.
const MACHINE_CREDENTIALS: [&[&str]; 3] = [
    &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
    &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
    &["AWS_METADATA_ENDPOINT"],
];
const EXPORT_PROFILE: &str = "aws configure export-credentials --format env";
const ENCRYPTION: &str = "AWS_SERVER_SIDE_ENCRYPTION";
/// Each kind of key, and the encryptions that use it. The first is meant where none is named.
const ENCRYPTION_KEYS: [(&str, &[&str]); 2] =
    [("AWS_SSE_KMS_KEY_ID", &["aws:kms", "aws:kms:dsse"]), ("AWS_SSE_CUSTOMER_KEY_BASE64", &["sse-c"])];
/// These go into a request's address or headers.
const ONE_WORD_SETTINGS: [&str; 4] = ["AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION"];

#[derive(Debug, PartialEq)]
pub(super) struct Address {
    pub(super) bucket: String,
    pub(super) prefix: Path,
}

impl Address {
    pub(super) fn parse(url: &str) -> Result<Self, String> {
        let rest = url.strip_prefix("s3://").ok_or("write it as s3://BUCKET/PREFIX")?;
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if !bucket.starts_with(|first: char| first.is_ascii_alphanumeric()) || !is_name(bucket) {
            return Err("write it as s3://BUCKET/PREFIX, and give a server's address in AWS_ENDPOINT_URL".into());
        }
        let prefix = Path::parse(prefix).map_err(|_| "its prefix has an empty, `.` or `..` part; remove that")?;
        Ok(Self { bucket: bucket.into(), prefix })
    }
}

fn is_name(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

/// The settings that have a value. An empty one counts as unset, as Compose files often leave them.
pub(super) struct Settings(BTreeMap<String, String>);

impl Settings {
    pub(super) fn new(pairs: impl IntoIterator<Item = (String, String)>) -> Self {
        let pairs = pairs.into_iter().map(|(name, value)| (name, value.trim().to_owned()));
        Self(pairs.filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty()).collect())
    }

    /// The builder, or what to change. No message repeats a setting's value, which may be a secret.
    pub(super) fn builder(&self, bucket: &str) -> Result<AmazonS3Builder, String> {
        self.check_credentials()?;
        let mut builder = AmazonS3Builder::new().with_http_connector(Connector { authorities: self.authorities()? });
        // A bucket with Object Lock refuses a write that has no checksum.
        if !self.is("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required") {
            builder = builder.with_checksum_algorithm(Checksum::SHA256);
        }
        let settings = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in settings.chain(self.encryption()?.map(|kind| (ENCRYPTION, kind))) {
            if let Ok(key) = name.to_ascii_lowercase().parse() {
                builder = builder.with_config(key, value);
            }
        }
        if let Some(endpoint) = builder.get_config_value(&Key::S3Endpoint).or(builder.get_config_value(&Key::Endpoint))
        {
            let url = Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            let url = url.ok_or("AWS_ENDPOINT_URL must be an address like https://s3.example.com")?;
            // Whoever writes `http://` means it.
            builder = builder.with_allow_http(url.scheme() == "http").with_config(Key::S3Endpoint, url);
        }
        Ok(builder.with_bucket_name(bucket).with_config(Key::DisableBulkDelete, "true"))
    }

    /// Left without credentials, the client would ask an EC2 metadata service. Off EC2 that is a long wait and a
    /// baffling error, so it has to be asked for.
    fn check_credentials(&self) -> Result<(), String> {
        for (name, value) in ONE_WORD_SETTINGS.iter().filter_map(|name| Some((name, self.0.get(*name)?))) {
            if !value.bytes().all(|byte| byte.is_ascii_graphic()) || (name.ends_with("REGION") && !is_name(value)) {
                return Err(format!("{name} holds a space or another character that it cannot have; correct it"));
            }
        }
        let has = |sources: &[&[&str]]| sources.iter().any(|names| names.iter().all(|name| self.0.contains_key(*name)));
        match self.profile() {
            _ if has(&OWN_CREDENTIALS) => Ok(()),
            // The machine's role would be another identity than the one that was asked for.
            Some(name) => Err(format!(
                "there are no credentials, as {name} names a profile and profiles are not supported; run \
                 `eval \"$({EXPORT_PROFILE})\"` and set AWS_REGION, or unset {name}"
            )),
            None if has(&MACHINE_CREDENTIALS) || self.is("AWS_EC2_METADATA_DISABLED", "false") => Ok(()),
            None => Err(format!(
                "there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (profiles in ~/.aws are not \
                 supported, but `{EXPORT_PROFILE}` prints them), or AWS_EC2_METADATA_DISABLED=false to use an EC2 \
                 instance's role"
            )),
        }
    }

    /// The setting that names a profile, if one does.
    pub(super) fn profile(&self) -> Option<&'static str> {
        ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"].into_iter().find(|name| self.0.contains_key(*name))
    }

    fn is(&self, name: &str, value: &str) -> bool {
        self.0.get(name).is_some_and(|found| found.eq_ignore_ascii_case(value))
    }

    /// The client drops a key in silence unless the encryption that uses it is named too.
    fn encryption(&self) -> Result<Option<&str>, String> {
        let mut chosen = self.0.get(ENCRYPTION).map(|kind| (ENCRYPTION, kind.as_str()));
        for (key, kinds) in ENCRYPTION_KEYS.into_iter().filter(|(key, _)| self.0.contains_key(*key)) {
            let (chosen_by, kind) = *chosen.get_or_insert((key, kinds[0]));
            if !kinds.contains(&kind) {
                return Err(format!("{key} would not be used, as {chosen_by} asks for another encryption; unset one"));
            }
        }
        Ok(chosen.map(|(_, kind)| kind))
    }

    fn authorities(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let Some(path) = self.0.get("AWS_CA_BUNDLE") else { return Ok(Vec::new()) };
        let authorities = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
        authorities.map_err(|error| format!("cannot read the file that AWS_CA_BUNDLE names: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "secret")];

    fn builder(pairs: &[(&str, &str)]) -> Result<AmazonS3Builder, String> {
        Settings::new(pairs.iter().map(|&(name, value)| (name.into(), value.into()))).builder("bucket")
    }

    #[test]
    fn an_address_is_a_bucket_and_an_optional_prefix() {
        for (url, prefix) in [("s3://b-1", ""), ("s3://b-1/", ""), ("s3://b-1/2026/März 100%/", "2026/März 100%")] {
            let address = Address::parse(url).unwrap();
            assert_eq!((address.bucket.as_str(), address.prefix.as_ref()), ("b-1", prefix));
        }
        for url in ["b/x", "s3://", "s3:///x", "s3://../x", "s3://host:9000/b", "s3://b/../x", "s3://b/x//y"] {
            assert!(Address::parse(url).is_err(), "{url}");
        }
    }

    #[test]
    fn missing_credentials_are_reported_rather_than_searched_for() {
        for pairs in [&[][..], &KEYS[..1], &[KEYS[0], ("AWS_SECRET_ACCESS_KEY", "")], &[("AWS_PROFILE", "work")]] {
            assert!(builder(pairs).unwrap_err().contains("there are no credentials"), "{pairs:?}");
        }
        assert!(builder(&KEYS).is_ok());
    }

    #[test]
    fn a_profile_is_named_as_unsupported_and_no_other_identity_stands_in_for_it() {
        for other in [("AWS_REGION", "eu-west-1"), ("AWS_EC2_METADATA_DISABLED", "false")] {
            let message = builder(&[("AWS_PROFILE", "work"), other]).unwrap_err();
            assert!(message.contains("AWS_PROFILE names a profile and profiles are not supported"), "{message}");
        }
        assert!(builder(&[KEYS[0], KEYS[1], ("AWS_PROFILE", "work")]).is_ok());
    }

    #[test]
    fn a_malformed_setting_is_named_but_not_repeated() {
        let faults = [
            ("AWS_ENDPOINT_URL", "localhost:9000"),
            ("AWS_SESSION_TOKEN", "top\nsecret"),
            ("AWS_REGION", "eu/west"),
            ("AWS_CA_BUNDLE", "no-such-file.pem"),
        ];
        for (name, value) in faults {
            let message = builder(&[KEYS[0], KEYS[1], (name, value)]).unwrap_err();
            assert!(message.contains(name) && !message.contains(value), "{message}");
        }
    }
}
