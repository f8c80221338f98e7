//! What the packer shares, and that every object unpacks whole.

use serde_json::{Value, json};

use super::*;
use crate::cache::{
    Entry,
    record::{Access, Method, scan::Cursor},
};

fn pod(rng: &mut fastrand::Rng, owner: u64) -> Value {
    let mut family = fastrand::Rng::with_seed(owner);
    let env: Vec<String> = (0..40).map(|_| format!("{:x}", family.u128(..))).collect();
    let owners = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "rs", "uid": owner.to_string()}]);
    let name = format!("p-{}", rng.u32(..));
    let uid = format!("{:x}", rng.u128(..));
    let metadata =
        json!({"name": name, "uid": uid, "labels": {"app": "web"}, "ownerReferences": owners});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"env": env, "unknown": [null]}})
}

/// Four rounds over 150 owners.
fn packed_pods() -> (Packer, Vec<Value>, Vec<Record>) {
    let mut packer = Packer::default();
    let mut rng = fastrand::Rng::with_seed(1);
    let format = Format::of::<k8s_openapi::api::core::v1::Pod>();
    let pods: Vec<Value> = (0..600).map(|number| pod(&mut rng, number % 150)).collect();
    let mut records = Vec::new();
    for pod in &pods {
        let json = pod.to_string();
        records.push(packer.pack(&Cursor::new(json.as_bytes()).object().unwrap(), &format));
    }
    (packer, pods, records)
}

#[test]
fn objects_unpack_whole() {
    let (packer, pods, records) = packed_pods();
    assert!(packer.sampler.dictionary.is_some());
    for (pod, record) in pods.iter().zip(&records) {
        let json = record.unpack().unwrap();
        assert_eq!(&serde_json::from_slice::<Value>(&json).unwrap(), pod);
    }
}

/// Packs the pods of these owners, and returns how the model of the last is compressed.
fn method_after(owners: impl Iterator<Item = u64>, policy: &Policy) -> Method {
    let mut packer = Packer::new(policy);
    let mut rng = fastrand::Rng::with_seed(1);
    let format = Format::of::<k8s_openapi::api::core::v1::Pod>();
    let mut records = Vec::new();
    for owner in owners {
        let pod = pod(&mut rng, owner);
        let json = pod.to_string();
        let record = packer.pack(&Cursor::new(json.as_bytes()).object().unwrap(), &format);
        assert_eq!(
            serde_json::from_slice::<Value>(&record.unpack().unwrap()).unwrap(),
            pod
        );
        records.push(record);
    }
    // By now the first models have to be decompressed.
    assert!(records.iter().all(|record| record.unpack().is_ok()));
    let last = records.last().unwrap();
    last.family.model.as_ref().unwrap().bytes.method
}

#[test]
fn models_that_serve_many_objects_are_quick_to_unpack() {
    let owners = (0..1500).map(|number| number / 10);
    assert_eq!(method_after(owners, &Policy::default()), Method::Lz4);
}

#[test]
#[cfg(feature = "operator")]
fn a_policy_can_ask_for_the_smallest_models() {
    let owners = (0..100).map(|number| number / 10);
    let policy = Policy::default().smallest_models();
    assert_eq!(method_after(owners, &policy), Method::Zstd);
}

#[test]
fn models_that_serve_few_objects_are_small() {
    let owners = (0..100).map(|number| number / 2);
    assert_eq!(method_after(owners, &Policy::default()), Method::Zstd);
}

#[test]
fn the_updates_of_an_object_are_not_its_siblings() {
    let (mut packer, pods, records) = packed_pods();
    let mut relabelled = pods[0].clone();
    relabelled["metadata"]["labels"]["app"] = "db".into();
    for _ in 0..500 {
        update(&mut packer, &records[0], &relabelled);
    }
    assert_eq!(packer.sharing.method_for_model(), Method::Zstd);
}

fn entry_of_event(packer: &mut Packer, format: &Format, object: &Value) -> Entry {
    let json = object.to_string();
    let record = packer.pack_event(
        &Cursor::new(json.as_bytes()).object().unwrap(),
        format,
        None,
    );
    let access = Access {
        body: true,
        keep_decoded: false,
    };
    Entry::new(record, access)
}

#[test]
fn an_event_reads_the_same_at_once_again_and_after_the_next() {
    let mut packer = Packer::default();
    let mut rng = fastrand::Rng::with_seed(1);
    let format = Format::of::<k8s_openapi::api::core::v1::Pod>();
    let pods = [(); 3].map(|()| pod(&mut rng, 1));
    let entries = pods
        .each_ref()
        .map(|pod| entry_of_event(&mut packer, &format, pod));
    for number in [1, 2, 2, 0] {
        assert_eq!(entries[number].decode::<Value>().unwrap(), pods[number]);
    }
}

