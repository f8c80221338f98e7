//! A plain HTTP proxy on loopback in front of a test's API server, which does things wrong on request.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::{
    sync::{broadcast, mpsc},
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use watchkeeper::{cluster::Cluster, connection::Endpoint};

use super::*;

/// What happens to a request.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Status(u16),
    /// It is never answered.
    Silence,
    /// The reply ends early, but properly as far as HTTP can tell.
    Truncate,
    /// It is answered with this body, and not passed on.
    Reply(&'static str),
    /// It is passed on as if it accepted only plain JSON.
    PlainJson,
    /// It gets a 406 unless it accepts only plain JSON.
    OnlyPlainJson,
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

#[derive(Default)]
struct Rules {
    /// Text in the request line, the fault, and how many more times.
    faults: Vec<(String, Fault, usize)>,
    delay: (String, Duration),
    token: Option<String>,
    log: Vec<String>,
}

pub struct Proxy {
    port: u16,
    token: String,
    rules: Arc<Mutex<Rules>>,
    blows: broadcast::Sender<Blow>,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl Proxy {
    pub async fn start(plane: &ControlPlane) -> Self {
        let ca = std::fs::read(plane.directory().join("tls.crt")).unwrap();
        let anonymous =
            Endpoint::new(format!("https://127.0.0.1:{}", plane.port())).certificate_authority(ca);
        let kubeconfig = kube::config::Kubeconfig::read_from(
            plane
                .write_kubeconfig(&format!("proxy-{}", fastrand::u64(..)), anonymous)
                .unwrap(),
        );
        let mut config = kube::Config::try_from(kubeconfig.unwrap()).unwrap();
        config.default_retry = false;
        let (upstream, rules, blows) = (
            kube::Client::try_from(config).unwrap(),
            Arc::<Mutex<Rules>>::default(),
            broadcast::Sender::new(64),
        );
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, shared) = (
            listener.local_addr().unwrap().port(),
            (rules.clone(), blows.clone()),
        );
        let service = tower::service_fn(move |request| {
            let forwarding = forward(
                upstream.clone(),
                shared.0.clone(),
                shared.1.subscribe(),
                request,
            );
            async { Ok::<_, Infallible>(forwarding.await) }
        });
        let server = tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback_service(service)).into_future(),
        );
        Self {
            port,
            token: plane.token().into(),
            rules,
            blows,
            _server: AbortOnDropHandle::new(server),
        }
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
        self.rules.lock().faults.push((text.into(), fault, times));
    }

    /// Makes the events of watches whose line contains `text` arrive this late.
    pub fn delay(&self, text: &str, delay: Duration) {
        self.rules.lock().delay = (text.into(), delay);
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
        let _ = self.blows.send(blow);
    }

    pub fn heal(&self) {
        let mut rules = self.rules.lock();
        *rules = Rules {
            log: std::mem::take(&mut rules.log),
            ..Rules::default()
        };
    }

    /// How many request lines so far contain each of these.
    pub fn count(&self, texts: &[&str]) -> usize {
        self.rules
            .lock()
            .log
            .iter()
            .filter(|line| texts.iter().all(|text| line.contains(text)))
            .count()
    }
}

fn status(code: u16) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": format!("injected {code}")})
}

async fn forward(
    upstream: kube::Client,
    rules: Arc<Mutex<Rules>>,
    mut blows: broadcast::Receiver<Blow>,
    request: Request,
) -> Response {
    let (mut head, body) = request.into_parts();
    let line = format!("{} {}", head.method, head.uri);
    let fault = {
        let mut rules = rules.lock();
        rules.log.push(line.clone());
        rules
            .token
            .iter()
            .for_each(|token| drop(head.headers.insert("authorization", token.parse().unwrap())));
        rules
            .faults
            .iter_mut()
            .find(|(text, _, times)| *times > 0 && line.contains(&**text))
            .map(|(_, fault, times)| (*fault, *times -= 1).0)
    };
    let refuse = |code: u16| {
        (
            http::StatusCode::from_u16(code).unwrap(),
            [("retry-after", "1")],
            status(code).to_string(),
        )
            .into_response()
    };
    match fault {
        Some(Fault::Status(code)) => return refuse(code),
        Some(Fault::Silence) => std::future::pending().await,
        Some(Fault::Reply(body)) => return body.into_response(),
        Some(Fault::PlainJson) => drop(
            head.headers
                .insert("accept", "application/json".parse().unwrap()),
        ),
        Some(Fault::OnlyPlainJson) if head.headers["accept"] != "application/json" => {
            return refuse(406);
        }
        _ => {}
    }
    head.headers.remove("host");
    let body = body
        .collect()
        .await
        .map(|body| body.to_bytes())
        .unwrap_or_default();
    let Ok(reply) = upstream
        .send(http::Request::from_parts(head, body.into()))
        .await
    else {
        return refuse(502);
    };
    let (mut head, mut body) = reply.into_parts();
    if fault == Some(Fault::Truncate) {
        head.headers.remove("content-length");
        let first = tokio::time::timeout(seconds(1), body.frame())
            .await
            .ok()
            .flatten()
            .and_then(|frame| frame.ok()?.into_data().ok())
            .unwrap_or_default();
        return Response::from_parts(head, first.slice(..first.len() / 2).into());
    }
    if !line.contains("watch=true") {
        return Response::from_parts(head, Body::new(body));
    }

    let (sender, receiver) = mpsc::unbounded_channel::<(Instant, io::Result<Bytes>)>();
    tokio::spawn(async move {
        let mut partial = Vec::new();
        loop {
            let last = tokio::select! {
                biased;
                () = sender.closed() => return,
                Ok(blow) = blows.recv() => match blow {
                    Blow::Freeze => return sender.closed().await,
                    Blow::Cut => Err(io::Error::other("cut")),
                    Blow::Expire => Ok(format!("{}\n", json!({"type": "ERROR", "object": status(410)})).into()),
                },
                frame = body.frame() => {
                    let Some(Ok(frame)) = frame else { return };
                    partial.extend_from_slice(&frame.into_data().unwrap_or_default());
                    let lines: Vec<u8> = partial.drain(..partial.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1)).collect();
                    let (text, delay) = rules.lock().delay.clone();
                    let _ = sender.send((Instant::now() + if line.contains(&text) { delay } else { Duration::ZERO }, Ok(lines.into())));
                    continue;
                }
            };
            return drop(sender.send((Instant::now(), last)));
        }
    });
    let late = futures::stream::unfold(receiver, |mut receiver| async {
        let (due, chunk) = receiver.recv().await?;
        sleep_until(due).await;
        Some((chunk, receiver))
    });
    Response::from_parts(head, Body::from_stream(late))
}
