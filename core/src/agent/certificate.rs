//! When a node asks for its next certificate.

use std::net::IpAddr;
use std::time::Duration;

use crate::model::{Instant, Now, Validity};

/// The longest pause after a new certificate before the next is asked for. Without a pause, a node
/// whose clock is ahead would ask without end.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Certificate {
    validity: Validity,
    since: Option<Instant>,
}

impl Certificate {
    pub fn new(validity: Validity, since: Option<Instant>) -> Self {
        Self { validity, since }
    }

    pub fn is_due(&self, lifetime: Duration, ip: IpAddr, now: Now) -> bool {
        let pause = LONGEST_PAUSE.min(lifetime / 10);
        self.since.is_none_or(|since| since + pause <= now.monotonic)
            && self.validity.is_due(lifetime, ip, now.wall)
    }
}
