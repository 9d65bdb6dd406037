//! Drives Firefox as a person uses pages: by their labels and their words.

use std::process::Command;

use base64::prelude::*;
use fantoccini::elements::Element;
use fantoccini::error::CmdError;
use fantoccini::{ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use tempfile::TempDir;

use super::{Client, Process, Value, json, scratch, toolbox, until};

pub struct Browser {
    driver: fantoccini::Client,
    driver_url: String,
    firefox: rustix::process::Pid,
    _process: Process,
    _home: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let (programs, home) = (furrow_tools::testing::browser(&toolbox()).await.unwrap(), scratch());
        let mut command = Command::new(&programs.geckodriver);
        command
            .args(["--port=0", "--websocket-port=0"])
            .envs(programs.env)
            .env("HOME", home.path())
            .env("TMPDIR", home.path());
        let mut process = Process::start(&mut command, home.path());
        let driver_url = format!("http://{}", process.prints("Listening on ").await);
        // Whatever Firefox would fetch for itself goes to a proxy on loopback that hangs up.
        let sink = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = sink.local_addr().unwrap().port();
        std::thread::spawn(move || sink.incoming().for_each(drop));
        let prefs = json!({
            "network.proxy.type": 1,
            "network.proxy.http": "127.0.0.1", "network.proxy.http_port": port,
            "network.proxy.ssl": "127.0.0.1", "network.proxy.ssl_port": port,
            "network.proxy.failover_direct": false, "network.proxy.allow_bypass": false,
            "network.trr.mode": 5, "network.dns.disablePrefetch": true,
            "network.captive-portal-service.enabled": false, "network.connectivity-service.enabled": false,
        });
        let options = json!({"binary": programs.firefox, "args": ["-headless"], "prefs": prefs});
        let capabilities = [("acceptInsecureCerts".into(), true.into()), ("moz:firefoxOptions".into(), options)];
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let driver = builder.capabilities(capabilities.into_iter().collect()).connect(&driver_url).await.unwrap();
        let firefox = driver.capabilities().unwrap()["moz:processID"].as_i64().unwrap();
        let firefox = rustix::process::Pid::from_raw(firefox as i32).unwrap();
        Self { driver, driver_url, firefox, _process: process, _home: home }
    }

    pub async fn go(&self, url: &str) {
        self.driver.goto(url).await.unwrap();
    }

    pub async fn sign_in(&self, server: &Client, password: &str) {
        self.go(&server.url).await;
        self.fill("Username", "admin").await;
        self.fill("Password", password).await;
        self.click("Sign in").await;
        self.click(super::ORG).await;
    }

    /// Deletes the cookies of the site that is open.
    pub async fn forget_cookies(&self) {
        self.driver.delete_all_cookies().await.unwrap();
    }

    /// Returns null if the expression fails, as it does while a page loads.
    pub async fn evaluate(&self, expression: &str) -> Value {
        self.driver.execute(&format!("return {expression}"), Vec::new()).await.unwrap_or_default()
    }

    pub async fn text(&self) -> String {
        self.evaluate("document.body.innerText").await.as_str().unwrap_or_default().to_owned()
    }

    /// Waits for `words`, without reloading.
    pub async fn sees(&self, words: &str) {
        let mut shown = String::new();
        let look = async || {
            let text = self.text().await;
            if !text.contains(words) && text != shown {
                // The output of a test that passes is discarded.
                println!("Waiting for {words:?} on this page:\n{text}");
            }
            shown = text;
            shown.contains(words).then_some(())
        };
        until(words, look).await;
    }

    /// Waits for an expression to be true.
    pub async fn finds(&self, expression: &str) {
        until(expression, async || (self.evaluate(expression).await == true).then_some(())).await;
    }

    pub async fn html(&self) -> String {
        self.evaluate("document.documentElement.outerHTML").await.as_str().unwrap().to_owned()
    }

    /// Firefox's window cannot be as narrow as a phone, so the page is narrowed further.
    pub async fn set_width_and_theme(&self, width: u32, theme: &str) {
        self.driver.set_window_size(width, 900).await.unwrap();
        self.finds(&format!("(innerWidth > 700) == {}", width > 700)).await;
        let root = "document.documentElement.style";
        self.evaluate(&format!("[{root}.colorScheme = '{theme}', {root}.maxWidth = '{width}px']")).await;
    }

    /// Saves a picture of the whole page, if `FURROW_TEST_SCREENSHOTS` names a folder.
    pub async fn screenshot(&self, name: &str) {
        if let Some(folder) = std::env::var_os("FURROW_TEST_SCREENSHOTS") {
            // WebDriver's own command shows only the window, so this uses Firefox's extension.
            let session = self.driver.session_id().await.unwrap().unwrap();
            let reply =
                Client::new(&self.driver_url, "").page(&format!("/session/{session}/moz/screenshot/full")).await;
            let image = BASE64_STANDARD.decode(reply.json()["value"].as_str().unwrap()).unwrap();
            std::fs::write(std::path::Path::new(&folder).join(format!("{name}.png")), image).unwrap();
        }
    }

    /// Returns a picture of the window as PNG.
    pub async fn picture(&self) -> Vec<u8> {
        self.driver.screenshot().await.unwrap()
    }

    /// Returns what axe-core finds serious or critical on the open page. If `rules` is empty, all rules apply.
    pub async fn accessibility_violations(&self, rules: &[&str]) -> Vec<String> {
        if self.evaluate("typeof window.axe").await != "object" {
            self.driver.execute(include_str!("../axe/axe.min.js"), Vec::new()).await.unwrap();
        }
        let script = "const found = await window.axe.run({resultTypes: ['violations'], preload: false, ...only});
            return found.violations.filter(it => ['serious', 'critical'].includes(it.impact))
                .map(it => `${it.id}: ${it.nodes[0].html} ${it.nodes[0].failureSummary}`)";
        let only = if rules.is_empty() { json!({}) } else { json!({"runOnly": rules}) };
        let script = format!("return (async only => {{ {script} }})({only})");
        serde_json::from_value(self.driver.execute(&script, Vec::new()).await.unwrap()).unwrap()
    }

    /// Repeats `action` until it succeeds, because a live page may replace the element after it has been found.
    ///
    /// It takes the first match that can be used, and looks in the page's content before the frame around it.
    async fn act(&self, xpath: &str, action: impl AsyncFn(Element) -> Result<(), CmdError>) {
        let attempt = async || {
            for path in [format!("//main{xpath}"), xpath.to_owned()] {
                for element in self.driver.find_all(Locator::XPath(&path)).await.ok()? {
                    if action(element).await.is_ok() {
                        return Some(());
                    }
                }
            }
            None
        };
        until(xpath, attempt).await
    }

    /// Clicks a button that loads no other page.
    pub async fn press(&self, words: &str) {
        let xpath =
            format!("//*[self::button or self::input][normalize-space() = '{words}' or @aria-label = '{words}']");
        self.act(&xpath, async |element| element.click().await).await;
    }

    /// Types into whatever has the focus.
    pub async fn type_keys(&self, keys: &str) {
        self.driver.active_element().await.unwrap().send_keys(keys).await.unwrap();
    }

    /// Replaces the text of the page's code editor, as pasting does. Typed text would be indented line by line.
    pub async fn paste_code(&self, text: &str) {
        let editor = "document.querySelector('.pce-textarea')";
        self.finds(&format!("{editor} !== null")).await;
        self.evaluate(&format!(
            "[{editor}.focus(), {editor}.select(), document.execCommand('insertText', false, {})]",
            json!(text)
        ))
        .await;
    }

    /// Clicks the label, option or summary that begins with these words.
    pub async fn choose(&self, words: &str) {
        let xpath =
            format!("//*[self::label or self::option or self::summary][starts-with(normalize-space(), '{words}')]");
        self.act(&xpath, async |element| element.click().await).await;
    }

    /// Follows a link or submits a form, and waits for the next page.
    pub async fn click(&self, words: &str) {
        self.evaluate("window.isOld = true").await;
        self.act(&format!("//*[self::a or self::button][normalize-space() = '{words}']"), async |element| {
            element.click().await
        })
        .await;
        let has_loaded = "!window.isOld && document.readyState == 'complete'";
        until(words, async || (self.evaluate(has_loaded).await == true).then_some(())).await;
    }

    /// Follows the first link whose words include these.
    pub async fn open(&self, words: &str) {
        let link = format!("[...document.links].find(link => link.textContent.includes({}))", json!(words));
        let url = until(words, async || self.evaluate(&format!("{link}.href")).await.as_str().map(str::to_owned)).await;
        self.go("about:blank").await;
        self.go(&url).await;
    }

    pub async fn fill(&self, label: &str, text: &str) {
        let xpath = format!("//*[@id = //label[normalize-space() = '{label}']/@for or @aria-label = '{label}']");
        self.act(&xpath, async |element| element.clear().await).await;
        self.act(&xpath, async |element| element.send_keys(text).await).await;
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = rustix::process::kill_process(self.firefox, rustix::process::Signal::KILL);
    }
}
