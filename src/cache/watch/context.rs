//! What every store of one cache shares.

use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::watch;

use super::Policy;
use crate::connection::{Connection, Health};

pub(super) struct Context {
    pub connection: Connection,
    pub policy: RwLock<Policy>,
    pub patience: Duration,
    pub running: watch::Sender<bool>,
    /// Why the cache has been given up for good.
    pub abandoned: std::sync::OnceLock<String>,
    /// Told whenever the status or the scope of a view changes.
    pub status_changed: watch::Sender<()>,
    /// Has one receiver for each list or watch under way.
    pub requests: watch::Sender<()>,
    pub runtime: tokio::runtime::Handle,
}

impl Context {
    /// Held while a list or a watch is open, so that stopping can wait for it.
    pub fn busy(&self) -> watch::Receiver<()> {
        self.requests.subscribe()
    }

    /// Resolves, with the cause, when watches have to close.
    pub async fn interrupted(&self) -> String {
        tokio::select! {
            () = self.running_is(false) => "the cache is stopped".into(),
            () = self.connection.health_is(|health| health.problem().is_some()) => {
                self.connection.health().problem().unwrap_or_default().into()
            }
        }
    }

    /// Resolves when watches may open.
    pub async fn usable(&self) {
        self.running_is(true).await;
        self.connection
            .health_is(|health| matches!(health, Health::Up | Health::Unknown))
            .await;
    }

    pub async fn running_is(&self, wanted: bool) {
        let _ = self
            .running
            .subscribe()
            .wait_for(|running| *running == wanted)
            .await;
    }
}
