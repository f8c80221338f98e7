//! What the API server would refuse in a QuotaRule.
//!
//! It goes by the CRD's own schema, so a new field needs nothing here. What the schema says in CEL
//! is left to the compiler of rules, which refuses the same.

use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{CustomResourceExt, Resource};
use regex_automata::meta::Regex;
use serde_json::{Map, Value, json};

use crate::crds::QuotaRule;

const DNS_SUBDOMAIN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
/// How alike a field has to be to the one that is suggested for it, from 0 to 1.
const SIMILAR: f64 = 0.8;

/// The CRD's schema, with what the server asks of every object.
static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let crd = json!(QuotaRule::crd());
    let mut metadata = json!(schemars::schema_for!(ObjectMeta));
    metadata["required"] = json!(["name"]);
    metadata["properties"]["name"]["pattern"] = DNS_SUBDOMAIN.into();
    metadata["properties"]["name"]["maxLength"] = 253.into();
    json!({
        "type": "object",
        "required": ["apiVersion", "kind", "metadata", "spec"],
        "properties": {
            "apiVersion": {"enum": [QuotaRule::api_version(&())]},
            "kind": {"enum": [QuotaRule::kind(&())]},
            "metadata": metadata,
            "spec": crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
            // The server ignores it in a write.
            "status": {},
        },
    })
});

#[derive(Debug, thiserror::Error)]
#[error("{path} {fault}")]
pub(super) struct Violation {
    path: String,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("is not a field")]
    Unknown,
    #[error("is not a field; did you mean {0}?")]
    Misspelt(String),
    #[error("is missing")]
    Missing,
    #[error("has to be a string; put it in quotes")]
    Unquoted,
    #[error("has to be of the type {0}")]
    Type(String),
    #[error("has to be one of {0}")]
    NotListed(Value),
    #[error("has to match {0}")]
    Pattern(String),
    #[error("has to have a length of at least {0}")]
    TooShort(u64),
    #[error("has to have a length of at most {0}")]
    TooLong(u64),
    #[error("has an item twice")]
    Repeated,
}

/// Everything about a QuotaRule that its schema forbids.
pub(super) fn violations(rule: &Value) -> Vec<Violation> {
    let mut found = Vec::new();
    check(rule, &SCHEMA, "", &mut found);
    found
}

fn check(value: &Value, schema: &Value, path: &str, found: &mut Vec<Violation>) {
    if let Err(fault) = check_itself(value, schema) {
        let path = path.into();
        found.push(Violation { path, fault });
        return;
    }
    match value {
        Value::Array(items) => {
            for (position, item) in items.iter().enumerate() {
                let path = format!("{path}[{position}]");
                check(item, &schema["items"], &path, found);
            }
        }
        Value::Object(fields) => check_fields(fields, schema, path, found),
        _ => {}
    }
}

/// A field that is null counts as absent, as the server drops it. It still has to exist.
fn check_fields(
    fields: &Map<String, Value>,
    schema: &Value,
    path: &str,
    found: &mut Vec<Violation>,
) {
    let path_of = |name: &str| match path {
        "" => name.to_owned(),
        _ => format!("{path}.{name}"),
    };
    for (name, value) in fields {
        let field_schema = match schema["properties"].as_object() {
            None => &schema["additionalProperties"],
            Some(known) if known.contains_key(name) => &known[name],
            Some(known) => {
                found.push(Violation {
                    path: path_of(name),
                    fault: nearest(name, known).map_or(Fault::Unknown, Fault::Misspelt),
                });
                continue;
            }
        };
        if !value.is_null() {
            check(value, field_schema, &path_of(name), found);
        }
    }
    let required = schema["required"].as_array().into_iter().flatten();
    for name in required.filter_map(Value::as_str) {
        if fields.get(name).is_none_or(Value::is_null) {
            found.push(Violation {
                path: path_of(name),
                fault: Fault::Missing,
            });
        }
    }
}

fn nearest(name: &str, known: &Map<String, Value>) -> Option<String> {
    let name = name.to_lowercase();
    let likeness = |field: &str| strsim::jaro_winkler(&name, &field.to_lowercase());
    let similar = known.keys().filter(|field| likeness(field) >= SIMILAR);
    similar
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .cloned()
}

/// Checks a value without what is inside it.
fn check_itself(value: &Value, schema: &Value) -> Result<(), Fault> {
    if let Some(wanted) = schema["type"].as_str() {
        check_type(value, wanted)?;
    }
    if let Some(listed) = schema["enum"].as_array()
        && !listed.contains(value)
    {
        let listed = listed.iter().filter(|value| !value.is_null());
        return Err(Fault::NotListed(listed.cloned().collect()));
    }
    match value {
        Value::String(text) => {
            check_length(text.chars().count(), schema, ["minLength", "maxLength"])?;
            if let Some(pattern) = schema["pattern"].as_str()
                && Regex::new(pattern).is_ok_and(|pattern| !pattern.is_match(text))
            {
                return Err(Fault::Pattern(pattern.into()));
            }
        }
        Value::Array(items) => {
            check_length(items.len(), schema, ["minItems", "maxItems"])?;
            let is_repeated = |position: usize| items[..position].contains(&items[position]);
            if schema["x-kubernetes-list-type"] == "set" && (0..items.len()).any(is_repeated) {
                return Err(Fault::Repeated);
            }
        }
        _ => {}
    }
    Ok(())
}

fn check_type(value: &Value, wanted: &str) -> Result<(), Fault> {
    match (wanted, value) {
        ("string", Value::String(_))
        | ("boolean", Value::Bool(_))
        | ("integer" | "number", Value::Number(_))
        | ("array", Value::Array(_))
        | ("object", Value::Object(_)) => Ok(()),
        ("string", _) => Err(Fault::Unquoted),
        _ => Err(Fault::Type(wanted.into())),
    }
}

fn check_length(length: usize, schema: &Value, [least, most]: [&str; 2]) -> Result<(), Fault> {
    let length = length as u64;
    match (schema[least].as_u64(), schema[most].as_u64()) {
        (Some(least), _) if length < least => Err(Fault::TooShort(least)),
        (_, Some(most)) if length > most => Err(Fault::TooLong(most)),
        _ => Ok(()),
    }
}
