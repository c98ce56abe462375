use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

/// A project in a folder named `My_Shop`.
struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        for (name, text) in files {
            let path = folder.path(name);
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(path, text))
                .unwrap();
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("My_Shop").join(name)
    }

    /// An error is given as `FILE:LINE:COLUMN: MESSAGE`.
    fn read(&self, names: &[&str], profiles: &[String]) -> Result<(Value, Preparations), String> {
        let variables =
            [("SET", "outer"), ("EMPTY", "")].map(|(name, it)| (name.into(), it.into()));
        let with =
            Surroundings { namespace: None, home: None, variables: &variables.into(), profiles };
        let read = read(&Vec::from_iter(names.iter().map(|name| self.path(name))), with);
        read.map(|(file, preparations)| (file.document, preparations)).map_err(|fault| {
            let FileError::Invalid(error) = fault.error else { return fault.error.to_string() };
            let ((line, column), name) = (error.line_and_column(), fault.path.file_name().unwrap());
            format!("{}:{line}:{column}: {error}", name.display())
        })
    }

    #[track_caller]
    fn document(&self) -> (Value, Preparations) {
        self.read(&["c.yaml"], &[]).unwrap()
    }
}

fn file_of(keys: &str) -> String {
    format!(
        "services:\n  a:\n    image: i\n{}",
        String::from_iter(keys.lines().map(|it| format!("    {it}\n")))
    )
}

/// The table that a service with these keys becomes.
#[track_caller]
fn service(keys: &str) -> Value {
    Folder::with(&[("c.yaml", &file_of(keys))]).document().0["workload"]["a"].take()
}

#[track_caller]
fn refusal(text: &str) -> String {
    Folder::with(&[("c.yaml", text)]).read(&["c.yaml"], &[]).map(|it| it.0).unwrap_err()
}

#[test]
fn a_project_is_a_namespace_and_an_app_and_its_names_become_plain() {
    let text = "services:\n  My.db: {image: i, container_name: PG, restart: always, volumes: [db_data:/data]}
  web: {image: i, restart: always, links: ['My.db:sql']}\nvolumes: {db_data: , unused: }";
    let expected = json!({
        "namespace": "my_shop",
        "volume": { "db_data": {} },
        "workload": {
            "my-db": {
                "app": "my_shop", "image": "i", "restarts": 5, "aliases": ["my.db", "pg", "sql"],
                "volumes": ["db_data"], "mounts": [{ "volume": "db_data", "path": "/data", "seed": true }],
            },
            "web": { "app": "my_shop", "image": "i", "restarts": 5, "parents": ["my-db"], "parents_started": ["my-db"] },
        },
    });
    assert_eq!(Folder::with(&[("c.yaml", text)]).document().0, expected);
    let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(Folder::with(&[("c.yaml", &saved)]).document().0, expected);
}

#[test]
fn variables_are_filled_in_as_compose_does_and_stay_text() {
    let cases = [
        ("$SET ${SET}x $$SET $ 5$", "outer outerx $SET $ 5$"),
        ("${EMPTY:-a} ${EMPTY-a} ${NONE-${SET}} ${NONE:-{b}}", "a  outer {b}"),
        ("${SET:+a}${EMPTY:+b}${EMPTY+c}${NONE+d}", "ac"),
        ("${SET:-${NONE:?unused}} $NONE.", "outer ."),
        ("${YAML}", "a: [b, #c"),
        ("$${secret.a}", "$${secret.a}"),
    ];
    for (written, meant) in cases {
        let text = file_of(&format!("environment: {{A: '{written}'}}"));
        let (document, _) =
            Folder::with(&[("c.yaml", &text), (".env", "YAML='a: [b, #c'\nSET=inner")]).document();
        assert_eq!(document["workload"]["a"]["env"]["A"], meant);
    }
}

