//! Seeded objects that use quota in every way that we know of, for the oracle.

use std::ops::Range;

use fastrand::Rng;

use crate::support::*;

/// An object to create, and a patch for its status, which may be null.
pub struct Seeded {
    pub resource: &'static str,
    pub body: Value,
    pub status: Value,
}

pub fn pick(rng: &mut Rng, choices: &'static str) -> &'static str {
    rng.choice(words(choices)).unwrap()
}

/// A value one time in so many, and otherwise null.
pub fn sometimes<T: Into<Value>>(
    rng: &mut Rng,
    one_in: u8,
    value: impl FnOnce(&mut Rng) -> T,
) -> Value {
    if rng.u8(..one_in) == 0 {
        value(rng).into()
    } else {
        Value::Null
    }
}

/// The object of this number, for a server of this minor version.
pub fn object(rng: &mut Rng, number: usize, minor: u32) -> Seeded {
    match number % 10 {
        0 => service(rng, number),
        1 => volume_claim(rng),
        2 if minor >= 34 => device_claim(rng),
        2 | 3 => Seeded {
            resource: ["configmaps", "secrets", "things.oracle.test"][rng.usize(..3)],
            body: json!({}),
            status: Value::Null,
        },
        _ => pod(rng),
    }
}

fn resources(rng: &mut Rng) -> Value {
    let mut resources = json!({"requests": {}, "limits": {}});
    for (name, requests, limits) in [
        ("cpu", "0 1m 0.25 1 1500m", "2 2500m"),
        ("memory", "1Mi 129e6 1.5Gi 100M", "2Gi 3G"),
        ("ephemeral-storage", "1Ki 1G", "2Gi"),
    ] {
        for (side, amounts) in [("requests", requests), ("limits", limits)] {
            if rng.bool() {
                resources[side][name] = pick(rng, amounts).into();
            }
        }
    }
    if rng.u8(..5) == 0 {
        let limits = &mut resources["limits"];
        limits["example.com/gpu"] = pick(rng, "1 2").into();
        limits["hugepages-2Mi"] = pick(rng, "2Mi 8Mi").into();
        limits["memory"] = "3Gi".into();
    }
    resources
}

fn containers(rng: &mut Rng, prefix: &str, count: Range<usize>, is_sized: bool) -> Vec<Value> {
    let mut containers = Vec::new();
    for number in 0..rng.usize(count) {
        let mut container = json!({"name": format!("{prefix}{number}"), "image": "i"});
        if prefix == "init" {
            container["restartPolicy"] = sometimes(rng, 2, |_| "Always");
        }
        if is_sized {
            container["resources"] = resources(rng);
        }
        containers.push(container);
    }
    containers
}

fn affinity(rng: &mut Rng) -> Value {
    let terms = [
        json!({"topologyKey": "z"}),
        json!({"topologyKey": "z", "namespaces": ["x"]}),
        json!({"topologyKey": "z", "namespaceSelector": {}}),
    ];
    let term = rng.choice(terms).unwrap();
    if rng.bool() {
        json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    } else {
        let weighted = json!({"weight": 1, "podAffinityTerm": term});
        json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [weighted]}})
    }
}

/// A container in the middle of a resize. Each part of its status may be missing, or all of it.
fn container_status(rng: &mut Rng, container: &Value) -> Option<Value> {
    let mut status = json!({"name": container["name"], "image": "i"});
    let requests = sometimes(
        rng,
        2,
        |rng| json!({"cpu": pick(rng, "100m 3"), "memory": pick(rng, "1Mi 2Gi")}),
    );
    let limits = sometimes(rng, 2, |rng| json!({"cpu": pick(rng, "3 7")}));
    if rng.u8(..4) > 0 {
        status["resources"] = json!({"requests": requests, "limits": limits});
    }
    status["allocatedResources"] = sometimes(rng, 2, |rng| json!({"cpu": pick(rng, "200m 4")}));
    if rng.u8(..4) > 0 { Some(status) } else { None }
}

fn pod_status(rng: &mut Rng, spec: &Value) -> Value {
    let phase = pick(rng, "Pending Running Running Running Succeeded Failed");
    let mut status = json!({"phase": phase});
    let is_resized = rng.bool();
    if !is_resized {
        return status;
    }
    for (list, field) in [
        ("containers", "containerStatuses"),
        ("initContainers", "initContainerStatuses"),
    ] {
        let containers = spec[list].as_array().unwrap().iter();
        status[field] = containers
            .filter_map(|container| container_status(rng, container))
            .collect();
    }
    status["conditions"] = sometimes(rng, 2, |rng| {
        let reason = pick(rng, "Infeasible Deferred");
        json!([{"type": "PodResizePending", "status": "True", "reason": reason}])
    });
    // Quota does not look at what a pod has as a whole.
    status["resources"] = sometimes(rng, 4, |_| {
        yaml("{requests: {cpu: '50'}, limits: {cpu: '60'}}")
    });
    status["allocatedResources"] = sometimes(rng, 4, |_| json!({"cpu": "55"}));
    status
}

