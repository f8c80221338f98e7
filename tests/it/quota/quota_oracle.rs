//! Our totals beside those of the real controller manager, over seeded objects and quotas.

use fastrand::Rng;
use futures::StreamExt;
use watchkeeper::quota::{Balance, Census, Limits, Registry};

use crate::support::*;

fn pick(rng: &mut Rng, choices: &str) -> Value {
    rng.choice(words(choices)).unwrap().into()
}

fn sometimes(rng: &mut Rng, one_in: u8, value: impl FnOnce(&mut Rng) -> Value) -> Value {
    if rng.u8(..one_in) == 0 {
        value(rng)
    } else {
        Value::Null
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
                resources[side][name] = pick(rng, amounts);
            }
        }
    }
    if rng.u8(..5) == 0 {
        (
            resources["limits"]["example.com/gpu"],
            resources["limits"]["hugepages-2Mi"],
        ) = (pick(rng, "1 2"), pick(rng, "2Mi 8Mi"));
        resources["limits"]["memory"] = "3Gi".into();
    }
    resources
}

/// A container in the middle of a resize. Each part of its status may be missing, or all of it.
fn container_status(rng: &mut Rng, container: &Value) -> Option<Value> {
    let requests = sometimes(
        rng,
        2,
        |rng| json!({"cpu": pick(rng, "100m 3"), "memory": pick(rng, "1Mi 2Gi")}),
    );
    let limits = sometimes(rng, 2, |rng| json!({"cpu": pick(rng, "3 7")}));
    let actuated = (rng.u8(..4) > 0).then(|| json!({"requests": requests, "limits": limits}));
    let allocated = sometimes(rng, 2, |rng| json!({"cpu": pick(rng, "200m 4")}));
    let status = json!({"name": container["name"], "image": "i", "resources": actuated, "allocatedResources": allocated});
    (rng.u8(..4) > 0).then_some(status)
}

/// The object, and a patch for its status.
fn pod(rng: &mut Rng) -> (Value, Value) {
    let is_sized = rng.u8(..6) > 0;
    let mut containers = |prefix: &str, count: std::ops::Range<usize>| -> Vec<Value> {
        let one = |rng: &mut Rng, number| {
            let sidecar = if prefix == "init" {
                sometimes(rng, 2, |_| "Always".into())
            } else {
                Value::Null
            };
            json!({"name": format!("{prefix}{number}"), "image": "i", "restartPolicy": sidecar, "resources": is_sized.then(|| resources(rng))})
        };
        (0..rng.usize(count))
            .map(|number| one(rng, number))
            .collect()
    };
    let mut spec =
        json!({"containers": containers("c", 1..4), "initContainers": containers("init", 0..4)});
    spec["activeDeadlineSeconds"] = sometimes(rng, 3, |_| 100.into());
    spec["priorityClassName"] = sometimes(rng, 2, |rng| pick(rng, "oracle-high oracle-low"));
    spec["runtimeClassName"] = sometimes(rng, 4, |_| "oracle".into());
    spec["resources"] = sometimes(
        rng,
        6,
        |_| json!({"requests": {"cpu": "20", "memory": "30Gi"}, "limits": {"cpu": "40"}}),
    );
    let terms = [
        json!({"topologyKey": "z"}),
        json!({"topologyKey": "z", "namespaces": ["x"]}),
        json!({"topologyKey": "z", "namespaceSelector": {}}),
    ];
    spec["affinity"] = sometimes(rng, 3, |rng| {
        match (rng.choice(terms).unwrap(), rng.bool()) {
            (term, true) => {
                json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
            }
            (term, false) => {
                json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}]}})
            }
        }
    });
    let mut status =
        json!({"phase": pick(rng, "Pending Running Running Running Succeeded Failed")});
    if rng.bool() {
        for (list, field) in [
            ("containers", "containerStatuses"),
            ("initContainers", "initContainerStatuses"),
        ] {
            let containers = spec[list].as_array().unwrap().iter();
            status[field] = containers
                .filter_map(|container| container_status(rng, container))
                .collect();
        }
        status["conditions"] = sometimes(
            rng,
            2,
            |rng| json!([{"type": "PodResizePending", "status": "True", "reason": pick(rng, "Infeasible Deferred")}]),
        );
        // Quota does not look at what a pod has as a whole.
        status["resources"] = sometimes(
            rng,
            4,
            |_| json!({"requests": {"cpu": "50"}, "limits": {"cpu": "60"}}),
        );
        status["allocatedResources"] = sometimes(rng, 4, |_| json!({"cpu": "55"}));
    }
    (json!({"spec": spec}), status)
}

