//! Files as people save them: with a byte order mark, CRLF and any letters, wherever they like.

use std::fs;

use berth_tests::{Cluster, wait_until};

use crate::{BERTH, json, quick};

const FOLDER: &str = "My Files/données 東京";

fn as_on_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[test]
fn a_node_a_client_and_a_workload_read_the_same_from_a_folder_with_spaces() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    let within = |name| format!("{FOLDER}/{name}");
    let sandbox = &cluster.sandbox;
    fs::create_dir_all(sandbox.path(&within("dépôt local"))).unwrap();
    let node = format!(
        "# Nœud\ndir = 'nœud 1'\nname = 'n1'\nlisten = '{}'\ninit = true\n\
        pool = {{ name = 'local', size = '1GiB', path = {:?} }}\n[label]\nroom = '''\nsalle à 東京'''\n",
        sandbox.free_address(),
        sandbox.path(&within("dépôt local")),
    );
    sandbox.write(&within("nœud 1.toml"), as_on_windows(&node));
    let words = ["node", "run", "--file", &within("nœud 1.toml")];
    let _node = sandbox.spawn("n1", sandbox.command(&[]).args(words));
    let admin = || fs::read_to_string(sandbox.path(&within("nœud 1/admin.toml")));
    wait_until("its configuration", admin, Result::is_ok);
    sandbox
        .write(&within("my client.toml"), as_on_windows(&format!("# Clé\n{}", admin().unwrap())));
    cluster.config = within("my client.toml");
    cluster.wait_until("the node", |status| status.node_is("n1", "ready"));
    cluster.run(&["volume", "create", "data", "--pool", "local", "--size", "1MiB"]).ok();

    let keys = "env.WORD = 'café 東京'\nnode_labels.room = 'salle à 東京'\nvolumes = ['data']
files = [{ path = 'é a', source = 'mon é.txt' }, { path = 'b', content = '''\none\ntwo''' }]";
    let show = "echo \"<$WORD|$(cat 'é a')|$(wc -c < b)>\"\nexec sleep 300";
    let (plain, file) = (quick("db", show, keys), within("ma base.toml"));
    cluster.sandbox.write(&within("mon é.txt"), "naïve");
    cluster.sandbox.write(&file, as_on_windows(&plain));
    cluster.run(&["apply", &file]).ok();
    cluster.wait_for_log("db", "<café 東京|naïve|7>");
    cluster.run(&["exec", "db", "--", "echo", "à 東京"]).ok().says("à 東京");
    cluster.sandbox.write(&file, plain);
    assert_eq!(json(&cluster, &["apply", &file])["workloads"][0]["verdict"], "unchanged");
}

#[test]
fn a_node_file_means_the_same_with_crlf_and_a_mistake_is_at_the_same_place() {
    let sandbox = BERTH.sandbox();
    for (text, expected) in [
        ("# é\nlabel = { a = 'é', b = [] }\n", "my node.toml:2:24: expected one value"),
        ("dir = 'a'\nname = '''\nn\n1'''\n", "my node.toml:2:8: \"n\\n1\" is not"),
    ] {
        for saved in [text.to_owned(), as_on_windows(text)] {
            sandbox.write("my node.toml", saved);
            sandbox.run(&["node", "run", "--file", "my node.toml"]).exits(2).says(expected);
        }
    }
}
