//! What runs in the lab throughout, and the judge of what it writes.

use std::collections::BTreeMap;

use berth_tests::Lab;

const NAMES: [&str; 2] = ["process", "container"];
const IMAGE: &str = "localhost/busybox";

/// Starts a fenced process and a fenced container. Each writes who it is four times a second, and
/// says so if it is asked to stop.
pub fn start(lab: &mut Lab, guests: usize) {
    let import = format!(
        "mkdir -p /tmp/image/bin && cd /tmp/image && cp /bin/busybox bin && ln -s busybox bin/sh
        tar c . | docker import - {IMAGE}; sync"
    );
    (1..=guests).for_each(|guest| _ = lab.run(guest, &import));
    let write = r#"'''
        exec > /run/witness
        who="$BERTH_WORKLOAD $BERTH_NODE $BERTH_EPOCH"
        trap 'echo "$who stopped"; exit' TERM
        while echo "$who runs"; do busybox sleep 0.25; done'''"#;
    let mount = "mounts = [{ host = '/run/witness', path = '/run/witness' }]";
    let table = |name| {
        format!("[workload.{name}]\ncommand = ['sh', '-c', {write}]\nstart_timeout = '3m'\n")
    };
    let file = format!("{}{}image = '{IMAGE}'\n{mount}", table(NAMES[0]), table(NAMES[1]));
    apply(lab, &file, "--detach");
    wait_until_both_write(lab);
}

pub fn apply(lab: &mut Lab, file: &str, flags: &str) {
    lab.until(
        1,
        &format!("cat > /tmp/file.toml <<'END'\n{file}\nEND\nberth apply /tmp/file.toml {flags}"),
    );
}

#[track_caller]
pub fn wait_until_both_write(lab: &mut Lab) {
    let earlier = lab.witnessed().len();
    let writes =
        |lines: &[String], name| lines.iter().filter(|it| it.starts_with(name)).count() > 4;
    let look = |lab: &mut Lab| NAMES.map(|name| writes(&lab.witnessed()[earlier..], name));
    lab.wait("both to write", look, |both| *both == [true; 2]);
}

/// The node and the epoch of each copy of each workload so far, in the order of their writing. It
/// fails if an earlier copy has written after a later one.
#[track_caller]
pub fn copies(lab: &Lab) -> BTreeMap<String, Vec<(String, u64)>> {
    let mut all = BTreeMap::<_, Vec<(String, u64)>>::new();
    for line in lab.witnessed() {
        // A guest that is reset leaves half a line.
        let [name, node, epoch, "runs" | "stopped"] = Vec::from_iter(line.split(' '))[..] else {
            continue;
        };
        let (copies, copy) =
            (all.entry(name.to_owned()).or_default(), (node.to_owned(), epoch.parse().unwrap()));
        if copies.last() != Some(&copy) {
            assert!(
                copies.iter().all(|it| it.1 < copy.1),
                "{name} has two copies: {copies:?}, {copy:?}"
            );
            copies.push(copy);
        }
    }
    all
}

/// The guest on which the process runs now.
pub fn host_of_process(lab: &Lab) -> usize {
    copies(lab)[NAMES[0]].last().unwrap().0[1..].parse().unwrap()
}

/// Reboots the guest, whose copies must each be asked to stop first.
#[track_caller]
pub fn reboot(lab: &mut Lab, guest: usize) {
    let here = copies(lab).into_iter().filter_map(|(name, mut all)| {
        let (node, epoch) = all.pop().filter(|(node, _)| *node == format!("n{guest}"))?;
        Some(format!("{name} {node} {epoch} stopped"))
    });
    let last_words = Vec::from_iter(here);
    lab.reboot_by(guest, "systemctl reboot");
    let witnessed = lab.witnessed();
    assert!(
        !last_words.is_empty() && last_words.iter().all(|it| witnessed.contains(it)),
        "{last_words:?}"
    );
}

/// A process on the guest is killed at its memory limit.
#[track_caller]
pub fn outgrow_a_limit(lab: &mut Lab, guest: usize) {
    let file = format!(
        "[workload.hog]\ncommand = ['tail', '/dev/zero']\nmemory = '24MiB'\nnodes = ['n{guest}']"
    );
    apply(lab, &file, "--detach");
    lab.until(1, "berth status hog | grep 'over its memory limit'");
    lab.until(1, "berth delete hog");
}
