//! `/metrics`, `/healthz` and `/readyz`.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
    serve::ListenerExt,
};
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use tokio::{
    net::TcpListener,
    runtime::Handle,
    sync::{Semaphore, mpsc},
};

use crate::controller::{Error, metrics::scrape::Shared};

const MAX_SCRAPES: usize = 4;
/// A scraper that reads nothing for this long is given up on.
const STALLED_SCRAPER: Duration = Duration::from_secs(10);

/// Listens on `host:port`, or on every interface for `:port`.
///
/// # Errors
/// When the address is malformed or in use.
pub async fn listen(address: &str) -> Result<TcpListener, Error> {
    let bound = match address.strip_prefix(':') {
        None => TcpListener::bind(address).await,
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                TcpListener::bind(format!("0.0.0.0:{port}")).await
            }
            bound => bound,
        },
    };
    bound.map_err(|error| Error::Listen(address.into(), error))
}

pub(crate) async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let scrapes = Arc::new(Semaphore::new(MAX_SCRAPES));
    let routes = Router::new()
        .route(
            "/metrics",
            get(move |State(shared), headers| metrics(shared, scrapes, headers)),
        )
        .route(
            "/healthz",
            get(async |State(shared): State<Arc<Shared>>| verdict(&shared.health.failures())),
        )
        .route(
            "/readyz",
            get(async |State(shared): State<Arc<Shared>>| verdict(&shared.readiness.failures())),
        );
    // Otherwise the last piece of a scrape waits 40 ms for an acknowledgement.
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    let stopped = shared.resign.clone().cancelled_owned();
    if let Err(error) = axum::serve(listener, routes.with_state(shared))
        .with_graceful_shutdown(stopped)
        .await
    {
        tracing::error!(%error, "the metrics server has stopped");
    }
}

fn verdict(failures: &[String]) -> (StatusCode, String) {
    match failures {
        [] => (StatusCode::OK, "ok\n".into()),
        _ => (StatusCode::SERVICE_UNAVAILABLE, failures.join("\n") + "\n"),
    }
}

async fn metrics(shared: Arc<Shared>, scrapes: Arc<Semaphore>, headers: HeaderMap) -> Response {
    let permit = scrapes.acquire_owned().await;
    let encodings = headers
        .get_all(header::ACCEPT_ENCODING)
        .into_iter()
        .filter_map(|value| value.to_str().ok());
    let gzip = encodings
        .flat_map(|value| value.split(','))
        .any(|coding| coding.trim() == "gzip" || coding.contains("gzip;q=1"));
    let (sender, mut receiver) = mpsc::channel(4);
    let mut pipe = Pipe {
        sender: Some(sender),
        runtime: Handle::current(),
    };
    // On a thread of its own, so that a long scrape stalls no reconcile.
    tokio::task::spawn_blocking(move || {
        let _permit = permit;
        if gzip {
            shared.scrape(&mut GzEncoder::new(pipe, Compression::fast()));
        } else {
            shared.scrape(&mut pipe);
        }
    });
    let chunks = futures::stream::poll_fn(move |context| {
        receiver
            .poll_recv(context)
            .map(|chunk| chunk.map(Ok::<_, Infallible>))
    });
    let encoding = gzip.then_some([(header::CONTENT_ENCODING, "gzip")]);
    (
        [(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)],
        encoding,
        Body::from_stream(chunks),
    )
        .into_response()
}

/// Hands what is written to the response, waiting while the scraper is behind.
struct Pipe {
    sender: Option<mpsc::Sender<Bytes>>,
    runtime: Handle,
}

impl io::Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sender = self.sender.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let sent = self
            .runtime
            .block_on(sender.send_timeout(Bytes::copy_from_slice(bytes), STALLED_SCRAPER));
        sent.map_err(|_| io::ErrorKind::BrokenPipe)?;
        self.sender = Some(sender);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
