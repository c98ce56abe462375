//! Warnings in the node's own log. Peers and strangers can cause them, so their rate is bounded.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The same warning is logged at most once in this time.
const QUIET: Duration = Duration::from_secs(30);
/// At most this many different warnings are logged within [`QUIET`].
const MAX_WARNINGS: usize = 256;

static RECENT: Mutex<Recent> = Mutex::new(Recent(BTreeMap::new()));

pub fn warn(text: String) {
    if is_news(&text) {
        tracing::warn!("{text}");
    }
}

pub fn is_news(text: &str) -> bool {
    RECENT.lock().unwrap_or_else(PoisonError::into_inner).admit(text, Instant::now())
}

struct Recent(BTreeMap<String, Instant>);

impl Recent {
    fn admit(&mut self, text: &str, now: Instant) -> bool {
        self.0.retain(|_, logged| now - *logged < QUIET);
        let is_news = self.0.len() < MAX_WARNINGS && !self.0.contains_key(text);
        if is_news {
            self.0.insert(text.to_owned(), now);
        }
        is_news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_and_a_flood_are_held_back_for_a_while() {
        let (mut recent, now) = (Recent(BTreeMap::new()), Instant::now());
        assert!(recent.admit("a", now));
        assert!(!recent.admit("a", now));
        let logged = (0..1000).filter(|number| recent.admit(&number.to_string(), now)).count();
        assert_eq!(logged, MAX_WARNINGS - 1);
        assert!(recent.admit("a", now + QUIET));
    }
}
