//! The short cut against serde, which it has to agree with.

use std::fmt::Debug;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use serde::{Deserialize, de::DeserializeOwned};

use super::*;
use crate::protobuf::{
    Schema, Value,
    tests::{arbitrary, check, damage, field},
};

fn kind_of<K: Resource>() -> &'static Message {
    Schema::newest().kind(K::API_VERSION, K::KIND).unwrap()
}

fn agrees<K>(kind: &'static Message, bytes: &[u8]) -> bool
where
    K: Resource + DeserializeOwned + PartialEq + Debug + Send + Sync + 'static,
{
    let Some(object) = read::<K>(kind, bytes) else {
        return false;
    };
    let head = [K::API_VERSION, K::KIND].map(String::from);
    let by_serde = K::deserialize(Value::object(kind, bytes, &head));
    assert_eq!(*object, by_serde.unwrap());
    true
}

/// Whether the short cut reads them. It panics if serde makes anything else of them.
pub(in crate::protobuf) fn is_read_as_by_serde(kind: &'static Message, bytes: &[u8]) -> bool {
    macro_rules! any {
        ($($type:ty,)*) => { $(agrees::<$type>(kind, bytes))||* };
    }
    members::with_kinds!(any)
}

/// Those that have a short cut.
pub(in crate::protobuf) fn kinds() -> Vec<&'static Message> {
    macro_rules! all {
        ($($type:ty,)*) => { vec![$(kind_of::<$type>()),*] };
    }
    members::with_kinds!(all)
}

#[test]
fn another_kinds_bytes_are_left_to_serde() {
    let named = field(1, field(1, "web"));
    assert!(read::<Pod>(kind_of::<Pod>(), &named).is_some());
    assert!(read::<Deployment>(kind_of::<Pod>(), &named).is_none());
    assert!(read::<serde_json::Value>(kind_of::<Pod>(), &named).is_none());
}

#[test]
fn text_that_is_no_utf_8_is_left_to_serde() {
    let bytes = field(2, [field(1, "key"), field(2, [0xff])].concat());
    assert!(read::<ConfigMap>(kind_of::<ConfigMap>(), &bytes).is_none());
    let head = ["v1", "ConfigMap"].map(String::from);
    let map = ConfigMap::deserialize(Value::object(kind_of::<ConfigMap>(), &bytes, &head));
    assert_eq!(map.unwrap().data.unwrap()["key"], "\u{fffd}");
}

#[test]
fn a_number_is_never_cut_down_to_its_type() {
    let replicas = |varint: &[u8]| field(2, [&[8], varint].concat());
    let read = |varint| read::<Deployment>(kind_of::<Deployment>(), &replicas(varint));
    assert!(read(&[0xff, 0xff, 0xff, 0xff, 0x07]).is_some());
    assert!(read(&[0x80, 0x80, 0x80, 0x80, 0x08]).is_none());
}

/// Random objects are often unusual, so the test also shows that many are not.
#[test]
fn whatever_it_reads_is_what_serde_reads() {
    let mut random = fastrand::Rng::with_seed(18);
    for kind in kinds() {
        let mut read = 0;
        for round in 0..300 {
            let mut bytes = arbitrary(kind, 2 + round % 6, &mut random);
            read += usize::from(is_read_as_by_serde(kind, &bytes));
            damage(&mut bytes, &mut random);
            if check(kind, &bytes, true).is_ok() {
                is_read_as_by_serde(kind, &bytes);
            }
        }
        assert!(read > 50, "{read} of {kind:?}");
    }
}
