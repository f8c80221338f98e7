//! What every watch of one cache shares: the connection, the policy, and whether to run at all.

use std::{sync::OnceLock, time::Duration};

use parking_lot::RwLock;
use tokio::{runtime::Handle, sync::watch};

use super::fallbacks::Fallbacks;
use crate::{
    cache::{Policy, record::Format},
    connection::{Connection, Health},
    protobuf::Schema,
};

pub(crate) struct Context {
    pub connection: Connection,
    /// Read under a store's lock, and written under none.
    pub policy: RwLock<Policy>,
    /// The deadline for an answer to start, for a get and for each page, and the longest that a
    /// watch is asked to stay open.
    pub patience: Duration,
    /// Why the cache has been given up for good.
    pub abandoned: OnceLock<String>,
    /// Set for a cluster that is not the one that this process runs in.
    pub remote: OnceLock<()>,
    pub fallbacks: Fallbacks,
    /// Where watches run, whichever thread makes a view.
    pub runtime: Handle,
    /// Set by the simulation, to show that it notices.
    #[cfg(test)]
    pub skips_checks: OnceLock<()>,
    running: watch::Sender<bool>,
    /// Has one receiver for each list or watch under way.
    requests: watch::Sender<()>,
}

/// Held while a list or a watch is open, so that stopping can wait for it.
pub(crate) struct Busy {
    _receiver: watch::Receiver<()>,
}

impl Context {
    pub fn new(connection: Connection, patience: Duration) -> Self {
        Self {
            connection,
            policy: RwLock::default(),
            patience,
            abandoned: OnceLock::new(),
            remote: OnceLock::new(),
            fallbacks: Fallbacks::default(),
            runtime: Handle::current(),
            #[cfg(test)]
            skips_checks: OnceLock::new(),
            running: watch::Sender::new(true),
            requests: watch::Sender::new(()),
        }
    }

    /// What to read protobuf by, unless these objects have to come as JSON. The server's JSON
    /// depends on its version, so this waits for the first probe.
    pub async fn schema(&self, format: &Format) -> Option<&'static Schema> {
        if self.policy.read().json_only || self.fallbacks.contains(format) {
            return None;
        }
        self.connection.check().await;
        Schema::of(self.connection.minor_version()?)
    }

    /// Inside a cluster, compression costs both ends more than it saves.
    pub fn compresses(&self) -> bool {
        let is_remote = self.remote.get().is_some();
        self.policy.read().compression.unwrap_or(is_remote)
    }

    pub fn set_running(&self, running: bool) {
        self.running.send_replace(running);
    }

    pub async fn running_is(&self, wanted: bool) {
        // The sender is ours, so the wait cannot fail.
        let _ = self
            .running
            .subscribe()
            .wait_for(|running| *running == wanted)
            .await;
    }

    pub fn busy(&self) -> Busy {
        Busy {
            _receiver: self.requests.subscribe(),
        }
    }

    /// Resolves when no list or watch is open.
    pub async fn idle(&self) {
        self.requests.closed().await;
    }

    /// Resolves, with the cause, when watches have to close.
    pub async fn interrupted(&self) -> String {
        tokio::select! {
            () = self.running_is(false) => "the cache is stopped".into(),
            () = self.connection.health_is(|health| health.problem().is_some()) => {
                self.connection.health().problem().unwrap_or("the server was lost for a moment").into()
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
}
