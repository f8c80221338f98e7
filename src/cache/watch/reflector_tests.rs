//! The reflector's decisions, against a server that is only a function from a request to its reply.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Context, Failure, Reflector, Sink, Source, reflector::State};
use crate::{
    cache::{
        Status,
        codec::{RawObject, fixtures},
    },
    connection::Connection,
};

const PATIENCE: Duration = Duration::from_secs(75);

/// The request, as far as these tests tell them apart.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Request {
    StreamingList,
    Page,
    VersionCheck,
    Watch { from: u64 },
}

enum Reply {
    Refuse(u16),
    /// These lines, and then the end.
    Ends(Vec<Value>),
    /// These lines, and then silence.
    StaysOpen(Vec<Value>),
}

fn event(kind: &str, name: &str, version: u64) -> Value {
    json!({"type": kind, "object": fixtures::object(&format!("shop/{name}"), version)})
}

fn end_of_list(version: u64) -> Value {
    let annotations = json!({"k8s.io/initial-events-end": "true"});
    json!({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": version.to_string(), "annotations": annotations}}})
}

fn error(code: u16) -> Value {
    json!({"type": "ERROR", "object": {"code": code, "message": "no"}})
}

fn page(name: &str, version: u64) -> Reply {
    let items = [fixtures::object(&format!("shop/{name}"), version)];
    Reply::Ends(vec![
        json!({"metadata": {"resourceVersion": version.to_string()}, "items": items}),
    ])
}

/// A sink that writes down what it is told.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn note(&self, line: impl Into<String>) {
        self.0.lock().push(line.into());
    }
}

impl Sink for Log {
    fn begin_list(&mut self) {
        self.note("begin");
    }

    fn listed(&mut self, object: &dyn RawObject) {
        self.note(format!("listed {}", object.identity().name));
    }

    fn finish_list(&mut self, version: u64) {
        self.note(format!("finish {version}"));
    }

    fn stored(&mut self, object: &dyn RawObject) {
        self.note(format!("stored {}", object.identity().name));
    }

    fn deleted(&mut self, object: &dyn RawObject) {
        self.note(format!("deleted {}", object.identity().name));
    }

    fn bookmark(&mut self, version: u64) {
        self.note(format!("bookmark {version}"));
    }

    fn failed(&mut self, failure: Failure) {
        self.note(format!("failed {failure:?}"));
    }

    fn report(&mut self, status: Status) {
        self.note(status.state.to_string());
    }
}

fn classify(query: &str) -> Request {
    let version = query
        .split('&')
        .find_map(|pair| pair.strip_prefix("resourceVersion="));
    match version {
        _ if query.contains("sendInitialEvents") => Request::StreamingList,
        Some(version) if query.contains("watch=true") => Request::Watch {
            from: version.parse().unwrap(),
        },
        Some(_) => Request::VersionCheck,
        None => Request::Page,
    }
}

fn client(server: impl Fn(Request) -> Reply + Send + 'static) -> kube::Client {
    let serve = move |request: http::Request<kube::client::Body>| {
        let (status, lines, is_open) = match server(classify(request.uri().query().unwrap())) {
            Reply::Refuse(status) => (status, Vec::new(), false),
            Reply::Ends(lines) => (200, lines, false),
            Reply::StaysOpen(lines) => (200, lines, true),
        };
        let frame = |line| Ok::<_, Infallible>(Frame::data(Bytes::from(format!("{line}\n"))));
        let silence = stream::pending().take(usize::from(is_open));
        let body = StreamBody::new(stream::iter(lines).map(frame).chain(silence));
        std::future::ready(http::Response::builder().status(status).body(body))
    };
    kube::Client::new(tower::service_fn(serve), "default")
}

struct Scene {
    reflector: Reflector<Log>,
    state: Option<State>,
    log: Log,
}

impl Scene {
    fn new(server: impl Fn(Request) -> Reply + Send + 'static) -> Self {
        let source = Source {
            client: client(server),
            format: fixtures::format(),
            namespace: "shop".into(),
            labels: Default::default(),
            fields: Default::default(),
            patience: PATIENCE,
        };
        let log = Log::default();
        let reflector = Reflector::new(
            Context::new(Connection::offline(), PATIENCE).into(),
            source,
            log.clone(),
        );
        Self {
            state: Some(reflector.start()),
            reflector,
            log,
        }
    }

