//! The judge of what one client was told. A read must show the last change that was acknowledged,
//! and none that was refused. One that got no answer may be made at any later time, but only once.

use std::collections::BTreeMap;

/// By key. A key that does not exist is left out.
pub type Values = BTreeMap<String, u64>;

#[derive(Clone, Debug)]
pub struct Write {
    pub key: String,
    /// `None` removes the key.
    pub value: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Answer {
    Acknowledged,
    Refused,
    Unknown,
}

#[derive(Default)]
pub struct Ledger(BTreeMap<String, Entry>);

#[derive(Default)]
struct Entry {
    value: Option<u64>,
    unanswered: Vec<Option<u64>>,
}

impl Ledger {
    pub fn record(&mut self, Write { key, value }: Write, answer: Answer) {
        let entry = self.0.entry(key).or_default();
        match answer {
            Answer::Acknowledged => entry.value = value,
            Answer::Refused => {}
            Answer::Unknown => entry.unanswered.push(value),
        }
    }

    pub fn judge(&mut self, read: &Values) -> Result<(), String> {
        read.keys().for_each(|key| _ = self.0.entry(key.clone()).or_default());
        for (key, Entry { value, unanswered }) in &mut self.0 {
            let seen = read.get(key).copied();
            if seen != *value {
                let late = unanswered.iter().position(|one| *one == seen).ok_or_else(|| {
                    format!("{key} is {seen:?}, and must be {value:?} or one of {unanswered:?}")
                })?;
                *value = unanswered.swap_remove(late);
            }
        }
        Ok(())
    }
}

mod tests {
    use super::Answer::{Acknowledged, Refused, Unknown};
    use super::*;

    fn told(answers: &[(Option<u64>, Answer)]) -> Ledger {
        let mut ledger = Ledger::default();
        for &(value, answer) in answers {
            ledger.record(Write { key: "a".into(), value }, answer);
        }
        ledger
    }

    fn allows(ledger: &mut Ledger, seen: Option<u64>) -> bool {
        ledger.judge(&Values::from_iter(seen.map(|value| ("a".to_owned(), value)))).is_ok()
    }

    #[test]
    fn a_lost_write_a_lost_delete_and_a_refused_write_that_was_made_are_caught() {
        let writes = [(Some(1), Acknowledged), (Some(2), Acknowledged), (Some(3), Refused)];
        let verdicts = [None, Some(1), Some(2), Some(3)].map(|it| allows(&mut told(&writes), it));
        assert_eq!(verdicts, [false, false, true, false]);
        assert!(!allows(&mut told(&[(Some(1), Acknowledged), (None, Acknowledged)]), Some(1)));
        assert!(!allows(&mut told(&[]), Some(1)));
    }

    #[test]
    fn a_write_with_no_answer_may_land_late_and_is_then_never_undone() {
        let mut ledger = told(&[(Some(1), Unknown), (Some(2), Acknowledged)]);
        assert_eq!([2, 1, 2].map(|seen| allows(&mut ledger, Some(seen))), [true, true, false]);
    }
}
