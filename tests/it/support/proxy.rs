//! A plain HTTP proxy on loopback, before a test's API server, that does things wrong on request.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{StatusCode, request::Parts};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::{
    sync::{broadcast, mpsc},
    time::{Instant, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use watchkeeper::{cluster::Cluster, connection::Endpoint};

use super::{events::Framing, *};

/// What happens to a request.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Status(u16),
    /// It is never answered.
    Silence,
    /// It is passed on only when the proxy is healed.
    Held,
    /// It is a watch, and loses its bookmarks.
    NoBookmarks,
    /// The reply ends early, but properly as far as HTTP can tell.
    Truncate,
    /// It is answered with this body, and not passed on.
    Reply(&'static str),
    /// It is passed on as if it accepted only plain JSON.
    PlainJson,
    /// It gets a 406 unless it accepts only plain JSON.
    OnlyPlainJson,
    /// In its reply, the first bytes become the second, which are as many.
    Replace(&'static [u8], &'static [u8]),
}

/// What happens to the watches that are open.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Blow {
    Cut,
    /// They stay open and pass nothing on.
    Freeze,
    /// They end with a 410.
    Expire,
}

/// A fault for the next requests whose line contains a text.
struct Planned {
    text: String,
    fault: Fault,
    times: usize,
}

/// The test and every request lock this briefly, and hold no other lock meanwhile.
#[derive(Default)]
struct Rules {
    faults: Vec<Planned>,
    /// The events of watches whose line contains this text are late by `delay`.
    delayed: String,
    delay: Duration,
    token: Option<String>,
    /// Cancelled by the next healing.
    healed: CancellationToken,
    /// The line of every request so far.
    log: Vec<String>,
    /// The same for those that were passed on, with the type and the encoding of the reply.
    replies: Vec<String>,
}

impl Rules {
    /// Notes a request, replaces its token, and says which fault it meets.
    fn admit(&mut self, line: &str, head: &mut Parts) -> Option<Fault> {
        self.log.push(line.into());
        if let Some(token) = &self.token {
            head.headers.insert("authorization", token.parse().unwrap());
        }
        let mut faults = self.faults.iter_mut();
        let planned = faults.find(|planned| planned.times > 0 && line.contains(&planned.text))?;
        planned.times -= 1;
        Some(planned.fault)
    }

    fn delay_of(&self, line: &str) -> Duration {
        if line.contains(&self.delayed) {
            self.delay
        } else {
            Duration::ZERO
        }
    }
}

