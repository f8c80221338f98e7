//! The ConversionReview on the wire. Its objects are decoded one at a time, as there may be many.

use std::{sync::Arc, time::Duration};

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::StatusCode;
use kube::core::Status;
use serde::{Deserialize, Serialize};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use super::hub::{ConversionError, Versions};
use crate::webhook::serving::{Endpoint, json_reply};

/// The API server gives a conversion 30 s.
const DEADLINE: Duration = Duration::from_secs(27);

#[derive(Deserialize)]
struct Question {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    objects: Vec<Box<RawValue>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    api_version: &'static str,
    kind: &'static str,
    response: Reply,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    uid: String,
    result: Status,
    converted_objects: Vec<Box<RawValue>>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot convert {object} to {desired}: {source}")]
    Object {
        object: String,
        desired: String,
        source: ConversionError,
    },
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

pub(crate) async fn answer(versions: Arc<Versions>, endpoint: &Endpoint, body: Bytes) -> Response {
    let parsed = Endpoint::off_thread(move || serde_json::from_slice::<Question>(&body)).await;
    let Ok(Ok(Question { request })) = parsed else {
        return (StatusCode::BAD_REQUEST, "not a ConversionReview").into_response();
    };
    let Request {
        uid,
        desired,
        objects,
    } = request;
    let convert = move || convert_all(&versions, objects, &desired);
    let work = async { Ok(Endpoint::off_thread(convert).await??) };
    let (result, converted_objects) = match endpoint.guard(DEADLINE, work).await {
        Ok(objects) => (Status::success(), objects),
        Err(failure) => (Status::failure(&failure.to_string(), ""), Vec::new()),
    };
    json_reply(&Answer {
        api_version: "apiextensions.k8s.io/v1",
        kind: "ConversionReview",
        response: Reply {
            uid,
            result,
            converted_objects,
        },
    })
}

/// Each may be in another version. The protocol has no way to fail just one.
fn convert_all(
    versions: &Versions,
    objects: Vec<Box<RawValue>>,
    desired: &str,
) -> Result<Vec<Box<RawValue>>, Error> {
    let mut converted = Vec::new();
    for raw in objects {
        let object: Value = serde_json::from_str(raw.get())?;
        let name = path_of(&object["metadata"]);
        let object = versions.convert(object, desired);
        converted.push(to_raw_value(&object.map_err(|source| Error::Object {
            object: name,
            desired: desired.into(),
            source,
        })?)?);
    }
    Ok(converted)
}

fn path_of(metadata: &Value) -> String {
    let name = metadata["name"]
        .as_str()
        .unwrap_or("an object with no name");
    match metadata["namespace"].as_str() {
        Some(namespace) => format!("{namespace}/{name}"),
        None => name.into(),
    }
}
