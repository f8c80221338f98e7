//! Gets and lists.

use std::{collections::HashMap, convert::Infallible, sync::LazyLock};

use axum::{
    body::Body,
    http::{header, request::Parts},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Failure, JSON, route::Target};
use crate::{
    cache::{Entry, Error, FieldSelector, Index, LabelSelector, Mode, Query, View},
    operator::state::ClusterState,
};

const CHUNK_OBJECTS: usize = 16;
const METADATA_VERSION: &str = "meta.k8s.io/v1";

#[derive(Deserialize, Default)]
#[serde(default)]
struct Placed {
    spec: Placement,
    status: Placement,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Placement {
    node_name: String,
    phase: String,
}

static BY_NODE: LazyLock<Index> = LazyLock::new(|| Index::new(|pod: Placed| [pod.spec.node_name]));

pub(super) async fn get(
    site: &ClusterState,
    target: &Target,
    name: &str,
    head: &Parts,
) -> Result<Response, Failure> {
    parameters(head)?;
    let whole = wants_whole_objects(head)?;
    let mut body = Vec::new();
    write(&find(site, target, name, whole).await?, whole, &mut body);
    Ok((JSON, body).into_response())
}

/// A view that selects can show that an object exists, but not that it does not.
pub(super) async fn find(
    site: &ClusterState,
    target: &Target,
    name: &str,
    whole: bool,
) -> Result<Entry, Failure> {
    let mut failure = None;
    for view in views(site, target, whole, |_| true)? {
        match view.read_one(&target.namespace, name).await {
            Ok(Some(entry)) => return Ok(entry),
            Ok(None) if !view.is_narrowed() => {
                return Err(Failure::new(
                    404,
                    format!("{} {name:?} not found", target.resource),
                ));
            }
            Ok(None) => {}
            Err(error) => failure = failure.or(Some(error.into())),
        }
    }
    Err(failure.unwrap_or_else(|| narrowed(target)))
}

pub(super) async fn list(
    site: &ClusterState,
    target: &Target,
    head: &Parts,
) -> Result<Response, Failure> {
    let (parameters, whole) = (parameters(head)?, wants_whole_objects(head)?);
    let selector = |name: &str| parameters.get(name).map_or("", String::as_str);
    let (labels, fields): (LabelSelector, FieldSelector) = (
        selector("labelSelector").parse()?,
        selector("fieldSelector").parse()?,
    );
    let is_pods = target.resource.as_str() == "pods";
    let reads_body = |field: &str| is_pods && matches!(field, "spec.nodeName" | "status.phase");
    let holds_all = |view: &View| {
        labels.implies(view.selectors().0) && fields.beyond(view.selectors().1).is_some()
    };
    let view = views(
        site,
        target,
        whole || fields.fields().any(reads_body),
        holds_all,
    )?
    .swap_remove(0);
    let fields = fields.beyond(view.selectors().1).unwrap_or_default();
    if let Some(field) = fields.fields().find(|field| {
        !reads_body(field) && !matches!(*field, "metadata.name" | "metadata.namespace")
    }) {
        return Err(Failure::new(
            400,
            format!(
                "{field} cannot be selected on here; metadata.name and metadata.namespace can, and for pods spec.nodeName and status.phase"
            ),
        ));
    }

    let mut query = if target.namespace.is_empty() {
        Query::all()
    } else {
        Query::namespace(&*target.namespace)
    }
    .labels(labels);
    if let Some(node) = fields.required("spec.nodeName") {
        query = query.index(&BY_NODE, node);
    }
    let kind = view
        .served()
        .map(|served| (served.api_version(), served.kind.clone()))
        .filter(|_| whole);
    let (api_version, kind) =
        kind.unwrap_or((METADATA_VERSION.into(), "PartialObjectMetadata".into()));
    let (needs_body, runtime) = (
        fields.fields().any(reads_body),
        tokio::runtime::Handle::current(),
    );
    // Building the index or testing a phase decodes every pod, which must not hold up other tasks.
    let select = move || {
        let mut selected = Vec::new();
        for entry in runtime.block_on(view.read(&query))? {
            let pod: Placed = if needs_body {
                entry.decode()?
            } else {
                Placed::default()
            };
            let known = [
                ("metadata.name", entry.name()),
                ("metadata.namespace", entry.namespace()),
                ("spec.nodeName", &pod.spec.node_name),
                ("status.phase", &pod.status.phase),
            ];
            if fields.matches(|field| {
                known
                    .iter()
                    .find(|(name, _)| *name == field)
                    .map(|(_, value)| *value)
            }) {
                selected.push(entry);
            }
        }
        Ok::<_, Error>(selected)
    };
    let entries = tokio::task::spawn_blocking(select)
        .await
        .map_err(|_| Failure::new(500, "the list failed"))??;

    let open = format!(
        r#"{{"apiVersion":{},"kind":{},"metadata":{{}},"items":["#,
        json!(api_version),
        json!(kind + "List")
    );
    let items = stream::iter(entries)
        .enumerate()
        .chunks(CHUNK_OBJECTS)
        .map(move |chunk| {
            let mut bytes = Vec::new();
            for (position, entry) in chunk {
                bytes.extend((position > 0).then_some(b','));
                write(&entry, whole, &mut bytes);
            }
            bytes
        });
    let body = stream::iter([open.into_bytes()])
        .chain(items)
        .chain(stream::iter([b"]}".to_vec()]));
    Ok((JSON, Body::from_stream(body.map(Ok::<_, Infallible>))).into_response())
}

fn write(entry: &Entry, whole: bool, out: &mut Vec<u8>) {
    match entry.json().ok().filter(|_| whole) {
        Some(json) => out.extend_from_slice(&json),
        None => {
            let mut object: Value =
                serde_json::from_slice(&entry.metadata_json()).unwrap_or_default();
            let partial = json!({"apiVersion": METADATA_VERSION, "kind": "PartialObjectMetadata", "metadata": object["metadata"].take()});
            out.extend(partial.to_string().into_bytes());
        }
    }
}

/// The views that can answer for a target, best first, or else why there is none.
fn views(
    site: &ClusterState,
    target: &Target,
    needs_body: bool,
    is_wide_enough: impl Fn(&View) -> bool,
) -> Result<Vec<View>, Failure> {
    let Target {
        resource,
        namespace,
        version,
        name,
        ..
    } = target;
    let mut views = site.views();
    let not_followed = || {
        Error::NotFollowed {
            resource: resource.clone(),
            namespace: namespace.clone(),
        }
        .into()
    };
    keep(&mut views, |view| view.resource() == resource, not_followed)?;
    // Otherwise the right to a namespace would be enough to read a cluster-scoped resource through it.
    let is_placed = |namespaced: bool| {
        if namespace.is_empty() {
            !namespaced || name.is_none()
        } else {
            namespaced
        }
    };
    let has_path = |view: &View| {
        view.served()
            .is_none_or(|served| is_placed(served.namespaced))
    };
    keep(&mut views, has_path, || {
        Failure::new(404, format!("{resource} has no such path"))
    })?;
    let covers = |view: &View| {
        if namespace.is_empty() {
            view.follows_everywhere()
        } else {
            view.status_in(namespace).is_some()
        }
    };
    keep(&mut views, covers, not_followed)?;
    if views.iter().all(|view| view.served().is_none()) {
        return Err(Failure::new(
            503,
            format!("{resource} is {}", views[0].status()),
        ));
    }
    let has_version = |view: &View| {
        view.served()
            .is_some_and(|served| served.version == *version)
    };
    keep(&mut views, has_version, || {
        Failure::new(400, format!("{resource} is not followed as {version}"))
    })?;
    keep(&mut views, is_wide_enough, || narrowed(target))?;
    let holds_enough = |view: &View| !needs_body || view.mode() != Mode::Metadata;
    keep(&mut views, holds_enough, || {
        Error::MetadataOnly {
            resource: resource.clone(),
        }
        .into()
    })?;
    views.sort_by_cached_key(|view| (!view.status().state.is_ready(), view.mode() == Mode::None));
    Ok(views)
}

/// Keeps the views that pass `test`, and fails if that leaves none.
fn keep(
    views: &mut Vec<View>,
    test: impl Fn(&View) -> bool,
    failure: impl FnOnce() -> Failure,
) -> Result<(), Failure> {
    views.retain(test);
    if views.is_empty() {
        Err(failure())
    } else {
        Ok(())
    }
}

fn narrowed(target: &Target) -> Failure {
    Failure::new(
        400,
        format!(
            "{} is followed only under a selector, so the answer might be incomplete; list with that selector",
            target.resource
        ),
    )
}

fn parameters(head: &Parts) -> Result<HashMap<String, String>, Failure> {
    let parameters: HashMap<_, _> =
        form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
            .into_owned()
            .collect();
    let is_set = |name: &&str| {
        parameters
            .get(*name)
            .is_some_and(|value| !matches!(&**value, "" | "0" | "false"))
    };
    match ["watch", "continue", "resourceVersion"]
        .into_iter()
        .find(is_set)
    {
        Some("watch") => Err(Failure::new(405, "this API does not watch")),
        Some(name) => Err(Failure::new(
            400,
            format!("this API answers whole and from its cache, so it takes no {name}"),
        )),
        None => Ok(parameters),
    }
}

/// Whether the first acceptable form that we have is the object, as opposed to its metadata.
fn wants_whole_objects(head: &Parts) -> Result<bool, Failure> {
    let accept = head
        .headers
        .get(header::ACCEPT)
        .and_then(|value| value.to_str().ok())
        .unwrap_or("*/*");
    let form = |media: &str| {
        let mut parts = media.split(';').map(str::trim);
        parts
            .next()
            .filter(|kind| matches!(*kind, "application/json" | "application/*" | "*/*"))?;
        parts
            .find_map(|part| part.strip_prefix("as="))
            .map_or(Some(true), |form| {
                form.starts_with("PartialObjectMetadata").then_some(false)
            })
    };
    accept.split(',').find_map(form).ok_or_else(|| {
        Failure::new(
            406,
            "this API answers in JSON, with objects or PartialObjectMetadata",
        )
    })
}
