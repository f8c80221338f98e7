//! Our totals beside those of the real controller manager, over seeded objects and quotas.

use fastrand::Rng;
use futures::StreamExt;
use watchkeeper::quota::{Census, Limits, Registry};

use super::seeded::{self, Seeded, pick, sometimes};
use crate::support::*;

const COMPUTE: &str = "pods count/pods cpu memory requests.cpu requests.memory \
    limits.cpu limits.memory requests.example.com/gpu";
const STORAGE: &str = "persistentvolumeclaims requests.storage \
    gold.storageclass.storage.k8s.io/requests.storage \
    silver.storageclass.storage.k8s.io/persistentvolumeclaims";
const DEVICES: &str = "count/resourceclaims.resource.k8s.io \
    gpu.deviceclass.resource.k8s.io/devices nic.deviceclass.resource.k8s.io/devices";
const OTHERS: &str = "ephemeral-storage requests.ephemeral-storage limits.ephemeral-storage \
    hugepages-2Mi requests.hugepages-2Mi \
    services count/services services.nodeports services.loadbalancers \
    count/persistentvolumeclaims configmaps secrets count/secrets resourcequotas \
    count/things.oracle.test";
const GPU: &str = "requests.example.com/gpu";
const BY_CLASS: &str = "deviceclass.resource.kubernetes.io";

async fn create_classes(admin: &Admin) {
    admin.crd("things.oracle.test", "").await;
    admin
        .put("priorityclasses", "oracle-high", "value: 2")
        .await;
    admin.put("priorityclasses", "oracle-low", "value: 1").await;
    let runtime = "{handler: h, overhead: {podFixed: {cpu: 10m, memory: 5Mi}}}";
    admin.put("runtimeclasses", "oracle", runtime).await;
}

/// Whether it was created. The server refuses a few, such as those whose node port is taken.
async fn create(admin: &Admin, name: String, object: Seeded) -> bool {
    let Seeded {
        resource,
        body,
        status,
    } = object;
    if admin.create(resource, &name, body).await.is_err() {
        return false;
    }
    if !status.is_null() {
        admin
            .merge(
                resource,
                &format!("{name}/status"),
                json!({"status": status}),
            )
            .await;
    }
    true
}

async fn create_objects(admin: &Admin, rng: &mut Rng, minor: u32) {
    let outcomes: Vec<bool> = futures::stream::iter(0..600)
        .map(|number| {
            create(
                admin,
                format!("o{number}"),
                seeded::object(rng, number, minor),
            )
        })
        .buffered(4)
        .collect()
        .await;
    let created = outcomes.iter().filter(|is_created| **is_created).count();
    assert!(created >= 500, "{created} objects");
}

async fn create_device_classes(admin: &Admin) {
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
}

/// A pod that asks for devices as an extended resource, and up to three claims.
async fn create_pod_with_claims(admin: &Admin, rng: &mut Rng, number: usize, minor: u32) {
    let name = format!("with-claims-{number}");
    let resource = match rng.u8(..3) {
        0 if minor >= 35 => format!("{BY_CLASS}/{}", pick(rng, "gpu nic")),
        _ => "example.com/gpu".into(),
    };
    let mut pod = yaml(POD);
    pod["spec"]["containers"][0]["resources"] = json!({"limits": {&resource: rng.u8(1..4)}});
    let pod = admin.create("pods", &name, pod).await.unwrap();
    for suffix in ["b", "a", "c"].into_iter().take(rng.usize(1..4)) {
        let claim = seeded::claim_of(rng, &pod);
        admin
            .create("resourceclaims", &format!("{name}-{suffix}"), claim)
            .await
            .unwrap();
        // Which claim is the pod's own can go by their age, which is kept in seconds.
        if number.is_multiple_of(10) {
            tokio::time::sleep(seconds(1)).await;
        }
    }
    let named = sometimes(rng, 2, |rng| {
        let mapping = json!({"containerName": "c", "resourceName": resource, "requestName": "r"});
        let claim = format!("{name}-{}", pick(rng, "a b"));
        json!({"resourceClaimName": claim, "requestMappings": [mapping]})
    });
    let phase = pick(rng, "Running Running Running Failed");
    let patch = json!({"status": {"phase": phase, "extendedResourceClaimStatus": named}});
    admin.merge("pods", &format!("{name}/status"), patch).await;
}

/// The spec of a quota with these scopes, which limits each key far above any usage.
fn quota(scopes: &str, keys: &str) -> Value {
    let hard: Value = words(keys).into_iter().map(|key| (key, "1P")).collect();
    json!({"hard": hard, "scopes": words(scopes)})
}

fn selecting_quota(scope: &str, operator: &str, value: &str, keys: &str) -> Value {
    let mut expression = json!({"scopeName": scope, "operator": operator});
    if operator.ends_with("In") {
        expression["values"] = json!([value]);
    }
    let mut spec = quota("", keys);
    spec["scopeSelector"] = json!({"matchExpressions": [expression]});
    spec
}

