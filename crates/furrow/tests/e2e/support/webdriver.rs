//! Just enough WebDriver to use pages as a person does: by their labels and their words.

use std::process::Command;

use base64::prelude::*;
use tempfile::TempDir;

use super::{Client, Process, Reply, Value, json, scratch, toolbox, until};

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    driver: Client,
    session: String,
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
        let driver = Client::new(&format!("http://{}", process.prints("Listening on ").await), "");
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
        let capabilities =
            json!({"capabilities": {"alwaysMatch": {"acceptInsecureCerts": true, "moz:firefoxOptions": options}}});
        let started = Reply::to(driver.anonymous("POST", "/session").json(&capabilities)).await.json()["value"].take();
        let firefox = rustix::process::Pid::from_raw(started["capabilities"]["moz:processID"].as_i64().unwrap() as i32);
        let session = format!("/session/{}", started["sessionId"].as_str().unwrap());
        Self { driver, session, firefox: firefox.unwrap(), _process: process, _home: home }
    }

    async fn command(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.driver.anonymous("POST", &format!("{}{path}", self.session)).json(&body)).await
    }

    pub async fn go(&self, url: &str) {
        self.command("/url", json!({"url": url})).await.json();
    }

    pub async fn sign_in(&self, server: &Client, password: &str) {
        self.go(&server.url).await;
        self.fill("Username", "admin").await;
        self.fill("Password", password).await;
        self.click("Sign in").await;
        self.click(super::ORG).await;
    }

    /// Those of the site that is open.
    pub async fn forget_cookies(&self) {
        Reply::to(self.driver.anonymous("DELETE", &format!("{}/cookie", self.session))).await.json();
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        let reply = self.command("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await;
        if reply.status == 200 { reply.json()["value"].take() } else { Value::Null }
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
    pub async fn dress(&self, width: u32, theme: &str) {
        self.command("/window/rect", json!({"width": width, "height": 900})).await.json();
        self.finds(&format!("(innerWidth > 700) == {}", width > 700)).await;
        let root = "document.documentElement.style";
        self.evaluate(&format!("[{root}.colorScheme = '{theme}', {root}.maxWidth = '{width}px']")).await;
    }

    /// Of the whole page, if `FURROW_TEST_SCREENSHOTS` names a folder.
    pub async fn photograph(&self, name: &str) {
        if let Some(folder) = std::env::var_os("FURROW_TEST_SCREENSHOTS") {
            let reply = Reply::to(self.driver.anonymous("GET", &format!("{}/moz/screenshot/full", self.session))).await;
            let image = BASE64_STANDARD.decode(reply.json()["value"].as_str().unwrap()).unwrap();
            std::fs::write(std::path::Path::new(&folder).join(format!("{name}.png")), image).unwrap();
        }
    }

    /// What axe-core finds serious or critical on the page as it is, by these rules or else by all.
    pub async fn barriers(&self, rules: &[&str]) -> Vec<String> {
        if self.evaluate("typeof window.axe").await != "object" {
            self.command("/execute/sync", json!({"script": include_str!("../axe/axe.min.js"), "args": []}))
                .await
                .json();
        }
        let script = "const found = await window.axe.run({resultTypes: ['violations'], preload: false, ...only});
            return found.violations.filter(it => ['serious', 'critical'].includes(it.impact))
                .map(it => `${it.id}: ${it.nodes[0].html} ${it.nodes[0].failureSummary}`)";
        let only = if rules.is_empty() { json!({}) } else { json!({"runOnly": rules}) };
        let script = format!("return (async only => {{ {script} }})({only})");
        serde_json::from_value(
            self.command("/execute/sync", json!({"script": script, "args": []})).await.json()["value"].take(),
        )
        .unwrap()
    }

    /// Tries until it works, since a live page may replace the element in between.
    async fn act(&self, xpath: &str, action: &str, body: Value) {
        until(xpath, async || {
            let found = self.command("/element", json!({"using": "xpath", "value": xpath})).await;
            let id = (found.status == 200).then(|| found.json()["value"][ELEMENT].take())?;
            (self.command(&format!("/element/{}/{action}", id.as_str()?), body.clone()).await.status == 200)
                .then_some(())
        })
        .await
    }

    /// Ticks, opens or chooses what has these words.
    pub async fn choose(&self, words: &str) {
        let xpath =
            format!("//*[self::label or self::option or self::summary][starts-with(normalize-space(), '{words}')]");
        self.act(&xpath, "click", json!({})).await;
    }

    /// Follows a link or submits a form, and waits for the next page.
    pub async fn click(&self, words: &str) {
        self.evaluate("window.isOld = true").await;
        self.act(&format!("//*[self::a or self::button][normalize-space() = '{words}']"), "click", json!({})).await;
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
        self.act(&xpath, "clear", json!({})).await;
        self.act(&xpath, "value", json!({"text": text})).await;
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = rustix::process::kill_process(self.firefox, rustix::process::Signal::KILL);
    }
}
