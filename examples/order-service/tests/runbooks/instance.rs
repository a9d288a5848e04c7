//! One running copy of the service, reached over HTTP.

use anyhow::Result;
use order_service::{Database, MailSink, Order, Release, Totals};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use ureq::Agent;

pub struct Instance {
    http: Agent,
    base: String,
    shutdown: CancellationToken,
    service: JoinHandle<Result<()>>,
    runtime: Runtime,
}

impl Instance {
    /// Returns once the service answers, and so has registered its stream and groups.
    pub fn start(
        release: Release,
        url: &str,
        standby_url: Option<&str>,
        sink: impl MailSink + 'static,
    ) -> Self {
        tracing_subscriber::fmt().with_test_writer().try_init().ok();
        let runtime = Runtime::new().unwrap();
        let database = runtime.block_on(Database::connect(url, standby_url)).unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let base = format!("http://{}", listener.local_addr().unwrap());
        let shutdown = CancellationToken::new();
        let service =
            runtime.spawn(order_service::run(release, database, sink, listener, shutdown.clone()));
        let http = Agent::config_builder().proxy(None).build().into();
        let instance = Self { http, base, shutdown, service, runtime };
        let answer = instance.totals("nobody");
        assert!(matches!(answer, Err(ureq::Error::StatusCode(404))), "{answer:?}");
        instance
    }

    pub fn place(&self, order: &Order) -> Result<(), ureq::Error> {
        self.http.post(format!("{}/orders", self.base)).send_json(order).map(drop)
    }

    pub fn totals(&self, customer: &str) -> Result<Totals, ureq::Error> {
        self.http.get(format!("{}/customers/{customer}", self.base)).call()?.body_mut().read_json()
    }

    /// Shuts down gracefully, and fails the test if the service has failed.
    pub fn stop(self) {
        self.shutdown.cancel();
        self.runtime.block_on(self.service).unwrap().unwrap();
    }
}