#[test]
fn env_files_have_quotes_comments_and_variables_and_give_way_to_environment() {
    let lines = "\u{feff}# note\r\nexport A = a b # note\r\nB='$SET\\n'\nC=\"$SET\\n\\$x\ny\" # note\nD: ${A}#d\nSET\nNONE\nE=e\nF=f\n";
    let keys = "env_file: [one, {path: none, required: false}, {path: raw, format: raw}]\nenvironment: [E=1, F, EMPTY]";
    let (document, _) =
        Folder::with(&[("c.yaml", &file_of(keys)), ("one", lines), ("raw", "G='$g' #")]).document();
    let expected = json!({
        "A": "a b", "B": "$SET\\n", "C": "outer\n$x\ny", "D": "a b#d", "SET": "outer", "E": "1", "EMPTY": "", "G": "'$g' #",
    });
    assert_eq!(document["workload"]["a"]["env"], expected);
    let broken = Folder::with(&[("c.yaml", &file_of("")), (".env", "A=1\n\nPASSWORD='hunter2\n")]);
    assert_eq!(
        broken.read(&["c.yaml"], &[]).unwrap_err(),
        ".env:3:1: the ' that opens this value is never closed"
    );
}

#[test]
fn later_files_extends_includes_and_anchors_merge_by_composes_rules() {
    let folder = Folder::with(&[
        ("base/b.yaml", "services: {b: {image: i, command: [x, y], dns: 192.0.2.1, env_file: e, volumes: [/a:/m]}}"),
        ("base/e", "FILE=1"),
        ("part/p.yaml", "services: {p: {image: $IMAGE}, off: {image: i, profiles: [debug]}}"),
        ("part/.env", "IMAGE=part"),
        ("c.yaml", "include: [part/p.yaml]\nx-env: &env {A: 1.50, B: yes}
services: {a: {extends: {file: base/b.yaml, service: b}, environment: {<<: *env, C: 1}, ports: [1], cap_drop: [ALL]}}"),
        ("d.yaml", "services: {a: {command: z, dns: [192.0.2.2], environment: [C=2], volumes: ['/b:/m/:ro'], ports: !reset [], cap_drop: !override [KILL]}}"),
    ]);
    let (document, _) = folder.read(&["c.yaml", "d.yaml"], &[]).unwrap();
    let expected = json!({
        "app": "my_shop", "image": "i", "command": ["z"], "dns": ["192.0.2.1", "192.0.2.2"], "cap_drop": ["KILL"],
        "env": { "FILE": "1", "A": "1.5", "B": "yes", "C": "2" }, "may_finish": true, "restarts": 5,
        "mounts": [{ "host": "/b", "path": "/m", "read_only": true }],
    });
    assert_eq!(document["workload"]["a"], expected);
    assert_eq!(
        (&document["workload"]["p"]["image"], &document["workload"]["off"]),
        (&json!("part"), &Value::Null)
    );
    assert!(folder.read(&["c.yaml"], &["debug".into()]).unwrap().0["workload"]["off"].is_object());
}

#[test]
fn ports_keep_their_numbers_and_addresses() {
    let keys = "ports: ['80', '8080:80', '127.0.0.1:53:53/udp', '[::1]::9', '7-8:17-18', {target: 5, published: '6'}, '8080:80']";
    let ports = service(keys)["ports"].take();
    let brief = |(name, it): (&String, &Value)| {
        format!("{name} {} {} {}", it["expose_on"], it["expose"], it["port"])
    };
    let expected = [
        r#"tcp-17 "0.0.0.0" 7 17"#,
        r#"tcp-18 "0.0.0.0" 8 18"#,
        r#"tcp-5 "0.0.0.0" 6 5"#,
        "tcp-80 null true 80",
        r#"tcp-80-2 "0.0.0.0" 8080 80"#,
        r#"tcp-9 "::1" true 9"#,
        r#"udp-53 "127.0.0.1" 53 53"#,
    ];
    assert_eq!(Vec::from_iter(ports.as_object().unwrap().iter().map(brief)), expected);
}

#[test]
fn each_key_gets_the_meaning_that_it_has_in_compose() {
    let cases = [
        ("command: sh -c 'a \"b\"' #c \\$$d", "command", json!(["sh", "-c", "a \"b\""])),
        ("command: sh -c \"a \\ -b\" ''", "command", json!(["sh", "-c", "a  -b", ""])),
        ("command: a ';' 2>/dev/null && b", "command", json!(["a", ";"])),
        ("command: 'a #b'", "command", json!(["a", "#b"])),
        ("entrypoint: ''", "entrypoint", json!([])),
        ("restart: 'no'", "restarts", json!(0)),
        ("restart: on-failure:2", "monitor_action", json!("none")),
        ("restart: unless-stopped", "may_finish", Value::Null),
        ("healthcheck: {disable: true}", "may_finish", json!(true)),
        ("healthcheck: {test: [NONE]}", "may_finish", json!(true)),
        ("healthcheck: {test: ok}", "may_finish", Value::Null),
        ("x-berth: {ports: {http: {port: 80}}}", "may_finish", Value::Null),
        ("deploy: {replicas: 3}", "replicas", json!(3)),
        ("deploy: {replicas: 3}\nvolumes: [/data]", "scratch", json!(["/data"])),
        ("deploy: {replicas: 1}\nvolumes: [/data]", "scratch", Value::Null),
        ("deploy: {mode: global}", "replicas", json!("every-node")),
        ("mem_limit: 1g", "memory", json!("1GiB")),
        ("mem_limit: 1g", "reserve", json!({ "memory": "64MiB" })),
        (
            "deploy: {resources: {limits: {cpus: '0.5'}, reservations: {cpus: 0.25}}}",
            "reserve",
            json!({ "cpu": "250m" }),
        ),
        (
            "deploy: {placement: {constraints: [node.labels.a.b == c]}}",
            "node_labels",
            json!({ "a.b": "c" }),
        ),
        (
            "healthcheck: {test: ok, retries: 2, interval: 1m30s}",
            "health",
            json!({ "command": ["/bin/sh", "-c", "ok"], "failures": 2, "interval": "1m 30s", "timeout": "30s" }),
        ),
        ("healthcheck: {test: [NONE]}", "image_health", json!(false)),
        (
            "volumes: [{type: tmpfs, target: /t, tmpfs: {size: 1k}}]",
            "tmpfs",
            json!(["/t:size=1024"]),
        ),
        ("extra_hosts: {h: ['::1']}", "extra_hosts", json!(["h=::1"])),
        ("deploy: {replicas: 3}\nx-berth: {replicas: 2, nodes: [n1]}", "replicas", json!(2)),
    ];
    for (keys, key, meant) in cases {
        assert_eq!(service(keys)[key], meant, "{keys}");
    }
}

#[test]
fn a_service_that_another_waits_for_to_complete_is_a_job() {
    let text = "services:\n  db: {image: i}\n  migrate: {image: i, depends_on: {db: {condition: service_healthy}}}
  web: {image: i, depends_on: {migrate: {condition: service_completed_successfully}, gone: {required: false}}}";
    let workloads = Folder::with(&[("c.yaml", text)]).document().0["workload"].take();
    assert_eq!(
        workloads["migrate"],
        json!({ "app": "my_shop", "image": "i", "job": true, "parents": ["db"] })
    );
    assert_eq!(
        (&workloads["web"]["parents"], &workloads["web"]["parents_started"]),
        (&json!(["migrate"]), &Value::Null)
    );
}

#[test]
fn a_relative_bind_is_files_or_a_volume_and_never_a_path_of_the_node() {
    let keys = "volumes: [./a.conf:/a.conf, ./site:/www:ro, ./data:/data, ./data/logs:/logs, ./kept:/kept, ./gone.conf:/g.conf]";
    let files = [("a.conf", "${secret.a}"), ("site/css/x", "x"), ("kept/.gitkeep", "")];
    let (document, preparations) =
        Folder::with(&[&[("c.yaml", &*file_of(keys))][..], &files].concat()).document();
    let table = &document["workload"]["a"];
    let expected = json!([
        { "files": "binds/a.conf", "path": "/a.conf", "read_only": true },
        { "volume": "bind-data", "path": "/data", "seed": true },
        { "files": "binds/g.conf", "path": "/g.conf", "read_only": true },
        { "volume": "bind-kept", "path": "/kept", "seed": true },
        { "volume": "bind-data", "subpath": "logs", "path": "/logs", "seed": true },
        { "files": "binds/www", "path": "/www", "read_only": true },
    ]);
    assert_eq!(table["mounts"], expected);
    assert_eq!(table["files"][0]["base64"], "JHtzZWNyZXQuYX0=");
    assert_eq!(
        table["files"][2],
        json!({ "path": "binds/www/css/x", "content": "x", "mode": "0644" })
    );
    let [missing] = &preparations.missing[..] else { panic!("{preparations:?}") };
    assert!(missing.error.to_string().contains("gone.conf"));
}

#[test]
fn a_bind_for_data_may_have_empty_directories_and_names_the_volumes_that_other_binds_would_give_it()
{
    let keys = "volumes: [./data:/data, ./data/db:/db, ./vault/file:/vault/file]";
    let files = [("c.yaml", &*file_of(keys)), ("data/uploads/.gitkeep", "")];
    let (document, preparations) = Folder::with(&files).document();
    let made = Vec::from_iter(document["volume"].as_object().unwrap().keys());
    assert_eq!(made, ["bind-data", "bind-vault-file"]);
    let others = Vec::from_iter(preparations.not_data.keys().map(|it| it.as_str()));
    assert!(others.contains(&"bind-data-db") && others.contains(&"bind-vault"), "{others:?}");
    assert!(!others.contains(&"bind-data"));
}

#[test]
fn a_secrets_value_is_sent_apart_from_the_document() {
    let text = file_of("secrets: [db_key, {source: env, target: e, uid: '7', mode: 0400}, theirs]")
        + "secrets: {db_key: {file: key}, env: {environment: SET}, theirs: {external: true}}";
    let (document, preparations) =
        Folder::with(&[("c.yaml", &text), ("key", "sesame\n")]).document();
    let expected = json!([
        { "path": "/run/secrets/db_key", "secret": "db_key", "mode": "0444" },
        { "path": "/run/secrets/e", "secret": "env", "mode": "0400", "owner": "7:0" },
        { "path": "/run/secrets/theirs", "secret": "theirs", "mode": "0444" },
    ]);
    assert_eq!(document["workload"]["a"]["files"], expected);
    assert_eq!(Vec::from_iter(preparations.secrets.into_values()), [&b"sesame\n"[..], b"outer"]);
}

#[test]
fn a_key_with_no_meaning_is_named_once() {
    let text = "services: {a: {image: i, logging: {driver: x}}, b: {image: i, logging: {driver: x}, x-mine: 1}}";
    let notes = Folder::with(&[("c.yaml", text)]).document().1.notes;
    assert_eq!(notes, ["`logging` has no meaning here: Berth keeps the output, for `berth logs`"]);
}

#[test]
fn a_fault_is_refused_with_its_line_and_what_to_do() {
    let cases = [
        ("imagee: x", "c.yaml:4:5: services.a.imagee: unknown key: did you mean `image`?"),
        ("command: [a\n", "c.yaml:4:"),
        ("image: twice", "c.yaml:4:5: this is not YAML"),
        ("user: ${NONE:?who}", "c.yaml:4:5: services.a.user: the variable NONE has no value (who)"),
        ("user: ${a b}", "write a variable as"),
        ("env_file: none", "c.yaml:4:5: services.a.env_file: cannot read"),
        ("extends: a", "goes round in a cycle"),
        ("depends_on: [a]", "c.yaml:4:18: services.a.depends_on[0]: "),
        ("depends_on: [b]", "there is no service b"),
        ("ports: ['1-3:5-6']", "c.yaml:4:13: services.a.ports[0]: write a port as"),
        ("ports: ['1-65535:1-65535']", "may publish 256 ports"),
        ("volumes: [rows:/rows]", "the file's `volumes` has no rows"),
        ("volumes: [./data/db:/db, ./data:/all:ro]", "./data would not show ./data/db"),
        ("security_opt: ['seccomp:./own.json']", "cannot send a profile's file"),
        ("network_mode: service:b", "cannot join another container's namespaces"),
        (
            "post_start: [{command: x}]",
            "Berth cannot do this: do that in the container's entrypoint",
        ),
        ("dns: [nowhere]", "c.yaml:4:11: services.a.dns[0]: `dns` takes IP addresses"),
        (
            "x-berth: {replica: 2}",
            "c.yaml:4:15: services.a.x-berth.replica: unknown key: did you mean `replicas`?",
        ),
    ];
    for (keys, told) in cases {
        let refusal = refusal(&file_of(keys));
        assert!(refusal.contains(told), "{keys}: {refusal}");
    }
    assert!(refusal("include: [c.yaml]").contains("includes itself"));
    assert!(refusal("# nothing").contains("it has no service"));
    assert!(
        refusal("services: {a.b: {image: i}, a-b: {image: i}}")
            .contains("also becomes the workload a-b")
    );
}

#[test]
fn what_would_grow_without_bound_is_refused() {
    let levels =
        (1..12).map(|it| format!("x-{it}: &a{it} [{}]\n", format!("*a{},", it - 1).repeat(9)));
    assert!(
        refusal(&format!("x-0: &a0 [x]\n{}", String::from_iter(levels)))
            .contains("each alias written out")
    );
    let long = format!("x-0: &a {}\nx-1: [{}]", "x".repeat(500_000), "*a,".repeat(50_000));
    assert!(refusal(&long).contains("each alias written out"));
    assert!(refusal(&format!("{}{}", "[".repeat(40), "]".repeat(40))).contains("nested 32 deep"));
    let doubling = String::from_iter((1..60).map(|it| format!("V{it}=$V{0}$V{0}\n", it - 1)));
    let folder = Folder::with(&[("c.yaml", &file_of("")), (".env", &format!("V0=x\n{doubling}"))]);
    assert!(folder.read(&["c.yaml"], &[]).unwrap_err().contains("variables may add"));
}

#[test]
fn a_file_of_variables_sees_the_environment_and_its_own_project() {
    let inner =
        "services: {b: {image: i, env_file: [e, /dev/null], environment: {FOO: ~, HOST: db}}}";
    let folder = Folder::with(&[
        ("c.yaml", "include: [sub/i.yaml, empty.yaml]"),
        ("empty.yaml", "# nothing"),
        ("sub/i.yaml", inner),
        ("sub/.env", "FOO=1"),
        ("sub/e", "HOST=localhost\nURL=${HOST}/${FOO}"),
    ]);
    let expected = json!({ "FOO": "1", "HOST": "db", "URL": "db/1" });
    assert_eq!(folder.document().0["workload"]["b"]["env"], expected);

    fs::write(folder.path(".env"), b"PASSWORD=hunter2\n# caf\xe9").unwrap();
    let with =
        Surroundings { namespace: None, home: None, variables: &Variables::new(), profiles: &[] };
    let fault = format!("{:?}", read(&[folder.path("c.yaml")], with).err());
    assert!(fault.contains("UTF-8") && !fault.contains("hunter2"), "{fault}");
}

#[test]
fn what_is_read_only_stays_so_and_the_last_mount_at_a_path_counts() {
    let text = "volumes: {v: {driver_opts: {o: 'bind,ro', device: /srv, type: none}}}
services:
  a: {image: i, volumes: [{type: volume, source: v, target: /v, volume: {subpath: x}}]}
  b: {image: i, volumes_from: [a]}
  c:
    image: i
    volumes_from: [b]
    volumes: [{type: tmpfs, target: /m, read_only: true}]
    tmpfs: ['/t:size=1m', '/t/:size=2m']
    devices: [/dev/a:/dev/x, /dev/b/:/dev/x]";
    let c = Folder::with(&[("c.yaml", text)]).document().0["workload"]["c"].take();
    assert_eq!(c["mounts"], json!([{ "host": "/srv/x", "path": "/v", "read_only": true }]));
    assert_eq!(
        (&c["tmpfs"], &c["devices"]),
        (&json!(["/t:size=2m", "/m:ro"]), &json!(["/dev/b:/dev/x"]))
    );
}
