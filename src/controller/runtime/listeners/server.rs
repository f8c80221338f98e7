//! The HTTP server for `/metrics`, `/healthz` and `/readyz`.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{any, get},
    serve::ListenerExt,
};
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures::{StreamExt, stream};
use tokio::{
    net::TcpListener,
    runtime::Handle,
    sync::{Semaphore, mpsc},
};
use tokio_util::sync::CancellationToken;

use super::{
    probes::Probe,
    routes::{self, Routes},
};
use crate::controller::{metrics::scrape::Metrics, runtime::error::Error};

/// Each scrape takes a thread. Further ones wait.
const MAX_SCRAPES: usize = 4;
/// How many pieces a scrape may be ahead of its scraper.
const PIECES_AHEAD: usize = 4;
/// A scraper that reads nothing for this long is given up on.
const STALLED_SCRAPER: Duration = Duration::from_secs(10);

/// Listens on `host:port`, or on every interface for `:port`.
///
/// ```no_run
/// # async fn demo() -> Result<(), watchkeeper::BoxError> {
/// let listener = watchkeeper::controller::listen(":8443").await?;
/// println!("listening on {}", listener.local_addr()?);
/// # Ok(()) }
/// ```
///
/// # Errors
/// When the address is malformed or in use.
pub async fn listen(address: &str) -> Result<TcpListener, Error> {
    let bound = match address.strip_prefix(':') {
        Some(port) => bind_every_interface(port).await,
        None => TcpListener::bind(address).await,
    };
    bound.map_err(|error| Error::Listen(address.into(), error))
}

async fn bind_every_interface(port: &str) -> io::Result<TcpListener> {
    match TcpListener::bind(format!("[::]:{port}")).await {
        // The host may have no IPv6.
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
            TcpListener::bind(format!("0.0.0.0:{port}")).await
        }
        bound => bound,
    }
}

/// `/metrics`, and the author's routes.
pub(in crate::controller::runtime) fn metrics_routes(metrics: Arc<Metrics>, own: Routes) -> Router {
    let scrapes = Scrapes {
        metrics,
        permits: Arc::new(Semaphore::new(MAX_SCRAPES)),
    };
    Router::new()
        .route("/metrics", get(answer_scrape).with_state(scrapes))
        .fallback(any(routes::answer).with_state(own))
}

pub(in crate::controller::runtime) fn probe_routes(health: Probe, readiness: Probe) -> Router {
    Router::new()
        .route("/healthz", get(answer_probe).with_state(health))
        .route("/readyz", get(answer_probe).with_state(readiness))
}

/// Serves until `stop`, and returns the address.
pub(super) async fn start(
    address: &str,
    routes: Router,
    stop: CancellationToken,
) -> Result<Option<SocketAddr>, Error> {
    let listener = listen(address).await?;
    let bound = listener.local_addr().ok();
    tokio::spawn(serve(listener, routes, stop));
    Ok(bound)
}

async fn serve(listener: TcpListener, routes: Router, stop: CancellationToken) {
    let listener = listener.tap_io(|socket| {
        // Without this, the last piece of a scrape waits 40 ms for an acknowledgement.
        let _ = socket.set_nodelay(true);
    });
    let server = axum::serve(listener, routes).with_graceful_shutdown(stop.cancelled_owned());
    if let Err(error) = server.await {
        tracing::error!(%error, "a listener has stopped");
    }
}

async fn answer_probe(State(probe): State<Probe>) -> (StatusCode, String) {
    let failures = probe.failures();
    if failures.is_empty() {
        (StatusCode::OK, "ok\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, failures.join("\n") + "\n")
    }
}

#[derive(Clone)]
struct Scrapes {
    metrics: Arc<Metrics>,
    permits: Arc<Semaphore>,
}

async fn answer_scrape(State(scrapes): State<Scrapes>, headers: HeaderMap) -> Response {
    let permit = scrapes.permits.acquire_owned().await;
    let gzip = accepts_gzip(&headers);
    let (mut writer, body) = BodyWriter::new();
    // On a thread of its own, so that a long scrape stalls no reconcile.
    tokio::task::spawn_blocking(move || {
        let _permit = permit;
        if gzip {
            let mut writer = GzEncoder::new(writer, Compression::fast());
            scrapes.metrics.scrape(&mut writer);
        } else {
            scrapes.metrics.scrape(&mut writer);
        }
    });
    let mut response = ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], body).into_response();
    if gzip {
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    response
}

fn accepts_gzip(headers: &HeaderMap) -> bool {
    headers
        .get_all(header::ACCEPT_ENCODING)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split(','))
        .any(|coding| coding.trim() == "gzip" || coding.contains("gzip;q=1"))
}

/// Hands what is written to a response, and blocks while the scraper is behind.
struct BodyWriter {
    /// `None` after a failure, so that later writes fail at once.
    sender: Option<mpsc::Sender<Bytes>>,
    runtime: Handle,
}

impl BodyWriter {
    /// The body ends when the writer is dropped.
    fn new() -> (Self, Body) {
        let (sender, mut receiver) = mpsc::channel(PIECES_AHEAD);
        let pieces = stream::poll_fn(move |context| receiver.poll_recv(context));
        let writer = Self {
            sender: Some(sender),
            runtime: Handle::current(),
        };
        (writer, Body::from_stream(pieces.map(Ok::<_, Infallible>)))
    }
}

impl io::Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sender = self.sender.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        let sending = sender.send_timeout(Bytes::copy_from_slice(bytes), STALLED_SCRAPER);
        if self.runtime.block_on(sending).is_err() {
            self.sender = None;
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
