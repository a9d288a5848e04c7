//! The web console: pages rendered on the server from what the library returns.
//!
//! It decides nothing and remembers nothing. A GET only looks and previews; a POST carries the
//! plan that was shown, and the library judges whether that still holds.

mod chart;
mod findings;
mod frame;
mod guard;
mod links;
mod pages;
mod picture;
mod widgets;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Redirect;
use axum::routing::{get, get_service};
use respool::{Client, ClientBuilder, Examine};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use self::guard::Guard;
use crate::choices::Tolerance;
use crate::context::Context;
use crate::fault::Result;
use crate::{monitor, output};

/// Room for the plan of a group with 256 shares and as many members.
const MAX_BODY_BYTES: usize = 2 << 20;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/console.css", "text/css; charset=utf-8", include_str!("assets/console.css")),
    ("/console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub(crate) struct Settings {
    pub(crate) listen: SocketAddr,
    pub(crate) read_only: bool,
    /// The names that a request may give as its host, besides localhost and IP addresses.
    pub(crate) hosts: Vec<String>,
    pub(crate) tolerance: Tolerance,
}

pub(crate) struct Databases {
    pub(crate) client: Client,
    /// How to reach the standby. It may be down, so it is dialled when a page needs it.
    pub(crate) standby: Option<(ClientBuilder, String)>,
}

/// A console that has its port and its token, and does not answer yet.
pub(crate) struct Bound {
    listener: TcpListener,
    guard: Guard,
    tolerance: Tolerance,
}

/// What all requests share.
struct Console {
    client: Client,
    standby: Option<(ClientBuilder, String)>,
    standby_client: OnceCell<Client>,
    guard: Guard,
    tolerance: Tolerance,
    /// Moves under way. They outlive a closed tab, and the console waits for them at its end.
    moves: TaskTracker,
}

type Shared = State<Arc<Console>>;

pub(crate) async fn bind(settings: Settings) -> Result<Bound> {
    let Settings { listen, read_only, hosts, tolerance } = settings;
    let guard = Guard::new(guard::token()?, hosts, read_only);
    Ok(Bound { listener: monitor::bind(listen).await?, guard, tolerance })
}

impl Bound {
    /// Prints the start URL, and answers until `end` completes.
    pub(crate) async fn serve(
        self,
        context: &Context,
        databases: Databases,
        end: impl Future<Output = ()>,
    ) -> Result {
        self.announce(context)?;
        let console = Arc::new(Console {
            client: databases.client,
            standby: databases.standby,
            standby_client: OnceCell::new(),
            guard: self.guard,
            tolerance: self.tolerance,
            moves: TaskTracker::new(),
        });
        tokio::select! {
            served = axum::serve(self.listener, routes(&console)).into_future() => served?,
            () = end => {}
        }
        console.moves.close();
        console.moves.wait().await;
        Ok(())
    }

    fn announce(&self, context: &Context) -> Result {
        let mut address = self.listener.local_addr()?;
        if !address.ip().is_loopback() {
            output::note("Other machines can reach this, and it has no TLS of its own.");
        }
        match address {
            _ if !address.ip().is_unspecified() => {}
            SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
        let url = format!("http://{address}/?token={}", self.guard.token());
        output::note("The console runs until Ctrl-C. Whoever has this URL can use it:");
        Ok(if context.json {
            output::json_line(&json!({ "url": url }))
        } else {
            output::line(url)
        }?)
    }
}

impl Console {
    fn is_read_only(&self) -> bool {
        self.guard.read_only
    }

    fn checkup(&self) -> Examine {
        self.tolerance.over(self.client.checkup())
    }

    /// Carries a change through even if its request is dropped.
    async fn outlive_tab<T: Send + 'static>(
        &self,
        change: impl IntoFuture<Output = respool::Result<T>, IntoFuture: Send + 'static>,
    ) -> Result<T> {
        Ok(self.moves.spawn(change.into_future()).await.map_err(std::io::Error::from)??)
    }

    /// Sends the browser to one of the [`links`].
    fn redirect(&self, link: &str) -> Redirect {
        Redirect::to(&format!("{}{link}", self.guard.base()))
    }

    async fn standby(&self) -> Result<Option<&Client>> {
        let Some((builder, url)) = &self.standby else { return Ok(None) };
        let connect = || builder.clone().upkeep_every(None).connect(url);
        Ok(Some(self.standby_client.get_or_try_init(connect).await?))
    }
}

fn routes(console: &Arc<Console>) -> Router {
    let pages = ASSETS.into_iter().fold(pages::routes(), |routes, (path, kind, text)| {
        routes.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    });
    let monitor = monitor::router(console.checkup());
    Router::new()
        .route("/", get(async |State(console): Shared| console.redirect("")))
        .nest(console.guard.base(), pages)
        .fallback(pages::not_found)
        .with_state(Arc::clone(console))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(Arc::clone(console), frame::surround))
        // A layer covers only the routes above it.
        .route("/metrics", get_service(monitor.clone()))
        .layer(from_fn_with_state(Arc::clone(console), guard::admit))
        // A probe has no token, and learns one word.
        .route("/health", get_service(monitor))
        .layer(map_response(guard::harden))
}
