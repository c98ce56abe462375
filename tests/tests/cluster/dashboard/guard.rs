//! Only the user who started the dashboard can use it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use berth_tests::{Terminal, http, output_of, wait_for};

use super::Dashboard;
use crate::BERTH;

#[test]
fn a_request_needs_the_token_a_loopback_host_and_no_other_origin() {
    let cluster = BERTH.cluster(1);
    let ((_first, ui), (_second, other)) = (Dashboard::serve(&cluster), Dashboard::serve(&cluster));
    assert!(ui.address.ip().is_loopback());
    let (host, bearer) = (ui.address.to_string(), format!("Bearer {}", ui.token));
    let (here, token) = (("host", &*host), ("authorization", &*bearer));
    let (others_token, cookie) = (format!("Bearer {}", other.token), format!("token={}", ui.token));
    let other_port = format!("http://{}", other.address);
    let refused: [(&[_], _); 10] = [
        (&[here], 401),
        (&[here, ("authorization", "Bearer ")], 401),
        (&[here, ("authorization", &others_token)], 401),
        (&[here, ("cookie", &cookie)], 401),
        (&[token], 403),
        (&[token, ("host", "rebound.test")], 403),
        (&[token, ("host", "127.0.0.1.rebound.test")], 403),
        (&[token, here, ("origin", "http://site.test")], 403),
        (&[token, here, ("origin", &other_port)], 403),
        (&[token, here, ("origin", "null")], 403),
    ];
    for line in ["GET /view/nodes", "POST /act/nodes/n1/drain"] {
        for (headers, status) in refused {
            let reply = http(ui.address, line, headers, "").unwrap();
            assert_eq!(reply.status, status, "{line} with {headers:?}");
            assert!(!reply.body.contains("n1"), "{reply:?}");
        }
    }
    assert_eq!(ui.ask("GET /act/nodes/n1/drain").status, 405);
    assert!(cluster.status().node_is("n1", "ready"));

    let shell = http(ui.address, "GET /", &[here], "").unwrap();
    assert!(shell.status == 200 && !shell.body.contains(&ui.token), "{shell:?}");
    let policy = &shell.headers["content-security-policy"];
    assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"));

    let tunnelled = [token, ("host", "localhost:8000"), ("origin", "http://localhost:8000")];
    assert_eq!(http(ui.address, "POST /act/nodes/n1/drain", &tunnelled, "").unwrap().status, 200);
    assert!(cluster.status().node_is("n1", "drained"));
}

#[test]
fn a_browser_is_opened_by_a_private_file_with_no_token_on_its_command_line() {
    let cluster = BERTH.cluster(1);
    let sandbox = &cluster.sandbox;
    // A child of another thread could keep a script that is written here busy, but not a copy.
    sandbox.write("opener", "#!/bin/sh\necho \"$@\" >>opened\n");
    fs::set_permissions(sandbox.path("opener"), Permissions::from_mode(0o700)).unwrap();
    output_of(Command::new("cp").args(["opener", "xdg-open"].map(|it| sandbox.path(it))));
    let ui = |display: &str, flags: &[&str]| {
        let mut command = sandbox.command(&[]);
        command.args(["ui", "--config", &cluster.config]).args(flags);
        command.env("PATH", sandbox.path("")).env("DISPLAY", display);
        command
    };
    let at_a_terminal = |display, flags| {
        let mut terminal = Terminal::run(&mut ui(display, flags), 24, 200);
        terminal.wait_to_show("/#token=");
        terminal
    };
    let mut piped = sandbox.spawn("ui", &mut ui(":9", &[]));
    piped.wait_to_print("/#token=");
    let _that_open_none = (at_a_terminal("", &[]), at_a_terminal(":9", &["--no-open"]));
    let mut opener = at_a_terminal(":9", &[]);

    let read = || fs::read_to_string(sandbox.path("opened")).unwrap_or_default();
    let file = wait_for("a browser", read, |text| text.strip_suffix('\n').map(str::to_owned));
    assert_eq!(fs::metadata(&file).expect(&file).permissions().mode() & 0o777, 0o600);
    let page = fs::read_to_string(&file).unwrap();
    let url = page.split_once("url=").unwrap().1.split_once('"').unwrap().0;
    opener.wait_to_show(url);
    let dashboard = Dashboard::at(url);
    assert!(dashboard.page("nodes").contains("n1"));
    assert!(!file.contains(&dashboard.token));
}
