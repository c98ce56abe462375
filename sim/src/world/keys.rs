//! Secrets and certificates, under a cipher that only pretends.

use berth_core::Input;
use berth_core::model::{Cipher, Name, Validity, WallTime};
use berth_core::rules::keys::KeyJob;
use berth_core::rules::secret::NewSecret;
use berth_core::state::KeyHolder;
use berth_core::testing::Pretend;
use berth_core::wire::Change;

use super::{World, WorldMark};
use crate::scenario::full_name;

impl World {
    /// The change that sets a secret. Each value is new, and is sealed to the newest key that any
    /// server has.
    pub(super) fn set_secret(&mut self, name: &Name) -> Change {
        let fingerprint = self.secret_values.len() as u64;
        let (value, keyring) =
            (format!("hush {fingerprint}").into_bytes(), self.committed.keyring());
        let (generation, sealed) = (keyring.generation, self.cipher.seal(keyring.public, &value));
        self.secret_values.insert(value, name.clone());
        Change::SetSecret(Box::new(NewSecret {
            name: full_name(name),
            generation,
            sealed,
            fingerprint,
        }))
    }

    pub(super) fn run_key_job(&mut self, index: usize, job: KeyJob) {
        let (id, key) =
            (self.machines[index].id.expect("it runs"), Pretend::key(self.machines[index].key));
        let (result, due) = (
            job.run(&mut self.cipher, KeyHolder::Server(id, &key)),
            self.now + self.millis(0..=30),
        );
        self.tell_node(index, due, Input::Keys(result));
    }

    pub(super) fn take_certificate(&mut self, index: usize, certificate: &[u8]) {
        let until =
            WallTime(i64::from_le_bytes(certificate.try_into().expect("it is only its end")));
        let validity = Validity { until, ..self.machines[index].certificate };
        self.machines[index].certificate = validity;
        self.trace.mark(WorldMark::CertificateRenewed);
        self.tell_node(index, self.now, Input::Certified(validity));
    }

    pub(super) fn has_certificate(&self, index: usize) -> bool {
        self.time_on(index).wall < self.machines[index].certificate.until
    }
}
