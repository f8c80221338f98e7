//! Serves the model as ConfigMaps, as kube-apiserver would from behind an unreliable proxy.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    io,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use http::StatusCode;
use http_body_util::StreamBody;
use hyper::body::Frame;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::model::{Event, Model};

const PAGE: usize = 4;
const BOOKMARK_LEAD: Duration = Duration::from_secs(2);

type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

/// What happens to a request for the resource.
#[derive(Debug, Clone, Copy)]
pub(super) enum Mishap {
    Status(StatusCode),
    Hang,
    /// All of its reply but the head is this late.
    Delay(Duration),
}

/// What happens to a watch that is open.
#[derive(Debug, Clone, Copy)]
pub(super) enum Blow {
    Cut,
    /// It ends properly, before its time.
    End,
    Freeze,
    Delay(Duration),
    /// Its next event comes twice.
    Duplicate,
}

enum Piece {
    Text(String),
    Cut,
    Freeze,
    End,
}

/// The sending side of a reply.
struct Pipe {
    pieces: mpsc::UnboundedSender<(Instant, Piece)>,
    delay: Duration,
}

impl Pipe {
    fn send(&self, piece: Piece) {
        // It fails when the client has gone.
        let _ = self.pieces.send((Instant::now() + self.delay, piece));
    }

    fn send_json(&self, json: &Value) {
        self.send(Piece::Text(format!("{json}\n")));
    }
}

struct Watch {
    /// Empty for all.
    namespace: String,
    after: u64,
    duplicates_next: bool,
    pipe: Pipe,
}

impl Watch {
    fn offer(&mut self, event: &Event) {
        if event.version <= self.after || !is_within(event.namespace, &self.namespace) {
            return;
        }
        if std::mem::take(&mut self.duplicates_next) {
            self.pipe.send(Piece::Text(event.line.clone()));
        }
        self.pipe.send(Piece::Text(event.line.clone()));
    }
}

/// Requests and the run lock it briefly, and never across an `await`.
pub(super) struct Server {
    pub model: Model,
    /// With one it sends bookmarks, and forgets all events when it starts.
    pub has_watch_cache: bool,
    pub forbids_wide: bool,
    /// For the next requests.
    pub mishaps: VecDeque<Mishap>,
    /// The proxy holds requests until then.
    pub down_until: Instant,
    watches: BTreeMap<u64, Watch>,
    /// By continue token: a list's version, and the objects that are left of it.
    pages: HashMap<String, (u64, Vec<Value>)>,
    serial: u64,
    /// Cancelled to break every reply at once, also those that are late or frozen.
    connections: CancellationToken,
    /// The same for lists alone.
    lists: CancellationToken,
}

impl Server {
    pub fn new(has_watch_cache: bool) -> Self {
        let connections = CancellationToken::new();
        Self {
            model: Model::new(),
            has_watch_cache,
            forbids_wide: false,
            mishaps: VecDeque::new(),
            down_until: Instant::now(),
            watches: BTreeMap::new(),
            pages: HashMap::new(),
            serial: 0,
            lists: connections.child_token(),
            connections,
        }
    }

    pub fn publish(&mut self, event: &Event) {
        for watch in self.watches.values_mut() {
            watch.offer(event);
        }
    }

    pub fn compact(&mut self) {
        self.model.compact();
        self.pages.clear();
    }

    /// Strikes each open watch for which `is_hit` says so.
    pub fn strike(&mut self, blow: Blow, mut is_hit: impl FnMut() -> bool) {
        self.watches.retain(|_, watch| {
            if !is_hit() {
                return true;
            }
            match blow {
                Blow::Delay(delay) => watch.pipe.delay = delay,
                Blow::Duplicate => watch.duplicates_next = true,
                // An early end that comes late by just the right time cannot be told from a timeout.
                Blow::End if watch.pipe.delay.is_zero() => watch.pipe.send(Piece::End),
                Blow::End | Blow::Cut => watch.pipe.send(Piece::Cut),
                Blow::Freeze => watch.pipe.send(Piece::Freeze),
            }
            matches!(blow, Blow::Delay(_) | Blow::Duplicate)
        });
    }