fn service(rng: &mut Rng, number: usize) -> (Value, Value) {
    let kind = pick(rng, "ClusterIP NodePort LoadBalancer LoadBalancer");
    let explicit = |rng: &mut Rng, port: usize| {
        (kind != "ClusterIP" && rng.bool()).then_some(30_000 + (number / 10) % 40 * 2 + port)
    };
    let ports: Vec<Value> = (0..rng.usize(1..3))
        .map(|port| json!({"name": format!("p{port}"), "port": 80 + port, "nodePort": explicit(rng, port)}))
        .collect();
    (
        json!({"spec": {"type": kind, "ports": ports, "allocateLoadBalancerNodePorts": (kind == "LoadBalancer").then(|| rng.bool())}}),
        Value::Null,
    )
}

fn claim(rng: &mut Rng) -> (Value, Value) {
    let spec = json!({
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": pick(rng, "1Gi 1500m 10G 0.5Ki")}},
        "storageClassName": sometimes(rng, 2, |rng| pick(rng, "gold silver")),
        "volumeAttributesClassName": sometimes(rng, 2, |rng| pick(rng, "fast slow")),
    });
    let annotations = sometimes(
        rng,
        4,
        |_| json!({"volume.beta.kubernetes.io/storage-class": "gold"}),
    )
    .as_object()
    .filter(|_| spec["storageClassName"].is_null())
    .cloned();
    let allocated = sometimes(rng, 3, |rng| json!({"storage": pick(rng, "1Ki 20Gi")}));
    let status = json!({"allocatedResources": allocated, "currentVolumeAttributesClassName": sometimes(rng, 3, |rng| pick(rng, "fast slow"))});
    (
        json!({"metadata": {"annotations": annotations}, "spec": spec}),
        status,
    )
}

fn devices(rng: &mut Rng) -> (Value, Value) {
    let choice = |rng: &mut Rng| match (pick(rng, "gpu nic classless"), rng.u8(..4)) {
        (class, 0) => json!({"deviceClassName": class, "allocationMode": "All"}),
        (class, count) => json!({"deviceClassName": class, "count": count}),
    };
    let choices: Vec<Value> = (0..3)
        .map(|n| (choice(rng), n))
        .map(|(mut choice, n)| (choice["name"] = format!("s{n}").into(), choice).1)
        .collect();
    (
        json!({"spec": {"devices": {"requests": [{"name": "a", "exactly": choice(rng)}, {"name": "b", "firstAvailable": choices}]}}}),
        Value::Null,
    )
}

const GPU: &str = "requests.example.com/gpu";
const BY_CLASS: &str = "deviceclass.resource.kubernetes.io";

