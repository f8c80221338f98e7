//! An HTTPS listener with limits on what a client can hold.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: usize = 1024;
const MAX_HEAD_BYTES: usize = 64 * 1024;
const HANDSHAKE: Duration = Duration::from_secs(5);
/// Longer than Go's clients keep an idle connection, so that they close it and we never race a request.
const IDLE: Duration = Duration::from_secs(100);
/// A connection is asked to close after this, and cut after `LAST_RESPONSE` more.
const CONNECTION_LIFE: Duration = Duration::from_secs(600);
const LAST_RESPONSE: Duration = Duration::from_secs(60);
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);
/// A Service goes on sending requests for a moment after its pod is told to stop.
const ENDPOINT_LAG: Duration = Duration::from_secs(2);

/// Listeners that stop together. Dropping them cuts every connection.
#[derive(Default)]
pub(crate) struct Servers {
    tasks: JoinSet<()>,
    stop: CancellationToken,
}

impl Servers {
    pub fn serve(&mut self, listener: TcpListener, config: Arc<ServerConfig>, routes: Router) {
        let stop = self.stop.clone();
        self.tasks.spawn(serve(listener, config, routes, stop));
    }

    /// Stops taking connections, and gives the requests under way `patience` to be answered.
    /// `told_at` is when this replica was told to stop.
    pub async fn drain(&mut self, told_at: Instant, patience: Duration) {
        if self.tasks.is_empty() {
            return;
        }
        sleep_until(told_at + ENDPOINT_LAG).await;
        self.stop.cancel();
        let _ = timeout(patience, std::mem::take(&mut self.tasks).join_all()).await;
    }
}

/// Serves until `stop`, and then until the requests under way are answered.
pub(crate) async fn serve(
    listener: TcpListener,
    config: Arc<ServerConfig>,
    routes: Router,
    stop: CancellationToken,
) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
        };
        match accepted {
            Ok((socket, _)) => {
                let acceptor = TlsAcceptor::from(config.clone());
                connections.spawn(serve_connection(
                    socket,
                    acceptor,
                    routes.clone(),
                    stop.clone(),
                ));
            }
            // Out of file descriptors, most likely.
            Err(_) => sleep(AFTER_FAILED_ACCEPT).await,
        }
    }
    drop(listener);
    connections.join_all().await;
}

async fn serve_connection(
    socket: TcpStream,
    acceptor: TlsAcceptor,
    routes: Router,
    stop: CancellationToken,
) {
    let _ = socket.set_nodelay(true);
    let Ok(handshake) = timeout(HANDSHAKE, acceptor.accept(socket)).await else {
        return;
    };
    let Ok(stream) = handshake else {
        return;
    };
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE)
        .max_buf_size(MAX_HEAD_BYTES);
    let mut connection =
        pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    tokio::select! {
        _ = &mut connection => return,
        _ = timeout(CONNECTION_LIFE, stop.cancelled()) => connection.as_mut().graceful_shutdown(),
    }
    let _ = timeout(LAST_RESPONSE, connection).await;
}
