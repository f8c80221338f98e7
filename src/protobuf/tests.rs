//! The table and its readers: against Kubernetes' own fixtures, and against bytes of any kind.

use std::{fs, path::Path};

use proptest::prelude::*;
use serde::Deserialize;
use serde_json::json;

use super::{
    check::MAX_DEPTH,
    envelope::Opening,
    schema::{Element, Form, MINORS, Shape},
    wire::write_header,
    *,
};

pub(crate) fn field(number: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_header(number, content.as_ref().len(), &mut bytes);
    bytes.extend(content.as_ref());
    bytes
}

pub(super) fn check(
    kind: &'static Message,
    bytes: &[u8],
    keeps_managed_fields: bool,
) -> Result<(), Unfit> {
    super::check(Rules::of(kind), bytes, keeps_managed_fields)
}

fn pod(minor: u32) -> &'static Message {
    Schema::of(minor).unwrap().kind("v1", "Pod").unwrap()
}

/// It also checks that serde is given the same.
fn json_of(value: Value<'_>) -> serde_json::Value {
    let mut text = Vec::new();
    value.write_json(&mut text);
    let json = serde_json::from_slice(&text).unwrap();
    assert_eq!(serde_json::Value::deserialize(value).unwrap(), json);
    json
}

#[test]
fn every_row_of_the_table_is_read() {
    for minor in MINORS {
        let messages = Schema::of(minor).unwrap().messages.values();
        assert!(
            messages
                .map(|message| message.fields().len())
                .sum::<usize>()
                > 3000
        );
    }
}

#[test]
fn every_message_has_its_rules() {
    for message in Schema::newest().messages.values() {
        assert_eq!(check(message, &[], true), Ok(()), "{message:?}");
    }
}

/// `scripts/check-protobuf` downloads them, and lists their folders in `PROTOBUF_FIXTURES`.
#[test]
#[ignore = "it needs Go"]
fn the_fixtures_of_every_minor_read_as_their_json() {
    let mut compared = 0;
    for line in std::env::var("PROTOBUF_FIXTURES").unwrap().lines() {
        let (minor, folder) = line.split_once(' ').unwrap();
        let schema = Schema::of(minor.parse().unwrap()).unwrap();
        // Older releases have none of CustomResourceDefinition.
        for file in fs::read_dir(folder).into_iter().flatten() {
            let path = file.unwrap().path();
            if path.extension().is_some_and(|extension| extension == "pb") {
                compared += usize::from(compare_fixture(schema, &path));
            }
        }
    }
    println!("{compared} fixtures agree");
    assert!(compared > 100 * MINORS.count());
}

/// False for a kind that cannot be listed.
fn compare_fixture(schema: &'static Schema, path: &Path) -> bool {
    let mut expected: serde_json::Value =
        serde_json::from_slice(&fs::read(path.with_extension("json")).unwrap()).unwrap();
    let head =
        ["apiVersion", "kind"].map(|name| expected[name].as_str().unwrap_or_default().to_string());
    let Some(kind) = schema.kind(&head[0], &head[1]) else {
        return false;
    };
    // The server's conversion adds these, and a fixture has not been through it.
    if let Some(claim) = expected.pointer_mut("/spec/volumeClaimTemplates/0") {
        claim["apiVersion"] = "v1".into();
        claim["kind"] = "PersistentVolumeClaim".into();
    }
    let bytes = fs::read(path).unwrap();
    let bytes = Opening::read(&bytes).unwrap().content().unwrap();
    assert_eq!(check(kind, bytes, true), Ok(()), "{path:?}");
    assert_eq!(
        json_of(Value::object(kind, bytes, &head)),
        expected,
        "{path:?}"
    );
    let has_short_cut = typed::tests::kinds()
        .iter()
        .any(|one| one.name == kind.name);
    assert_eq!(
        typed::tests::is_read_as_by_serde(kind, bytes),
        has_short_cut,
        "{path:?}"
    );
    true
}

#[test]
fn json_follows_the_servers_minor() {
    let bytes = field(1, field(8, []));
    let json = |minor| json_of(Value::message(pod(minor), &bytes));
    assert_eq!(json(33), json!({"metadata": {"creationTimestamp": null}}));
    assert_eq!(json(34), json!({"metadata": {}}));
    assert_eq!(json(99), json!({"metadata": {}}));
}

#[test]
fn a_field_of_another_supported_minor_is_understood() {
    let hostname_override = field(2, field(41, "h"));
    assert_eq!(check(pod(31), &hostname_override, false), Ok(()));
    let json = json_of(Value::message(pod(31), &hostname_override));
    assert_eq!(json["spec"]["hostnameOverride"], "h");
}

#[test]
fn an_unknown_field_is_found_at_any_depth() {
    let in_a_containers_port = field(2, field(2, field(6, field(99, "new"))));
    let message = "v1.ContainerPort";
    assert_eq!(
        check(pod(37), &in_a_containers_port, false),
        Err(Unfit::UnknownField {
            message,
            number: 99
        })
    );
}

