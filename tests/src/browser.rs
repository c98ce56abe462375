//! Headless Chromium, driven by WebDriver as a person would use it. It can reach only 127.0.0.1.

use std::fmt::Display;
use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};

use crate::http::http;
use crate::process::{Output, Process};
use crate::sandbox::Sandbox;
use crate::waiting::{wait_for, wait_until};

/// The key under which WebDriver gives an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const FLAGS: [&str; 6] = [
    "--headless",
    // Its own sandbox does not start as root.
    "--no-sandbox",
    "--disable-gpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1400,1000",
];

/// Its sandbox ends it.
pub struct Browser {
    _driver: Process,
    address: SocketAddr,
    session: String,
}

impl Browser {
    pub fn new(sandbox: &Sandbox) -> Self {
        let (mut command, home) = (Command::new("chromedriver"), sandbox.path(""));
        command.arg("--port=0").current_dir(&home).env("HOME", &home).env("TMPDIR", &home);
        let mut driver = sandbox.spawn("chromedriver", &mut command);
        let port = |output: &Output| {
            output.stdout.split_once("successfully on port ")?.1.split_once('.')?.0.parse().ok()
        };
        let address = ([127, 0, 0, 1], wait_for("chromedriver", || driver.output(), port)).into();
        let mut browser = Self { _driver: driver, address, session: "/session".into() };
        let wanted = json!({
            "goog:chromeOptions": { "args": FLAGS },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        });
        let made = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } })).unwrap();
        browser.session = format!("/session/{}", made["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url })).unwrap();
    }

    #[track_caller]
    pub fn reload(&self) {
        self.post("/refresh", json!({})).unwrap();
    }

    /// What a function with this body returns in the page.
    #[track_caller]
    pub fn evaluate(&self, script: &str) -> Value {
        self.post("/execute/sync", json!({ "script": script, "args": [] })).unwrap()
    }

    /// The text of each element that the CSS selector finds and that is not hidden.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let script = format!("return {all}.filter(e => e.checkVisibility()).map(e => e.innerText)");
        serde_json::from_value(self.evaluate(&script)).unwrap()
    }

    #[track_caller]
    pub fn wait_to_show(&self, selector: &str, text: &str) {
        let has = |texts: &Vec<String>| texts.iter().any(|one| one.contains(text));
        wait_until(&format!("{text:?} in {selector}"), || self.texts(selector), has);
    }

    /// Clicks the first `tag` whose text is `text`, once there is one.
    #[track_caller]
    pub fn click(&self, tag: &str, text: &str) {
        self.act(&format!("//{tag}[normalize-space()='{text}']"), "click", &json!({}));
    }

    /// Into the field with this name.
    #[track_caller]
    pub fn press(&self, field: &str, keys: &str) {
        self.act(&format!("//input[@name='{field}']"), "value", &json!({ "text": keys }));
    }

    /// What the console has shown since the last call, such as exceptions and refused content.
    pub fn errors(&self) -> Vec<Value> {
        serde_json::from_value(self.post("/se/log", json!({ "type": "browser" })).unwrap()).unwrap()
    }

    #[track_caller]
    fn act(&self, path: &str, verb: &str, body: &Value) {
        let attempt = || {
            let found = self.post("/element", json!({ "using": "xpath", "value": path }))?;
            self.post(&format!("/element/{}/{verb}", found[ELEMENT].as_str().unwrap()), body)
        };
        wait_until(path, attempt, Result::is_ok);
    }

    fn post(&self, path: &str, body: impl Display) -> Result<Value, Value> {
        let (line, host) = (format!("POST {}{path}", self.session), self.address.to_string());
        let reply = http(self.address, &line, &[("host", &host)], &body.to_string()).unwrap();
        let mut value = serde_json::from_str::<Value>(&reply.body).unwrap()["value"].take();
        if reply.status == 200 { Ok(value) } else { Err(value["message"].take()) }
    }
}
