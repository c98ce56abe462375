//! The `playback` command. That recordings are true is tested with real nodes.

use std::time::Duration;

use berth_core::model::{Instant, Now, TokenHash, WallTime};
use berth_core::wire::Config;
use berth_core::{Effect, Input, Node};
use berth_recording::{HEAD, Tape, block};

use crate::command::{json, sim};

/// A lone server's first 100 inputs. `extra` is recorded as a further effect of the last.
fn recording(extra: Option<Effect>) -> Vec<u8> {
    let config = Config::pretend(TokenHash([0; 32]));
    let (mut tape, mut bytes, mut effects) = (Tape::default(), Vec::new(), Vec::new());
    tape.start(Instant::ZERO, &config, &mut bytes);
    let mut node = Node::new(config, Instant::ZERO).unwrap();
    for turn in 1..=100 {
        let now =
            Now { monotonic: Instant::ZERO + Duration::from_millis(20 * turn), wall: WallTime(0) };
        let has_written = effects.drain(..).any(|it| matches!(it, Effect::Write(_)));
        let input = if has_written { Input::Written(Ok(())) } else { Input::Timer };
        tape.input(now, &input, &mut bytes);
        node.handle(now, input, &mut effects);
        effects.extend(extra.clone().filter(|_| turn == 100));
        tape.effects(&effects, node.next_deadline(), &mut bytes);
    }
    [HEAD.as_bytes(), &block(&bytes)].concat()
}

#[test]
fn it_exits_with_0_for_the_same_effects_1_for_others_and_2_for_a_garbled_file() {
    let directory = tempfile::tempdir().unwrap();
    let [file, page] =
        ["n1.rec", "n1.html"].map(|name| directory.path().join(name).display().to_string());
    for (extra, code) in [(None, 0), (Some(Effect::MayStop), 1)] {
        std::fs::write(&file, recording(extra)).unwrap();
        let (exit, said) = json(&["playback", &file, "--timeline", &page]);
        assert_eq!(
            (exit, &said["inputs"], &said["diverged"]),
            (code, &100.into(), &(code == 1).into())
        );
        let page = std::fs::read_to_string(&page).unwrap();
        assert!(
            page.contains("leader term") && page.contains("At input 100") == (code == 1),
            "exit code {code}"
        );
    }
    let mut garbled = recording(None);
    *garbled.last_mut().unwrap() ^= 1;
    std::fs::write(&file, garbled).unwrap();
    let (code, text) = sim(&["playback", &file]);
    assert!(code == 2 && text.contains("n1.rec: it is garbled"), "{text}");
}
