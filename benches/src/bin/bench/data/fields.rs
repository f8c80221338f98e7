//! managedFields, in the shape and at about the size that the API server gives them.

use serde_json::{Map, Value, json};

/// The entry of a manager that owns these parts of an object. A part may be a path, as in `a/b`.
pub fn managed_by(manager: &str, object: &Value, parts: &[&str]) -> Value {
    let mut owned = json!({});
    for part in parts {
        if let Some(value) = object.pointer(&format!("/{part}")) {
            let mut place = &mut owned;
            for name in part.split('/') {
                place = &mut place[format!("f:{name}")];
            }
            *place = fields(part, value);
        }
    }
    let mut entry = json!({
        "manager": manager, "operation": "Update", "apiVersion": object["apiVersion"],
        "time": object["metadata"]["creationTimestamp"], "fieldsType": "FieldsV1", "fieldsV1": owned,
    });
    if parts == ["status"] {
        entry["subresource"] = "status".into();
    }
    entry
}

fn fields(name: &str, value: &Value) -> Value {
    let mut set: Map<_, _> = match (value, list_key(name)) {
        (Value::Object(members), _) => members
            .iter()
            .map(|(name, value)| (format!("f:{name}"), fields(name, value)))
            .collect(),
        (Value::Array(items), Some(key)) => items
            .iter()
            .map(|item| (format!("k:{}", json!({key: item[key]})), fields("", item)))
            .collect(),
        _ => Map::new(),
    };
    if !set.is_empty() {
        set.insert(".".into(), json!({}));
    }
    set.into()
}

/// The field that tells the items of a list apart. Other lists are owned whole.
fn list_key(list: &str) -> Option<&'static str> {
    Some(match list {
        "containers" | "env" | "volumes" | "imagePullSecrets" => "name",
        "volumeMounts" => "mountPath",
        "ports" => "containerPort",
        "conditions" => "type",
        "podIPs" => "ip",
        "metadata/ownerReferences" => "uid",
        _ => return None,
    })
}
