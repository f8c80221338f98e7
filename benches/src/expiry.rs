//! Forces a relist without restarting the API server, which takes longer than all else in a trial.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::sync::Notify;
use watchkeeper::kube::{
    self, Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::Options;

const TOO_OLD: &str = concat!(
    r#"{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","#,
    r#""message":"too old resource version","reason":"Expired","code":410}}"#,
    "\n"
);

/// The same as a frame: an `ERROR` event around the envelope of a `Status` with the code 410.
const TOO_OLD_IN_PROTOBUF: &[u8] =
    b"\0\0\0\x1e\x0a\x05ERROR\x12\x15\x0a\x13k8s\0\x0a\x08\x12\x06Status\x12\x03\x30\x9a\x03";

/// Ends a client's open watches on request.
#[derive(Clone, Default)]
pub struct Expiry(Arc<Notify>);

impl Expiry {
    pub async fn client(&self, options: &Options) -> Result<Client> {
        let kubeconfig = Kubeconfig::read_from(&options.kubeconfig)?;
        let config =
            Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        let client = Client::try_from(config)?;
        let expiry = self.clone();
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let client = client.clone();
            let expired = expiry.0.clone().notified_owned();
            async move {
                let is_watch = request
                    .uri()
                    .query()
                    .is_some_and(|query| query.contains("watch=true"));
                let response = client.send(request).await?;
                let is_open = is_watch && response.status().is_success();
                let ending = match response.headers().get(http::header::CONTENT_TYPE) {
                    Some(name) if name.as_bytes().starts_with(b"application/json") => {
                        TOO_OLD.as_bytes()
                    }
                    _ => TOO_OLD_IN_PROTOBUF,
                };
                Ok::<_, kube::Error>(response.map(|body| {
                    if is_open {
                        until(expired, body, ending).boxed_unsync()
                    } else {
                        body.boxed_unsync()
                    }
                }))
            }
        });
        Ok(Client::new(service, "default"))
    }

    pub fn expire(&self) {
        self.0.notify_waiters();
    }
}

/// The watch, cut off with a 410 unless the server ends it first.
fn until(
    expired: impl Future<Output = ()> + Send + 'static,
    watch: Body,
    ending: &'static [u8],
) -> impl hyper::body::Body<Data = Bytes, Error = kube::Error> + Send {
    let open = watch.into_data_stream().take_until(Box::pin(expired));
    StreamBody::new(stream::unfold(Some(open), move |open| async move {
        let mut open = open?;
        match open.next().await {
            Some(chunk) => Some((chunk.map(Frame::data), Some(open))),
            None => {
                let has_expired = open.take_result().is_some();
                if has_expired {
                    Some((Ok(Frame::data(ending.into())), None))
                } else {
                    None
                }
            }
        }
    }))
}
