//! Device claims, by device class.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;

use crate::{
    BoxError,
    cache::Entry,
    connection::ResourceName,
    quota::{Evaluator, Usage},
};

const COUNT: &str = "count/resourceclaims.resource.k8s.io";
const BY_CLASS: &str = ".deviceclass.resource.k8s.io/devices";
/// The most devices that one claim can be given, which is what a request for all is charged.
const ALL: i64 = 32;

pub(super) struct Devices;

#[derive(Deserialize, Default)]
#[serde(default)]
struct Claim {
    spec: Spec,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Spec {
    devices: Requests,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Requests {
    requests: Vec<Request>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    exactly: Option<Choice>,
    first_available: Vec<Choice>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Choice {
    device_class_name: String,
    allocation_mode: String,
    count: i64,
}

impl Evaluator for Devices {
    fn resource(&self) -> ResourceName {
        ResourceName::new("resource.k8s.io", "resourceclaims")
    }

    fn counts(&self, key: &str) -> bool {
        key == COUNT || key.ends_with(BY_CLASS)
    }

    fn usage(&self, object: &Entry, _: Timestamp) -> Result<Usage, BoxError> {
        if object.served().version != "v1" {
            return Err("device claims are counted only in version v1, from Kubernetes 1.34".into());
        }
        let mut usage = Usage::default();
        usage.add(COUNT, 1);
        for request in object.decode::<Claim>()?.spec.devices.requests {
            let mut worst = BTreeMap::<String, i64>::new();
            for choice in request.first_available.into_iter().chain(request.exactly) {
                let devices = match &*choice.allocation_mode {
                    "ExactCount" => choice.count,
                    "All" => ALL,
                    _ => 0,
                };
                worst
                    .entry(choice.device_class_name)
                    .and_modify(|most| *most = devices.max(*most))
                    .or_insert(devices);
            }
            worst.into_iter().for_each(|(class, devices)| usage.add(class + BY_CLASS, devices));
        }
        Ok(usage)
    }
}
