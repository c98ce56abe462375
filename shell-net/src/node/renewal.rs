//! Takes each new certificate into use, and keeps it for the next start.

use std::sync::{Arc, Mutex, PoisonError};

use berth_api::words::format_time;
use berth_base::identity::{Identity, validity_of};
use berth_base::warnings::warn;
use berth_core::Input;

use super::data_dir::{DataDir, MemberFile};

pub(super) struct CertificateRenewer {
    pub identity: Identity,
    pub dir: Arc<DataDir>,
    pub member: Mutex<MemberFile>,
}

impl CertificateRenewer {
    /// Takes a certificate into use and saves it, which blocks. If the disk is full, the
    /// certificate still serves until a restart.
    pub fn install(&self, certificate: &[u8]) -> Option<Input> {
        let mut member = self.member.lock().unwrap_or_else(PoisonError::into_inner);
        let mut take = || {
            let certificate = str::from_utf8(certificate)?;
            self.identity.renew(certificate)?;
            member.certificate = certificate.to_owned();
            validity_of(certificate)
        };
        let refuse = |error: &anyhow::Error| warn(format!("refused a new certificate: {error:#}"));
        let validity = take().inspect_err(refuse).ok()?;
        match self.dir.save_membership(&member) {
            Ok(()) => {
                tracing::info!("renewed the certificate, until {}", format_time(validity.until))
            }
            Err(error) => warn(format!("the next start will use the old certificate: {error:#}")),
        }
        Some(Input::Certified(validity))
    }
}