/// Whether claims count towards the key of a class that does not exist goes by the other keys.
fn quotas_by_device_class() -> Vec<Value> {
    let [gpu, nic, classless] =
        ["gpu", "nic", "classless"].map(|class| format!("requests.{BY_CLASS}/{class}"));
    vec![
        quota("", GPU),
        quota("", &nic),
        quota("", &classless),
        quota("", &format!("{classless} {GPU}")),
        quota("", &format!("{classless} {nic}")),
        quota("", &format!("{classless} requests.example.com/other")),
        quota("", &format!("{classless} {gpu} {DEVICES}")),
        quota("NotTerminating", &format!("{gpu} {nic}")),
    ]
}

/// The first has no scope, and every key that the objects use.
fn quota_specs(minor: u32) -> Vec<Value> {
    let devices = if minor >= 34 { DEVICES } else { "" };
    let mut specs = vec![
        quota("", &format!("{COMPUTE} {STORAGE} {OTHERS} {devices}")),
        quota("BestEffort", "pods count/pods"),
    ];
    if minor >= 35 {
        specs.extend(quotas_by_device_class());
    }
    for scopes in [
        "Terminating",
        "NotTerminating",
        "NotBestEffort",
        "CrossNamespacePodAffinity",
        "NotBestEffort Terminating",
        "PriorityClass",
    ] {
        specs.push(quota(scopes, &format!("{COMPUTE} count/secrets")));
    }
    for operator in ["In", "NotIn", "Exists", "DoesNotExist"] {
        specs.push(selecting_quota(
            "PriorityClass",
            operator,
            "oracle-high",
            COMPUTE,
        ));
        if minor >= 34 {
            specs.push(selecting_quota(
                "VolumeAttributesClass",
                operator,
                "fast",
                STORAGE,
            ));
        }
    }
    specs
}

async fn read_quotas(admin: &Admin) -> Vec<Limits> {
    let quotas = admin.list("resourcequotas").await;
    assert!(!quotas.is_empty());
    let limits = |quota| Limits::from(&serde_json::from_value(quota).unwrap());
    quotas.into_iter().map(limits).collect()
}

/// Starts the controller manager, and returns the quotas once it has recorded every key.
async fn let_the_manager_count(plane: &ControlPlane, admin: &Admin) -> Vec<Limits> {
    // Its first count may come before it knows the device classes.
    let flags = [
        "--controllers=resourcequota",
        "--resource-quota-sync-period=3s",
    ];
    plane.start_controller_manager(&flags).unwrap();
    within(
        2 * MINUTE,
        "the controller manager has counted",
        async || {
            let quotas = read_quotas(admin).await;
            quotas
                .iter()
                .all(|quota| quota.recorded.len() == quota.hard.len())
        },
    )
    .await;
    read_quotas(admin).await
}

/// A line for each total of ours that is unknown, or is not the recorded one.
fn differences(census: &Census, quotas: &[Limits]) -> Vec<String> {
    let mut lines = Vec::new();
    for quota in quotas {
        let balances = census.balances(quota);
        assert_eq!(balances.len(), quota.hard.len());
        for balance in balances {
            let recorded = balance.recorded.unwrap();
            let actual = match balance.actual {
                Ok(actual) if actual == recorded => continue,
                Ok(actual) => actual.to_string(),
                Err(cause) => cause.to_string(),
            };
            lines.push(format!(
                "{} {}: {recorded} and {actual}",
                quota.name, balance.key
            ));
        }
    }
    lines
}

#[tokio::test]
async fn our_totals_equal_the_controller_managers_on_every_key() {
    let plane = own(None).await;
    let admin = Admin::new(&plane, "oracle").await;
    admin.cluster.connection().check().await;
    let minor = admin.cluster.connection().minor_version().unwrap();
    let mut rng = Rng::with_seed(6);
    create_classes(&admin).await;
    create_objects(&admin, &mut rng, minor).await;
    if minor >= 34 {
        create_device_classes(&admin).await;
        for number in 0..40 {
            create_pod_with_claims(&admin, &mut rng, number, minor).await;
        }
    }
    for (number, spec) in quota_specs(minor).into_iter().enumerate() {
        admin
            .put(
                "resourcequotas",
                &format!("q{number}"),
                json!({"spec": spec}),
            )
            .await;
    }

    let quotas = let_the_manager_count(&plane, &admin).await;
    let keys: Vec<&str> = quotas
        .iter()
        .flat_map(|quota| quota.hard.keys())
        .map(String::as_str)
        .collect();
    let census = Census::live(admin.cache(), &Registry::builtin(minor), "oracle", &keys).await;
    within(
        seconds(20),
        "every total is the controller manager's",
        async || {
            let lines = differences(&census, &read_quotas(&admin).await);
            if lines.is_empty() { Ok(()) } else { Err(lines) }
        },
    )
    .await;
    for balance in census.balances(&quotas[0]) {
        assert!(
            balance.recorded > Some(0.into()),
            "{} was not exercised",
            balance.key
        );
    }
    let count = keys.len();
    eprintln!("measured: {count} totals equal those of the controller manager of 1.{minor}");
}