#[test]
fn managed_fields_are_checked_only_where_they_are_kept() {
    let metadata = field(1, field(17, field(99, "new")));
    assert_eq!(check(pod(37), &metadata, false), Ok(()));
    assert!(check(pod(37), &metadata, true).is_err());
    let template = Schema::newest().kind("v1", "PodTemplate").unwrap();
    assert!(check(template, &field(2, &metadata), false).is_err());
}

#[test]
fn what_would_be_misread_does_not_pass() {
    let cbor = field(17, field(7, field(1, [0xd9, 0xd9, 0xf7, 0xa0])));
    let year_20000 = field(8, [8, 0x80, 0x80, 0x80, 0x80, 0x80, 0x10]);
    for metadata in [
        [field(3, "out of"), field(1, "order")].concat(),
        [field(1, "there"), field(1, "twice")].concat(),
        field(7, "no number"),
        cbor,
        year_20000,
    ] {
        let checked = check(pod(37), &field(1, &metadata), true);
        assert!(
            matches!(checked, Err(Unfit::Unexpected { .. })),
            "{metadata:?}"
        );
    }
}

#[test]
fn nesting_ends_at_the_limit() {
    let schema = Schema::newest().kind("apiextensions.k8s.io/v1", "JSONSchemaProps");
    let schema = schema.unwrap();
    let negated = |depth| (0..depth).fold(Vec::new(), |inner, _| field(28, inner));
    assert_eq!(check(schema, &negated(MAX_DEPTH), false), Ok(()));
    assert!(json_of(Value::message(schema, &negated(MAX_DEPTH)))["not"].is_object());
    assert_eq!(check(schema, &negated(10_000), false), Err(Unfit::TooDeep));
}

#[test]
fn a_selection_leaves_out_what_is_not_kept() {
    let annotation = |key| field(12, [field(1, key), field(2, "v")].concat());
    let metadata = [
        field(1, "a"),
        annotation("copy"),
        annotation("k"),
        field(17, []),
    ]
    .concat();
    let bytes = [field(1, metadata), field(2, field(10, "node"))].concat();
    let selection = Selection {
        body: false,
        managed_fields: false,
        without_annotations: &[b"copy"],
    };
    let mut kept = Vec::new();
    select(pod(37), &bytes, &selection, &mut kept);
    assert_eq!(
        json_of(Value::message(pod(37), &kept)),
        json!({"metadata": {"name": "a", "annotations": {"k": "v"}}})
    );
}

/// A message with a random choice of its fields.
pub(super) fn arbitrary(message: &Message, depth: usize, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = Vec::new();
    for known in message.fields() {
        let most = match known.shape {
            _ if depth == 0 => 0,
            Shape::List | Shape::Map => 2,
            _ => 1,
        };
        for _ in 0..random.usize(0..=most) {
            let number = if known.shape == Shape::Map {
                2
            } else {
                known.number
            };
            let mut value = match known.element {
                Element::String | Element::Bytes => {
                    field(number, "é\"\0".repeat(random.usize(..3)))
                }
                Element::Json => field(number, "[1.5]"),
                Element::Message(inner) if inner.form == Form::Object => {
                    field(number, arbitrary(inner, depth - 1, random))
                }
                Element::Message(inner) => {
                    field(number, arbitrary(inner, depth.min(2) - 1, random))
                }
                Element::Bool | Element::Int => {
                    let mut varint = field(number, []);
                    varint[0] &= !7;
                    *varint.last_mut().unwrap() = random.u8(..3);
                    varint
                }
                Element::Double => continue,
            };
            if known.shape == Shape::Map {
                value = field(
                    known.number,
                    [field(1, random.u8(..).to_string()), value].concat(),
                );
            }
            bytes.extend(value);
        }
    }
    bytes
}

pub(crate) fn damage(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..=bytes.len());
        match random.u8(..4) {
            0 => bytes.truncate(at),
            1 => drop(bytes.splice(at..at, [0xff; 9])),
            _ if at < bytes.len() => bytes[at] = random.u8(..),
            _ => bytes.push(random.u8(..)),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, ..crate::seeded() })]
    #[test]
    fn whatever_passes_the_check_is_json(seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let name = random.choice([
            "v1.Pod", "v1.Secret", "events.k8s.io/v1.Event", "apps/v1.StatefulSet",
            "apiextensions.k8s.io/v1.JSONSchemaProps", "certificates.k8s.io/v1.CertificateSigningRequest",
        ]);
        let message = &Schema::newest().messages[name.unwrap()];
        let mut bytes = arbitrary(message, 3, &mut random);
        prop_assert_eq!(check(message, &bytes, true), Ok(()));
        json_of(Value::message(message, &bytes));
        damage(&mut bytes, &mut random);
        if check(message, &bytes, true).is_ok() {
            json_of(Value::message(message, &bytes));
        }
    }
}
