//! The reflector's decisions, against a server that is only a function from a request to its reply.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{Context, Failure, Reflector, Sink, Source};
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
    LatestVersion,
    IsEmpty,
    Watch { from: u64 },
}

enum Reply {
    Refuse(u16),
    /// These lines, and then the end.
    Ends(Vec<Value>),
    /// These lines, and the end at the request's timeout.
    TimesOut(Vec<Value>),
    /// These lines, and then silence.
    Freezes(Vec<Value>),
    /// These lines with a pause before each, until the request's timeout.
    Drips(Duration, Vec<Value>),
}

use self::{Reply::*, Request::*};

fn event(kind: &str, name: &str, version: u64) -> Value {
    json!({"type": kind, "object": fixtures::object(&format!("shop/{name}"), version)})
}

fn end_of_list(version: u64) -> Value {
    let annotations = json!({"k8s.io/initial-events-end": "true"});
    json!({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": version.to_string(), "annotations": annotations}}})
}

fn error(code: u16, message: &str) -> Value {
    json!({"type": "ERROR", "object": {"code": code, "message": message}})
}

/// The one object of most lists, as an event.
fn a() -> Value {
    event("ADDED", "a", 3)
}

fn list_of_a() -> Reply {
    Freezes(vec![a(), end_of_list(5)])
}

fn page(version: u64, events: &[Value]) -> Reply {
    let items: Vec<&Value> = events.iter().map(|event| &event["object"]).collect();
    Ends(vec![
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

    fn listed(&mut self, _: &dyn RawObject) {}

    fn finish_list(&mut self, version: u64, status: Status) {
        self.note(format!("{} at {version}", status.state));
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

    fn failed(&mut self, _: Failure) {}

    fn doubt(&mut self) {
        self.note("doubt");
    }

    fn report(&mut self, status: Status) {
        self.note(status.state.to_string());
    }
}

fn number(query: &str, name: &str) -> Option<u64> {
    let value = query.split('&').find_map(|pair| pair.strip_prefix(name))?;
    value.parse().ok()
}

fn classify(query: &str) -> Request {
    match number(query, "resourceVersion=") {
        Some(from) => Watch { from },
        None if query.contains("sendInitialEvents") => StreamingList,
        None if query.contains("metadata.name") => LatestVersion,
        None if number(query, "limit=") == Some(1) => IsEmpty,
        None => Page,
    }
}

fn respond(
    reply: Reply,
    query: &str,
) -> http::Result<http::Response<impl hyper::body::Body<Data = Bytes, Error = Infallible> + use<>>>
{
    let now = Instant::now();
    let timeout = now + Duration::from_secs(number(query, "timeoutSeconds=").unwrap_or(0));
    let never = now + Duration::from_secs(86_400);
    let (status, lines, pause, end) = match reply {
        Refuse(status) => (status, Vec::new(), Duration::ZERO, now),
        Ends(lines) => (200, lines, Duration::ZERO, now),
        TimesOut(lines) => (200, lines, Duration::ZERO, timeout),
        Freezes(lines) => (200, lines, Duration::ZERO, never),
        Drips(pause, lines) => (200, lines, pause, timeout),
    };
    let frames = stream::unfold(lines.into_iter(), move |mut lines| async move {
        if let Some(line) = lines.next()
            && (pause.is_zero() || Instant::now() + pause < end)
        {
            sleep(pause).await;
            return Some((Ok(Frame::data(format!("{line}\n").into())), lines));
        }
        sleep_until(end).await;
        None
    });
    let body = StreamBody::new(frames.boxed());
    http::Response::builder().status(status).body(body)
}

struct Scene {
    log: Log,
    requests: Arc<Mutex<Vec<Request>>>,
    _task: AbortOnDropHandle<()>,
}

impl Scene {
    fn new(mut server: impl FnMut(Request) -> Reply + Send + 'static) -> Self {
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let seen = requests.clone();
        let serve = move |request: http::Request<kube::client::Body>| {
            let query = request.uri().query().unwrap();
            seen.lock().push(classify(query));
            std::future::ready(respond(server(classify(query)), query))
        };
        let context = Arc::new(Context::new(Connection::offline(), PATIENCE));
        let source = Source {
            context: context.clone(),
            client: kube::Client::new(tower::service_fn(serve), "default"),
            format: fixtures::format(),
            namespace: "shop".into(),
            labels: Default::default(),
            fields: Default::default(),
        };
        let log = Log::default();
        let reflector = Reflector::new(context, source, log.clone());
        Self {
            log,
            requests,
            _task: AbortOnDropHandle::new(tokio::spawn(reflector.run())),
        }
    }

    /// A reflector that has listed `a`, and whose first watch is `first`.
    fn after_a_list(first: Reply, later: fn(Request) -> Reply) -> Self {
        let mut first = Some(first);
        Self::new(move |request| match request {
            StreamingList => list_of_a(),
            _ => first.take().unwrap_or_else(|| later(request)),
        })
    }

    /// What the sink is told in the next so many seconds.
    async fn during(&self, seconds: u64) -> String {
        sleep(Duration::from_secs(seconds)).await;
        std::mem::take(&mut *self.log.0.lock()).join(", ")
    }

    fn count(&self, request: Request) -> usize {
        let requests = self.requests.lock();
        requests.iter().filter(|seen| **seen == request).count()
    }
}

/// A server at version 9 whose last change is still that of `a`.
fn unchanged(request: Request) -> Reply {
    match request {
        LatestVersion => page(9, &[]),
        Watch { from: 2 } => TimesOut(vec![a()]),
        Watch { .. } => TimesOut(Vec::new()),
        other => panic!("{other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn each_watch_goes_on_where_the_last_one_ended() {
    let events = vec![
        event("MODIFIED", "a", 6),
        event("DELETED", "a", 7),
        event("BOOKMARK", "", 8),
    ];
    let scene = Scene::after_a_list(TimesOut(events), unchanged);
    assert_eq!(
        scene.during(30).await,
        "begin, Synced at 5, stored a, deleted a, bookmark 8"
    );
    assert_eq!(
        *scene.requests.lock(),
        [StreamingList, Watch { from: 5 }, Watch { from: 8 }]
    );
}

#[tokio::test(start_paused = true)]
async fn a_quiet_collection_stays_synced_on_at_most_four_requests_a_minute() {
    let scene = Scene::after_a_list(TimesOut(Vec::new()), unchanged);
    let told = scene.during(3600).await.replace(", bookmark 9", "");
    assert_eq!(told, "begin, Synced at 5");
    assert!(scene.requests.lock().len() <= 4 * 60);
}

#[tokio::test(start_paused = true)]
async fn a_frozen_watch_is_replaced_with_no_list() {
    let mut watches = 0;
    let scene = Scene::new(move |request| match request {
        StreamingList => list_of_a(),
        Watch { from: 5 } => {
            watches += 1;
            match watches {
                2 => Freezes(Vec::new()),
                _ => TimesOut(Vec::new()),
            }
        }
        other => unchanged(other),
    });
    assert_eq!(scene.during(60).await, "begin, Synced at 5, doubt, Synced");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_ignores_timeouts_is_listed_about_twice_a_minute() {
    let scene = Scene::after_a_list(Freezes(Vec::new()), |request| match request {
        LatestVersion => page(9, &[]),
        Watch { from: 2 } => Freezes(vec![a()]),
        _ => Freezes(Vec::new()),
    });
    scene.during(300).await;
    assert!((8..=12).contains(&scene.count(StreamingList)));
}

#[tokio::test(start_paused = true)]
async fn a_check_that_cannot_ask_for_the_version_does_not_pass_and_ends_in_a_list() {
    let scene = Scene::after_a_list(Ends(Vec::new()), |request| match request {
        LatestVersion => Refuse(503),
        other => unchanged(other),
    });
    let told = scene.during(60).await.replace("Stale, ", "");
    assert_eq!(told, "begin, Synced at 5, doubt, begin, Synced at 5");
}

#[tokio::test(start_paused = true)]
async fn the_sink_is_stale_within_30_s_and_stays_so_while_every_watch_is_frozen() {
    let mut lists = 0;
    let scene = Scene::new(move |request| match request {
        StreamingList if lists == 0 => {
            lists += 1;
            list_of_a()
        }
        LatestVersion => page(9, &[]),
        _ => Freezes(Vec::new()),
    });
    assert_eq!(scene.during(30).await, "begin, Synced at 5, doubt, Stale");
    assert!(!scene.during(600).await.contains("Synced"));
}

/// A collection with ten changes a second, from a server that sends no bookmarks and is so far ahead.
fn busy(ahead: u64) -> Scene {
    let began = Instant::now();
    Scene::new(move |request| match request {
        StreamingList => list_of_a(),
        LatestVersion => page(6 + began.elapsed().as_millis() as u64 / 100 + ahead, &[]),
        Watch { from } => {
            let events = (from + 1..from + 300).map(|version| event("MODIFIED", "a", version));
            Drips(Duration::from_millis(100), events.collect())
        }
        other => panic!("{other:?}"),
    })
}

#[tokio::test(start_paused = true)]
async fn a_busy_watch_with_no_bookmarks_stays_synced_by_reaching_the_server_s_version() {
    let scene = busy(0);
    assert!(!scene.during(120).await.contains("Stale"));
}

#[tokio::test(start_paused = true)]
async fn a_busy_watch_that_stays_behind_is_stale() {
    let scene = busy(10_000);
    assert!(scene.during(30).await.contains("Stale"));
    assert!(!scene.during(120).await.contains("Synced"));
}

#[tokio::test(start_paused = true)]
async fn a_second_broken_watch_in_a_row_makes_the_sink_stale() {
    let scene = Scene::after_a_list(Ends(Vec::new()), |request| match request {
        LatestVersion => page(9, &[]),
        _ => Ends(Vec::new()),
    });
    let told = scene.during(1).await;
    assert!(
        told.starts_with("begin, Synced at 5, doubt, Stale"),
        "{told}"
    );
}

#[tokio::test(start_paused = true)]
async fn after_an_outage_the_sink_is_synced_only_once_it_has_caught_up() {
    let scene = Scene::after_a_list(Ends(vec![error(500, "no")]), |request| match request {
        Watch { from: 2 } => Drips(
            Duration::from_millis(100),
            vec![a(), event("ADDED", "b", 6), event("ADDED", "c", 9)],
        ),
        other => unchanged(other),
    });
    assert_eq!(
        scene.during(1).await,
        "begin, Synced at 5, Stale, stored b, stored c, Synced"
    );
}

/// Whether a broken watch is followed by a list, on a server that then answers like this.
async fn lists_again(later: fn(Request) -> Reply) -> bool {
    let scene = Scene::after_a_list(Ends(Vec::new()), later);
    scene.during(5).await;
    scene.count(StreamingList) > 1
}

#[tokio::test(start_paused = true)]
async fn a_server_that_repeats_our_last_change_is_not_listed_again() {
    assert!(!lists_again(unchanged).await);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_behind_our_version_is_listed_again() {
    let behind = |request| match request {
        LatestVersion => page(4, &[]),
        other => unchanged(other),
    };
    assert!(lists_again(behind).await);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_does_not_repeat_our_last_change_is_listed_again() {
    let silent = |request| match request {
        Watch { .. } => TimesOut(Vec::new()),
        other => unchanged(other),
    };
    let different = |request| match request {
        Watch { from: 2 } => TimesOut(vec![event("ADDED", "other", 3)]),
        other => unchanged(other),
    };
    let forgetful = |request| match request {
        Watch { from: 2 } => Ends(vec![error(410, "too old")]),
        other => unchanged(other),
    };
    for server in [silent, different, forgetful] {
        assert!(lists_again(server).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_cannot_tell_its_version_can_still_confirm() {
    let aggregated = |request| match request {
        LatestVersion => Refuse(400),
        other => unchanged(other),
    };
    let scene = Scene::after_a_list(Ends(Vec::new()), aggregated);
    assert_eq!(scene.during(5).await, "begin, Synced at 5, doubt, Synced");
}

#[tokio::test(start_paused = true)]
async fn an_empty_collection_is_listed_again_only_if_it_has_an_object_now() {
    for (objects, lists) in [(vec![], 1), (vec![a()], 2)] {
        let mut is_broken = true;
        let scene = Scene::new(move |request| match request {
            StreamingList => Freezes(vec![end_of_list(5)]),
            IsEmpty => page(9, &objects),
            _ if std::mem::take(&mut is_broken) => Ends(Vec::new()),
            _ => TimesOut(Vec::new()),
        });
        assert!(scene.during(5).await.contains("doubt"));
        assert_eq!(scene.count(StreamingList), lists);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_takes_a_list_only_if_it_is_about_our_version() {
    let too_large = "Timeout: Too large resource version: 5, current: 4";
    for (code, message, lists) in [(410, "too old", 2), (504, too_large, 2), (504, "slow", 1)] {
        let scene = Scene::after_a_list(Ends(vec![error(code, message)]), unchanged);
        assert!(scene.during(5).await.contains("Stale"));
        assert_eq!(scene.count(StreamingList), lists, "{message}");
    }
}

/// A server whose pages work, and whose watches expire after a minute.
fn streaming(streaming_list: fn() -> Reply) -> Scene {
    let mut watches = 0;
    Scene::new(move |request| match request {
        StreamingList => streaming_list(),
        Page => page(5, &[a()]),
        LatestVersion => page(5, &[]),
        _ => {
            watches += 1;
            match watches % 4 {
                0 => Ends(vec![error(410, "too old")]),
                _ => TimesOut(Vec::new()),
            }
        }
    })
}

fn added(versions: impl Iterator<Item = u64>) -> Vec<Value> {
    let added = |(number, version)| event("ADDED", &format!("o{number}"), version);
    versions.enumerate().map(added).collect()
}

#[tokio::test(start_paused = true)]
async fn a_server_that_does_not_end_a_streaming_list_is_paged_within_a_minute_and_from_then_on() {
    let ways: [fn() -> Reply; 5] = [
        || Refuse(422),
        || Ends(vec![error(500, "no")]),
        || Freezes(vec![event("BOOKMARK", "", 1)]),
        || Freezes(vec![a(), event("MODIFIED", "a", 4)]),
        || Drips(Duration::from_secs(1), added(6..1000)),
    ];
    for way in ways {
        let scene = streaming(way);
        assert!(scene.during(60).await.contains("Synced at 5"));
        scene.during(300).await;
        assert!(scene.count(Page) > 2);
        assert_eq!(scene.count(StreamingList), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_that_falls_silent_is_tried_once_more() {
    let scene = streaming(|| Freezes(vec![a()]));
    assert!(scene.during(21).await.contains("Synced at 5"));
    scene.during(300).await;
    assert!(scene.count(Page) > 2);
    assert_eq!(scene.count(StreamingList), 2);
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_that_merely_breaks_is_tried_again_each_time() {
    for way in [|| Refuse(503), || Ends(Vec::new())] {
        let scene = streaming(way);
        scene.during(300).await;
        assert!(scene.count(StreamingList) > 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_streaming_list_is_not_given_up_and_has_to_catch_up() {
    let scene = Scene::new(|request| match request {
        StreamingList => {
            let objects = added(std::iter::repeat_n(3, 200));
            Drips(
                Duration::from_secs(1),
                [objects, vec![end_of_list(5)]].concat(),
            )
        }
        other => unchanged(other),
    });
    assert_eq!(scene.during(210).await, "begin, Stale at 5, Synced");
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_that_cannot_be_told_from_a_watch_is_given_up_within_a_minute() {
    let scene = Scene::new(|request| match request {
        StreamingList => Drips(Duration::from_secs(15), added(6..1000)),
        LatestVersion => Refuse(400),
        Page => page(5, &[a()]),
        _ => TimesOut(Vec::new()),
    });
    assert_eq!(scene.during(60).await, "begin, begin, Synced at 5");
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_streaming_list_is_not_repeated_by_pages() {
    let scene = Scene::new(|_| Refuse(403));
    assert!(scene.during(1).await.starts_with("Forbidden"));
    assert_eq!(scene.count(Page), 0);
}

#[tokio::test(start_paused = true)]
async fn a_list_whose_watch_is_forbidden_never_finishes() {
    let scene = Scene::new(|request| match request {
        StreamingList => Refuse(422),
        Page => page(5, &[a()]),
        _ => Refuse(403),
    });
    let told = scene.during(60).await;
    assert!(told.starts_with("begin, Forbidden") && !told.contains("Synced"));
}