    pub fn cut_every_connection(&mut self) {
        std::mem::take(&mut self.connections).cancel();
        self.lists = self.connections.child_token();
    }

    /// Starts anew. The watches that it had meet this blow.
    pub fn restart(&mut self, blow: Blow) {
        self.strike(blow, || true);
        std::mem::replace(&mut self.lists, self.connections.child_token()).cancel();
        self.pages.clear();
        if self.has_watch_cache {
            self.model.compact();
        }
    }

    fn items(&self, namespace: &str) -> Vec<Value> {
        let mut items = Vec::new();
        for (place, objects) in &self.model.data.objects {
            if is_within(place, namespace) {
                let objects = objects.iter();
                items.extend(objects.map(|(name, object)| object.json(place, name)));
            }
        }
        items
    }

    fn page(&mut self, request: &Request) -> Result<Value, StatusCode> {
        let revision = self.model.data.revision;
        let (version, mut items) = match request.query.get("continue") {
            Some(token) => self.pages.remove(token).ok_or(StatusCode::GONE)?,
            None if request.query.contains_key("fieldSelector") => (revision, Vec::new()),
            None => (revision, self.items(&request.namespace)),
        };
        let mut token = String::new();
        if let Some(limit) = request.number("limit")
            && let limit = PAGE.min(limit as usize)
            && items.len() > limit
        {
            self.serial += 1;
            token = self.serial.to_string();
            let rest = items.split_off(limit);
            self.pages.insert(token.clone(), (version, rest));
        }
        let metadata = json!({"resourceVersion": version.to_string(), "continue": token});
        Ok(json!({"metadata": metadata, "items": items}))
    }

    /// Sends what a watch has missed, and returns its number if it stays open.
    fn open_watch(&mut self, request: &Request, pipe: Pipe) -> Option<u64> {
        let data = &self.model.data;
        let mut watch = Watch {
            namespace: request.namespace.clone(),
            after: request.number("resourceVersion").unwrap_or(data.revision),
            duplicates_next: false,
            pipe,
        };
        if watch.after < data.compacted {
            let expired = json!({"type": "ERROR", "object": {"code": 410}});
            watch.pipe.send_json(&expired);
            watch.pipe.send(Piece::End);
            return None;
        }
        if request.query.contains_key("sendInitialEvents") {
            for object in self.items(&request.namespace) {
                let added = json!({"type": "ADDED", "object": object});
                watch.pipe.send_json(&added);
            }
            let ends_list = json!({"k8s.io/initial-events-end": "true"});
            watch.pipe.send_json(&bookmark(data.revision, &ends_list));
        }
        for event in &data.events {
            watch.offer(event);
        }
        self.serial += 1;
        self.watches.insert(self.serial, watch);
        Some(self.serial)
    }

    fn send_bookmark(&self, number: u64) {
        let revision = self.model.data.revision;
        if let Some(watch) = self.watches.get(&number)
            && self.has_watch_cache
            && revision > watch.after
        {
            watch.pipe.send_json(&bookmark(revision, &json!({})));
        }
    }
}

fn is_within(namespace: &str, scope: &str) -> bool {
    scope.is_empty() || scope == namespace
}

fn bookmark(version: u64, annotations: &Value) -> Value {
    let metadata = json!({"resourceVersion": version.to_string(), "annotations": annotations});
    json!({"type": "BOOKMARK", "object": {"metadata": metadata}})
}

/// A list or a watch.
struct Request {
    namespace: String,
    query: HashMap<String, String>,
}

impl Request {
    fn new(uri: &http::Uri) -> Self {
        let query = form_urlencoded::parse(uri.query().unwrap_or("").as_bytes());
        Self {
            namespace: uri.path().split('/').nth(4).unwrap_or("").into(),
            query: query.into_owned().collect(),
        }
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.query.get(name)?.parse().ok()
    }
}

pub(super) fn client(server: Arc<Mutex<Server>>) -> kube::Client {
    let serve = move |request: http::Request<_>| respond(server.clone(), request.uri().clone());
    kube::Client::new(tower::service_fn(serve), "default")
}