#[test]
fn the_first_read_of_an_event_unpacks_nothing_unless_it_is_a_secret() {
    let object = json!({"metadata": {"name": "a"}, "data": {"key": "x".repeat(1000)}});
    let allocations_to_read = |format| {
        let entry = entry_of_event(&mut Packer::default(), &format, &object);
        allocation_counter::measure(|| assert!(entry.json().is_ok())).count_total
    };
    assert_eq!(
        allocations_to_read(Format::of::<k8s_openapi::api::core::v1::ConfigMap>()),
        0
    );
    assert!(allocations_to_read(Format::of::<k8s_openapi::api::core::v1::Secret>()) > 0);
}

/// Packs an update of the object of `last`.
fn update(packer: &mut Packer, last: &Record, pod: &Value) -> Arc<Record> {
    let json = pod.to_string();
    let object = Cursor::new(json.as_bytes()).object().unwrap();
    let record = packer.pack_event(&object, &last.shape().format, Some(last.family.clone()));
    let unpacked: Value = serde_json::from_slice(&record.unpack().unwrap()).unwrap();
    assert_eq!(unpacked, *pod);
    record
}

#[test]
fn an_update_has_its_own_labels_and_owners() {
    let (mut packer, pods, records) = packed_pods();
    let mut relabelled = pods[0].clone();
    relabelled["metadata"]["labels"]["app"] = "db".into();
    let relabelled = update(&mut packer, &records[0], &relabelled);
    assert_eq!(relabelled.label("app"), Some("db"));
    assert_eq!(
        update(&mut packer, &relabelled, &pods[0]).label("app"),
        Some("web")
    );

    let mut adopted = pods[0].clone();
    adopted["metadata"]["ownerReferences"][0]["uid"] = "new".into();
    assert_eq!(
        update(&mut packer, &records[0], &adopted).owners()[0].uid,
        "new"
    );
}

#[test]
fn an_update_stays_in_its_family_while_it_resembles_the_model() {
    let (mut packer, pods, records) = packed_pods();
    let changed = |pod: &Value| {
        let mut changed = pod.clone();
        changed["spec"] = pods[1]["spec"].clone();
        changed
    };
    let pioneer = update(&mut packer, &records[150], &changed(&pods[150]));
    assert_eq!(pioneer.parts().body.packing, Packing::Model);
    let same = update(&mut packer, &records[300], &pods[300]);
    assert!(Arc::ptr_eq(&same.family, &records[0].family));
    let follower = update(&mut packer, &same, &changed(&pods[300]));
    assert!(Arc::ptr_eq(&follower.family, &pioneer.family));
}

#[test]
fn an_update_that_is_far_from_its_model_moves_to_a_closer_one() {
    let (mut packer, pods, records) = packed_pods();
    let with_variables_of_another = |pod: &Value, count| {
        let mut changed = pod.clone();
        for number in 0..count {
            changed["spec"]["env"][number] = pods[1]["spec"]["env"][number].clone();
        }
        changed
    };
    // With no other model to go to, it is near enough to its own.
    let halfway = with_variables_of_another(&pods[300], 15);
    let stayed = update(&mut packer, &records[300], &halfway);
    assert!(Arc::ptr_eq(&stayed.family, &records[0].family));
    assert!(
        stayed.parts().body.bytes.len() * 3 > records[0].family.model.as_ref().unwrap().bytes.len()
    );

    let pioneer = with_variables_of_another(&pods[150], 28);
    let pioneer = update(&mut packer, &records[150], &pioneer);
    assert_eq!(pioneer.parts().body.packing, Packing::Model);
    let moved = update(&mut packer, &stayed, &halfway);
    assert!(Arc::ptr_eq(&moved.family, &pioneer.family));
}

#[test]
fn a_sibling_takes_a_fraction_of_its_model() {
    let (_, _, records) = packed_pods();
    let delta = records[599].parts().body.bytes;
    assert!(delta.len() * 4 < records[149].family.model.as_ref().unwrap().bytes.len());
    assert!(Arc::ptr_eq(&records[599].family, &records[149].family));
}

