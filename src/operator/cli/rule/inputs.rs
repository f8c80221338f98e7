//! From files to rules and objects. What is wrong with one is noted, and the others are read.

use std::path::{Path, PathBuf};

use kube::Resource;
use serde_json::Value;

use super::kinds::{Definitions, Kind};
use crate::{
    crds::{QuotaRule, definitions},
    operator::cli::files::documents::{self, FileFault, Limits, is_standard_input},
};

#[derive(Default)]
pub(super) struct Inputs {
    /// What is meant as a QuotaRule, valid or not.
    pub rules: Vec<Document>,
    pub objects: Vec<Object>,
    pub definitions: Definitions,
    pub errors: Vec<InputError>,
    /// It can be read only once, and may hold both the rules and the objects.
    standard_input: Option<Vec<Value>>,
}

pub(super) struct Document {
    pub file: String,
    pub body: Value,
}

pub(super) struct Object {
    pub file: String,
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    pub body: Value,
}

#[derive(Debug, thiserror::Error)]
#[error("{file}: {source}")]
pub(super) struct InputError {
    file: String,
    source: InputFault,
}

/// None of these quotes a document, which may be a Secret.
#[derive(Debug, thiserror::Error)]
enum InputFault {
    #[error(transparent)]
    File(#[from] FileFault),
    #[error("it holds no QuotaRule; for a chart's values, give what helm template prints")]
    NoRule,
    #[error("it is empty")]
    Empty,
    #[error("object number {0} lacks apiVersion or kind")]
    NoObject(usize),
}

impl Inputs {
    pub fn read(rules: &[PathBuf], objects: &[PathBuf], namespace: &str) -> Self {
        let mut inputs = Self::default();
        for path in rules {
            inputs.read_rules(path);
        }
        for path in objects {
            inputs.read_objects(path, namespace);
        }
        inputs
    }

    /// Other kinds are passed over, so that the output of `helm template` can be piped in.
    fn read_rules(&mut self, path: &Path) {
        let errors_before = self.errors.len();
        let mut rules = self.items(path);
        rules.retain(is_meant_as_rule);
        if rules.is_empty() && self.errors.len() == errors_before {
            self.note(path, InputFault::NoRule);
        }
        for body in rules {
            let file = file_name(path);
            self.rules.push(Document { file, body });
        }
    }

    fn read_objects(&mut self, path: &Path, namespace: &str) {
        for (position, body) in self.items(path).into_iter().enumerate() {
            match Object::new(file_name(path), body, namespace) {
                Some(object) => self.objects.push(object),
                None => self.note(path, InputFault::NoObject(position + 1)),
            }
        }
    }

    /// The documents of a file, with the items of lists in their place.
    fn items(&mut self, path: &Path) -> Vec<Value> {
        if is_standard_input(path)
            && let Some(items) = &self.standard_input
        {
            return items.clone();
        }
        let read = documents::read(path, Limits::LISTS);
        // As when the command before the pipe has failed. An empty list is a document.
        if read.values.is_empty() && read.faults.is_empty() {
            self.note(path, InputFault::Empty);
        }
        for fault in read.faults {
            self.note(path, fault.into());
        }
        let mut items = Vec::new();
        for document in read.values {
            unpack(document, &mut items);
        }
        for item in &items {
            self.definitions.learn(item);
        }
        if is_standard_input(path) {
            self.standard_input = Some(items.clone());
        }
        items
    }

