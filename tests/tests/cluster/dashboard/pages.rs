//! What the pages hold, and what bad requests get.

use super::{Dashboard, MARKUP};
use crate::{BERTH, quick, script};

#[test]
fn a_long_list_is_paged_and_filtered_and_says_what_is_not_placed() {
    let cluster = BERTH.cluster(1);
    let idle = |number| script(&format!("w{number:03}"), "true", "disabled = true");
    cluster.apply(&String::from_iter((0..120).map(idle)));
    cluster.apply(&quick("first", "exec sleep 600", "cpu = 3"));
    cluster.try_apply(&quick("huge", "true", "cpu = 3"), &["--queue", "--detach"]).ok();
    let (_process, ui) = Dashboard::serve(&cluster);
    let listed = |query: &str| {
        let page = ui.page(&format!("workloads?{query}"));
        Vec::from_iter((0..120).filter(|number| page.contains(&format!(">w{number:03}<"))))
    };
    assert_eq!(listed("show=idle"), Vec::from_iter(0..50));
    assert_eq!(listed("show=idle&page=2"), Vec::from_iter(50..100));
    assert_eq!(listed("show=idle&page=99"), Vec::from_iter(100..120));
    assert_eq!(listed("filter=W11+disabled"), Vec::from_iter(110..120));
    assert_eq!(listed("show=up"), [0; 0]);
    assert!(ui.page("workloads?filter=w0&page=1").contains("#/workloads?filter=w0&amp;page=2"));

    assert!(ui.page("overview").contains("#/workloads/default/huge/placement"));
    let why = ui.page("workloads/default/huge/placement");
    assert!(why.contains("0 of 1 nodes") && why.contains("short of 2 cpu"), "{why}");

    assert!(!ui.page("workloads?show=troubled").contains(">first<"));
    cluster.run(&["node", "drain", "n1", "--detach"]).ok();
    assert!(ui.page("workloads?show=troubled").contains(">first<"));
    assert!(ui.page("nodes/n1").contains("there is no node now"));

    for (line, status, text) in [
        ("GET /view/nowhere", 404, "no such page"),
        ("GET /view/nodes/n9", 404, "no node n9"),
        ("GET /view/workloads/default/nobody", 404, "nobody"),
        ("GET /view/workloads/default/%3Cb%3E", 400, "not a valid name"),
        ("GET /view/workloads?page=-1", 400, "page"),
        ("POST /act/workloads/default/w000/purge", 400, "purge"),
    ] {
        let reply = ui.ask(line);
        assert!(reply.status == status && reply.body.contains(text), "{line}: {reply:?}");
        assert!(reply.headers["content-type"].starts_with("text/plain"), "{line}: {reply:?}");
    }
}

#[test]
fn a_backfill_shows_how_far_it_has_got() {
    let cluster = BERTH.cluster(1);
    let (_process, ui) = Dashboard::serve(&cluster);
    assert!(ui.page("backfill").contains("There is no plan"));
    let pidfile = format!("pidfile = '{}'", cluster.sandbox.path("none.pid").display());
    cluster.try_apply(&script("old", "true", &pidfile), &["--unclaimed"]).ok();
    for step in [&["publish", "--home-region", MARKUP][..], &["collect", "p"], &["done", "p"]] {
        cluster.run(&[&["backfill"], step, &["--root-key", "n1/root.key"]].concat()).ok();
    }
    let page = ui.page("backfill");
    assert!(page.contains(">done<") && page.contains(">old<") && page.contains(">unowned<"));
    assert!(page.contains("&lt;img") && !page.contains("<img"), "{page}");
}
