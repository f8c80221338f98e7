//! The layer under every client of a connection: it can be swapped, counts requests, waits out
//! throttling and notes writes.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, request::Parts};
use kube::client::Body;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{credentials::Backend, writes};

const THROTTLED_TRIES: usize = 5;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);

/// Code, method and host.
pub(crate) type RequestLabels = [String; 3];

/// Clones share everything. Neither `backend` nor `requests` is ever held across a request, or with the other.
#[derive(Clone)]
pub(crate) struct Transport {
    id: u64,
    backend: watch::Sender<Backend>,
    requests: Arc<Mutex<BTreeMap<RequestLabels, u64>>>,
}

impl Transport {
    pub(super) fn new(backend: Backend) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self {
            id,
            backend: watch::Sender::new(backend),
            requests: Arc::default(),
        }
    }

    /// Tells this server's writes from another's.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub(super) fn client(&self) -> kube::Client {
        let namespace = self.backend.borrow().namespace().to_owned();
        let transport = self.clone();
        kube::Client::new(
            tower::service_fn(move |request| transport.clone().send(request)),
            namespace,
        )
    }

    pub(super) fn host(&self) -> String {
        self.backend.borrow().host().into()
    }

    pub(super) fn replace(&self, backend: Backend) {
        self.backend.send_replace(backend);
    }

    /// Resolves at the first swap after this call.
    pub fn replaced(&self) -> impl Future<Output = ()> + use<> {
        let mut backend = self.backend.subscribe();
        async move {
            if backend.changed().await.is_err() {
                std::future::pending().await
            }
        }
    }

    pub fn requests(&self) -> BTreeMap<RequestLabels, u64> {
        self.requests.lock().clone()
    }

    pub(super) async fn send_once(&self, request: Request<Body>) -> kube::Result<Response<Body>> {
        let backend = self.backend.borrow().clone();
        let method = request.method().to_string();
        let response = backend.send(request).await;
        let code = response.as_ref().map_or_else(
            |_| "<error>".into(),
            |response| response.status().as_str().into(),
        );
        *self
            .requests
            .lock()
            .entry([code, method, backend.host().into()])
            .or_default() += 1;
        response
    }

    /// Repeats a throttled request, if its body can be sent again.
    async fn send_patiently(&self, head: &Parts, mut body: Body) -> kube::Result<Response<Body>> {
        let mut tries = 1;
        loop {
            writes::require_leave(&head.method)
                .map_err(|error| kube::Error::Service(error.into()))?;
            let spare_body = body.try_clone();
            let response = self
                .send_once(Request::from_parts(head.clone(), body))
                .await?;
            let (Some(spare_body), Some(pause)) = (spare_body, throttled_for(&response)) else {
                return Ok(response);
            };
            if tries == THROTTLED_TRIES {
                return Ok(response);
            }
            tokio::time::sleep(pause).await;
            body = spare_body;
            tries += 1;
        }
    }

    // kube polls this future in the caller's task, which is how a write finds its reconcile's journal.
    async fn send(self, request: Request<Body>) -> kube::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let Some(unanswered) = writes::note_unanswered(&head) else {
            return self.send_patiently(&head, body).await;
        };
        // A body that is a stream cannot be read twice.
        let sent = match body.try_clone() {
            Some(copy) => copy.collect_bytes().await?,
            None => Bytes::new(),
        };
        let response = self.send_patiently(&head, body).await?;
        if !is_write(&head, &sent) {
            return Ok(response);
        }
        if !response.status().is_success() {
            unanswered.refused(response.status());
            return Ok(response);
        }
        let (reply, body) = response.into_parts();
        let bytes = body.collect_bytes().await?;
        let request = writes::Request::new(&head, sent, reply.status);
        writes::record(self.id, &request, &head.uri, &bytes);
        Ok(Response::from_parts(reply, Body::from(bytes)))
    }
}

/// Whether a request changes what is stored, if it succeeds.
fn is_write(head: &Parts, body: &[u8]) -> bool {
    let delete_options = match head.method {
        Method::GET => return false,
        Method::DELETE => body,
        _ => &[],
    };
    !writes::is_dry_run(&head.uri, delete_options)
}

/// A 429 means that the request was not carried out, so repeating it is safe for every verb.
fn throttled_for(response: &Response<Body>) -> Option<Duration> {
    let header = response.headers().get(http::header::RETRY_AFTER)?;
    let pause = Duration::from_secs(header.to_str().ok()?.parse().ok()?);
    (response.status() == StatusCode::TOO_MANY_REQUESTS).then_some(pause.min(MAX_RETRY_AFTER))
}
