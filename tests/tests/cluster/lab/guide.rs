//! The production guide's own commands and files.

use berth_tests::Lab;

const GUIDE: &str = include_str!("../../../../docs/production.md");
/// Emulation is too slow for the default.
const LEASE: &str = "20s";

/// The guide's block of code that has these words.
#[track_caller]
pub fn block(words: &str) -> &'static str {
    let mut blocks = GUIDE.split("```").skip(1).step_by(2);
    let block = blocks.find(|block| block.contains(words)).expect("the guide has it");
    block.split_once('\n').unwrap().1
}

/// Sets so many guests up as the guide says. `before_start` is run on each once it has its files.
pub fn follow(lab: &mut Lab, guests: usize, before_start: &str) {
    for guest in 1..=guests {
        lab.run(guest, &format!("cd /lab\n{}", block("tar -xzf")));
        let file = match guest {
            1 => block("init = true").to_owned(),
            _ => {
                let token = lab.run(1, "berth token create 2>/dev/null");
                let file = block("join = ").replace("berth-join-1.AQAK...", token.trim());
                file.replace(r#""n2""#, &format!(r#""n{guest}""#))
                    .replace(".2:", &format!(".{guest}:"))
            }
        };
        lab.run(guest, &format!("cat > /etc/berth/node.toml <<'END'\n{file}END\n{before_start}"));
        lab.until(guest, "systemctl is-active docker");
        lab.run(guest, block("systemctl enable"));
        if guest == 1 {
            lab.until(1, "berth --config /var/lib/berth/admin.toml status");
            lab.run(1, block("root.key >"));
            lab.run(1, &format!("berth settings --lease {LEASE}"));
        }
        lab.until(1, &format!("berth node list | grep -E '^n{guest} .*ready'"));
    }
    lab.until(1, &format!("test $(berth node list | grep -c voter) = {guests}"));
    let admin = lab.run(1, "cat ~/admin.toml");
    (2..=guests)
        .for_each(|guest| _ = lab.run(guest, &format!("cat > ~/admin.toml <<'END'\n{admin}END")));
}
