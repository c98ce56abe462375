//! TLS 1.3 settings. Nothing here trusts any CA but the cluster's own.

use std::sync::{Arc, PoisonError, RwLock};

use anyhow::{Context, ensure};
use berth_core::model::Peer;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption, WebPkiServerVerifier};
use rustls::crypto::{CryptoProvider, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{
    ClientHello, NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier,
};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, PeerIncompatible,
    RootCertStore, ServerConfig, SignatureScheme, WantsVerifier,
};
use zeroize::Zeroizing;

use super::certificate::der_of;
use super::{SERVER_NAME, peer_of, sha256};

/// What a node proves itself with, and whom it trusts. A renewal reaches every clone, and every
/// setting that was made from one.
#[derive(Clone)]
pub struct Identity {
    /// The key and the CA's certificate are both PEM.
    pub key: Zeroizing<String>,
    pub ca: String,
    shown: Arc<Shown>,
}

/// The certificate chain that the node shows. It includes the CA, because a joiner knows only the
/// CA's fingerprint.
#[derive(Debug)]
struct Shown(RwLock<Arc<CertifiedKey>>);

impl Identity {
    pub fn new(key: Zeroizing<String>, certificate: &str, ca: String) -> anyhow::Result<Self> {
        let shown = Arc::new(Shown(RwLock::new(certified(&key, certificate, &ca)?)));
        Ok(Self { key, ca, shown })
    }

    /// The node that its certificate names.
    pub fn peer(&self) -> Option<Peer> {
        peer_of(&self.shown.get().cert[0])
    }

    /// Takes a new certificate into use. It must be signed by the CA, in date, and for the same key
    /// and node.
    pub fn renew(&self, certificate: &str) -> anyhow::Result<()> {
        let new = certified(&self.key, certificate, &self.ca)?;
        self.verifier()?.verify_client_cert(&new.cert[0], &[], UnixTime::now())?;
        ensure!(
            peer_of(&new.cert[0]) == peer_of(&self.shown.get().cert[0]),
            "it is another node's"
        );
        *self.shown.0.write().unwrap_or_else(PoisonError::into_inner) = new;
        Ok(())
    }

    /// Makes the settings for accepting other nodes, which must show a certificate.
    pub fn accept_nodes(&self) -> anyhow::Result<ServerConfig> {
        self.server(self.verifier()?)
    }

    /// Makes the settings for the API, whose clients show no certificate.
    pub fn accept_clients(&self) -> anyhow::Result<ServerConfig> {
        self.server(WebPkiClientVerifier::no_client_auth())
    }

    pub fn dial_nodes(&self) -> anyhow::Result<ClientConfig> {
        let mut config = client()?
            .with_root_certificates(roots(der_of(&self.ca)?)?)
            .with_client_cert_resolver(self.shown.clone());
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    fn verifier(&self) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
        let roots = roots(der_of(&self.ca)?)?;
        Ok(WebPkiClientVerifier::builder_with_provider(roots, provider()).build()?)
    }

    fn server(&self, verifier: Arc<dyn ClientCertVerifier>) -> anyhow::Result<ServerConfig> {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(self.shown.clone());
        // Without resumption, every connection shows its certificate afresh.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }
}

impl Shown {
    fn get(&self) -> Arc<CertifiedKey> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl ResolvesServerCert for Shown {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.get())
    }
}

impl ResolvesClientCert for Shown {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.get())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

fn certified(key: &str, certificate: &str, ca: &str) -> anyhow::Result<Arc<CertifiedKey>> {
    let key =
        PrivateKeyDer::from_pem_slice(key.as_bytes()).ok().context("the node's key is damaged")?;
    let certified =
        CertifiedKey::from_der(vec![der_of(certificate)?, der_of(ca)?], key, &provider());
    Ok(Arc::new(certified.context("the node's certificate is not for its key")?))
}

/// Makes a joiner's settings, which accept only a server of the CA with this fingerprint.
pub fn dial_by_fingerprint(ca_fingerprint: [u8; 32]) -> anyhow::Result<ClientConfig> {
    let verifier = Arc::new(PinnedCa { ca_fingerprint, provider: provider() });
    Ok(client()?.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

#[derive(Debug)]
struct PinnedCa {
    ca_fingerprint: [u8; 32],
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for PinnedCa {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _dialled: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let ca = chain.iter().find(|ca| sha256(ca) == self.ca_fingerprint);
        let roots = roots(ca.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots, self.provider.clone());
        let verifier = verifier.build().map_err(|error| Error::General(error.to_string()))?;
        let name = ServerName::try_from(SERVER_NAME).expect("it is a DNS name");
        verifier.verify_server_cert(certificate, &[], &name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(PeerIncompatible::Tls12NotOfferedOrEnabled.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

fn client() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, Error> {
    ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13])
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn roots(ca: CertificateDer<'_>) -> Result<Arc<RootCertStore>, Error> {
    let mut roots = RootCertStore::empty();
    roots.add(ca)?;
    Ok(Arc::new(roots))
}
