//! A stand-in for the Service of the webhook.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;
use watchkeeper::{connection::Endpoint, testing::free_port};

use super::*;

/// Passes each connection to the next of some ports on loopback.
pub struct Service {
    pub port: u16,
    pub backends: Arc<Mutex<Vec<u16>>>,
    _task: AbortOnDropHandle<()>,
}

impl Service {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let backends = Arc::<Mutex<Vec<u16>>>::default();
        let known = backends.clone();
        let task = tokio::spawn(async move {
            for turn in 0.. {
                let (caller, _) = listener.accept().await.unwrap();
                let backends = known.lock();
                if !backends.is_empty() {
                    tokio::spawn(splice(caller, backends[turn % backends.len()]));
                }
            }
        });
        Self {
            port,
            backends,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Starts an operator whose webhook is behind this.
    pub async fn replica(
        &self,
        plane: &ControlPlane,
        endpoint: Endpoint,
        home: &Admin,
        more: &str,
    ) -> Operator {
        let port = free_port().unwrap();
        let url = format!("https://127.0.0.1:{}", self.port);
        let flags = format!("--webhook-addr=127.0.0.1:{port} --webhook-url={url} {more}");
        let operator = Operator::through(plane, endpoint, home, &flags).await;
        self.backends.lock().push(port);
        operator
    }
}

/// A failure closes the caller's connection, as a Service would.
async fn splice(mut caller: TcpStream, port: u16) -> std::io::Result<()> {
    let mut backend = TcpStream::connect(("127.0.0.1", port)).await?;
    tokio::io::copy_bidirectional(&mut caller, &mut backend).await?;
    Ok(())
}
