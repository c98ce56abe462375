//! TLS 1.3 settings. Nothing here trusts any CA but the cluster's own.

use std::sync::Arc;

use anyhow::Context;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::{CryptoProvider, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, PeerIncompatible,
    RootCertStore, ServerConfig, SignatureScheme, WantsVerifier,
};

use super::certificate::der_of;
use super::{Identity, SERVER_NAME, sha256};

impl Identity {
    /// For accepting other nodes, which must show a certificate.
    pub fn accept_nodes(&self) -> anyhow::Result<ServerConfig> {
        let roots = roots(der_of(&self.ca)?)?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider()).build()?;
        self.server(verifier, vec![der_of(&self.certificate)?])
    }

    /// For the API. The chain includes the CA, because a joiner knows only its fingerprint.
    pub fn accept_clients(&self) -> anyhow::Result<ServerConfig> {
        let chain = vec![der_of(&self.certificate)?, der_of(&self.ca)?];
        self.server(WebPkiClientVerifier::no_client_auth(), chain)
    }

    pub fn dial_nodes(&self) -> anyhow::Result<ClientConfig> {
        let mut config = client()?
            .with_root_certificates(roots(der_of(&self.ca)?)?)
            .with_client_auth_cert(vec![der_of(&self.certificate)?], self.private_key()?)?;
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    fn server(
        &self,
        verifier: Arc<dyn ClientCertVerifier>,
        chain: Vec<CertificateDer<'static>>,
    ) -> anyhow::Result<ServerConfig> {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, self.private_key()?)?;
        // Without resumption, every connection shows its certificate afresh.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    fn private_key(&self) -> anyhow::Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_slice(self.key.as_bytes()).ok().context("the node's key is damaged")
    }
}

/// For a joiner: it accepts a server, and no other node, of the CA with this fingerprint.
pub(crate) fn dial_by_fingerprint(ca_fingerprint: [u8; 32]) -> anyhow::Result<ClientConfig> {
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
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn roots(ca: CertificateDer<'_>) -> Result<Arc<RootCertStore>, Error> {
    let mut roots = RootCertStore::empty();
    roots.add(ca)?;
    Ok(Arc::new(roots))
}
