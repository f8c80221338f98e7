//! The author's own HTTP routes, beside `/metrics`.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc};

use axum::{
    body::to_bytes,
    extract::{Request, State},
    http::{self, StatusCode},
    response::{IntoResponse, Response},
};
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

const MAX_BODY_BYTES: usize = 1 << 20;

type Handler =
    dyn Fn(http::Request<Vec<u8>>) -> BoxFuture<'static, http::Response<Vec<u8>>> + Send + Sync;

/// By path. Clones share them, and no handler runs under the lock.
#[derive(Clone, Default)]
pub(in crate::controller::runtime) struct Routes(Arc<Mutex<BTreeMap<String, Arc<Handler>>>>);

impl Routes {
    pub fn set(&self, path: &str, handler: Arc<Handler>) {
        self.0.lock().insert(path.into(), handler);
    }

    pub fn clear(&self) {
        // Dropped after the lock, as a handler may hold anything.
        let _handlers = std::mem::take(&mut *self.0.lock());
    }

    /// That of this very path, or else of the longest one above it that ends in a slash.
    fn find(&self, path: &str) -> Option<Arc<Handler>> {
        let above = path.rmatch_indices('/').map(|(end, _)| &path[..=end]);
        let routes = self.0.lock();
        let mut candidates = std::iter::once(path).chain(above);
        candidates.find_map(|path| routes.get(path)).cloned()
    }
}

pub(super) async fn answer(State(routes): State<Routes>, request: Request) -> Response {
    let Some(handler) = routes.find(request.uri().path()) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, MAX_BODY_BYTES).await else {
        let cause = "the body is cut short, or larger than 1 MiB\n";
        return (StatusCode::PAYLOAD_TOO_LARGE, cause).into_response();
    };
    let answering = async { handler(http::Request::from_parts(head, body.into())).await };
    match AssertUnwindSafe(answering).catch_unwind().await {
        Ok(response) => response.map(Into::into),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
