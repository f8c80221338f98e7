//! The journal of what a task has written, which read-your-writes waits on.

use std::{collections::BTreeMap, fmt, sync::Arc};

use bytes::Bytes;
use http::{Method, StatusCode, Uri, header::CONTENT_TYPE, request::Parts};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::DeleteOptions;
use parking_lot::Mutex;
use serde::Deserialize;

use super::ResourceName;

tokio::task_local! {
    static JOURNAL: Journal;
}

/// One object that a successful request changed.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Write {
    pub server: u64,
    pub resource: ResourceName,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub outcome: Outcome,
    pub request: Request,
}

/// What was asked for. `Debug` leaves the body out, as it may be a Secret's.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Request {
    pub method: Method,
    /// Empty for the object itself.
    pub subresource: String,
    /// Empty if it could not be kept.
    pub body: Bytes,
    pub is_json_patch: bool,
    /// Whether the server said that the object is new.
    pub has_created: bool,
}

impl Request {
    pub fn new(head: &Parts, body: Bytes, status: StatusCode) -> Self {
        let content_type = head.headers.get(CONTENT_TYPE);
        Self {
            method: head.method.clone(),
            subresource: target(head.uri.path())
                .map_or("", |target| target.subresource)
                .into(),
            body,
            is_json_patch: content_type.is_some_and(|name| name == "application/json-patch+json"),
            has_created: status == StatusCode::CREATED,
        }
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.subresource)
    }
}

/// As in `PATCH deployments.apps/status shop/web`.
impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.request.method, self.resource)?;
        if !self.request.subresource.is_empty() {
            write!(f, "/{}", self.request.subresource)?;
        }
        match &*self.namespace {
            "" => write!(f, " {}", self.name),
            namespace => write!(f, " {namespace}/{}", self.name),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    Stored { version: u64 },
    Removed,
}

/// Clones share it. No other lock is taken under its own.
#[derive(Clone, Default)]
pub(crate) struct Journal(Arc<Mutex<Notes>>);

/// Whether a task may still write.
type Leave = dyn Fn() -> bool + Send + Sync;

/// A write was not sent.
#[derive(Debug, thiserror::Error)]
#[error("this replica is no longer responsible for the key, so the write was not sent")]
pub(super) struct Deposed;

#[derive(Default)]
struct Notes {
    writes: Vec<Write>,
    /// The method, path and code of each write that the server has refused.
    refused: Vec<String>,
    /// The method and path of each request that has no answer yet.
    unanswered: Vec<String>,
    may_write: Option<Arc<Leave>>,
}

/// Takes a request off its journal's unanswered ones when it is dropped.
pub(super) struct Unanswered {
    journal: Journal,
    line: String,
}

impl Unanswered {
    pub fn refused(self, status: StatusCode) {
        let line = format!("{}: {}", self.line, status.as_str());
        self.journal.0.lock().refused.push(line);
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        let unanswered = &mut self.journal.0.lock().unanswered;
        if let Some(place) = unanswered.iter().position(|line| *line == self.line) {
            unanswered.remove(place);
        }
    }
}

impl Journal {
    /// One whose task sends writes only while `may_write` holds.
    pub fn guarded(may_write: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let journal = Self::default();
        journal.0.lock().may_write = Some(Arc::new(may_write));
        journal
    }

    /// Notes every write that `work` makes through a connection's client.
    pub fn recording<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        JOURNAL.scope(self.clone(), work)
    }

    pub fn take(&self) -> Vec<Write> {
        std::mem::take(&mut self.0.lock().writes)
    }

    pub fn take_refused(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().refused)
    }

    /// The request that has waited longest for its answer.
    pub fn unanswered(&self) -> Option<String> {
        self.0.lock().unanswered.first().cloned()
    }

    pub fn last_write(&self) -> Option<String> {
        self.0.lock().writes.last().map(Write::to_string)
    }
}

/// Those of this task's writes that are `wanted`. Outside a reconcile there are none.
pub(crate) fn so_far(wanted: impl Fn(&Write) -> bool) -> Vec<Write> {
    let select = |journal: &Journal| {
        let notes = journal.0.lock();
        let writes = notes.writes.iter().filter(|write| wanted(write));
        writes.cloned().collect()
    };
    JOURNAL.try_with(select).unwrap_or_default()
}

/// Fails if this task has lost the right to write. A process may be paused anywhere, also between
/// two `await`s, so this is asked right before each request.
pub(super) fn require_leave(method: &Method) -> Result<(), Deposed> {
    let may_write = JOURNAL.try_with(|journal| journal.0.lock().may_write.clone());
    match may_write {
        Ok(Some(may_write)) if method != Method::GET && !may_write() => Err(Deposed),
        _ => Ok(()),
    }
}

pub(super) fn note_unanswered(head: &Parts) -> Option<Unanswered> {
    let journal = JOURNAL.try_with(Journal::clone).ok()?;
    let line = format!("{} {}", head.method, head.uri.path());
    journal.0.lock().unanswered.push(line.clone());
    Some(Unanswered { journal, line })
}

/// Whether a request stores nothing. The body matters only for a delete: the server takes its
/// options from there, and from the query only if there is no body.
pub(crate) fn is_dry_run(uri: &Uri, delete_options: &[u8]) -> bool {
    if delete_options.is_empty() {
        let query = uri.query().unwrap_or_default();
        return form_urlencoded::parse(query.as_bytes()).any(|(name, _)| name == "dryRun");
    }
    // Options that are not JSON count as a real delete, as the wait for one is bounded.
    let options: DeleteOptions = serde_json::from_slice(delete_options).unwrap_or_default();
    options.dry_run.is_some_and(|stages| !stages.is_empty())
}

