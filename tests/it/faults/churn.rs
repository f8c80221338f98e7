//! Steady, seeded writes to pods and their owners.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use fastrand::Rng;
use http::{Method, StatusCode};
use tokio_util::task::AbortOnDropHandle;

use super::LIMIT;
use crate::support::*;

const PODS: &str = "/api/v1/namespaces/faults/pods";
const GROUPS: &str = "/apis/faults.test/v1/namespaces/faults/groups";

pub struct Churn {
    most_pods: Arc<AtomicUsize>,
    task: AbortOnDropHandle<()>,
}

impl Churn {
    pub fn start(client: kube::Client, mut rng: Rng) -> Self {
        let most_pods = Arc::new(AtomicUsize::new(0));
        let most = most_pods.clone();
        let task = tokio::spawn(async move {
            loop {
                write_something(&client, &mut rng).await;
                if let Some(list) = get(&client, PODS).await {
                    most.fetch_max(list["items"].as_array().unwrap().len(), Ordering::Relaxed);
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        Self {
            most_pods,
            task: AbortOnDropHandle::new(task),
        }
    }

    /// Returns the most pods that there were at once.
    pub fn stop(self) -> usize {
        assert!(!self.task.is_finished(), "the churn ended early");
        self.most_pods.load(Ordering::Relaxed)
    }
}

/// `None` for any failure. Requests fail while the API server is away, which is part of the run.
async fn send(client: &kube::Client, method: Method, path: &str, body: Value) -> Option<Value> {
    let content_type = match method {
        Method::PATCH => "application/merge-patch+json",
        _ => "application/json",
    };
    let request = http::Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", content_type);
    let (code, body) = fetch(client, request, &body.to_string()).await.ok()?;
    if !StatusCode::from_u16(code).unwrap().is_success() {
        return None;
    }
    serde_json::from_slice(&body).ok()
}

async fn get(client: &kube::Client, path: &str) -> Option<Value> {
    send(client, Method::GET, path, Value::Null).await
}

async fn write_something(client: &kube::Client, rng: &mut Rng) {
    let pod = format!("p{}", rng.usize(..2 * LIMIT));
    let group = format!("g{}", rng.usize(..4));
    let pod_path = format!("{PODS}/{pod}");
    let group_path = format!("{GROUPS}/{group}");
    match rng.u8(..12) {
        0 => send(client, Method::DELETE, &group_path, json!({})).await,
        1 | 2 => {
            let mut body = yaml("{apiVersion: faults.test/v1, kind: Group}");
            body["metadata"]["name"] = group.into();
            send(client, Method::POST, GROUPS, body).await
        }
        3 | 4 => send(client, Method::DELETE, &pod_path, json!({})).await,
        5 | 6 => {
            let patch = json!({"metadata": {"labels": {"n": rng.u32(..).to_string()}}});
            send(client, Method::PATCH, &pod_path, patch).await
        }
        _ => {
            // A create under a name that is taken leaks quota, which is to be rare.
            let may_leak = rng.u8(..30) == 0;
            if !may_leak && get(client, &pod_path).await.is_some() {
                return;
            }
            let mut body = match get(client, &group_path).await {
                Some(owner) => child_of(&owner, POD),
                None => yaml(POD),
            };
            body["metadata"]["name"] = pod.into();
            send(client, Method::POST, PODS, body).await
        }
    };
}
