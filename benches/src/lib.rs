//! What the two Rust contenders share: their command line, and their side of the harness's protocol.
//!
//! A contender follows one resource in every namespace and reconciles each object. The harness
//! writes one [`Request`] a line to its standard input, and it answers each with a line of JSON.
//! `controller-runtime/` speaks the same protocol.

mod expiry;
mod machine;

use std::{
    path::PathBuf,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Instant, SystemTime},
};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use watchkeeper::kube::api::ObjectMeta;

pub use self::{expiry::Expiry, machine::Machine};

/// The operator's allocator. kube gets it too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The annotation in which a write carries its time, in microseconds since 1970.
pub const WRITTEN_AT: &str = "bench.watchkeeper.dev/written-at";

/// What watchkeeper asks for.
pub const ACCEPT: &str = "application/vnd.kubernetes.protobuf;drop=metadata.managedFields,\
    application/json;drop=metadata.managedFields";

/// The resource of the owners in the case `children`.
pub const SITES: &str = "sites.bench.watchkeeper.dev";

/// The annotation that makes a ConfigMap a job for the sharded replicas of this name.
pub const JOB_OF: &str = "bench.watchkeeper.dev/job-of";
pub const SHARDS: u32 = 16;

/// What one replica of a sharded controller says of itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct Replica {
    pub shards: usize,
    pub jobs_done: usize,
    pub cache_bytes: usize,
}

/// As many reconciles at once as watchkeeper runs by default.
pub const CONCURRENCY: u16 = 4;

#[derive(clap::Parser)]
pub struct Options {
    #[arg(long)]
    pub kubeconfig: PathBuf,
    #[arg(long, default_value = "pods")]
    pub resource: Resource,
    /// Lists by streaming rather than by pages.
    #[arg(long)]
    pub streaming: bool,
    /// Gives the Sites of this namespace their children instead. Only watchkeeper can.
    #[arg(long)]
    pub sites_in: Option<String>,
    /// Be one of the sharded replicas of this name instead.
    #[arg(long)]
    pub shards_of: Option<String>,
    /// Only read a watch and drop its bytes instead.
    #[arg(long)]
    pub drop_events: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum Resource {
    Pods,
    ConfigMaps,
    Machines,
}

impl Resource {
    /// What has a contender follow it.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Pods => "--resource=pods",
            Self::ConfigMaps => "--resource=configmaps",
            Self::Machines => "--resource=machines",
        }
    }

    /// Of its objects in all namespaces.
    pub fn path(self) -> &'static str {
        match self {
            Self::Pods => "/api/v1/pods",
            Self::ConfigMaps => "/api/v1/configmaps",
            Self::Machines => "/apis/bench.watchkeeper.dev/v1/machines",
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "camelCase")]
pub enum Request {
    /// Answers once the cache is synced.
    Synced,
    /// How many reconciles have started.
    Reconciles,
    /// Microseconds from each write to its reconcile, since this was last asked.
    Delays,
    /// Ends the open watch as a server does when its resourceVersion is too old.
    Expire,
    /// The `WRITTEN_AT` of a cached object, or null.
    WrittenAt { key: Key },
    /// Microseconds that a read takes on average. Each pass has to find `hits` objects.
    Time {
        read: Read,
        passes: u32,
        hits: usize,
    },
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "camelCase")]
pub enum Read {
    /// Each of these objects, typed. `shared` lets controller-runtime skip its deep copy.
    Keys { keys: Vec<Key>, shared: bool },
    /// The metadata of the objects with this value in their `app` label.
    Label { namespace: String, app: String },
    /// The metadata of the objects with this owner.
    Owner { namespace: String, uid: String },
    /// Every object of a namespace, typed. `shared` also lets watchkeeper keep them decoded.
    Namespace { namespace: String, shared: bool },
}

/// A cache under test.
#[expect(async_fn_in_trait, reason = "it is called on the main thread only")]
pub trait Contender {
    async fn synced(&self) -> Result<()>;
    async fn written_at(&self, key: &Key) -> Option<u64>;
    /// Returns how many objects it found.
    async fn read(&self, read: &Read) -> Result<usize>;
}

/// What the reconciler has seen.
#[derive(Default)]
pub struct Tally {
    reconciles: AtomicUsize,
    delays: Mutex<Vec<u64>>,
}

impl Tally {
    /// The whole work of a reconcile.
    pub fn note(&self, metadata: &ObjectMeta) {
        if let Some(written) = written_at(metadata) {
            let delay = now().saturating_sub(written);
            self.delays.lock().unwrap().push(delay);
        }
        self.reconciles.fetch_add(1, Relaxed);
    }

    fn take_delays(&self) -> Vec<u64> {
        let mut delays = self.delays.lock().unwrap();
        std::mem::take(&mut *delays)
    }
}

pub fn written_at(metadata: &ObjectMeta) -> Option<u64> {
    metadata.annotations.as_ref()?.get(WRITTEN_AT)?.parse().ok()
}

/// Microseconds since 1970, on the clock that all processes of a machine share.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .expect("the clock is past 1970")
        .as_micros() as u64
}

/// Answers requests until standard input ends. It blocks its thread between them.
pub async fn serve(contender: impl Contender, tally: &Tally, expiry: &Expiry) -> Result<()> {
    for line in std::io::stdin().lines() {
        let answer = match serde_json::from_str(&line?)? {
            Request::Synced => {
                contender.synced().await?;
                Value::Null
            }
            Request::Reconciles => json!(tally.reconciles.load(Relaxed)),
            Request::Delays => json!(tally.take_delays()),
            Request::Expire => {
                expiry.expire();
                Value::Null
            }
            Request::WrittenAt { key } => json!(contender.written_at(&key).await),
            Request::Time { read, passes, hits } => {
                let start = Instant::now();
                for _ in 0..passes {
                    let found = contender.read(&read).await?;
                    ensure!(
                        found == hits,
                        "a read found {found} objects instead of {hits}"
                    );
                }
                json!(start.elapsed().as_secs_f64() * 1e6 / f64::from(passes))
            }
        };
        println!("{answer}");
    }
    Ok(())
}
