//! What all requests of the operator under test pass through. They go out as its ServiceAccount, and
//! one write can be made to go wrong.

use std::{collections::BTreeSet, sync::Arc};

use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use kube::{Client, client::Body, core::Status};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::{
    BoxError,
    cache::Cache,
    cluster::Cluster,
    connection::{
        Connection, ResourceName,
        writes::{self, Journal},
    },
};

/// The operator's, in the test's namespace.
pub(super) const ACCOUNT: &str = "operator";

/// What happens to a write.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fault {
    /// It is answered with an error, and not carried out.
    Fails,
    /// It is carried out, and answered with an error.
    LosesReply,
    /// Somebody else writes the object first, so one that is conditional gets a real conflict.
    Conflicts,
    /// It is carried out, and the operator dies before the answer.
    Restarts,
}

impl Fault {
    pub const ALL: [Self; 4] = [
        Self::Fails,
        Self::LosesReply,
        Self::Conflicts,
        Self::Restarts,
    ];

    pub fn describe(self, write: &str) -> String {
        match self {
            Self::Fails => format!("{write} fails"),
            Self::LosesReply => format!("the reply to {write} is lost"),
            Self::Conflicts => format!("somebody else gets in before {write}"),
            Self::Restarts => format!("it restarts after {write}"),
        }
    }
}

pub(super) struct Gateway {
    admin: Client,
    namespace: String,
    /// No other lock is taken under it.
    pub seen: Mutex<Seen>,
    /// Told when the operator is to die.
    pub crash: Notify,
}

#[derive(Default)]
pub(super) struct Seen {
    /// Each write that was tried, as in `PATCH deployments.apps/status`.
    pub writes: Vec<String>,
    pub written_resources: BTreeSet<ResourceName>,
    /// What is to happen to the write with this place in `writes`.
    pub fault: Option<(usize, Fault)>,
    /// What RBAC has said to a write, and to a read.
    pub forbidden_write: Option<String>,
    pub forbidden_read: Option<String>,
}

impl Gateway {
    pub fn new(admin: Client, namespace: &str) -> Arc<Self> {
        Arc::new(Self {
            admin,
            namespace: namespace.into(),
            seen: Mutex::default(),
            crash: Notify::new(),
        })
    }

    /// A new connection and cache for the operator, whose own namespace is the test's.
    pub fn cluster(self: &Arc<Self>) -> Cluster {
        let gateway = self.clone();
        // The administrator's connection would note each write in the turn's journal once more.
        let send = move |request| Journal::default().recording(gateway.clone().send(request));
        let client = Client::new(tower::service_fn(send), &self.namespace);
        Cluster::new("", Cache::new(Connection::from_client(client)))
    }

    async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let user = format!("system:serviceaccount:{}:{ACCOUNT}", self.namespace);
        let user = HeaderValue::try_from(user)?;
        request.headers_mut().insert("impersonate-user", user);
        let is_read = request.method() == Method::GET;
        let fault = self.note(&request);
        match fault {
            Some(Fault::Fails) => return failure(),
            Some(Fault::Conflicts) => self.touch(request.uri().path()).await?,
            _ => {}
        }
        let response = self.admin.send(request).await?;
        match fault {
            Some(Fault::LosesReply) => failure(),
            Some(Fault::Restarts) => {
                self.crash.notify_one();
                std::future::pending().await
            }
            _ if response.status() == StatusCode::FORBIDDEN => {
                self.note_refusal(response, is_read).await
            }
            _ => Ok(response),
        }
    }

    /// Counts a request if it is a write, and returns its fault.
    fn note(&self, request: &Request<Body>) -> Option<Fault> {
        let target = writes::target(request.uri().path())?;
        let is_review = target.resource.plural().ends_with("reviews")
            && target.resource.group().ends_with(".k8s.io");
        if request.method() == Method::GET || is_review || writes::is_dry_run(request.uri(), &[]) {
            return None;
        }
        let mut write = format!("{} {}", request.method(), target.resource);
        if !target.subresource.is_empty() {
            write += &format!("/{}", target.subresource);
        }
        let mut seen = self.seen.lock();
        let place = seen.writes.len();
        seen.writes.push(write);
        seen.written_resources.insert(target.resource);
        let (_, fault) = seen.fault.filter(|(at, _)| *at == place)?;
        Some(fault)
    }

    /// Gives the object behind a path a new resourceVersion, and leaves it as it was. There may be
    /// no such object, and then nothing could conflict.
    async fn touch(&self, path: &str) -> Result<(), BoxError> {
        let subresource = writes::target(path).map_or("", |target| target.subresource);
        let object = path
            .strip_suffix(subresource)
            .unwrap_or(path)
            .trim_end_matches('/');
        // A label, as an annotation would raise a Deployment's generation.
        for value in [json!(""), Value::Null] {
            let patch = json!({"metadata": {"labels": {"watchkeeper.dev/touched": value}}});
            let request =
                Request::patch(object).header(CONTENT_TYPE, "application/merge-patch+json");
            let request = request.body(patch.to_string().into_bytes().into())?;
            self.admin.send(request).await?;
        }
        Ok(())
    }

    async fn note_refusal(
        &self,
        response: Response<Body>,
        is_read: bool,
    ) -> Result<Response<Body>, BoxError> {
        let (head, body) = response.into_parts();
        let body = body.collect_bytes().await?;
        // Admission and quota say 403 too.
        if let Ok(Status { message, .. }) = serde_json::from_slice(&body)
            && message.contains(&format!(":{ACCOUNT}\" cannot "))
        {
            let mut seen = self.seen.lock();
            match is_read {
                true => seen.forbidden_read = Some(message),
                false => seen.forbidden_write = Some(message),
            }
        }
        Ok(Response::from_parts(head, body.into()))
    }
}

fn failure() -> Result<Response<Body>, BoxError> {
    let code = StatusCode::INTERNAL_SERVER_ERROR;
    let status = Status::failure("the harness has made this write fail", "InternalError");
    let body = serde_json::to_vec(&status.with_code(code.as_u16()))?;
    let response = Response::builder().status(code);
    Ok(response
        .header(CONTENT_TYPE, "application/json")
        .body(body.into())?)
}