async fn respond(server: Arc<Mutex<Server>>, uri: http::Uri) -> http::Result<http::Response<Body>> {
    let (sender, pieces) = mpsc::unbounded_channel();
    let mut pipe = Pipe {
        pieces: sender,
        delay: Duration::ZERO,
    };
    if let Some(document) = document(uri.path()) {
        pipe.send_json(&document);
        return http::Response::builder().body(body(pieces, CancellationToken::new()));
    }
    loop {
        let down_until = server.lock().down_until;
        if down_until <= Instant::now() {
            break;
        }
        sleep_until(down_until).await;
    }

    let request = Request::new(&uri);
    let mishap = server.lock().mishaps.pop_front();
    let outcome = match mishap {
        Some(Mishap::Hang) => std::future::pending().await,
        Some(Mishap::Status(status)) => Err(status),
        Some(Mishap::Delay(delay)) => {
            pipe.delay = delay;
            answer(&server, &request, pipe)
        }
        None => answer(&server, &request, pipe),
    };
    let broken = if request.query.contains_key("resourceVersion") {
        server.lock().connections.clone()
    } else {
        server.lock().lists.clone()
    };
    let status = outcome.err().unwrap_or(StatusCode::OK);
    let empty = || StreamBody::new(futures::stream::empty().boxed());
    let body = outcome.map_or_else(|_| empty(), |()| body(pieces, broken));
    http::Response::builder().status(status).body(body)
}

fn answer(shared: &Arc<Mutex<Server>>, request: &Request, pipe: Pipe) -> Result<(), StatusCode> {
    let mut server = shared.lock();
    if server.forbids_wide && request.namespace.is_empty() {
        return Err(StatusCode::FORBIDDEN);
    }
    let Some(seconds) = request.number("timeoutSeconds") else {
        pipe.send_json(&server.page(request)?);
        return Ok(());
    };
    if let Some(number) = server.open_watch(request, pipe) {
        let timeout = Duration::from_secs(seconds);
        tokio::spawn(time_out(shared.clone(), number, timeout));
    }
    Ok(())
}

async fn time_out(server: Arc<Mutex<Server>>, number: u64, timeout: Duration) {
    let end = Instant::now() + timeout;
    if timeout > BOOKMARK_LEAD {
        sleep(timeout - BOOKMARK_LEAD).await;
        server.lock().send_bookmark(number);
    }
    sleep_until(end).await;
    if let Some(watch) = server.lock().watches.remove(&number) {
        watch.pipe.send(Piece::End);
    }
}

/// What the health probe and discovery read.
fn document(path: &str) -> Option<Value> {
    Some(match path {
        "/version" => json!({}),
        "/api" => json!({"versions": ["v1"]}),
        "/apis" => json!({"groups": []}),
        "/api/v1" => json!({"groupVersion": "v1", "resources": [{
            "name": "configmaps",
            "singularName": "configmap",
            "kind": "ConfigMap",
            "namespaced": true,
            "verbs": ["get", "list", "watch"],
        }]}),
        _ => return None,
    })
}

fn body(pieces: mpsc::UnboundedReceiver<(Instant, Piece)>, broken: CancellationToken) -> Body {
    let frames = futures::stream::unfold((pieces, broken), async |(mut pieces, broken)| {
        let next = async {
            let Some((due, piece)) = pieces.recv().await else {
                return Piece::End;
            };
            // Even a timer that is due takes a millisecond.
            if due > Instant::now() {
                sleep_until(due).await;
            }
            match piece {
                Piece::Freeze => std::future::pending().await,
                piece => piece,
            }
        };
        let piece = tokio::select! {
            biased;
            () = broken.cancelled() => Piece::Cut,
            piece = next => piece,
        };
        let frame = match piece {
            Piece::Text(text) => Ok(Frame::data(text.into())),
            Piece::Cut | Piece::Freeze => Err(io::Error::other("cut")),
            Piece::End => return None,
        };
        Some((frame, (pieces, broken)))
    });
    StreamBody::new(frames.boxed())
}
