//! Each target refuses its input, or takes it for a value that then survives encoding.

use berth_base::identity::JoinToken;
use berth_core::format::{Format, Level};
use berth_core::model::Profile;
use berth_core::model::spec::DEFAULT_DEMAND;
use berth_core::rules::snapshot;
use berth_core::testing::Bench;
use berth_core::wire::Message;
use berth_net::backup::Backup;

pub struct Target {
    pub name: &'static str,
    /// What the input is encoded as again, if it is taken.
    recode: fn(&[u8]) -> Option<Vec<u8>>,
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 3] = [
    Target {
        name: "frame",
        recode: |bytes| Some(Message::decode(bytes).ok()?.encode().into()),
        seeds: || {
            let at_each_level = |(_, message): (_, Message)| {
                Level::ALL
                    .into_iter()
                    .filter_map(move |at| Some(message.encode_at(at).ok()?.into()))
            };
            Message::specimens().into_iter().flat_map(at_each_level).collect()
        },
    },
    Target {
        name: "token",
        recode: |bytes| {
            Some(str::from_utf8(bytes).ok()?.parse::<JoinToken>().ok()?.to_string().into())
        },
        seeds: || {
            let servers = vec![([127, 0, 0, 1], 7400).into()];
            vec![
                JoinToken { servers, ca_fingerprint: [1; 32], secret: "seed".into() }
                    .to_string()
                    .into(),
            ]
        },
    },
    Target {
        name: "snapshot",
        recode: |bytes| {
            drop(Backup::read(&bytes.to_vec().into()));
            Some(snapshot::encode(&snapshot::decode(bytes).ok()?).into())
        },
        seeds: || {
            let profile = Profile::new(([127, 0, 0, 1], 7400).into(), DEFAULT_DEMAND);
            let nodes =
                ["n1", "n2"].map(|name| (name.parse().expect("it is a name"), profile.clone()));
            vec![snapshot::encode(Bench::new(nodes).expect("they are valid").state()).into()]
        },
    },
];

impl Target {
    /// Whether the input was taken.
    pub fn check(&self, input: &[u8]) -> bool {
        let encoded = (self.recode)(input);
        encoded.inspect(|once| assert_eq!((self.recode)(once).as_ref(), Some(once))).is_some()
    }
}

#[test]
fn every_seed_is_taken_and_none_that_is_cut_short() {
    for target in TARGETS {
        for seed in (target.seeds)() {
            assert!(
                target.check(&seed) && !target.check(&seed[..seed.len() - 1]),
                "{}",
                target.name
            );
        }
    }
}

#[test]
fn a_length_that_lies_is_not_allocated() {
    for target in TARGETS {
        for seed in (target.seeds)() {
            // Each is cut short after a varint that claims petabytes. Only a last number can be that.
            let lies = (1..seed.len()).map(|at| [&seed[..at], &[0xff; 7], &[0x7f]].concat());
            let taken = lies.filter(|lie| target.check(lie)).count();
            assert!(taken <= 1, "{} took {taken} inputs that were cut short", target.name);
        }
    }
}
