//! The cluster's CA and what it signs. A certificate names its node as `node-ID.berth.internal`,
//! and a server's also has [`SERVER_NAME`]. Only the CA chooses names: a request gives just its
//! key.

use std::net::IpAddr;

use anyhow::Context;
use berth_core::membership::{KeyFingerprint, NodeId};
use berth_core::node::Peer;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SanType,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use x509_parser::extensions::GeneralName;

use super::{SERVER_NAME, sha256};

const NODE_PREFIX: &str = "node-";
const NODE_SUFFIX: &str = ".berth.internal";

/// What a node proves itself with, and whom it trusts. All of it is PEM.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub key: String,
    pub certificate: String,
    pub ca: String,
    /// Only a server has it.
    pub ca_key: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Authority {
    certificate: String,
    key: String,
}

/// A key whose owner has proved that it holds the private half.
pub(crate) struct Applicant(rcgen::PublicKey);

pub(crate) fn new_key() -> anyhow::Result<String> {
    Ok(KeyPair::generate()?.serialize_pem())
}

/// A certificate signing request, as DER.
pub(crate) fn request_for(key: &str) -> anyhow::Result<Vec<u8>> {
    let request = CertificateParams::default().serialize_request(&KeyPair::from_pem(key)?)?;
    Ok(request.der().to_vec())
}

/// The name to verify when dialling this node.
pub(crate) fn node_name(id: NodeId) -> String {
    format!("{NODE_PREFIX}{id}{NODE_SUFFIX}")
}

/// Who a certificate stands for. The caller must have verified it.
pub(crate) fn peer_of(certificate: &CertificateDer) -> Option<Peer> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let names = certificate.subject_alternative_name().ok()??;
    let mut names = names.value.general_names.iter().filter_map(|name| match name {
        GeneralName::DNSName(name) => Some(*name),
        _ => None,
    });
    let is_server = names.clone().any(|name| name == SERVER_NAME);
    let id = names.find_map(|name| name.strip_prefix(NODE_PREFIX)?.strip_suffix(NODE_SUFFIX))?;
    Some(Peer { id: NodeId(id.parse().ok()?), is_server })
}

pub(super) fn der_of(pem: &str) -> anyhow::Result<CertificateDer<'static>> {
    CertificateDer::from_pem_slice(pem.as_bytes()).context("a certificate is damaged")
}

impl Identity {
    pub fn ca_fingerprint(&self) -> anyhow::Result<[u8; 32]> {
        Ok(sha256(&der_of(&self.ca)?))
    }

    pub fn authority(&self) -> Option<Authority> {
        Some(Authority { certificate: self.ca.clone(), key: self.ca_key.clone()? })
    }
}

impl Authority {
    pub fn generate() -> anyhow::Result<Self> {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Berth cluster CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// The identity of a node whose private key is at hand.
    pub fn identity(&self, key: String, peer: Peer, ip: IpAddr) -> anyhow::Result<Identity> {
        let grant = self.grant(&Applicant::of(&request_for(&key)?)?, peer, ip)?;
        Ok(grant.with_key(key))
    }

    pub fn grant(&self, applicant: &Applicant, peer: Peer, ip: IpAddr) -> anyhow::Result<Grant> {
        let mut params = CertificateParams::new([node_name(peer.id)])?;
        params.distinguished_name.push(DnType::CommonName, format!("Berth node {}", peer.id));
        // A node chooses its own address, so a worker with it in its certificate could pass for
        // the API at a server's.
        if peer.is_server {
            let name = SanType::DnsName(SERVER_NAME.try_into()?);
            params.subject_alt_names.extend([name, SanType::IpAddress(ip)]);
        }
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        Ok(Grant {
            certificate: params.signed_by(&applicant.0, &issuer)?.pem(),
            ca: self.certificate.clone(),
            ca_key: peer.is_server.then(|| self.key.clone()),
        })
    }
}

/// An [`Identity`], less the key that only its node has.
#[derive(Serialize, Deserialize)]
pub(crate) struct Grant {
    certificate: String,
    ca: String,
    ca_key: Option<String>,
}

impl Grant {
    pub fn with_key(self, key: String) -> Identity {
        Identity { key, certificate: self.certificate, ca: self.ca, ca_key: self.ca_key }
    }
}

impl Applicant {
    pub fn of(request: &[u8]) -> Result<Self, rcgen::Error> {
        CertificateSigningRequestParams::from_der(&request.into()).map(|csr| Self(csr.public_key))
    }

    pub fn fingerprint(&self) -> KeyFingerprint {
        KeyFingerprint(sha256(&self.0.subject_public_key_info()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_cannot_choose_its_names_and_only_a_server_gets_the_ca_key() {
        let authority = Authority::generate().unwrap();
        let greedy = CertificateParams::new([SERVER_NAME.to_owned(), node_name(NodeId(1))]);
        let request = greedy.unwrap().serialize_request(&KeyPair::generate().unwrap()).unwrap();
        let applicant = Applicant::of(request.der()).unwrap();
        for is_server in [false, true] {
            let peer = Peer { id: NodeId(7), is_server };
            let grant = authority.grant(&applicant, peer, [127, 0, 0, 1].into()).unwrap();
            assert_eq!(peer_of(&der_of(&grant.certificate).unwrap()), Some(peer));
            assert_eq!(grant.ca_key.is_some(), is_server);
        }
    }

    #[test]
    fn a_request_that_its_key_did_not_sign_is_refused() {
        let mut request = request_for(&new_key().unwrap()).unwrap();
        *request.last_mut().unwrap() ^= 1;
        assert!(Applicant::of(&request).is_err());
    }
}
