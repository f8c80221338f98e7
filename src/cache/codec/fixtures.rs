//! Objects and records for the cache's unit tests. All of them are ConfigMaps.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::Packer;
use crate::cache::record::{Format, Record, scan::Cursor};

pub(crate) fn format() -> Format {
    Format::of::<ConfigMap>()
}

/// The object at `NAMESPACE/NAME`. Its UID is its name.
pub(crate) fn object(path: &str, version: u64) -> Value {
    let (namespace, name) = path.split_once('/').unwrap();
    json!({"metadata": {"namespace": namespace, "name": name, "uid": name, "resourceVersion": version.to_string()}})
}

pub(crate) fn record_of(object: &Value) -> Arc<Record> {
    let mut packer = Packer::default();
    let json = object.to_string();
    packer
        .pack(&Cursor::new(json.as_bytes()).object().unwrap(), &format())
        .into()
}

pub(crate) fn record(path: &str, version: u64) -> Arc<Record> {
    record_of(&object(path, version))
}
