use berth_sim::Scenario;

const GOOD: &str = "[workload.db]\n\n[[step]]\nat = \"1500ms\"\napply = [\"db\"]\n";

#[test]
fn a_bad_file_is_refused_with_its_line_and_column() {
    let second = |step: &str| format!("{GOOD}\n[[step]]\nat = \"2s\"\n{step}\n");
    let cases = [
        ("[cluster\n".to_owned(), "1:9:", "]"),
        ("[cluster]\nsevrers = 3\n".to_owned(), "2:1:", "sevrers"),
        ("[cluster]\nservers = -1\n".to_owned(), "2:11:", "-1"),
        ("\n[cluster]\nservers = 0\n".to_owned(), "2:1:", "at least one server"),
        ("[cluster]\nworkers = 99999999999\n".to_owned(), "1:1:", "at most 64"),
        ("[cluster]\nlease = \"1s\"\n".to_owned(), "1:1:", "lease of 1s is refused"),
        ("\n\n[node.n9]\n".to_owned(), "3:1:", "no node n9"),
        ("[node.n2]\ntoken_of = \"n9\"\n".to_owned(), "1:1:", "no node n9"),
        (second("crash_nod = \"n1\""), "9:1:", "the nearest is `crash_node`"),
        (second("partition = { node = [\"n1\"] }"), "9:15:", "unknown field `node`"),
        (second("crash_node = \"n1\"\nfor = \"soon\""), "10:7:", "not a duration"),
        (second("crash_node = \"n4\""), "7:1:", "no node n4"),
        (second("crash_node = \"n1\"\npause_node = \"n1\""), "7:1:", "one thing"),
        (second("apply = [\"web\"]"), "7:1:", "no [workload.web]"),
        (second("delete = \"db\"\nfor = \"1s\""), "7:1:", "only a fault"),
        (second("expect = { starts = { bd = 0 } }"), "7:1:", "no workload is named bd"),
        (second("expect = {}"), "7:1:", "expects nothing"),
        (second("lose_replies = 101"), "7:1:", "at most 100"),
        (second(""), "7:1:", "does nothing"),
        (second("delete = \"db\"").replace("2s", "1s"), "7:1:", "order of time"),
    ];
    for (text, position, cause) in cases {
        let error = text.parse::<Scenario>().expect_err(&text).to_string();
        assert!(error.starts_with(position) && error.contains(cause), "{text}\n{error}");
    }
}

#[test]
fn a_byte_order_mark_crlf_and_other_spellings_change_nothing() {
    let saved = format!("\u{feff}{}", GOOD.replace('\n', "\r\n").replace("1500ms", "1.5s"));
    assert_eq!(saved.parse::<Scenario>().unwrap(), GOOD.parse().unwrap());
}

#[test]
fn crlf_changes_neither_a_text_of_several_lines_nor_the_place_of_a_mistake() {
    let read = |text: &str| {
        let saved = format!("\u{feff}{}", text.replace('\n', "\r\n")).parse::<Scenario>();
        assert_eq!(saved, text.parse());
        saved
    };
    read("# Nœud\n[node.n1]\ngpus = ['''\né\n東京''']\n").unwrap();
    let error = read("[node.n1]\ngpus = ['é', 1]\n").unwrap_err();
    assert_eq!((error.line, error.column), (2, 14));
}