fn pod(rng: &mut Rng) -> Seeded {
    let is_sized = rng.u8(..6) > 0;
    let mut spec = json!({
        "containers": containers(rng, "c", 1..4, is_sized),
        "initContainers": containers(rng, "init", 0..4, is_sized),
    });
    spec["activeDeadlineSeconds"] = sometimes(rng, 3, |_| 100);
    spec["priorityClassName"] = sometimes(rng, 2, |rng| pick(rng, "oracle-high oracle-low"));
    spec["runtimeClassName"] = sometimes(rng, 4, |_| "oracle");
    spec["resources"] = sometimes(rng, 6, |_| {
        yaml("{requests: {cpu: '20', memory: 30Gi}, limits: {cpu: '40'}}")
    });
    spec["affinity"] = sometimes(rng, 3, affinity);
    Seeded {
        resource: "pods",
        status: pod_status(rng, &spec),
        body: json!({"spec": spec}),
    }
}

fn service(rng: &mut Rng, number: usize) -> Seeded {
    let kind = pick(rng, "ClusterIP NodePort LoadBalancer LoadBalancer");
    let mut ports = Vec::new();
    for index in 0..rng.usize(1..3) {
        let mut port = json!({"name": format!("p{index}"), "port": 80 + index});
        if kind != "ClusterIP" && rng.bool() {
            port["nodePort"] = (30_000 + (number / 10) % 40 * 2 + index).into();
        }
        ports.push(port);
    }
    let mut spec = json!({"type": kind, "ports": ports});
    if kind == "LoadBalancer" {
        spec["allocateLoadBalancerNodePorts"] = rng.bool().into();
    }
    Seeded {
        resource: "services",
        body: json!({"spec": spec}),
        status: Value::Null,
    }
}

fn volume_claim(rng: &mut Rng) -> Seeded {
    let mut body = json!({"spec": {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": pick(rng, "1Gi 1500m 10G 0.5Ki")}},
        "storageClassName": sometimes(rng, 2, |rng| pick(rng, "gold silver")),
        "volumeAttributesClassName": sometimes(rng, 2, |rng| pick(rng, "fast slow")),
    }});
    if rng.u8(..4) == 0 && body["spec"]["storageClassName"].is_null() {
        body["metadata"] = yaml("annotations: {volume.beta.kubernetes.io/storage-class: gold}");
    }
    let status = json!({
        "allocatedResources": sometimes(rng, 3, |rng| json!({"storage": pick(rng, "1Ki 20Gi")})),
        "currentVolumeAttributesClassName": sometimes(rng, 3, |rng| pick(rng, "fast slow")),
    });
    Seeded {
        resource: "persistentvolumeclaims",
        body,
        status,
    }
}

fn device_request(rng: &mut Rng) -> Value {
    let class = pick(rng, "gpu nic classless");
    match rng.u8(..4) {
        0 => json!({"deviceClassName": class, "allocationMode": "All"}),
        count => json!({"deviceClassName": class, "count": count}),
    }
}

fn device_claim(rng: &mut Rng) -> Seeded {
    let mut choices = Vec::new();
    for number in 0..3 {
        let mut choice = device_request(rng);
        choice["name"] = format!("s{number}").into();
        choices.push(choice);
    }
    let requests = json!([
        {"name": "a", "exactly": device_request(rng)},
        {"name": "b", "firstAvailable": choices},
    ]);
    Seeded {
        resource: "resourceclaims",
        body: json!({"spec": {"devices": {"requests": requests}}}),
        status: Value::Null,
    }
}

/// A claim for a pod's extended resources, which is the pod's own or only looks so.
pub fn claim_of(rng: &mut Rng, pod: &Value) -> Value {
    let mut owner = reference(pod);
    let mut annotation = "true";
    match rng.u8(..10) {
        0 => owner["uid"] = "another".into(),
        1 => owner["controller"] = false.into(),
        2 => owner["kind"] = "Node".into(),
        3 => annotation = "false",
        _ => {}
    }
    let class = pick(rng, "gpu gpu nic old-gpu");
    let request =
        json!({"name": "r", "exactly": {"deviceClassName": class, "count": rng.u8(1..6)}});
    json!({
        "metadata": {
            "annotations": {"resource.kubernetes.io/extended-resource-claim": annotation},
            "ownerReferences": [owner],
        },
        "spec": {"devices": {"requests": [request]}},
    })
}
