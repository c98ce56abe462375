//! A cluster's authority, and those that it has replaced.
//!
//! The text is PEM: the authority's certificate, and then for each earlier one, newest first, its
//! *endorsement* of its successor's key and its own certificate. A node shows the endorsements, so a
//! client or a node that has missed a rotation still knows it.

use anyhow::{Context, ensure};
use pem::Pem;
use rustls::pki_types::CertificateDer;

/// A node may miss this many rotations, and still return by itself.
const MAX_REPLACED: usize = 4;

pub struct Lineage(Vec<Pem>);

impl Lineage {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let all = pem::parse_many(text).context("the authority's certificate is damaged")?;
        ensure!(all.len() % 2 == 1, "the authority's certificate is damaged");
        Ok(Self(all))
    }

    /// The certificate of the present authority, as PEM.
    pub fn ca(&self) -> String {
        spell(&self.0[..1])
    }

    /// Whether the present authority or an earlier one has this fingerprint.
    pub fn has(&self, fingerprint: [u8; 32]) -> bool {
        self.authorities().any(|it| super::sha256(&it) == fingerprint)
    }

    /// Leaves the oldest out of an ancestry that has grown too long.
    pub(super) fn shortened(ancestry: &str) -> anyhow::Result<String> {
        let all = pem::parse_many(ancestry)?;
        Ok(spell(&all[..all.len().min(2 * MAX_REPLACED)]))
    }

    /// The present authority comes first.
    pub(super) fn authorities(&self) -> impl Iterator<Item = CertificateDer<'static>> {
        self.0.iter().step_by(2).map(der)
    }

    /// What a node shows after its own certificate. The authority is there because a joiner knows only
    /// its fingerprint.
    pub(super) fn chain(&self) -> impl Iterator<Item = CertificateDer<'static>> {
        self.0.iter().skip(1).step_by(2).chain(&self.0[..1]).map(der)
    }
}

fn der(certificate: &Pem) -> CertificateDer<'static> {
    certificate.contents().to_vec().into()
}

pub(super) fn spell(certificates: &[Pem]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    certificates.iter().map(|it| pem::encode_config(it, config)).collect()
}
