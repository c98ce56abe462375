//! The cluster's CA and what it signs. A certificate names its node as `node-ID.berth.internal`,
//! and a server's also has [`SERVER_NAME`]. Only the CA chooses names: a request gives just its
//! key.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Context;
use berth_core::model::{Certification, NodeId, Peer, Plain, Validity, WallTime};
use bytes::Bytes;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SanType,
    SubjectPublicKeyInfo,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::extensions::GeneralName;
use zeroize::Zeroizing;

use super::{SERVER_NAME, random, sha256};

const NODE_PREFIX: &str = "node-";
const NODE_SUFFIX: &str = ".berth.internal";

/// The cluster's certificate authority. Its certificate and key are PEM, and it is stored only
/// sealed under the cluster key.
#[derive(Clone)]
pub struct Authority {
    pub certificate: String,
    key: Zeroizing<String>,
}

/// Makes a certificate signing request for a PEM key, as DER.
pub fn request_for(key: &str) -> anyhow::Result<Vec<u8>> {
    let request = CertificateParams::default().serialize_request(&KeyPair::from_pem(key)?)?;
    Ok(request.der().to_vec())
}

/// Returns the name to verify when dialling this node.
pub fn node_name(id: NodeId) -> String {
    format!("{NODE_PREFIX}{id}{NODE_SUFFIX}")
}

/// Returns the node that a certificate stands for. The caller must have verified the certificate.
pub fn peer_of(certificate: &CertificateDer) -> Option<Peer> {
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

pub fn fingerprint(pem: &str) -> anyhow::Result<[u8; 32]> {
    Ok(sha256(&der_of(pem)?))
}

pub fn validity_of(pem: &str) -> anyhow::Result<Validity> {
    let der = der_of(pem)?;
    let (_, certificate) = x509_parser::parse_x509_certificate(&der)?;
    let names = certificate.subject_alternative_name()?.context("a certificate has no names")?;
    let ip = names.value.general_names.iter().find_map(|name| {
        let GeneralName::IPAddress(bytes) = *name else { return None };
        let short = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
        short.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
    });
    Ok(Validity { until: WallTime(certificate.validity().not_after.timestamp() * 1000), ip })
}

/// Returns the key of a signing request, whose signature proves that its sender has the private
/// half.
pub fn key_of_request(request: &[u8]) -> Result<Bytes, rcgen::Error> {
    let request = CertificateSigningRequestParams::from_der(&request.into())?;
    Ok(request.public_key.subject_public_key_info().into())
}

impl Authority {
    pub fn generate() -> anyhow::Result<Self> {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Berth cluster CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem().into() })
    }

    pub fn pack(&self) -> Plain {
        [self.certificate.as_bytes(), b"\0", self.key.as_bytes()].concat().into()
    }

    pub fn unpack(bytes: &[u8]) -> anyhow::Result<Self> {
        let (certificate, key) =
            str::from_utf8(bytes)?.split_once('\0').context("the CA has no key")?;
        Ok(Self { certificate: certificate.to_owned(), key: key.to_owned().into() })
    }

    /// Signs a node's certificate, and returns it as PEM.
    pub fn certify(
        &self,
        Certification { peer, key, validity }: &Certification,
    ) -> anyhow::Result<String> {
        let mut params = CertificateParams::new([node_name(peer.id)])?;
        params.distinguished_name.push(DnType::CommonName, format!("Berth node {}", peer.id));
        let server_name = SanType::DnsName(SERVER_NAME.try_into()?);
        params.subject_alt_names.extend(peer.is_server.then_some(server_name));
        params.subject_alt_names.extend(validity.ip.map(SanType::IpAddress));
        params.serial_number = Some(random::<16>().to_vec().into());
        let since_1970 = Duration::from_millis(validity.until.0.try_into()?);
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + since_1970;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        Ok(params.signed_by(&SubjectPublicKeyInfo::from_der(key)?, &issuer)?.pem())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_says_what_the_cluster_chose_and_not_what_was_asked() {
        let authority = Authority::unpack(&Authority::generate().unwrap().pack()).unwrap();
        let greedy = CertificateParams::new([SERVER_NAME.to_owned(), node_name(NodeId(1))]);
        let request = greedy.unwrap().serialize_request(&KeyPair::generate().unwrap()).unwrap();
        let key = key_of_request(request.der()).unwrap();
        for ip in [None, "10.0.0.1".parse().ok(), "fd00::1".parse().ok()] {
            let peer = Peer { id: NodeId(7), is_server: ip.is_some() };
            let validity = Validity { until: WallTime(1_800_000_000_000), ip };
            let pem =
                authority.certify(&Certification { peer, key: key.clone(), validity }).unwrap();
            assert_eq!(peer_of(&der_of(&pem).unwrap()), Some(peer));
            assert_eq!(validity_of(&pem).unwrap(), validity);
        }
    }

    #[test]
    fn a_request_that_its_key_did_not_sign_is_refused() {
        let mut request = request_for(&KeyPair::generate().unwrap().serialize_pem()).unwrap();
        *request.last_mut().unwrap() ^= 1;
        assert!(key_of_request(&request).is_err());
    }
}
