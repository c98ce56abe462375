//! Secrets and certificates, under a cipher that only pretends.

use berth_core::Input;
use berth_core::model::{Name, Peer, SecretKey, Validity};
use berth_core::rules::keys::KeyJob;
use berth_core::rules::membership::{self, Bearer};
use berth_core::rules::secret::NewSecret;
use berth_core::state::{KeyHolder, State};
use berth_core::testing::Pretend;
use berth_core::wire::{Change, Request};

use super::{World, WorldMark};
use crate::scenario::full_name;

impl World {
    /// The change that sets a secret. Each value is new, and is sealed to the newest key that any
    /// server has.
    pub(super) fn set_secret(&mut self, name: &Name) -> Change {
        self.seal_secret(name, self.secret_values.len() as u64)
    }

    /// A real server seals a value anew for each call. That matters only once a revived cluster has
    /// given the number of the client's key to another.
    pub(super) fn seal_open_secrets_again(&mut self) {
        for index in 0..self.clients.len() {
            let client = &self.clients[index];
            if let (Request::Change { id, change: Change::SetSecret(new) }, None) =
                (client.request.clone(), &client.answer)
            {
                let change = self.seal_secret(&new.name.name, new.fingerprint);
                self.clients[index].request = Request::Change { id, change };
            }
        }
    }

    fn seal_secret(&mut self, name: &Name, fingerprint: u64) -> Change {
        let value = format!("hush {fingerprint}").into_bytes();
        let sealed = self.committed.keyring().entrust(&mut self.cipher, &value, fingerprint);
        self.secret_values.insert(value, name.clone());
        Change::SetSecret(Box::new(NewSecret::new(full_name(name), sealed)))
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

    /// The request for a new authority, with a root key that the operator has just made.
    pub(super) fn rotate_authority(&mut self) -> Change {
        let number = Pretend::RECOVERY - self.root_keys.len() as u64;
        self.root_keys.push(number);
        Change::RotateAuthority(self.cipher.new_root(self.committed.keyring(), number))
    }

    /// The one of the operator's root keys that the state is for.
    pub fn root_key(&self, state: &State) -> SecretKey {
        let mut keys = self.root_keys.iter().map(|&number| Pretend::key(number));
        keys.find(|key| *key.0 == state.keyring().recovery_key.0).unwrap_or(Pretend::key(0))
    }

    pub(super) fn take_certificate(&mut self, index: usize, certificate: &[u8]) {
        let (validity, machine) = (Pretend::read(certificate).0, &mut self.machines[index]);
        if validity.authority != machine.directory.authority() {
            return;
        }
        let validity = Validity { ip: machine.certificate.ip, ..validity };
        machine.certificate = validity;
        self.trace.mark(WorldMark::CertificateRenewed);
        self.tell_node(index, self.now, Input::Certified(validity));
    }

    /// Whether the node on `judge` would keep a connection with the one on `peer`.
    pub(super) fn believes(&mut self, judge: usize, peer: usize) -> bool {
        let shown = self.machines[peer].certificate;
        if shown.until <= self.time_on(peer).wall {
            return false;
        }
        // A later authority is endorsed by each before it.
        if shown.authority >= self.machines[judge].directory.authority() {
            return true;
        }
        self.trace.mark(WorldMark::OldCertificateShown);
        let key = self.newcomer(peer).keys.tls;
        // A removed node gets as far as being told so.
        self.bearer(judge, self.peer(peer), &key) != Bearer::Unproven
    }

    /// What a node makes of a certificate that a replaced authority has signed for this key.
    pub fn bearer(&self, judge: usize, peer: Peer, key: &[u8]) -> Bearer {
        let judge = &self.machines[judge];
        let state = judge.node.as_ref().and_then(|node| node.state());
        membership::bearer(peer, key, &judge.directory, state)
    }
}
