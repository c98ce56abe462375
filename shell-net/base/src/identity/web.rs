//! The certificates of hostnames, and an authority for those of a development cluster. That is never
//! the cluster's own, whose certificates would make a node of whoever claims a name.

use std::time::Duration;

use anyhow::{Context, anyhow};
use berth_core::model::{Plain, WallTime};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;

use super::{hex, random, tls};

const LOCAL_LIFETIME: Duration = Duration::from_hours(30 * 24);
/// A certificate begins this long ago, for clients whose clocks are behind.
const BACKDATING: Duration = Duration::from_hours(1);

/// Reads a PEM chain and its key. No error quotes them.
pub fn chain_and_key(
    pem: &[u8],
) -> anyhow::Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let key = PrivateKeyDer::from_pem_slice(&without_mark(pem));
    Ok((certificates(pem)?, key.map_err(|_| anyhow!("it has no private key"))?))
}

pub fn certificates(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&without_mark(pem)).collect();
    all.ok().filter(|all| !all.is_empty()).context("it has no certificate")
}

/// The certificates of a PEM file, and nothing else that it has, as PEM.
pub fn only_certificates(pem: &str) -> anyhow::Result<String> {
    let each = certificates(pem.as_bytes())?.into_iter().map(|der| {
        x509_parser::parse_x509_certificate(&der)?;
        Ok(pem::Pem::new("CERTIFICATE", der.to_vec()))
    });
    Ok(super::lineage::spell(&each.collect::<anyhow::Result<Vec<_>>>()?))
}

/// When a PEM chain begins and ends. It fails unless its key comes with it, and it is for the
/// hostname, if one is given.
pub fn lifetime(pem: &[u8], hostname: Option<&str>) -> anyhow::Result<(WallTime, WallTime)> {
    let (chain, key) = chain_and_key(pem)?;
    let chain = CertifiedKey::from_der(chain, key, &tls::provider())?.cert;
    if let Some(name) = hostname.map(|it| it.replace('*', "any")) {
        rustls::client::verify_server_name(
            &ParsedCertificate::try_from(&chain[0])?,
            &ServerName::try_from(name)?,
        )?;
    }
    let (_, first) = x509_parser::parse_x509_certificate(&chain[0])?;
    let [from, until] = [first.validity().not_before, first.validity().not_after];
    Ok((WallTime(from.timestamp() * 1000), WallTime(until.timestamp() * 1000)))
}

/// A P-256 key, as PEM.
pub fn new_key() -> anyhow::Result<Plain> {
    Ok(KeyPair::generate()?.serialize_pem().into_bytes().into())
}

/// A signing request, as DER.
pub fn request(hostname: &str, key: &[u8]) -> anyhow::Result<Vec<u8>> {
    Ok(named(hostname)?.serialize_request(&key_pair(key)?)?.der().to_vec())
}

/// Returns a new authority's key, and its certificate. Both are PEM.
pub fn new_authority() -> anyhow::Result<(Plain, String)> {
    let (key, mut params) = (new_key()?, CertificateParams::default());
    params
        .distinguished_name
        .push(DnType::CommonName, format!("Berth local authority {}", hex(&random::<4>())));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let certificate = params.self_signed(&key_pair(&key)?)?.pem();
    Ok(([&key, certificate.as_bytes()].concat().into(), certificate))
}

/// Signs a hostname's key with what [`new_authority`] gave first. Returns the certificate as PEM.
pub fn sign(authority: &[u8], hostname: &str, key: &[u8], now: WallTime) -> anyhow::Result<String> {
    let (chain, own_key) = chain_and_key(authority)?;
    let issuer = Issuer::from_ca_cert_der(&chain[0], KeyPair::try_from(&own_key)?)?;
    let (mut params, now) = (
        named(hostname)?,
        rcgen::date_time_ymd(1970, 1, 1) + Duration::from_millis(now.0.try_into()?),
    );
    params.distinguished_name.push(DnType::OrganizationName, "Berth");
    (params.not_before, params.not_after) = (now - BACKDATING, now + LOCAL_LIFETIME);
    params.serial_number = Some(random::<16>().to_vec().into());
    params.use_authority_key_identifier_extension = true;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    Ok(params.signed_by(&key_pair(key)?, &issuer)?.pem())
}

fn named(hostname: &str) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new([hostname.to_owned()])?;
    params.distinguished_name = DistinguishedName::new();
    Ok(params)
}

fn key_pair(pem: &[u8]) -> anyhow::Result<KeyPair> {
    Ok(KeyPair::from_pem(str::from_utf8(pem)?)?)
}

/// Files that were joined may each have brought one.
fn without_mark(pem: &[u8]) -> Plain {
    String::from_utf8_lossy(pem).replace('\u{feff}', "").into_bytes().into()
}
