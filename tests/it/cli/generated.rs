//! Files that are generated from the code, or have to keep up with it.

use std::fs;

use crate::support::*;

/// Compares a generated file, or with `UPDATE=1` writes it.
fn assert_generated(path: &str, expected: &str) {
    let path = format!("{ROOT}/{path}");
    if std::env::var_os("UPDATE").is_some() {
        fs::write(&path, expected).unwrap();
    }
    assert!(
        fs::read_to_string(&path).is_ok_and(|found| found == expected),
        "{path} is out of date; run `UPDATE=1 scripts/test generated`"
    );
}

#[tokio::test]
async fn the_crds_are_up_to_date() {
    let printed = offline(BINARY, "crds").await;
    let documents: Vec<_> = printed.split("---\n").skip(1).collect();
    assert_eq!(documents.len(), 3);
    for document in documents {
        let definition = yaml(document);
        let plural = definition["spec"]["names"]["plural"].as_str().unwrap();
        for directory in ["crds", "charts/watchkeeper/crds"] {
            assert_generated(
                &format!("{directory}/{plural}.yaml"),
                &format!("---\n{document}"),
            );
        }
    }
}

#[tokio::test]
async fn the_command_line_reference_is_up_to_date() {
    let mut page = String::from(
        "# Command line

Only `run`, and `rbac --from-cluster` without `-f`, need the CRDs. A command's flags may also stand before it, as in
`watchkeeper -n shop quota`, and long work shows its progress on a terminal. With this link it is a plugin, and `kubectl watchkeeper quota` works:

```sh
ln -s watchkeeper ~/.cargo/bin/kubectl-watchkeeper
```

The rest of this page is the output of `--help`.
",
    );
    for command in "run,owner,tree,quota,blocked,rule test,rbac,crds,version,completions".split(',')
    {
        page += &format!("\n## watchkeeper {command}\n\n```text\n");
        for line in offline(BINARY, &format!("{command} --help")).await.lines() {
            page += line.trim_end();
            page += "\n";
        }
        page += "```\n";
    }
    assert_generated("docs/cli.md", &page);
}

#[tokio::test]
async fn completions_know_the_flags() {
    assert_contains(offline(BINARY, "completions bash").await, "--by-workload");
}

/// A field of a CRD's spec, at any depth.
struct Field {
    name: String,
    is_described: bool,
}

/// Leaves out selectors, which are Kubernetes' own.
fn collect_fields(schema: &Value, found: &mut Vec<Field>) {
    let Some(properties) = schema["properties"].as_object() else {
        return;
    };
    for (name, field) in properties {
        if name != "selector" {
            found.push(Field {
                name: name.clone(),
                is_described: field["description"].is_string(),
            });
            collect_fields(field, found);
            collect_fields(&field["items"], found);
        }
    }
}

/// For each CRD, the page of the manual that describes it, and its fields.
fn fields_by_page() -> Vec<(String, Vec<Field>)> {
    let mut pages = Vec::new();
    for definition in watchkeeper::operator::definitions() {
        let page = format!("docs/{}.md", definition.spec.names.kind.to_lowercase());
        let schema = &json!(definition)["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        let mut fields = Vec::new();
        collect_fields(&schema["properties"]["spec"], &mut fields);
        assert!(fields.len() >= 6);
        pages.push((page, fields));
    }
    pages
}

fn all_fields() -> impl Iterator<Item = Field> {
    fields_by_page().into_iter().flat_map(|(_, fields)| fields)
}

#[test]
fn every_crd_field_has_a_description() {
    for field in all_fields() {
        assert!(field.is_described, "{} has no description", field.name);
    }
}

#[test]
fn every_crd_field_is_in_the_manual() {
    for (page, fields) in fields_by_page() {
        let manual = read(&page);
        for Field { name, .. } in fields {
            assert!(manual.contains(&format!("{name}`")), "{page} lacks {name}");
        }
    }
}

#[test]
fn every_crd_field_is_in_the_charts_schema() {
    let schema = read("charts/watchkeeper/values.schema.json");
    for Field { name, .. } in all_fields() {
        assert!(
            schema.contains(&format!("\"{name}\"")),
            "the chart's schema lacks {name}"
        );
    }
}
