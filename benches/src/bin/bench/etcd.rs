//! Writes objects straight into etcd, where kube-apiserver reads JSON as readily as its own protobuf.
//!
//! That loads a cluster in a fraction of the time, and lets a small machine sustain the churn.

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use watchkeeper::kube::{Client, Config};
use watchkeeper_benches::Machine;

/// etcd takes at most 128 writes and 1.5 MiB in a transaction.
const BATCH: usize = 64;
const CONCURRENT_BATCHES: usize = 4;

#[derive(Clone)]
pub struct Etcd(Client);

impl Etcd {
    pub fn connect(url: &str) -> Result<Self> {
        Ok(Self(Client::try_from(Config::new(url.parse()?))?))
    }

    pub async fn put(&self, object: &Value) -> Result<()> {
        self.post("/v3/kv/put", &entry(object)).await
    }

    pub async fn load(&self, objects: impl Iterator<Item = Value>) -> Result<()> {
        let batches = stream::iter(objects)
            .map(|object| json!({"requestPut": entry(&object)}))
            .chunks(BATCH);
        let commit =
            |batch| async move { self.post("/v3/kv/txn", &json!({"success": batch})).await };
        batches
            .map(Ok)
            .try_for_each_concurrent(CONCURRENT_BATCHES, commit)
            .await
    }

    async fn post(&self, path: &str, body: &Value) -> Result<()> {
        let request = http::Request::post(path).body(serde_json::to_vec(body)?)?;
        self.0
            .request_text(request)
            .await
            .context("cannot write to etcd")?;
        Ok(())
    }
}

fn entry(object: &Value) -> Value {
    let metadata = &object["metadata"];
    let kind = object["kind"]
        .as_str()
        .expect("a generated object has a kind")
        .to_lowercase();
    let name = metadata["name"]
        .as_str()
        .expect("a generated object has a name");
    let kind = match &*kind {
        "machine" => format!("{}/{kind}", Machine::GROUP),
        _ => kind,
    };
    let key = match metadata["namespace"].as_str() {
        None | Some("") => format!("/registry/{kind}s/{name}"),
        Some(namespace) => format!("/registry/{kind}s/{namespace}/{name}"),
    };
    json!({"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(object.to_string())})
}
