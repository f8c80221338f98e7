//! Gets and lists.

use std::sync::LazyLock;

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use http::request::Parts;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    failure::{Failure, JSON},
    options::{Form, Options},
    route::Target,
    views,
};
use crate::{
    cache::{Entry, Error, FieldSelector, Index, LabelSelector, Query, View},
    operator::state::ClusterState,
};

const CHUNK_OBJECTS: usize = 16;
const METADATA_VERSION: &str = "meta.k8s.io/v1";
const METADATA_KIND: &str = "PartialObjectMetadata";
const METADATA_FIELDS: [&str; 2] = ["metadata.name", "metadata.namespace"];
const POD_FIELDS: [&str; 2] = ["spec.nodeName", "status.phase"];

/// The [`POD_FIELDS`] of a pod.
#[derive(Deserialize, Default)]
#[serde(default)]
struct PodFields {
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct PodStatus {
    phase: String,
}

static BY_NODE: LazyLock<Index> =
    LazyLock::new(|| Index::new(|pod: PodFields| [pod.spec.node_name]));

pub(super) async fn get(
    cluster: &ClusterState,
    target: &Target,
    name: &str,
    head: &Parts,
) -> Result<Response, Failure> {
    let form = Options::of(head)?.form;
    let entry = find(cluster, target, name, form).await?;
    let mut body = Vec::new();
    write(&entry, form, &mut body)?;
    Ok((JSON, body).into_response())
}

/// A view that selects can show that an object exists, but not that it does not.
pub(super) async fn find(
    cluster: &ClusterState,
    target: &Target,
    name: &str,
    form: Form,
) -> Result<Entry, Failure> {
    let mut first_error = None;
    for view in views::select(cluster, target, form, |_| true)? {
        match view.read_one(&target.namespace, name).await {
            Ok(Some(entry)) => return Ok(entry),
            Ok(None) if view.is_narrowed() => {}
            Ok(None) => {
                return Err(Failure::not_found(format!(
                    "{} {name:?} not found",
                    target.resource
                )));
            }
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.map_or_else(|| views::narrowed(target), Failure::from))
}

pub(super) async fn list(
    cluster: &ClusterState,
    target: &Target,
    head: &Parts,
) -> Result<Response, Failure> {
    let options = Options::of(head)?;
    let labels: LabelSelector = options.parameter("labelSelector").parse()?;
    let fields: FieldSelector = options.parameter("fieldSelector").parse()?;
    let is_pod_field =
        |field: &str| target.resource.as_str() == "pods" && POD_FIELDS.contains(&field);

    let needed = if fields.fields().any(is_pod_field) {
        Form::Whole
    } else {
        options.form
    };
    let holds_all = |view: &View| {
        let (view_labels, view_fields) = view.selectors();
        labels.implies(view_labels) && fields.beyond(view_fields).is_some()
    };
    let view = views::select(cluster, target, needed, holds_all)?.swap_remove(0);

    // What the view itself selects on needs no test.
    let fields = fields.beyond(view.selectors().1).unwrap_or_default();
    let is_unknown = |field: &&str| !is_pod_field(field) && !METADATA_FIELDS.contains(field);
    if let Some(field) = fields.fields().find(is_unknown) {
        return Err(Failure::bad_request(format!(
            "{field} cannot be selected on here; metadata.name and metadata.namespace can, and \
             for pods spec.nodeName and status.phase"
        )));
    }
    let opening = opening(&view, options.form);
    let query = query(&target.namespace, labels, &fields);
    let entries = view.read(&query).await?;
    // Testing a phase decodes every pod, which must not hold up other tasks.
    let entries = tokio::task::spawn_blocking(move || matching(entries, &fields))
        .await
        .map_err(|_| Failure::internal("the list failed"))??;
    Ok((JSON, list_body(opening, entries, options.form)).into_response())
}

fn query(namespace: &str, labels: LabelSelector, fields: &FieldSelector) -> Query {
    let query = match namespace {
        "" => Query::all(),
        namespace => Query::namespace(namespace),
    };
    match fields.required("spec.nodeName") {
        Some(node) => query.labels(labels).index(&BY_NODE, node),
        None => query.labels(labels),
    }
}

fn matching(entries: Vec<Entry>, fields: &FieldSelector) -> Result<Vec<Entry>, Error> {
    let needs_body = fields.fields().any(|field| POD_FIELDS.contains(&field));
    let mut selected = Vec::new();
    for entry in entries {
        let pod: PodFields = if needs_body {
            entry.decode()?
        } else {
            PodFields::default()
        };
        let matches = fields.matches(|field| match field {
            "metadata.name" => Some(entry.name()),
            "metadata.namespace" => Some(entry.namespace()),
            "spec.nodeName" => Some(pod.spec.node_name.as_str()),
            "status.phase" => Some(pod.status.phase.as_str()),
            _ => None,
        });
        if matches {
            selected.push(entry);
        }
    }
    Ok(selected)
}

/// The JSON of a list, up to its first item.
fn opening(view: &View, form: Form) -> String {
    let (api_version, kind) = match view.served() {
        Some(served) if form == Form::Whole => (served.api_version(), served.kind.clone()),
        _ => (METADATA_VERSION.into(), METADATA_KIND.into()),
    };
    format!(
        r#"{{"apiVersion":{},"kind":{},"metadata":{{}},"items":["#,
        json!(api_version),
        json!(kind + "List")
    )
}

/// Unpacks a few objects at a time, as the client reads. One that fails breaks the answer off.
fn list_body(opening: String, entries: Vec<Entry>, form: Form) -> Body {
    let chunks = stream::iter(entries).enumerate().chunks(CHUNK_OBJECTS);
    let items = chunks.map(move |chunk| -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        for (position, entry) in chunk {
            if position > 0 {
                bytes.push(b',');
            }
            write(&entry, form, &mut bytes)?;
        }
        Ok(bytes)
    });
    let start = stream::iter([Ok(opening.into_bytes())]);
    let end = stream::iter([Ok(b"]}".to_vec())]);
    Body::from_stream(start.chain(items).chain(end))
}

fn write(entry: &Entry, form: Form, out: &mut Vec<u8>) -> Result<(), Error> {
    if form == Form::Whole {
        out.extend_from_slice(&entry.json()?);
        return Ok(());
    }
    let mut object: Value =
        serde_json::from_slice(&entry.metadata_json()).map_err(|error| Error::Decode {
            resource: entry.served().name.clone(),
            object: entry.to_string(),
            cause: error.to_string(),
        })?;
    let partial = json!({
        "apiVersion": METADATA_VERSION,
        "kind": METADATA_KIND,
        "metadata": object["metadata"].take(),
    });
    out.extend(partial.to_string().into_bytes());
    Ok(())
}
