//! One route of a webhook: it bounds the body, survives the handler, and counts the call.

use std::{
    panic::{AssertUnwindSafe, resume_unwind},
    time::Duration,
};

use axum::{
    body::{HttpBody, to_bytes},
    extract::Request,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::FutureExt;
use prometheus::{IntCounter, IntGauge};
use serde::Serialize;
use tokio::{task::spawn_blocking, time::timeout};

use super::{metrics::Metrics, review};
use crate::{BoxError, connection::explain_chain};

/// How long a body may take to arrive.
const BODY_TIME: Duration = Duration::from_secs(10);

/// What a route is sent, and so how large that may be.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    /// Two objects of the 3 MiB that the API server takes, and their envelope.
    Admission,
    /// A whole list.
    Conversion,
}

impl Limit {
    fn mebibytes(self) -> usize {
        match self {
            Self::Admission => 8,
            Self::Conversion => 256,
        }
    }
}

/// Why a handler has no answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the webhook panicked")]
    Panicked,
    #[error("the webhook took more than {0:?}")]
    TimedOut(Duration),
    #[error("the webhook failed: {0}")]
    Failed(String),
}

/// To the API server this is a failed call, on which the failure policy decides.
impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (StatusCode::INTERNAL_SERVER_ERROR, self.to_string()).into_response()
    }
}

#[derive(Clone)]
pub(crate) struct Endpoint {
    /// Its label in metrics and logs, which has to be free of tokens.
    label: String,
    limit: Limit,
    metrics: Metrics,
}

/// Counts a call as in flight, until it is answered or broken off.
struct InFlight(IntGauge);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Endpoint {
    pub fn new(label: &str, limit: Limit, metrics: &Metrics) -> Self {
        // These start at zero, so that a rate shows the first call.
        for code in ["200", "500"] {
            metrics.requests.with_label_values(&[label, code]);
        }
        metrics.in_flight.with_label_values(&[label]);
        Self {
            label: label.into(),
            limit,
            metrics: metrics.clone(),
        }
    }

    /// Gives the body of a request to `handler`.
    pub async fn answer<F: Future<Output = Response>>(
        &self,
        request: Request,
        handler: impl FnOnce(Bytes) -> F,
    ) -> Response {
        let label = [&*self.label];
        let in_flight = InFlight(self.metrics.in_flight.with_label_values(&label));
        in_flight.0.inc();
        let _timer = self.metrics.latency.with_label_values(&label).start_timer();
        let response = match self.read(request).await {
            Ok(body) => {
                let answering = async { Ok(handler(body).await) };
                self.guard(Duration::MAX, answering).await.into_response()
            }
            Err(refusal) => refusal.into_response(),
        };
        let code = response.status();
        let requests = &self.metrics.requests;
        requests
            .with_label_values(&[&self.label, code.as_str()])
            .inc();
        response
    }

    /// Gives the request in an AdmissionReview to `handler`.
    pub async fn admit<F: Future<Output = Response>>(
        &self,
        request: Request,
        handler: impl FnOnce(review::Request) -> F,
    ) -> Response {
        let parse_and_handle = |body| async {
            match review::read(body).await {
                Some(request) => handler(request).await,
                None => (StatusCode::BAD_REQUEST, "not an AdmissionReview").into_response(),
            }
        };
        self.answer(request, parse_and_handle).await
    }

    /// Runs `work`, and logs why if it does not succeed in time.
    pub async fn guard<T>(
        &self,
        deadline: Duration,
        work: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, Failure> {
        let failure = match timeout(deadline, AssertUnwindSafe(work).catch_unwind()).await {
            Ok(Ok(Ok(answer))) => return Ok(answer),
            Ok(Ok(Err(error))) => {
                let first: &(dyn std::error::Error + 'static) = &*error;
                let causes = std::iter::successors(Some(first), |&error| error.source());
                Failure::Failed(explain_chain(causes))
            }
            Ok(Err(_)) => {
                self.panics().inc();
                Failure::Panicked
            }
            Err(_) => Failure::TimedOut(deadline),
        };
        tracing::warn!(webhook = self.label, "{failure}");
        Err(failure)
    }

    /// Runs a function where it can neither stall other calls nor hold up its own deadline.
    pub async fn off_thread<T: Send + 'static>(
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, BoxError> {
        spawn_blocking(work)
            .await
            .map_err(|error| match error.try_into_panic() {
                Ok(panic) => resume_unwind(panic),
                Err(cancelled) => cancelled.into(),
            })
    }

    fn panics(&self) -> &IntCounter {
        match self.limit {
            Limit::Admission => &self.metrics.admission_panics,
            Limit::Conversion => &self.metrics.conversion_panics,
        }
    }

    async fn read(&self, request: Request) -> Result<Bytes, (StatusCode, String)> {
        let mebibytes = self.limit.mebibytes();
        let limit = mebibytes << 20;
        let refusal = || {
            let cause = format!("the review is larger than {mebibytes} MiB, or came too slowly");
            (StatusCode::PAYLOAD_TOO_LARGE, cause)
        };
        let body = request.into_body();
        if body.size_hint().lower() > limit as u64 {
            return Err(refusal());
        }
        let read = timeout(BODY_TIME, to_bytes(body, limit)).await;
        read.ok().and_then(Result::ok).ok_or_else(refusal)
    }
}

pub(crate) fn json_reply(body: &impl Serialize) -> Response {
    match serde_json::to_string(body) {
        Ok(reply) => ([(header::CONTENT_TYPE, "application/json")], reply).into_response(),
        Err(error) => Failure::Failed(error.to_string()).into_response(),
    }
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use prometheus::Registry;

    use super::*;

    fn endpoint() -> Endpoint {
        let metrics = Metrics::register(&Registry::new()).unwrap();
        Endpoint::new("/test", Limit::Admission, &metrics)
    }

    fn requests(endpoint: &Endpoint, code: &str) -> u64 {
        let requests = &endpoint.metrics.requests;
        requests.with_label_values(&["/test", code]).get()
    }

    async fn status_of(endpoint: &Endpoint, body: Body) -> StatusCode {
        let handler = async |_| StatusCode::OK.into_response();
        endpoint.admit(Request::new(body), handler).await.status()
    }

    #[tokio::test]
    async fn a_body_past_the_limit_is_refused() {
        let endpoint = endpoint();
        let at_limit = vec![b' '; 8 << 20];
        let past = vec![b' '; (8 << 20) + 1];
        let endless = futures::stream::repeat_with(|| Ok::<_, BoxError>(vec![b' '; 1 << 16]));
        assert_eq!(status_of(&endpoint, at_limit.into()).await, 400);
        assert_eq!(status_of(&endpoint, past.into()).await, 413);
        assert_eq!(status_of(&endpoint, Body::from_stream(endless)).await, 413);
        assert_eq!(requests(&endpoint, "413"), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_never_ends_is_given_up() {
        let silent = futures::stream::pending::<Result<Bytes, BoxError>>();
        assert_eq!(status_of(&endpoint(), Body::from_stream(silent)).await, 413);
    }

    #[tokio::test]
    async fn a_panic_of_the_handler_is_a_failed_call() {
        let endpoint = endpoint();
        let request = Request::new(Body::empty());
        let response = endpoint
            .answer(request, async |_| panic!("on purpose"))
            .await;
        assert_eq!(response.status(), 500);
        assert_eq!(endpoint.metrics.admission_panics.get(), 1);
        assert_eq!(requests(&endpoint, "500"), 1);
        assert_eq!(
            endpoint
                .metrics
                .in_flight
                .with_label_values(&["/test"])
                .get(),
            0
        );
    }
}
