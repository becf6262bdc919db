//! Drives Chromium through WebDriver.

use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ChildProcess, PASSWORD, find_free_port, wait_until};

/// WebDriver's code points for keys.
pub const ENTER: &str = "\u{e007}";
pub const ARROW_RIGHT: &str = "\u{e014}";

pub struct Browser {
    download_directory: TempDir,
    agent: ureq::Agent,
    session: String,
    _driver: ChildProcess,
}

impl Browser {
    pub fn start() -> Self {
        let port = find_free_port();
        let mut driver = Command::new("chromedriver");
        let driver = ChildProcess::start(driver.arg(format!("--port={port}")));
        wait_until("chromedriver", || driver.stdout().contains("successfully").then_some(()));
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-background-networking",
            "--disable-component-update",
            "--no-proxy-server",
        ];
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build();
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self {
            download_directory: TempDir::new().unwrap(),
            agent: agent.into(),
            session,
            _driver: driver,
        };
        let capabilities =
            json!({ "goog:chromeOptions": { "args": flags }, "pageLoadStrategy": "eager" });
        let reply = browser.post("", &json!({ "capabilities": { "alwaysMatch": capabilities } }));
        browser.session += &format!("/{}", reply["sessionId"].as_str().unwrap());
        let downloads =
            json!({ "behavior": "allow", "downloadPath": browser.download_directory.path() });
        browser.send_devtools_command("Browser.setDownloadBehavior", downloads);
        browser
    }

    /// Fills in the login page, which must be open or loading.
    pub fn log_in(&self, user: &str, password: &str) {
        self.wait_until("document.readyState != 'loading' && $('#login')?.onsubmit");
        self.fill("[name=user]", user);
        self.fill("[name=password]", password);
        self.press_keys(ENTER);
    }

    /// Opens `url` as the administrator.
    pub fn open_logged_in(&self, url: &str) {
        self.open(url);
        self.log_in("pisight", PASSWORD);
        self.wait_until("$('#logout')?.hidden === false");
    }

    pub fn reload(&self) {
        self.post("/refresh", &json!({}));
    }

    pub fn go_back(&self) {
        self.post("/back", &json!({}));
    }

    pub fn open(&self, url: &str) {
        self.post("/url", &json!({ "url": url }));
    }

    pub fn resize(&self, width: u32, height: u32) {
        let metrics =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.send_devtools_command("Emulation.setDeviceMetricsOverride", metrics);
    }

    pub fn set_time_zone(&self, name: &str) {
        self.send_devtools_command("Emulation.setTimezoneOverride", json!({ "timezoneId": name }));
    }

    /// `scheme` is `light` or `dark`.
    pub fn set_color_scheme(&self, scheme: &str) {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        self.send_devtools_command("Emulation.setEmulatedMedia", features);
    }

    /// The value of a JavaScript expression, in which `$` is `querySelector`.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", &create_script(expression))
    }

    #[track_caller]
    pub fn wait_until(&self, condition: &str) {
        // A script fails if the page navigates while it runs.
        let body = create_script(&format!("Boolean({condition})"));
        wait_until(condition, || {
            (self.try_post("/execute/sync", &body) == Ok(true.into())).then_some(())
        });
    }

    /// Waits until the text of the element contains `text`.
    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, text: &str) {
        self.wait_until(&format!("$({selector:?})?.textContent.includes({text:?})"));
    }

    /// Waits until the element is enabled and uncovered, and clicks it.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        // The driver fails if the element was replaced or covered after it was found.
        let query =
            json!({ "using": "css selector", "value": format!("{selector}:not(:disabled)") });
        wait_until(selector, || {
            let element = self.try_post("/element", &query).ok()?;
            let id = element.as_object()?.values().next()?.as_str()?;
            self.try_post(&format!("/element/{id}/click"), &json!({})).ok()
        });
    }

    /// Presses a `mouse` or `touch` pointer at the first of `points`, and releases it at the last.
    /// They are fractions of the element's width and height.
    pub fn drag(&self, pointer_type: &str, selector: &str, points: &[(f64, f64)]) {
        let element = format!("$({selector:?})");
        // A warning, such as a status request's timeout, would shift the page when it disappears.
        self.wait_until(&format!("{element}?.checkVisibility() && !$('#problems').textContent"));
        self.evaluate(&format!("{element}.scrollIntoView({{ block: 'nearest' }})"));
        let bounds = self.evaluate(&format!("{element}.getBoundingClientRect()"));
        let get_coordinate = |start: &str, length: &str, fraction: f64| {
            (bounds[start].as_f64().unwrap() + fraction * bounds[length].as_f64().unwrap()) as i64
        };
        let mut actions = Vec::from_iter(points.iter().map(|&(x, y)| {
            let (x, y) = (get_coordinate("x", "width", x), get_coordinate("y", "height", y));
            json!({ "type": "pointerMove", "x": x, "y": y })
        }));
        actions.insert(1, json!({ "type": "pointerDown", "button": 0 }));
        actions.push(json!({ "type": "pointerUp", "button": 0 }));
        let parameters = json!({ "pointerType": pointer_type });
        let source = json!({ "type": "pointer", "id": pointer_type, "parameters": parameters, "actions": actions });
        self.post("/actions", &json!({ "actions": [source] }));
    }

    pub fn press_keys(&self, keys: &str) {
        let actions = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key })));
        let source = json!({ "type": "key", "id": "keyboard", "actions": Vec::from_iter(actions) });
        self.post("/actions", &json!({ "actions": [source] }));
    }

    /// Replaces the text of an input, which then has the focus.
    pub fn fill(&self, selector: &str, text: &str) {
        self.wait_until(&format!("$({selector:?})"));
        self.evaluate(&format!("($({selector:?}).focus(), $({selector:?}).select())"));
        self.send_devtools_command("Input.insertText", json!({ "text": text }));
    }

    /// Sets a `select` or a date input, whose pickers WebDriver cannot reach.
    pub fn choose(&self, selector: &str, value: &str) {
        self.wait_until(&format!("$({selector:?})"));
        self.evaluate(&format!("Object.assign($({selector:?}), {{ value: {value:?} }}).dispatchEvent(new Event('change'))"));
    }

    /// Waits for the complete download with this `name`.
    #[track_caller]
    pub fn wait_for_download(&self, name: &str) -> PathBuf {
        let path = self.download_directory.path().join(name);
        wait_until(name, || path.metadata().is_ok_and(|it| it.len() > 0).then_some(()));
        path
    }

    /// Requires the page to fit the window's width, and saves it in Cargo's `target/tmp` for review.
    #[track_caller]
    pub fn check_layout(&self, name: &str) {
        let reply = self.send_devtools_command("Page.captureScreenshot", json!({}));
        let png = BASE64_STANDARD.decode(reply["data"].as_str().unwrap()).unwrap();
        std::fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("web-{name}.png")), png)
            .unwrap();
        assert_eq!(
            self.evaluate("document.documentElement.scrollWidth <= innerWidth"),
            true,
            "{name}"
        );
        assert!(self.evaluate("$('u')").is_null(), "{name}: a name was parsed as HTML");
    }

    pub fn send_devtools_command(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", &json!({ "cmd": command, "params": parameters }))
    }

    #[track_caller]
    fn post(&self, route: &str, body: &Value) -> Value {
        self.try_post(route, body).unwrap_or_else(|message| panic!("{body}: {message}"))
    }

    fn try_post(&self, route: &str, body: &Value) -> Result<Value, Value> {
        let request = self.agent.post(format!("{}{route}", self.session));
        let mut response = request.content_type("application/json").send(body.to_string()).unwrap();
        let mut reply: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
        let mut value = reply["value"].take();
        if response.status().is_success() { Ok(value) } else { Err(value["message"].take()) }
    }
}

fn create_script(expression: &str) -> Value {
    let script = format!("const $ = (s) => document.querySelector(s); return {expression}");
    json!({ "script": script, "args": [] })
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.agent.delete(&self.session).call();
    }
}