pub struct Proxy {
    port: u16,
    token: String,
    rules: Arc<Mutex<Rules>>,
    /// Each with the text that the line of a watch has to contain.
    blows: broadcast::Sender<(Blow, String)>,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl Proxy {
    pub async fn start(plane: &ControlPlane) -> Self {
        let upstream = anonymous_client(plane);
        let rules = Arc::<Mutex<Rules>>::default();
        let blows = broadcast::Sender::new(64);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let service = tower::service_fn({
            let rules = rules.clone();
            let blows = blows.clone();
            move |request| {
                let reply = forward(upstream.clone(), rules.clone(), blows.subscribe(), request);
                async { Ok::<_, Infallible>(reply.await) }
            }
        });
        let router = axum::Router::new().fallback_service(service);
        let server = tokio::spawn(axum::serve(listener, router).into_future());
        Self {
            port,
            token: plane.token().into(),
            rules,
            blows,
            _server: AbortOnDropHandle::new(server),
        }
    }

    /// A proxy before the [`shared`] control plane.
    pub async fn shared() -> Self {
        Self::start(shared().await).await
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint::new(format!("http://127.0.0.1:{}", self.port)).token(&self.token)
    }

    pub async fn cluster(&self) -> Cluster {
        Cluster::connect(self.endpoint()).await.unwrap()
    }

    /// The next `times` requests whose line contains `text` meet this fault.
    pub fn fail(&self, text: &str, fault: Fault, times: usize) {
        let planned = Planned {
            text: text.into(),
            fault,
            times,
        };
        self.rules.lock().faults.push(planned);
    }

    /// Makes the events of watches whose line contains `text` arrive this late.
    pub fn delay(&self, text: &str, delay: Duration) {
        let mut rules = self.rules.lock();
        rules.delayed = text.into();
        rules.delay = delay;
    }

    /// Sends this token instead of the caller's.
    pub fn send_token(&self, token: &str) {
        self.rules.lock().token = Some(format!("Bearer {token}"));
    }

    /// As if every caller's token had expired.
    pub fn spoil_tokens(&self) {
        self.send_token("expired");
    }

    pub fn strike(&self, blow: Blow) {
        self.strike_only("", blow);
    }

    /// Strikes the watches whose line contains `text`.
    pub fn strike_only(&self, text: &str, blow: Blow) {
        // It fails when no request is open, and then there is nothing to strike.
        let _ = self.blows.send((blow, text.into()));
    }

    /// Until it is healed, hides that the server is away: callers see one broken connection, a
    /// healthy probe, and requests that take long.
    pub async fn hide_outage(&self, plane: &ControlPlane) {
        let version = text(&plane.cluster().await.unwrap().client(), "/version").await;
        self.fail("GET /version", Fault::Reply(version.leak()), usize::MAX);
        self.fail("", Fault::Held, usize::MAX);
        self.strike(Blow::Cut);
    }

    pub fn heal(&self) {
        let mut rules = self.rules.lock();
        rules.healed.cancel();
        *rules = Rules {
            log: std::mem::take(&mut rules.log),
            replies: std::mem::take(&mut rules.replies),
            ..Rules::default()
        };
    }

    /// How many request lines so far contain each of these.
    pub fn count(&self, texts: &[&str]) -> usize {
        count_containing(&self.rules.lock().log, texts)
    }

    /// The same, where a line also has its reply's content type and encoding.
    pub fn replies(&self, texts: &[&str]) -> usize {
        count_containing(&self.rules.lock().replies, texts)
    }
}

fn count_containing(lines: &[String], texts: &[&str]) -> usize {
    let has_all = |line: &&String| texts.iter().all(|text| line.contains(text));
    lines.iter().filter(has_all).count()
}

/// A client that adds no credentials to the caller's.
fn anonymous_client(plane: &ControlPlane) -> kube::Client {
    let endpoint = loopback(plane.port()).certificate_authority(certificate_of(plane));
    let name = format!("proxy-{}", fastrand::u64(..));
    let path = plane.write_kubeconfig(&name, endpoint).unwrap();
    let kubeconfig = kube::config::Kubeconfig::read_from(path).unwrap();
    let mut config = kube::Config::try_from(kubeconfig).unwrap();
    config.default_retry = false;
    config.try_into().unwrap()
}

fn status(code: StatusCode) -> Value {
    json!({
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": code.as_u16(),
        "message": format!("injected {}", code.as_u16()),
    })
}

fn refusal(code: StatusCode) -> Response {
    (code, [("retry-after", "1")], status(code).to_string()).into_response()
}

async fn forward(
    upstream: kube::Client,
    rules: Arc<Mutex<Rules>>,
    mut blows: broadcast::Receiver<(Blow, String)>,
    request: Request,
) -> Response {
    let (mut head, body) = request.into_parts();
    let line = format!("{} {}", head.method, head.uri);
    let healed = rules.lock().healed.clone();
    let fault = rules.lock().admit(&line, &mut head);
    match fault {
        Some(Fault::Status(code)) => return refusal(StatusCode::from_u16(code).unwrap()),
        Some(Fault::Silence) => std::future::pending().await,
        Some(Fault::Held) => {
            healed.cancelled().await;
            blows = blows.resubscribe();
        }
        Some(Fault::Reply(body)) => return body.into_response(),
        Some(Fault::PlainJson) => {
            head.headers
                .insert("accept", "application/json".parse().unwrap());
        }
        Some(Fault::OnlyPlainJson) if head.headers["accept"] != "application/json" => {
            return refusal(StatusCode::NOT_ACCEPTABLE);
        }
        _ => {}
    }
    head.headers.remove("host");
    let Ok(body) = body.collect().await else {
        return refusal(StatusCode::BAD_REQUEST);
    };
    let request = http::Request::from_parts(head, body.to_bytes().into());
    let Ok(reply) = upstream.send(request).await else {
        return refusal(StatusCode::BAD_GATEWAY);
    };
    let (mut head, body) = reply.into_parts();
    let mut body = Body::new(body);
    let [media_type, encoding] =
        ["content-type", "content-encoding"].map(|name| head.headers.get(name));
    let described = format!("{line} {media_type:?} {encoding:?}");
    rules.lock().replies.push(described);
    if fault == Some(Fault::Truncate) {
        head.headers.remove("content-length");
        body = half_a_chunk(body).await.into();
    } else if line.contains("watch=true") && head.status.is_success() {
        // A compressed one cannot be cut into events, and is passed on as it is.
        if encoding.is_none() {
            let (sender, receiver) = mpsc::unbounded_channel();
            let framing = Framing::of(&head.headers);
            tokio::spawn(relay_watch(
                body, framing, line, fault, rules, blows, sender,
            ));
            body = when_due(receiver);
        }
    } else if let Some(Fault::Replace(..)) = fault {
        let whole = body.collect().await.unwrap().to_bytes();
        body = altered(whole.into(), fault).into();
    }
    Response::from_parts(head, body)
}

async fn next_chunk(body: &mut Body) -> Option<Bytes> {
    body.frame().await?.ok()?.into_data().ok()
}

/// Empty for a quiet watch.
async fn half_a_chunk(mut body: Body) -> Bytes {
    match tokio::time::timeout(seconds(1), next_chunk(&mut body)).await {
        Ok(Some(chunk)) => chunk.slice(..chunk.len() / 2),
        _ => Bytes::new(),
    }
}

/// A part of a watch's reply, and when to pass it on.
struct Delayed {
    due: Instant,
    chunk: io::Result<Bytes>,
}

/// Passes on whole events, so that a blow never falls in the middle of one.
async fn relay_watch(
    mut body: Body,
    framing: Framing,
    line: String,
    fault: Option<Fault>,
    rules: Arc<Mutex<Rules>>,
    mut blows: broadcast::Receiver<(Blow, String)>,
    sender: mpsc::UnboundedSender<Delayed>,
) {
    let send = |delay, chunk| {
        let due = Instant::now() + delay;
        // It fails when the caller has gone, which the loop notices next.
        let _ = sender.send(Delayed { due, chunk });
    };
    let mut pending = Vec::new();
    let blow = loop {
        let chunk = tokio::select! {
            biased;
            () = sender.closed() => return,
            Ok((blow, text)) = blows.recv() => {
                if line.contains(&text) {
                    break blow;
                }
                continue;
            }
            chunk = next_chunk(&mut body) => chunk,
        };
        let Some(chunk) = chunk else { return };
        pending.extend_from_slice(&chunk);
        let mut events = Vec::new();
        while let Some(event) = framing.take_event(&mut pending) {
            if fault != Some(Fault::NoBookmarks) || !framing.is_bookmark(&event) {
                events.extend(altered(event, fault));
            }
        }
        if !events.is_empty() {
            let delay = rules.lock().delay_of(&line);
            send(delay, Ok(events.into()));
        }
    };
    match blow {
        Blow::Freeze => sender.closed().await,
        Blow::Cut => send(Duration::ZERO, Err(io::Error::other("cut"))),
        Blow::Expire => send(Duration::ZERO, Ok(framing.expired().into())),
    }
}

fn altered(mut bytes: Vec<u8>, fault: Option<Fault>) -> Vec<u8> {
    if let Some(Fault::Replace(old, new)) = fault {
        while let Some(at) = memchr::memmem::find(&bytes, old) {
            bytes[at..at + old.len()].copy_from_slice(new);
        }
    }
    bytes
}

fn when_due(receiver: mpsc::UnboundedReceiver<Delayed>) -> Body {
    Body::from_stream(futures::stream::unfold(receiver, |mut receiver| async {
        let Delayed { due, chunk } = receiver.recv().await?;
        sleep_until(due).await;
        Some((chunk, receiver))
    }))
}
