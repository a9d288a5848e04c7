//! The console, over HTTP and in a browser.

mod browser;
mod guard;
mod messages;
mod pages;

use serde_json::Value;
use ureq::Agent;
use ureq::http::{HeaderMap, Request};

use crate::support::{Running, Shell};

/// A running console, and what its start URL gave in exchange for the token.
struct Console {
    process: Running,
    start_url: String,
    origin: String,
    /// The path under which the pages lie.
    base: String,
    cookie: String,
}

#[derive(Debug)]
struct Answer {
    status: u16,
    headers: HeaderMap,
    body: String,
}

fn send(method: &str, url: &str, headers: &[(&str, &str)], form: &[(&str, &str)]) -> Answer {
    let config = Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
    let request = Request::builder().method(method).uri(url);
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let agent = config.build().new_agent();
    let sent = match method {
        "GET" => agent.run(request.body(()).unwrap()),
        _ => {
            let request = request.header("content-type", "application/x-www-form-urlencoded");
            agent.run(request.body(serde_urlencoded::to_string(form).unwrap()).unwrap())
        }
    };
    let (head, mut body) = sent.unwrap().into_parts();
    Answer {
        status: head.status.as_u16(),
        headers: head.headers,
        body: body.read_to_string().unwrap(),
    }
}

impl Console {
    fn start(shell: &Shell, flags: &str) -> Self {
        Self::of(shell.start(&format!("respool console --listen 127.0.0.1:0 --json {flags}")))
    }

    fn of(mut process: Running) -> Self {
        let printed: Value = serde_json::from_str(&process.line()).unwrap();
        let start_url = printed["url"].as_str().unwrap().to_owned();
        let answer = send("GET", &start_url, &[], &[]);
        Self {
            process,
            origin: start_url.split_once("/?").unwrap().0.to_owned(),
            start_url,
            base: answer.header("location").to_owned(),
            cookie: answer.header("set-cookie").split(';').next().unwrap().to_owned(),
        }
    }

    fn token(&self) -> &str {
        self.start_url.split_once("token=").unwrap().1
    }

    fn url(&self, link: &str) -> String {
        format!("{}{}{link}", self.origin, self.base)
    }

    fn get(&self, link: &str) -> Answer {
        send("GET", &self.url(link), &[("cookie", &self.cookie)], &[])
    }

    /// As one of its own forms does.
    fn post(&self, link: &str, form: &[(&str, &str)]) -> Answer {
        send("POST", &self.url(link), &[("cookie", &self.cookie), ("origin", &self.origin)], form)
    }
}

impl Answer {
    #[track_caller]
    fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    #[track_caller]
    fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.body);
        self
    }

    #[track_caller]
    fn says(self, words: &str) -> Self {
        assert!(self.body.contains(words), "no {words:?} in {}", self.body);
        self
    }

    #[track_caller]
    fn lacks(self, words: &str) -> Self {
        assert!(!self.body.contains(words), "{words:?} in {}", self.body);
        self
    }

    /// The value of a form's field.
    #[track_caller]
    fn field(&self, name: &str) -> String {
        let (_, rest) = self.body.split_once(&format!(r#"name="{name}" value=""#)).unwrap();
        rest.split('"').next().unwrap().replace("&quot;", "\"")
    }
}

/// `audit` has handled all 300 orders. `mailer` has one-way effects, and has handled 200.
fn lagging() -> Shell {
    let shell = Shell::with_orders(300);
    shell.ok("respool consume orders audit --until-idle");
    shell.ok("respool group create orders mailer --effects one-way --start earliest");
    shell.ok("respool consume orders mailer --max 200");
    shell
}

#[test]
#[ignore = "tells the whole demo a second time, which is slow"]
fn the_demo_leaves_a_shop_running() {
    let shell = Shell::new();
    let console = Console::of(shell.start("respool demo --console --json"));
    console.get("").is(200).says("It has 3 dead letters.").says("and no member.");
    console.get("standby").is(200).says("Ready to take over 1 stream.");
    console.get("cutovers").is(200).says("parcels → parcels-v2");
    let newest = || console.get("streams/orders/messages").is(200).body;
    let before = newest();
    crate::standby::await_state("more orders", || newest() != before);
    assert_eq!(console.process.interrupt().0, 0);
}