    /// Takes steps, and returns what the sink was told meanwhile.
    async fn steps(&mut self, count: usize) -> String {
        for _ in 0..count {
            let state = self.state.take().unwrap();
            self.state = Some(self.reflector.step(state).await);
        }
        std::mem::take(&mut *self.log.0.lock()).join(", ")
    }
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_goes_on_as_a_watch() {
    let mut scene = Scene::new(|_| {
        Reply::Ends(vec![
            event("ADDED", "a", 1),
            end_of_list(5),
            event("MODIFIED", "a", 6),
            event("DELETED", "a", 7),
            event("BOOKMARK", "", 8),
        ])
    });
    assert_eq!(scene.steps(1).await, "begin, listed a, finish 5");
    assert_eq!(scene.steps(1).await, "stored a, deleted a, bookmark 8");
    assert!(matches!(&scene.state, Some(State::Reopening(version)) if version == "8"));
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_has_worked_is_reopened_with_nobody_told() {
    let mut scene = Scene::new(|request| match request {
        Request::StreamingList => Reply::StaysOpen(vec![end_of_list(5)]),
        Request::Watch { from } => Reply::StaysOpen(vec![event("ADDED", "a", from + 1)]),
        other => panic!("{other:?}"),
    });
    assert_eq!(scene.steps(6).await, "begin, finish 5, stored a, stored a");
}

#[tokio::test(start_paused = true)]
async fn a_second_quick_end_of_a_watch_makes_the_sink_stale() {
    let mut scene = Scene::new(|request| match request {
        Request::StreamingList => Reply::Ends(vec![end_of_list(5)]),
        _ => Reply::Ends(Vec::new()),
    });
    assert_eq!(scene.steps(4).await, "begin, finish 5, Stale");
    assert!(matches!(scene.state, Some(State::BackingOff(_))));
}

#[tokio::test(start_paused = true)]
async fn after_an_outage_the_sink_is_synced_only_once_it_has_caught_up() {
    let mut scene = Scene::new(|request| match request {
        Request::StreamingList => Reply::Ends(vec![end_of_list(5), error(500)]),
        Request::VersionCheck => page("unread", 6),
        Request::Watch { from: 5 } => Reply::StaysOpen(vec![event("ADDED", "missed", 6)]),
        other => panic!("{other:?}"),
    });
    assert_eq!(
        scene.steps(2).await,
        "begin, finish 5, failed Refused, Stale"
    );
    assert_eq!(scene.steps(3).await, "stored missed, Synced");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_behind_our_version_is_listed_again() {
    let mut scene = Scene::new(|request| match request {
        Request::StreamingList => Reply::Ends(vec![end_of_list(5), error(500)]),
        Request::VersionCheck => Reply::Refuse(504),
        other => panic!("{other:?}"),
    });
    scene.steps(3).await;
    assert_eq!(
        scene.steps(3).await,
        "failed VersionUnusable, Stale, begin, finish 5"
    );
}

#[tokio::test(start_paused = true)]
async fn an_expired_version_is_followed_by_a_list() {
    let mut scene = Scene::new(|_| Reply::Ends(vec![end_of_list(5), error(410)]));
    assert_eq!(
        scene.steps(3).await,
        "begin, finish 5, failed VersionUnusable, Stale"
    );
    assert!(matches!(scene.state, Some(State::StreamingList)));
}

/// The state in which the second list starts, after the first has had to fall back to pages.
async fn second_list_after(streaming: fn() -> Reply) -> State {
    let mut scene = Scene::new(move |request| match request {
        Request::StreamingList => streaming(),
        Request::Page => page("a", 5),
        _ => Reply::Ends(vec![error(410)]),
    });
    assert!(scene.steps(2).await.ends_with("begin, listed a, finish 5"));
    scene.steps(2).await;
    scene.state.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_server_that_declines_to_stream_is_not_asked_again() {
    assert!(matches!(
        second_list_after(|| Reply::Refuse(422)).await,
        State::PagedList
    ));
    assert!(matches!(
        second_list_after(|| Reply::Ends(vec![error(500)])).await,
        State::PagedList
    ));
    assert!(matches!(
        second_list_after(|| Reply::StaysOpen(vec![event("BOOKMARK", "", 1)])).await,
        State::PagedList
    ));
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_that_merely_breaks_is_tried_again_next_time() {
    assert!(matches!(
        second_list_after(|| Reply::Refuse(503)).await,
        State::StreamingList
    ));
    assert!(matches!(
        second_list_after(|| Reply::Ends(Vec::new())).await,
        State::StreamingList
    ));
    assert!(matches!(
        second_list_after(|| Reply::StaysOpen(Vec::new())).await,
        State::StreamingList
    ));
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_streaming_list_is_not_repeated_by_pages() {
    let mut scene = Scene::new(|_| Reply::Refuse(403));
    assert_eq!(scene.steps(1).await, "failed Forbidden, Forbidden");
}

#[tokio::test(start_paused = true)]
async fn a_list_whose_watch_is_forbidden_never_finishes() {
    let mut scene = Scene::new(|request| match request {
        Request::StreamingList => Reply::Refuse(422),
        Request::Page => page("a", 5),
        _ => Reply::Refuse(403),
    });
    assert_eq!(
        scene.steps(2).await,
        "begin, listed a, failed Forbidden, Forbidden"
    );
}
