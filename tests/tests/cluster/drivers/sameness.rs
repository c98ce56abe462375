//! A process and a container see the same of the same `mounts`, `files` and `user`.

use std::fs;
use std::os::unix::net::UnixListener;

use super::Yard;
use crate::quick;

/// Each case has its mounts, a script that looks at them from `TOP`, and what that prints. `HOST` is a
/// directory of the machine with `file`, `socket` and `dir/inner` in it.
const CASES: [(&[&str], &str, &str); 3] = [
    (
        &[
            "{ volume = 'site', path = 'TOP/www' }",
            "{ volume = 'uploads', path = 'TOP/www/uploads' }",
            "{ volume = 'site', subpath = 'cache', path = 'TOP/www/uploads/a/cache' }",
        ],
        "echo 1 > www/uploads/one; echo 2 > www/uploads/a/cache/two
        cat $BERTH_VOLUME_UPLOADS/one www/cache/two www/uploads/conf; stat -c %u www www/uploads",
        "1 2 text 4321 4321",
    ),
    (
        &[
            "{ host = 'HOST/file', path = 'TOP/www/file', read_only = true }",
            "{ host = 'HOST/socket', path = 'TOP/run/socket' }",
            "{ volume = 'site', path = 'TOP/www' }",
        ],
        "cat www/file www/uploads/conf; test -S run/socket && echo socket; echo > www/file || echo locked",
        "plain text socket locked",
    ),
    (
        &[
            "{ host = 'HOST/dir', path = 'TOP/www', read_only = true }",
            "{ volume = 'uploads', path = 'TOP/www/deep/er' }",
        ],
        "cat www/inner www/uploads/conf; touch www/deep/er/x && echo wrote; touch www/x || echo locked
        stat -c '%u %a' www/uploads/conf",
        "inner text wrote locked 4321 400",
    ),
];

fn orders<'a>(items: &[&'a str]) -> Vec<Vec<&'a str>> {
    let with_first = |at: usize| {
        let mut rest = items.to_vec();
        let first = rest.remove(at);
        orders(&rest).into_iter().map(move |order| [vec![first], order].concat())
    };
    if items.is_empty() {
        vec![Vec::new()]
    } else {
        (0..items.len()).flat_map(with_first).collect()
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn a_process_and_a_container_see_the_same_in_every_order() {
    let yard = Yard::new(1);
    let (cluster, sandbox) = (&yard.cluster, &yard.cluster.sandbox);
    let open = |path: &str| {
        berth_tests::output_of(
            std::process::Command::new("chmod").arg("a+x").arg(sandbox.path(path)),
        )
    };
    open("");
    fs::create_dir_all(sandbox.path("host/dir")).unwrap();
    sandbox.write("host/file", "plain\n");
    sandbox.write("host/dir/inner", "inner\n");
    let _socket = UnixListener::bind(sandbox.path("host/socket")).unwrap();
    let cases = CASES.iter().flat_map(|(mounts, look, seen)| {
        orders(mounts).into_iter().map(move |it| (it, look, seen))
    });
    for (number, (mounts, look, seen)) in cases.enumerate() {
        let kinds = [("process", String::new()), ("container", yard.keys())];
        let mut file = String::new();
        for (kind, keys) in &kinds {
            let name = format!("{kind}{number}");
            for volume in ["site", "uploads"] {
                cluster
                    .run_line(&format!("volume create {volume}{name} --pool local --size 1MiB"))
                    .ok();
            }
            let keys = format!(
                "{keys}\nuser = 4321\nstop_timeout = '0s'\nvolumes = ['site', 'uploads']\nmounts = [{}]
                files = [{{ path = 'TOP/www/uploads/conf', content = \"text\\n\", mode = '0400' }}]",
                mounts.join(", ")
            );
            let script = format!("cd TOP; echo saw $({{ {look}; }} 2>/dev/null).; exec sleep 300");
            file += &quick(&name, &script, &keys)
                .replace("'site'", &format!("'site{name}'"))
                .replace("'uploads'", &format!("'uploads{name}'"))
                .replace("_UPLOADS", &format!("_UPLOADS{}", name.to_uppercase()))
                .replace("TOP", sandbox.path(&name).to_str().unwrap())
                .replace("HOST", sandbox.path("host").to_str().unwrap());
        }
        cluster.apply(&file);
        for (kind, _) in &kinds {
            let name = format!("{kind}{number}");
            let log = cluster.wait_for_log(&name, "saw ");
            assert!(log.contains(&format!("saw {seen}.")), "{kind} with {mounts:?}: {log}");
            cluster.run(&["delete", &name, "--detach"]).ok();
        }
    }
}