/// Pods that ask for devices as extended resources, each with claims that are its own or only look so.
async fn pods_with_claims(admin: &Admin, rng: &mut Rng, minor: u32) {
    for number in 0..40 {
        let name = format!("with-claims-{number}");
        let resource = match rng.u8(..3) {
            0 if minor >= 35 => format!("{BY_CLASS}/{}", pick(rng, "gpu nic").as_str().unwrap()),
            _ => "example.com/gpu".into(),
        };
        let container =
            json!({"name": "c", "image": "i", "resources": {"limits": {&resource: rng.u8(1..4)}}});
        let pod = admin
            .create("pods", &name, json!({"spec": {"containers": [container]}}))
            .await
            .unwrap();
        for suffix in ["b", "a", "c"].into_iter().take(rng.usize(1..4)) {
            let mut owner = reference(&pod);
            let mut annotation = "true";
            match rng.u8(..10) {
                0 => owner["uid"] = "another".into(),
                1 => owner["controller"] = false.into(),
                2 => owner["kind"] = "Node".into(),
                3 => annotation = "false",
                _ => {}
            }
            let annotations = json!({"resource.kubernetes.io/extended-resource-claim": annotation});
            let request = json!({"name": "r", "exactly": {"deviceClassName": pick(rng, "gpu gpu nic old-gpu"), "count": rng.u8(1..6)}});
            let claim = json!({
                "metadata": {"annotations": annotations, "ownerReferences": [owner]},
                "spec": {"devices": {"requests": [request]}},
            });
            admin
                .create("resourceclaims", &format!("{name}-{suffix}"), claim)
                .await
                .unwrap();
            // Which claim is the pod's own can go by their age, which is kept in seconds.
            if number % 10 == 0 {
                tokio::time::sleep(seconds(1)).await;
            }
        }
        let named = sometimes(rng, 2, |rng| {
            let mapping =
                json!({"containerName": "c", "resourceName": resource, "requestName": "r"});
            json!({"resourceClaimName": format!("{name}-{}", pick(rng, "a b").as_str().unwrap()), "requestMappings": [mapping]})
        });
        let status = json!({"phase": pick(rng, "Running Running Running Failed"), "extendedResourceClaimStatus": named});
        admin
            .patch("pods", &format!("{name}/status"), json!({"status": status}))
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn our_totals_equal_the_controller_managers_on_every_key() {
    let plane = own(None).await;
    let (admin, mut rng) = (Admin::new(&plane, "oracle").await, Rng::with_seed(6));
    admin.cluster.connection().check().await;
    let minor = admin.cluster.connection().minor_version().unwrap();
    admin.crd("things.oracle.test", "").await;
    admin
        .put("priorityclasses", "oracle-high", "value: 2")
        .await;
    admin.put("priorityclasses", "oracle-low", "value: 1").await;
    admin
        .put(
            "runtimeclasses",
            "oracle",
            "{handler: h, overhead: {podFixed: {cpu: 10m, memory: 5Mi}}}",
        )
        .await;
    let objects = (0..600).map(|number| match number % 10 {
        0 => ("services", service(&mut rng, number)),
        1 => ("persistentvolumeclaims", claim(&mut rng)),
        2 if minor >= 34 => ("resourceclaims", devices(&mut rng)),
        2 | 3 => (
            ["configmaps", "secrets", "things.oracle.test"][rng.usize(..3)],
            (json!({}), Value::Null),
        ),
        _ => ("pods", pod(&mut rng)),
    });
    let create = async |(number, (resource, (object, status))): (usize, (&str, (Value, Value)))| {
        // The server refuses a few, such as those whose node port is taken.
        let created = admin
            .create(resource, &format!("o{number}"), object)
            .await
            .is_ok();
        if created && !status.is_null() {
            admin
                .patch(
                    resource,
                    &format!("o{number}/status"),
                    json!({"status": status}),
                )
                .await
                .unwrap();
        }
        usize::from(created)
    };
    let created: Vec<usize> = futures::stream::iter(objects.enumerate())
        .map(create)
        .buffered(4)
        .collect()
        .await;
    assert!(
        created.iter().sum::<usize>() >= 500,
        "{} objects",
        created.iter().sum::<usize>()
    );

    if minor >= 34 {
        for class in ["old-gpu", "gpu"] {
            admin
                .put(
                    "deviceclasses",
                    class,
                    "spec: {extendedResourceName: example.com/gpu}",
                )
                .await;
        }
        admin.put("deviceclasses", "nic", "spec: {}").await;
        pods_with_claims(&admin, &mut rng, minor).await;
    }

    let compute = "pods count/pods cpu memory requests.cpu requests.memory limits.cpu limits.memory requests.example.com/gpu";
    let storage = "persistentvolumeclaims requests.storage gold.storageclass.storage.k8s.io/requests.storage silver.storageclass.storage.k8s.io/persistentvolumeclaims";
    let rest = "ephemeral-storage requests.ephemeral-storage limits.ephemeral-storage hugepages-2Mi requests.hugepages-2Mi services count/services \
                services.nodeports services.loadbalancers count/persistentvolumeclaims configmaps secrets count/secrets resourcequotas count/things.oracle.test";
    let devices = if minor >= 34 {
        "count/resourceclaims.resource.k8s.io gpu.deviceclass.resource.k8s.io/devices nic.deviceclass.resource.k8s.io/devices"
    } else {
        ""
    };
    let selector = |scope: &str, operator: &str, value: &str| json!({"scopeSelector": {"matchExpressions": [{"scopeName": scope, "operator": operator, "values": operator.ends_with("In").then_some([value])}]}});
    let mut quotas = vec![
        (json!({}), format!("{compute} {storage} {rest} {devices}")),
        (json!({"scopes": ["BestEffort"]}), "pods count/pods".into()),
    ];
    if minor >= 35 {
        // Whether claims count towards the key of a class that does not exist goes by a quota's other keys.
        let [gpu, nic, classless] =
            ["gpu", "nic", "classless"].map(|class| format!("requests.{BY_CLASS}/{class}"));
        for keys in [
            GPU.into(),
            nic.clone(),
            classless.clone(),
            format!("{classless} {GPU}"),
            format!("{classless} {nic}"),
            format!("{classless} requests.example.com/other"),
            format!("{classless} {gpu} {devices}"),
        ] {
            quotas.push((json!({}), keys));
        }
        quotas.push((
            json!({"scopes": ["NotTerminating"]}),
            format!("{gpu} {nic}"),
        ));
    }
    for scopes in [
        "Terminating",
        "NotTerminating",
        "NotBestEffort",
        "CrossNamespacePodAffinity",
        "NotBestEffort Terminating",
        "PriorityClass",
    ] {
        quotas.push((
            json!({"scopes": words(scopes)}),
            format!("{compute} count/secrets"),
        ));
    }
    for operator in ["In", "NotIn", "Exists", "DoesNotExist"] {
        quotas.push((
            selector("PriorityClass", operator, "oracle-high"),
            compute.into(),
        ));
        quotas.extend((minor >= 34).then(|| {
            (
                selector("VolumeAttributesClass", operator, "fast"),
                storage.into(),
            )
        }));
    }
    for (number, (mut spec, keys)) in quotas.into_iter().enumerate() {
        spec["hard"] = words(&keys).into_iter().map(|key| (key, "1P")).collect();
        admin
            .put(
                "resourcequotas",
                &format!("q{number}"),
                json!({"spec": spec}),
            )
            .await;
    }

    // Its first count may come before it knows the device classes.
    plane
        .start_controller_manager(&[
            "--controllers=resourcequota",
            "--resource-quota-sync-period=3s",
        ])
        .unwrap();
    let read_quotas = async || -> Vec<Limits> {
        let quotas = admin.list("resourcequotas").await.into_iter();
        quotas
            .map(|quota| Limits::from(&serde_json::from_value(quota).unwrap()))
            .collect()
    };
    let quotas = within(
        2 * MINUTE,
        "the controller manager has counted",
        async || {
            let quotas = read_quotas().await;
            quotas
                .iter()
                .all(|quota| quota.recorded.len() == quota.hard.len())
                .then_some(quotas)
        },
    )
    .await;
    let keys: Vec<&str> = quotas
        .iter()
        .flat_map(|quota| quota.hard.keys())
        .map(String::as_str)
        .collect();
    let census = Census::live(
        admin.cluster.cache(),
        &Registry::builtin(minor),
        "oracle",
        &keys,
    )
    .await;
    within(
        seconds(20),
        "every total is the controller manager's",
        async || {
            let mut different = Vec::new();
            for quota in read_quotas().await {
                for Balance {
                    key,
                    recorded,
                    actual,
                    ..
                } in census.balances(&quota)
                {
                    if actual.clone().ok() != recorded {
                        let actual = actual
                            .map_or_else(|cause| cause.to_string(), |actual| actual.to_string());
                        different.push(format!(
                            "{} {key}: {} and {actual}",
                            quota.name,
                            recorded.unwrap()
                        ));
                    }
                }
            }
            if different.is_empty() {
                Ok(())
            } else {
                Err((different.len(), different))
            }
        },
    )
    .await;
    assert!(
        census
            .balances(&quotas[0])
            .iter()
            .all(|balance| balance.recorded > Some(0.into())),
        "a key was not exercised"
    );
    eprintln!(
        "measured: {} totals equal those of the controller manager of 1.{minor}",
        keys.len()
    );
}
