use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use semel_client::{Connection, Error, Tls};
use serde_json::json;
use tokio_rustls::TlsAcceptor;

use super::{Peer, Server, ping};

struct Identity {
    acceptor: TlsAcceptor,
    pem: String,
}

#[allow(deprecated, reason = "the provider that the client uses")]
fn identity(name: &str) -> Identity {
    let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key)
        .unwrap();
    Identity { acceptor: TlsAcceptor::from(Arc::new(config)), pem: made.cert.pem() }
}

impl Identity {
    fn trusted(&self) -> Tls {
        Tls::from_ca_pem(self.pem.as_bytes()).unwrap()
    }

    async fn serve(&self, tls: Tls) -> Result<(), Error> {
        let server = Server::start().await;
        let call = ping(&Connection::builder(server.address()).tls(tls).token("t").build());
        if let Ok(stream) = self.acceptor.accept(server.accept().await.0).await {
            let mut peer = Peer(stream);
            peer.answer("Auth", json!({})).await;
            peer.answer("Ping", json!({})).await;
        }
        call.await.unwrap()
    }
}

#[tokio::test]
async fn the_certificate_and_the_host_name_are_verified() {
    let (broker, impostor, elsewhere) = (identity("127.0.0.1"), identity("127.0.0.1"), identity("broker.test"));
    broker.serve(broker.trusted()).await.unwrap();
    assert!(matches!(impostor.serve(broker.trusted()).await, Err(Error::Tls(_))));
    assert!(matches!(elsewhere.serve(elsewhere.trusted()).await, Err(Error::Tls(_))));
    elsewhere.serve(elsewhere.trusted().server_name("broker.test")).await.unwrap();

    let system = async { broker.serve(Tls::system_roots()?).await };
    assert!(matches!(system.await, Err(Error::Tls(_))));
}

#[tokio::test]
async fn verification_is_off_only_on_request() {
    identity("broker.test").serve(Tls::insecure_without_verification().unwrap()).await.unwrap();
    assert!(matches!(Tls::from_ca_pem(b"no certificate here"), Err(Error::Tls(_))));
}
