//! Which fields differ between two states of an object, without their values.

use std::collections::BTreeSet;

use serde_json::Value;

const MAX_PATHS: usize = 16;
const MAX_PATH_BYTES: usize = 200;
/// They change with every write.
const UNTOLD: [&str; 2] = ["metadata.resourceVersion", "metadata.managedFields"];

/// As in `spec.containers[0].image`. After 16 paths comes `…`.
pub(super) fn changed(old: &Value, new: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    compare("", old, new, &mut paths);
    if paths.len() > MAX_PATHS {
        paths[MAX_PATHS] = "…".into();
    }
    paths
}

fn compare(path: &str, old: &Value, new: &Value, paths: &mut Vec<String>) {
    if old == new || paths.len() > MAX_PATHS || UNTOLD.contains(&path) {
        return;
    }
    let objects = [old, new].into_iter().filter_map(Value::as_object);
    let fields = BTreeSet::from_iter(objects.flat_map(|object| object.keys()));
    match (old, new) {
        (Value::Array(before), Value::Array(after)) => {
            for place in 0..before.len().max(after.len()) {
                let path = format!("{path}[{place}]");
                match (before.get(place), after.get(place)) {
                    (Some(old), Some(new)) => compare(&path, old, new, paths),
                    // One path says that an item has come or gone.
                    _ => compare(&path, &Value::Null, &Value::Bool(true), paths),
                }
            }
        }
        _ if !fields.is_empty() => {
            let dot = if path.is_empty() { "" } else { "." };
            for field in fields {
                compare(
                    &format!("{path}{dot}{field}"),
                    &old[field],
                    &new[field],
                    paths,
                );
            }
        }
        _ => paths.push(path[..path.floor_char_boundary(MAX_PATH_BYTES)].into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_field_that_differs_is_named() {
        let old =
            json!({"metadata": {"resourceVersion": "1"}, "spec": {"list": [{"a": 1}], "same": 1}});
        let new = json!({
            "metadata": {"resourceVersion": "2"},
            "spec": {"list": [{"a": 2}, {"a": 3}], "same": 1},
            "status": {"phase": "Done"},
        });
        assert_eq!(
            changed(&old, &new),
            ["spec.list[0].a", "spec.list[1]", "status.phase"]
        );
    }

    #[test]
    fn a_long_list_of_differences_is_cut() {
        let paths = changed(&json!([]), &json!(vec![1; 1000]));
        assert_eq!(paths.len(), MAX_PATHS + 1);
        assert_eq!(paths[MAX_PATHS], "…");
    }
}
