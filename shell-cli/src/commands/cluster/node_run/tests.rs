use std::fs;
use std::time::Duration;

use berth_core::model::spec::MonitorAction;
use berth_core::model::{ByteCount, MilliCpu, Roles};
use berth_net::node::{Enrolment, Options};
use clap::Parser;

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    args: super::Args,
}

fn options(file: &str, flags: &[&str]) -> Result<Options, String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("node.toml");
    fs::write(&path, file).unwrap();
    let words = [&["run", "--file", path.to_str().unwrap()], flags].concat();
    Line::try_parse_from(words).map_err(|error| error.to_string())?.args.into_options()
}

#[test]
fn a_file_as_people_save_it_gives_every_option() {
    let file = "\u{feff}dir = 'data'\r\nname = 'n1'\r\nlisten = '0.0.0.0:7400'\r\n\
        advertise = '10.0.0.1'\r\ninit = true\r\nrole = ['server']\r\ncpu = 1.5\r\n\
        memory = '1 GiB'\r\nlease = '1m30s'\r\n[label]\r\nrack = 7\r\n";
    let options = options(file, &[]).unwrap();
    assert!(options.dir.is_absolute() && options.dir.ends_with("data"));
    assert_eq!(options.advertise, Some("10.0.0.1:7400".parse().unwrap()));
    assert_eq!(options.roles, Some(Roles { server: true, worker: false, ingress: false }));
    assert_eq!((options.cpu, options.memory), (Some(MilliCpu(1500)), Some(ByteCount(1 << 30))));
    assert_eq!(options.labels["rack"], "7");
    let lease = Duration::from_secs(90);
    assert!(
        matches!(options.enrolment, Some(Enrolment::Init(settings, _)) if settings.lease == lease)
    );
}

#[test]
fn a_flag_overrides_the_file_and_labels_add_up() {
    let file = "dir = '/a'\ncpu = 8\nlabel = ['zone=a', 'disk=ssd']";
    let options = options(file, &["--cpu", "2", "--label", "zone=b"]).unwrap();
    assert_eq!(options.cpu, Some(MilliCpu(2000)));
    assert_eq!((&*options.labels["zone"], &*options.labels["disk"]), ("b", "ssd"));
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_column() {
    for (file, expected) in [
        ("\nlisen = 'x'", ":2:1: unknown key \"lisen\": the nearest is \"listen\""),
        ("memory = 512", ":1:10: \"512\" is not an amount of memory"),
        ("role = ['server', 'boss']", ":1:19: \"boss\" is not a role"),
        ("lease = '1s'", ":1:9: a lease of 1s is refused"),
        ("crash_command = []", ":1:17: a command must name a program"),
        ("reboot-command = 'say \"it'", ":1:18: a quotation is not closed"),
        ("name = ", ":1:"),
    ] {
        let error = options(file, &[]).unwrap_err();
        assert!(error.contains(&format!("node.toml{expected}")), "{error}");
    }
}

#[test]
fn a_machine_action_is_a_list_or_quoted_words_and_there_is_none_by_default() {
    assert!(options("dir = '/a'", &[]).unwrap().machine_actions.is_empty());
    let file = "dir = '/a'\nreboot-command = 'old'\ncrash_command = ['say', 'a, b']";
    let actions = options(file, &["--reboot-command", "say 'a b' $c"]).unwrap().machine_actions;
    assert_eq!(actions[&MonitorAction::Reboot], ["say", "a b", "$c"]);
    assert_eq!(actions[&MonitorAction::Crash], ["say", "a, b"]);
}

#[test]
fn a_bad_token_is_never_repeated() {
    let from_flag = options("dir = '/a'", &["--join", "berth-join-1.hush"]);
    for result in [from_flag, options("join = 'berth-join-1.hush'", &[])] {
        let error = result.unwrap_err();
        assert!(error.contains("truncated or mistyped") && !error.contains("hush"), "{error}");
    }
}

#[test]
fn options_that_contradict_each_other_are_refused() {
    assert!(options("dir = '/a'", &["--init", "--join", "x"]).unwrap_err().contains("not both"));
    assert!(options("dir = '/a'", &["--lease", "9s"]).unwrap_err().contains("needs --init"));
}

#[test]
fn hardware_comes_from_tables_or_from_flags_which_replace_them() {
    let file = "dir = '/a'\ndisk = '1TiB'\novercommit_cpu = 1.5\nno-gpus = true\n\
        [[pool]]\nname = 'fast'\nclass = 'ssd'\nsize = '1GiB'\n\
        [[pool]]\nname = 'slow'\nsize = '2G'";
    let from_file = options(file, &[]).unwrap();
    assert_eq!((from_file.disk, from_file.gpus), (Some(ByteCount(1 << 40)), Some(Vec::new())));
    assert_eq!((from_file.overcommit.cpu_percent, from_file.overcommit.memory_percent), (150, 100));
    let classes: Vec<_> = from_file.pools.values().map(|pool| pool.class.as_str()).collect();
    assert_eq!(classes, ["ssd", "slow"]);

    let gpus = "model=T4, memory=16GiB, count=2; model=MI300X,memory=192GB,vendor=amd";
    let flagged = options(file, &["--gpu", gpus, "--pool", "name=a,size=1MiB"]).unwrap();
    let gpus = flagged.gpus.unwrap();
    let gpus: Vec<_> = gpus.iter().map(|gpu| format!("{} {}", gpu.vendor, gpu.model)).collect();
    assert_eq!(gpus, ["nvidia T4", "nvidia T4", "amd MI300X"]);
    assert_eq!(flagged.pools.len(), 1);
}

#[test]
fn bad_hardware_is_refused_by_name() {
    let nine = "model=T4,memory=1GiB,count=9";
    let cases: [(&[&str], &str); 11] = [
        (&["--disk", "-1GiB"], "cannot be negative"),
        (&["--disk", "0GiB"], "more than zero"),
        (&["--overcommit-memory", "0.5"], "from 1 to 100"),
        (&["--pool", "name=a"], "`size` is missing"),
        (&["--pool", "name=a,size=9EiB"], "in `size`"),
        (&["--pool", "name=a,size=1G;name=a,size=2G"], "declares a twice"),
        (&["--gpu", "modle=T4"], "unknown key \"modle\""),
        (&["--gpu", "model=,memory=1GiB"], "in `model`"),
        (&["--gpu", "model=T4,memory=1GiB,count=0"], "in `count`"),
        (&["--gpu", nine, "--gpu", nine], "18 GPUs"),
        (&["--gpu", nine, "--no-gpus"], "not both"),
    ];
    for (flags, expected) in cases {
        let error = options("dir = '/a'", flags).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
