//! What a standard fence agent says of itself, in the XML of its action `metadata`.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};

pub(super) struct Metadata {
    actions: Vec<String>,
    parameters: Vec<Parameter>,
}

struct Parameter {
    /// Its key on standard input.
    name: String,
    /// Its spellings as an argument, such as `-a` and `--ip`.
    flags: Vec<String>,
    is_switch: bool,
}

impl Metadata {
    pub fn read(xml: &str) -> anyhow::Result<Self> {
        let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
        let document = roxmltree::Document::parse_with_options(xml, options)?;
        let all = |tag| document.descendants().filter(move |node| node.has_tag_name(tag));
        let actions =
            all("action").filter_map(|it| it.attribute("name")).map(String::from).collect();
        let parameters = all("parameter").filter_map(|parameter| {
            let of = |name| parameter.children().find_map(|child| child.attribute(name));
            let spellings = of("mixed").unwrap_or_default().split([',', ' ', '=']);
            Some(Parameter {
                name: parameter.attribute("name")?.to_owned(),
                flags: spellings.filter(|it| it.starts_with('-')).map(String::from).collect(),
                is_switch: of("type") == Some("boolean"),
            })
        });
        Ok(Self { actions, parameters: parameters.collect() })
    }

    pub fn has_action(&self, name: &str) -> bool {
        self.actions.iter().any(|action| action == name)
    }

    /// An agent ignores a key that it does not know, so a slip would go unseen.
    pub fn check_option(&self, key: &str) -> anyhow::Result<()> {
        let is_known =
            self.parameters.iter().any(|it| it.name.replace('-', "_") == key.replace('-', "_"));
        ensure!(is_known || key == "nodename", "it has no option `{key}`");
        Ok(())
    }

    /// The options that mean the same as these arguments. No error quotes a value.
    pub fn options_for(&self, arguments: &[String]) -> anyhow::Result<BTreeMap<String, String>> {
        let (mut options, mut words) = (BTreeMap::new(), arguments.iter().map(String::as_str));
        while let Some(word) = words.next() {
            ensure!(word.starts_with('-'), "one of its arguments follows no flag");
            let (flag, attached) = match (word.split_once('='), word.starts_with("--")) {
                (Some((flag, value)), true) => (flag, Some(value)),
                (_, false) if let Some((flag, value)) = word.split_at_checked(2) => {
                    (flag, Some(value).filter(|value| !value.is_empty()))
                }
                _ => (word, None),
            };
            let parameter = self.parameters.iter().find(|it| it.flags.iter().any(|it| it == flag));
            let parameter = parameter.with_context(|| format!("it has no flag {flag}"))?;
            let is_bundle = parameter.is_switch && attached.is_some() && !flag.starts_with("--");
            ensure!(!is_bundle, "{flag} must be a word of its own");
            let value =
                attached.or_else(|| if parameter.is_switch { Some("1") } else { words.next() });
            let value = value.with_context(|| format!("{flag} needs a value"))?;
            // Some agents would end the value there, and so might turn another machine off.
            ensure!(
                !value.contains(char::is_whitespace),
                "the value of {flag} has a space: give it with --option, if the agent reads that whole"
            );
            options.insert(parameter.name.clone(), value.to_owned());
        }
        Ok(options)
    }
}

#[test]
fn arguments_in_each_spelling_become_options() {
    let metadata = Metadata::read(
        r#"<agent><parameter name="ip"><getopt mixed="-a, --ip=[ip]"/><content type="string"/></parameter>
        <parameter name="lanplus"><getopt mixed="-P, --lanplus"/><content type="boolean"/></parameter></agent>"#,
    );
    let read = |line: &str| {
        let words = Vec::from_iter(line.split(' ').map(String::from));
        let options = metadata.as_ref().unwrap().options_for(&words);
        options.map(|it| format!("{it:?}")).unwrap_or_else(|error| error.to_string())
    };
    for line in ["--ip=a=b -P", "--lanplus --ip a=b", "-P -a a=b", "-aa=b -P"] {
        assert_eq!(read(line), r#"{"ip": "a=b", "lanplus": "1"}"#);
    }
    assert_eq!(read("--password=hush"), "it has no flag --password");
    assert_eq!(read("-Pv"), "-P must be a word of its own");
    assert!(read("--ip=a\tb").contains("has a space"));
    assert_eq!(read("-P hush"), "one of its arguments follows no flag");
}