    fn note(&mut self, path: &Path, source: InputFault) {
        let file = file_name(path);
        self.errors.push(InputError { file, source });
    }
}

fn file_name(path: &Path) -> String {
    if is_standard_input(path) {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

/// A rule with a slip in its `kind` or `apiVersion` has to be refused, and not passed over.
fn is_meant_as_rule(document: &Value) -> bool {
    let group = QuotaRule::group(&());
    let kind = document["kind"].as_str().unwrap_or_default();
    let api_version = document["apiVersion"].as_str().unwrap_or_default();
    if kind.trim().eq_ignore_ascii_case(&QuotaRule::kind(&())) {
        return true;
    }
    api_version.split('/').next() == Some(&*group)
        && definitions().iter().all(|crd| crd.spec.names.kind != kind)
}

fn unpack(mut document: Value, found: &mut Vec<Value>) {
    if let Value::Array(items) = document {
        for item in items {
            unpack(item, found);
        }
        return;
    }
    let kind = document["kind"].as_str().unwrap_or_default().to_owned();
    // A kind such as AccessList is no list.
    let is_list = document["items"].is_array() || (kind == "List" && document["items"].is_null());
    let Some(item_kind) = kind.strip_suffix("List").filter(|_| is_list) else {
        found.push(document);
        return;
    };
    let Value::Array(items) = document["items"].take() else {
        return;
    };
    for mut item in items {
        // The server leaves these out in the items of a PodList and the like.
        if let Value::Object(fields) = &mut item
            && !item_kind.is_empty()
        {
            fields.entry("kind").or_insert(item_kind.into());
            fields
                .entry("apiVersion")
                .or_insert(document["apiVersion"].clone());
        }
        unpack(item, found);
    }
}

impl Object {
    fn new(file: String, mut body: Value, default_namespace: &str) -> Option<Self> {
        let kind = Kind::of(&body)?;
        if body["metadata"]["resourceVersion"].is_null() {
            store(&mut body);
        }
        if !body["metadata"].is_object() {
            body["metadata"] = Value::Object(Default::default());
        }
        let metadata = &mut body["metadata"];
        let text = |field: &str| match &metadata[field] {
            Value::String(text) if !text.is_empty() => Some(text.clone()),
            _ => None,
        };
        let name = text("name").or_else(|| text("generateName"));
        let namespace = text("namespace").unwrap_or_else(|| default_namespace.into());
        metadata["namespace"] = namespace.clone().into();
        Some(Self {
            file,
            kind,
            namespace,
            name: name.unwrap_or_default(),
            body,
        })
    }
}

/// Changes a manifest as `kubectl apply` would: a field that is null goes, and `2.0` becomes `2`.
pub(super) fn store(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            for field in fields.values_mut() {
                store(field);
            }
        }
        Value::Array(items) => {
            for item in items {
                store(item);
            }
        }
        Value::Number(number) if number.is_f64() => {
            // A float prints with no point if it is whole.
            let whole = number
                .as_f64()
                .map(|float| float.to_string().parse::<i64>());
            if let Some(Ok(whole)) = whole {
                *value = whole.into();
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn unpacked(document: Value) -> Vec<Value> {
        let mut items = Vec::new();
        unpack(document, &mut items);
        items
    }

    fn body(metadata: Value, spec: Value) -> Value {
        let body = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        Object::new(String::new(), body, "shop").unwrap().body
    }

    #[test]
    fn the_items_of_a_typed_list_get_its_kind() {
        let list = json!({"apiVersion": "v1", "kind": "PodList", "items": [{}]});
        assert_eq!(unpacked(list), [json!({"apiVersion": "v1", "kind": "Pod"})]);
    }

    #[test]
    fn an_object_whose_kind_ends_in_list_is_no_list() {
        let object = json!({"kind": "AccessList", "spec": {}});
        assert_eq!(unpacked(object.clone()), [object]);
    }

    #[test]
    fn a_manifest_is_seen_as_it_would_be_stored() {
        let stored = body(Value::Null, json!({"a": null, "b": [2.0, 2.5, 1e30]}));
        assert_eq!(stored["spec"], json!({"b": [2, 2.5, 1e30]}));
        assert_eq!(stored["metadata"]["namespace"], "shop");
    }

    #[test]
    fn a_stored_object_keeps_its_nulls() {
        let spec = json!({"a": null});
        let stored = body(json!({"resourceVersion": "1"}), spec.clone());
        assert_eq!(stored["spec"], spec);
    }
}
