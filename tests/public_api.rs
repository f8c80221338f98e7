//! The public Rust API of every release is still there, signature for signature.
//! `scripts/check-api` makes the rustdoc JSON that this reads.

#[path = "it/support/releases.rs"]
mod releases;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde_json::Value;

/// Traits that users cannot name, and that come and go with the compiler.
const COMPILER_TRAITS: [&str; 3] = [
    "::Freeze for",
    "::UnsafeUnpin for",
    "::StructuralPartialEq for",
];

/// One line for each public item under each of its paths, with its signature.
fn signatures(json: &Path) -> BTreeSet<String> {
    let api = public_api::Builder::from_rustdoc_json(json)
        .omit_blanket_impls(true)
        .build();
    let api =
        api.expect("cannot read rustdoc's JSON; the public-api crate has to fit the toolchain");
    let mut lines: BTreeSet<String> = api.items().map(ToString::to_string).collect();
    lines.retain(|line| !COMPILER_TRAITS.iter().any(|name| line.contains(name)));
    // That a type is not `Send`, say, is no promise.
    lines.retain(|line| !line.contains(" !core::"));
    lines
}

/// One line for each item to which nothing may be added: an enum that users may match without a
/// wildcard, a struct or variant that they may write out, and a trait that they implement.
fn closed_items(json: &Path) -> BTreeSet<String> {
    let document: Value = serde_json::from_slice(&std::fs::read(json).unwrap()).unwrap();
    let index = &document["index"];
    let items = |ids: &Value| -> Vec<&Value> {
        ids.as_array()
            .into_iter()
            .flatten()
            .map(|id| &index[id.to_string()])
            .collect()
    };
    let names = |items: Vec<&Value>| {
        let names: BTreeSet<&str> = items
            .iter()
            .filter_map(|item| item["name"].as_str())
            .collect();
        Vec::from_iter(names).join(", ")
    };
    let is_open = |item: &Value| {
        item["attrs"]
            .as_array()
            .unwrap()
            .contains(&"non_exhaustive".into())
    };
    let fields = |item: &Value, kind: &Value| {
        let ids = kind
            .get("tuple")
            .or(kind["plain"].get("fields"))
            .or(kind["struct"].get("fields"));
        let fields = items(ids.unwrap_or(&Value::Null));
        let has_private =
            kind["plain"]["has_stripped_fields"] == true || fields.contains(&&Value::Null);
        (!is_open(item) && !has_private).then(|| names(fields))
    };

    let mut lines = BTreeSet::new();
    for item in index
        .as_object()
        .unwrap()
        .values()
        .filter(|item| item["crate_id"] == 0)
    {
        let name = item["name"].as_str().unwrap_or_default();
        let inner = &item["inner"];
        if let Some(definition) = inner.get("enum") {
            let variants = items(&definition["variants"]);
            for variant in &variants {
                if let Some(fields) = fields(variant, &variant["inner"]["variant"]["kind"]) {
                    let variant = variant["name"].as_str().unwrap();
                    lines.insert(format!("variant {name}::{variant} has exactly [{fields}]"));
                }
            }
            if !is_open(item) {
                lines.insert(format!("enum {name} has exactly [{}]", names(variants)));
            }
        } else if let Some(definition) = inner.get("struct") {
            if let Some(fields) = fields(item, &definition["kind"]) {
                lines.insert(format!("struct {name} has exactly [{fields}]"));
            }
        } else if let Some(definition) = inner.get("trait") {
            let mut required = items(&definition["items"]);
            required.retain(|member| member["inner"]["function"]["has_body"] != true);
            lines.insert(format!(
                "trait {name} requires exactly [{}]",
                names(required)
            ));
            if definition["is_dyn_compatible"] == true {
                lines.insert(format!("trait {name} is dyn compatible"));
            }
        }
    }
    lines
}

fn api(features: &str) -> BTreeSet<String> {
    let directory =
        std::env::var_os("RUSTDOC_JSON_DIR").expect("run this through scripts/check-api");
    let json = PathBuf::from(directory).join(format!("{features}.json"));
    let mut lines = signatures(&json);
    lines.extend(closed_items(&json));
    lines
}

#[test]
fn the_released_library_is_kept_without_default_features() {
    releases::assert_kept("api.txt", &api("library"));
}

#[test]
fn what_the_released_features_add_is_kept() {
    let library = api("library");
    let mut today = api("all-features");
    let lost: Vec<_> = library.difference(&today).collect();
    assert!(lost.is_empty(), "a feature takes away {lost:#?}");
    if releases::being_recorded().is_some() {
        today.retain(|line| !library.contains(line));
    }
    releases::assert_kept("api-features.txt", &today);
}
