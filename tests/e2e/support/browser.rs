//! Headless Chromium, driven through WebDriver.

use std::process::Command;

use axum::http::Request;
use fleetsync::sandbox::free_port;
use rustix::process::geteuid;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Group, fetch, fetch_json, tool, until};

pub struct Browser {
    _driver: Group,
    port: u16,
    session: String,
    profile: TempDir,
}

impl Browser {
    pub async fn open(url: &str) -> Self {
        let (port, chromium) = (free_port().unwrap(), tool("chromium"));
        let _driver = Group::spawn(Command::new(tool("chromedriver")).arg(format!("--port={port}")));
        let mut browser = Self { _driver, port, session: "/session".into(), profile: TempDir::new().unwrap() };
        until("chromedriver", async || fetch_json(port, "/status").await, |status| status["value"]["ready"] == true)
            .await;

        let profile = format!("--user-data-dir={}", browser.profile.path().display());
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-first-run",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            &profile,
        ];
        // Chromium will not start as root with its sandbox on.
        flags.extend(geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({"goog:chromeOptions": {"binary": chromium, "args": flags}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": options}})).await;
        browser.session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser.resize(1280).await;
        browser.go_to(url).await;
        browser
    }

    pub async fn go_to(&self, url: &str) {
        self.post("/url", json!({"url": url})).await;
    }

    /// `back` or `refresh`.
    pub async fn navigate(&self, how: &str) {
        self.post(&format!("/{how}"), json!({})).await;
    }

    pub async fn resize(&self, width: u32) {
        let metrics = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.post("/goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics})).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// Presses each key, by WebDriver's code for it.
    pub async fn press(&self, keys: &[char]) {
        let strokes = keys.iter().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.post(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": Value::from_iter(strokes)}]}),
        )
        .await;
    }

    /// Whether the middle of the element is on the screen, with nothing over it.
    pub async fn is_visible(&self, selector: &str) -> bool {
        let middle = "document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)";
        let test = format!("((it, box = it.getBoundingClientRect()) => it.contains({middle}))");
        self.evaluate(&format!("{test}(document.querySelector({}))", json!(selector))).await == true
    }

    /// By axe-core's rules, in both colour schemes.
    pub async fn assert_accessible(&self) {
        self.post("/execute/sync", json!({"script": std::fs::read_to_string(tool("axe")).unwrap(), "args": []})).await;
        for scheme in ["dark", "light"] {
            let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
            self.post("/goog/cdp/execute", json!({"cmd": "Emulation.setEmulatedMedia", "params": media})).await;
            let found = "axe.run().then(({violations}) => violations.map(({id, nodes}) => [id, nodes[0].html, nodes[0].failureSummary]))";
            assert_eq!(self.evaluate(found).await, json!([]), "in the {scheme} scheme");
        }
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let (code, answer) =
            fetch(self.port, Request::post(format!("{}{path}", self.session)), &body.to_string()).await;
        assert_eq!(code, 200, "{path} {body}: {answer}");
        serde_json::from_str::<Value>(&answer).unwrap()["value"].take()
    }

    /// The text of each element that `selector` matches.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.textContent)";
        serde_json::from_value(self.post("/execute/sync", json!({"script": script, "args": [selector]})).await).unwrap()
    }

    pub async fn until_count(&self, selector: &str, count: usize) -> Vec<String> {
        until(selector, async || self.texts(selector).await, |texts| texts.len() == count).await
    }

    pub async fn until_text(&self, selector: &str, part: &str) {
        until(selector, async || self.texts(selector).await.concat(), |text| text.contains(part)).await;
    }

    async fn act(&self, selector: &str, action: &str, body: Value) {
        self.until_count(selector, 1).await;
        // WebDriver takes what is under the sticky header to be in view.
        self.evaluate(&format!("document.querySelector({}).scrollIntoView({{block: 'nearest'}})", json!(selector)))
            .await;
        let found = self.post("/element", json!({"using": "css selector", "value": selector})).await;
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/{action}"), body).await;
    }

    pub async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
    }

    /// Clicks, and returns what that puts on the clipboard.
    pub async fn copy_with(&self, button: &str) -> String {
        let params = json!({"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]});
        self.post("/goog/cdp/execute", json!({"cmd": "Browser.grantPermissions", "params": params})).await;
        self.evaluate("navigator.clipboard.writeText('')").await;
        self.click(button).await;
        let read = async || self.evaluate("navigator.clipboard.readText()").await.as_str().unwrap().to_owned();
        until("the clipboard", read, |text| !text.is_empty()).await
    }

    /// It replaces the text that is there.
    pub async fn type_into(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({"text": format!("\u{e009}a\u{e000}\u{e003}{text}")})).await;
    }
}
