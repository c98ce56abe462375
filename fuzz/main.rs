//! libFuzzer's entry. `BERTH_FUZZ` names the target, whose seeds it writes to `BERTH_CORPUS`.

#![no_main]

use std::sync::LazyLock;

use berth_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("BERTH_FUZZ").unwrap_or_default();
    TARGETS.into_iter().find(|target| target.name == name).expect("give frame, token or snapshot")
});

libfuzzer_sys::fuzz_target!(
    init: {
        let corpus = std::env::var("BERTH_CORPUS").expect("`cargo xtask fuzz` sets it");
        for (number, seed) in (TARGET.seeds)().iter().enumerate() {
            std::fs::write(format!("{corpus}/seed-{number}"), seed).expect("it can be written");
        }
    },
    |input: &[u8]| {
        TARGET.check(input);
    }
);
