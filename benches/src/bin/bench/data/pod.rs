//! A pod as it is after admission, the scheduler and the kubelet have each added their part.

use serde_json::{Value, json};

use super::{
    Workload,
    fields::managed_by,
    random::{Random, time},
    workload::controller,
};

const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const EXIT_ERROR: i32 = 1;
/// 128 plus the number of SIGKILL.
const EXIT_KILLED: i32 = 137;
const CONDITIONS: [&str; 5] = [
    "PodReadyToStartContainers",
    "Initialized",
    "Ready",
    "ContainersReady",
    "PodScheduled",
];

pub fn running(workload: &Workload, template: &Value, number: usize, nodes: usize) -> Value {
    let mut random = Random::new("pod", number);
    let owner = format!("{}-{}", workload.name, workload.hash);
    let created = random.second();
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": template["spec"], "metadata": {
        "name": format!("{owner}-{}", random.suffix(5)), "generateName": format!("{owner}-"),
        "namespace": workload.namespace, "uid": random.uid(), "generation": 1,
        "creationTimestamp": time(created),
        "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"],
        "ownerReferences": controller("ReplicaSet", &owner, &workload.replica_set_uid.as_str().into()),
    }});
    pod["metadata"]["labels"]["pod-template-hash"] = workload.hash.as_str().into();
    let authored = [
        "metadata/generateName",
        "metadata/labels",
        "metadata/annotations",
        "metadata/ownerReferences",
        "spec",
    ];
    let authored = managed_by("kube-controller-manager", &pod, &authored);

    let host = Random::new("node", random.usize(..nodes)).address();
    admit(
        &mut pod["spec"],
        &format!("kube-api-access-{}", random.suffix(5)),
    );
    pod["spec"]["nodeName"] =
        format!("ip-{}.eu-west-1.compute.internal", host.replace('.', "-")).into();
    pod["status"] = status(&mut random, workload, &pod["spec"], &host, created);
    pod["metadata"]["managedFields"] = json!([authored, managed_by("kubelet", &pod, &["status"])]);
    pod
}

fn admit(spec: &mut Value, token_volume: &str) {
    let namespace = json!({"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}});
    let sources = json!([
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [namespace]}},
    ]);
    push(
        &mut spec["volumes"],
        json!({"name": token_volume, "projected": {"defaultMode": 420, "sources": sources}}),
    );
    let containers = spec["containers"]
        .as_array_mut()
        .expect("a template has containers");
    for container in containers {
        push(
            &mut container["volumeMounts"],
            json!({"name": token_volume, "mountPath": TOKEN_PATH, "readOnly": true}),
        );
    }
    for taint in ["not-ready", "unreachable"] {
        let key = format!("node.kubernetes.io/{taint}");
        let toleration = json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
        push(&mut spec["tolerations"], toleration);
    }
    spec["priority"] = 0.into();
    spec["preemptionPolicy"] = "PreemptLowerPriority".into();
    spec["enableServiceLinks"] = true.into();
}

fn status(
    random: &mut Random,
    workload: &Workload,
    spec: &Value,
    host: &str,
    created: i64,
) -> Value {
    let conditions = CONDITIONS.map(|condition| {
        let at = time(created + random.i64(0..40));
        json!({"type": condition, "status": "True", "lastProbeTime": null, "lastTransitionTime": at})
    });
    let mut digests = Random::new("digests", workload.number);
    let mut containers = Vec::new();
    for container in spec["containers"]
        .as_array()
        .expect("a template has containers")
    {
        containers.push(container_status(random, &mut digests, container, created));
    }
    let address = random.address();
    json!({
        "phase": "Running", "qosClass": "Burstable", "startTime": time(created), "conditions": conditions,
        "hostIP": host, "hostIPs": [{"ip": host}], "podIP": address, "podIPs": [{"ip": address}],
        "containerStatuses": containers,
    })
}

/// `digests` is seeded by the workload, so that all its pods run the same images.
fn container_status(
    random: &mut Random,
    digests: &mut Random,
    container: &Value,
    created: i64,
) -> Value {
    let image = container["image"]
        .as_str()
        .expect("a container has an image");
    let (repository, _) = image.split_once(':').expect("an image has a tag");
    let restarts = if random.chance(10) {
        random.u8(1..20)
    } else {
        0
    };
    let last_state = if restarts > 0 {
        crash(random)
    } else {
        json!({})
    };
    json!({
        "name": container["name"], "image": container["image"],
        "imageID": format!("{repository}@sha256:{}", digests.hex(64)),
        "containerID": format!("containerd://{}", random.hex(64)),
        "ready": true, "started": true, "restartCount": restarts, "lastState": last_state,
        "state": {"running": {"startedAt": time(created + random.i64(1..20))}},
        "resources": container["resources"], "allocatedResources": container["resources"]["requests"],
        "volumeMounts": container["volumeMounts"],
    })
}

fn crash(random: &mut Random) -> Value {
    let (code, reason) = random.pick(&[(EXIT_ERROR, "Error"), (EXIT_KILLED, "OOMKilled")]);
    json!({"terminated": {
        "exitCode": code, "reason": reason, "startedAt": random.time(), "finishedAt": random.time(),
        "containerID": format!("containerd://{}", random.hex(64)),
    }})
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}