/// Objects of one namespace that are large enough for a dictionary, and nearly equal.
fn packed_alike(format: &Format, owners: &Value) -> (Packer, Vec<Record>) {
    let mut packer = Packer::default();
    let data = String::from_iter((0..1000).map(|number| format!("{number},")));
    let mut records = Vec::new();
    for number in 0..60 {
        let metadata = json!({"name": number.to_string(), "ownerReferences": owners});
        let json = json!({"metadata": metadata, "data": data}).to_string();
        let record = packer.pack(&Cursor::new(json.as_bytes()).object().unwrap(), format);
        records.push(record);
    }
    for record in &records {
        let object: Value = serde_json::from_slice(&record.unpack().unwrap()).unwrap();
        assert_eq!(object["data"], data);
    }
    (packer, records)
}

#[test]
fn objects_without_owners_use_the_dictionary_once_there_is_one() {
    let format = Format::of::<k8s_openapi::api::core::v1::ConfigMap>();
    let (_, records) = packed_alike(&format, &json!([]));
    assert!(Arc::ptr_eq(&records[0].family, &records[1].family));
    assert!(records[59].bytes() * 4 < records[0].bytes());
}

#[test]
fn nothing_that_secrets_share_holds_their_data() {
    let format = Format::of::<k8s_openapi::api::core::v1::Secret>();
    let (packer, records) = packed_alike(&format, &json!([{"kind": "Owner", "uid": "1"}]));
    assert!(packer.sampler.seen == 0 && packer.scratch.is_empty());
    for record in records {
        assert!(record.family.model.is_none() && record.family.dictionary.is_none());
    }
}

#[test]
fn a_sibling_in_another_format_starts_a_family() {
    let mut format = Format::of::<k8s_openapi::api::core::v1::Pod>();
    let (mut packer, pods, _records) = packed_pods();
    format.detail.managed_fields = true;
    let json = pods[0].to_string();
    let record = packer.pack(&Cursor::new(json.as_bytes()).object().unwrap(), &format);
    assert_eq!(record.shape().format, format);
}

#[test]
fn a_small_object_does_not_depend_on_a_large_sibling() {
    let mut packer = Packer::default();
    let mut rng = fastrand::Rng::with_seed(1);
    let [large, small] = [100_000, 300].map(|size| {
        let data = String::from_iter((0..size).map(|_| rng.alphanumeric()));
        let metadata = json!({"ownerReferences": [{"uid": "1"}]});
        let json = json!({"metadata": metadata, "data": data}).to_string();
        let format = Format::of::<k8s_openapi::api::core::v1::ConfigMap>();
        packer.pack(&Cursor::new(json.as_bytes()).object().unwrap(), &format)
    });
    assert!(!Arc::ptr_eq(&large.family, &small.family));
}

#[test]
fn equal_labels_are_kept_once() {
    let (_, _, records) = packed_pods();
    assert!(Arc::ptr_eq(&records[0].labels, &records[599].labels));
}

#[test]
fn labels_with_other_values_share_their_keys() {
    let mut packer = Packer::default();
    let [one, other] = ["", "web"].map(|app| {
        let json = json!({"metadata": {"labels": {"app": app, "tier": ""}}}).to_string();
        let format = Format::of::<k8s_openapi::api::core::v1::Pod>();
        packer.pack(&Cursor::new(json.as_bytes()).object().unwrap(), &format)
    });
    assert!(Arc::ptr_eq(&one.labels.keys, &other.labels.keys));
    assert!(one.labels().eq([("app", ""), ("tier", "")]));
    assert!(other.labels().eq([("app", "web"), ("tier", "")]));
}

#[test]
fn the_same_owner_in_another_namespace_is_another_parentage() {
    let mut packer = Packer::default();
    for namespace in ["shop", "bank"] {
        let metadata = json!({"namespace": namespace, "ownerReferences": [{"uid": "1"}]});
        let json = json!({"metadata": metadata}).to_string();
        let format = Format::of::<k8s_openapi::api::core::v1::Pod>();
        let record = packer.pack(&Cursor::new(json.as_bytes()).object().unwrap(), &format);
        assert_eq!(record.namespace(), namespace);
    }
}

#[test]
fn a_model_goes_with_its_last_record_and_needs_no_sweep() {
    let (_packer, _, records) = packed_pods();
    let family = Arc::downgrade(&records[0].family);
    drop(records);
    assert!(family.upgrade().is_none());
}

#[test]
fn what_was_shared_goes_with_its_last_record() {
    let (mut packer, _, records) = packed_pods();
    drop(records);
    packer.sweep();
    assert_eq!(packer.shared_count(), 0);
}