pub(super) fn record(server: u64, request: &Request, uri: &Uri, reply: &[u8]) {
    let writes = parse(server, request, uri, reply);
    // Outside a reconcile there is no journal.
    let _ = JOURNAL.try_with(|journal| journal.0.lock().writes.extend(writes));
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Reply {
    metadata: Metadata,
    /// A delete may answer with a `Status`, which names the object here.
    details: Metadata,
    items: Vec<Reply>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    deletion_timestamp: Option<String>,
    deletion_grace_period_seconds: i64,
    finalizers: Vec<String>,
    labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

fn parse(server: u64, request: &Request, uri: &Uri, reply: &[u8]) -> Vec<Write> {
    let Some(target) = target(uri.path()) else {
        return Vec::new();
    };
    let write = |object: Metadata| {
        Some(Write {
            server,
            resource: target.resource.clone(),
            namespace: target.namespace.into(),
            outcome: outcome(&request.method, &object)?,
            request: request.clone(),
            name: object.name,
            uid: object.uid,
            labels: object.labels,
        })
    };
    objects_in(reply).into_iter().filter_map(write).collect()
}

/// The stored objects that a reply names. Some name none, such as that to a token review or an eviction.
fn objects_in(reply: &[u8]) -> Vec<Metadata> {
    // A custom resource may have its own top-level `items` or `details`, so try it as an object first.
    if let Ok(Object { metadata }) = serde_json::from_slice(reply)
        && !metadata.uid.is_empty()
    {
        return vec![metadata];
    }
    let Ok(Reply { items, details, .. }) = serde_json::from_slice(reply) else {
        return Vec::new();
    };
    let objects = items.into_iter().map(|item| item.metadata).chain([details]);
    objects.filter(|object| !object.uid.is_empty()).collect()
}

/// `None` if there is no version to wait for.
fn outcome(method: &Method, object: &Metadata) -> Option<Outcome> {
    let is_gone = match object.deletion_timestamp {
        Some(_) => object.finalizers.is_empty() && object.deletion_grace_period_seconds <= 0,
        None => method == Method::DELETE,
    };
    if is_gone {
        return Some(Outcome::Removed);
    }
    Some(Outcome::Stored {
        version: object.resource_version.parse().ok()?,
    })
}

/// What a request's path names.
pub(crate) struct Target<'a> {
    pub resource: ResourceName,
    namespace: &'a str,
    pub subresource: &'a str,
}

pub(crate) fn target(path: &str) -> Option<Target<'_>> {
    let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
    let (group, rest) = match &segments[..] {
        ["api", _, rest @ ..] => ("", rest),
        ["apis", group, _, rest @ ..] => (*group, rest),
        _ => return None,
    };
    let (namespace, rest) = match rest {
        ["namespaces", _, "status" | "finalize"] | ["namespaces", _] => ("", rest),
        ["namespaces", namespace, rest @ ..] => (*namespace, rest),
        _ => ("", rest),
    };
    Some(Target {
        resource: ResourceName::new(group, rest.first()?),
        namespace,
        subresource: rest.get(2).unwrap_or(&""),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn outcomes(method: Method, uri: &str, reply: serde_json::Value) -> Vec<Outcome> {
        let writes = parse(
            0,
            &Request {
                method,
                ..Request::default()
            },
            &uri.parse().unwrap(),
            reply.to_string().as_bytes(),
        );
        writes.into_iter().map(|write| write.outcome).collect()
    }

    #[test]
    fn replies_tell_what_the_cache_has_to_show() {
        let path = "/apis/apps/v1/namespaces/a/deployments/web";
        let stored = json!({"metadata": {"name": "web", "uid": "u", "resourceVersion": "7"}});
        let mut terminating = stored.clone();
        terminating["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
        let mut held = terminating.clone();
        held["metadata"]["finalizers"] = json!(["x"]);
        let status =
            json!({"kind": "Status", "metadata": {}, "details": {"name": "web", "uid": "u"}});

        assert_eq!(
            outcomes(Method::PUT, path, stored.clone()),
            [Outcome::Stored { version: 7 }]
        );
        assert_eq!(
            outcomes(Method::DELETE, path, held),
            [Outcome::Stored { version: 7 }]
        );
        assert_eq!(
            outcomes(Method::PATCH, path, terminating),
            [Outcome::Removed]
        );
        assert_eq!(outcomes(Method::DELETE, path, status), [Outcome::Removed]);
        assert_eq!(
            outcomes(
                Method::DELETE,
                path,
                json!({"metadata": {}, "items": [stored]})
            ),
            [Outcome::Removed]
        );
    }

    #[test]
    fn a_dry_run_is_told_by_the_options_of_a_delete_or_else_by_the_query() {
        for (query, options, expected) in [
            ("", "", false),
            ("&dryRun=All", "", true),
            ("fieldManager=dryRun", "", false),
            ("", r#"{"dryRun": ["All"]}"#, true),
            ("", r#"{"dryRun": []}"#, false),
            ("", r#"{"dryRun": null}"#, false),
            ("", "not JSON", false),
            ("dryRun=All", "{}", false),
        ] {
            let uri = format!("/api/v1/nodes/a?{query}").parse().unwrap();
            let found = is_dry_run(&uri, options.as_bytes());
            assert_eq!(found, expected, "{query} {options}");
        }
    }
}
