//! An installation of each release is upgraded, and today's code takes over all that it stored.
//!
//! A release's directory holds its packaged chart, the values that it was installed with, and in
//! `stored.json` the objects that its users and its own binary wrote.

use std::{fs, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use watchkeeper::operator::{FollowSetSpec, QuotaRuleSpec};

use crate::support::*;

const RESERVATIONS: &str = "watchkeeper-reservations-tenant";

const VALUES: &str = "\
webhook: {enabled: true}
api: {enabled: true}
followSets:
  charted:
    namespaces: {include: [tenant]}
    presets: [Workloads]
    owners: {}
    quota: {mode: Replenish}
quotaRules:
  charted: {key: x.test/entries, resource: configmaps, sum: size(object.data), enforcement: Deny}
";

/// What a user made beside the chart. Together with [`VALUES`] they use every field.
const USERS_OWN: [(&str, &str, &str); 3] = [
    (
        SETS,
        "detailed",
        "spec:
          namespaces: {include: [tenant, other], exclude: [other]}
          presets: [Workloads]
          resources:
            - {resource: services, labelSelector: 'app in (a, b)', fieldSelector: metadata.name=a, cache: Metadata,
               namespaces: {include: [tenant]}}
          excludeResources: [cronjobs]
          owners: {enabled: true, followSoleOwner: true}
          quota: {mode: Report, grace: 3s}",
    ),
    (
        SETS,
        "remote",
        "spec:
          cluster: {name: far, kubeconfigSecretRef: {name: absent, key: config}}
          namespaces: {selector: {matchLabels: {a: b}, matchExpressions: [{key: c, operator: In, values: [d]}]}}",
    ),
    (
        RULES,
        "keys",
        "spec: {key: x.test/keys, resource: cm, where: has(object.data), distinct: 'object.data.map(key, key)', enforcement: Deny}",
    ),
];

struct Installation {
    plane: ControlPlane,
    home: Admin,
    tenant: Admin,
}

impl Installation {
    /// Installs a release's chart, beside a tenant who uses one of five entries.
    async fn of(release: &Path) -> Self {
        let plane = ControlPlane::builder()
            .etcd("etcd-3.5")
            .start()
            .await
            .unwrap();
        let home = kubelet::restricted_namespace(&plane).await;
        let tenant = home.within("tenant").await;
        tenant.put("configmaps", "stored", "data: {a: x}").await;
        tenant
            .put(
                "resourcequotas",
                "q",
                "spec: {hard: {x.test/entries: 5, x.test/keys: 100}}",
            )
            .await;
        let installation = Self {
            plane,
            home,
            tenant,
        };
        installation
            .helm(&format!(
                "install watchkeeper {0}/chart.tgz -f {0}/values.yaml",
                release.display()
            ))
            .await;
        installation
    }

    async fn helm(&self, line: &str) {
        run(
            "helm",
            self.plane.kubeconfig(),
            &words(&format!("{line} -n watchkeeper")),
        )
        .await
        .ok();
    }

    async fn start_operator(&self) -> Operator {
        let operator =
            kubelet::run_deployment_with_webhook(&self.plane, &self.home, "watchkeeper").await;
        self.tenant.comes_to_use("x.test/entries", "1").await;
        eventually("the API server calls the webhook", async || {
            // With a name that is taken, nothing is stored while the webhook is not yet called.
            let too_large = self.create_map("stored", "a b c d e f g").await;
            too_large.is_err_and(|refusal| refusal.contains("exceeded quota"))
        })
        .await;
        operator
    }

    async fn create_map(&self, name: &str, keys: &str) -> Result<Value, String> {
        let data: Value = words(keys).into_iter().map(|key| (key, "x")).collect();
        self.tenant
            .create("configmaps", name, json!({"data": data}))
            .await
    }

    async fn reservations(&self) -> Value {
        yaml(
            self.home.get("configmaps", RESERVATIONS).await["data"]["reservations.json"]
                .as_str()
                .unwrap(),
        )
    }
}

/// Packages today's chart, runs today's binary under it, and keeps what it stores.
async fn record(release: &Path) {
    let directory = release.display();
    run(
        "helm",
        "/dev/null",
        &words(&format!("package {CHART} -d {directory}")),
    )
    .await
    .ok();
    let package = release.join(concat!("watchkeeper-", env!("CARGO_PKG_VERSION"), ".tgz"));
    fs::rename(package, release.join("chart.tgz")).unwrap();
    fs::write(release.join("values.yaml"), VALUES).unwrap();

    let installation = Installation::of(release).await;
    let home = &installation.home;
    for (resource, name, body) in USERS_OWN {
        home.put(resource, name, body).await;
    }
    let _operator = installation.start_operator().await;
    home.set_is("detailed", "Synced").await;
    home.set_is("remote", "BadKubeconfig").await;
    home.condition(RULES, "keys", "Enforced", "Enforced").await;
    // A write that lands leaves a watermark, and one that fails after admission leaves its reservation.
    installation.create_map("passing", "a").await.unwrap();
    eventually("it is settled", async || {
        installation.reservations().await["open"] == json!([])
    })
    .await;
    assert!(
        installation
            .create_map("stored", "b c")
            .await
            .unwrap_err()
            .contains("already exists")
    );

    let written = [
        ("secrets", "watchkeeper-tls"),
        ("configmaps", RESERVATIONS),
        ("leases", "watchkeeper"),
    ];
    let mut stored = Vec::new();
    for (resource, name) in USERS_OWN
        .map(|(resource, name, _)| (resource, name))
        .into_iter()
        .chain(written)
    {
        let mut object = home.get(resource, name).await;
        object["metadata"]
            .as_object_mut()
            .unwrap()
            .retain(|field, _| field == "name" || field == "labels");
        stored.push(json!({"resource": resource, "object": object}));
    }
    fs::write(
        release.join("stored.json"),
        format!("{:#}\n", json!(stored)),
    )
    .unwrap();
}

/// The objects of `stored.json`, each with its resource.
struct Stored(Vec<Value>);

impl Stored {
    fn read(release: &Path) -> Self {
        let mut stored: Vec<Value> =
            serde_json::from_slice(&fs::read(release.join("stored.json")).unwrap()).unwrap();
        // A reservation lasts 40 s. These have to outlast the test.
        let record = stored
            .iter_mut()
            .find(|item| item["resource"] == "configmaps")
            .unwrap();
        let text = &mut record["object"]["data"]["reservations.json"];
        let mut reservations = yaml(text.as_str().unwrap());
        for open in reservations["open"].as_array_mut().unwrap() {
            open["made"] = (Timestamp::now() + SignedDuration::from_hours(1))
                .to_string()
                .into();
        }
        *text = reservations.to_string().into();
        Self(stored)
    }

    fn objects(&self, resource: &str) -> impl Iterator<Item = &Value> {
        self.0
            .iter()
            .filter(move |item| item["resource"] == resource)
            .map(|item| &item["object"])
    }

    fn only(&self, resource: &str) -> &Value {
        self.objects(resource).next().unwrap()
    }

    async fn restore(&self, home: &Admin) {
        for item in &self.0 {
            let resource = item["resource"].as_str().unwrap();
            let object = &item["object"];
            home.create(resource, name_of(object), object)
                .await
                .unwrap();
            if let Some(status) = object.get("status") {
                let target = format!("{}/status", name_of(object));
                home.patch(resource, &target, json!({"status": status}))
                    .await
                    .unwrap();
            }
        }
    }
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// Whether `whole` has everything that `part` has. It may have more fields.
fn includes(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Object(fields)) => fields
            .iter()
            .all(|(name, value)| includes(&whole[name], value)),
        (Value::Array(all), Value::Array(items)) => {
            all.len() == items.len()
                && all
                    .iter()
                    .zip(items)
                    .all(|(whole, part)| includes(whole, part))
        }
        _ => whole == part,
    }
}

async fn assert_specs_are_whole(installation: &Installation, stored: &Stored) {
    for resource in [SETS, RULES] {
        for before in stored.objects(resource) {
            let name = name_of(before);
            let spec = installation.home.get(resource, name).await["spec"].clone();
            assert!(
                includes(&spec, &before["spec"]),
                "the server has {spec} for {name}"
            );
            let understood = match resource {
                SETS => json!(serde_json::from_value::<FollowSetSpec>(spec).unwrap()),
                _ => json!(serde_json::from_value::<QuotaRuleSpec>(spec).unwrap()),
            };
            assert!(
                includes(&understood, &before["spec"]),
                "the operator reads {understood} for {name}"
            );
        }
    }
}

/// Each object's status is cleared, and today's operator has to arrive at the same conditions.
async fn assert_conditions_are_the_same(installation: &Installation, stored: &Stored) {
    let home = &installation.home;
    for resource in [SETS, RULES] {
        for before in stored.objects(resource) {
            let name = name_of(before);
            home.patch(
                resource,
                &format!("{name}/status"),
                "status: {conditions: []}",
            )
            .await
            .unwrap();
            for condition in before["status"]["conditions"].as_array().unwrap() {
                let [kind, reason] =
                    ["type", "reason"].map(|field| condition[field].as_str().unwrap());
                home.condition(resource, name, kind, reason).await;
            }
        }
    }
}

/// Tokens move on by one at a time, so the release's replicas know the first that is put to use.
async fn assert_token_is_taken_over(installation: &Installation, stored: &Stored) {
    let before = stored.only("secrets")["data"]["tokens"].as_str().unwrap();
    let before = String::from_utf8(STANDARD.decode(before).unwrap()).unwrap();
    let after = api::secret_part(&installation.home, "tokens").await;
    assert!(
        before.contains(words(&after)[1]),
        "the path token is a new one"
    );
}

async fn assert_certificate_is_taken_over(installation: &Installation, stored: &Stored) {
    let before = &stored.only("secrets")["data"];
    let after = &installation.home.get("secrets", "watchkeeper-tls").await["data"];
    let text = |data: &Value, key: &str| {
        String::from_utf8(STANDARD.decode(data[key].as_str().unwrap()).unwrap()).unwrap()
    };

    let mut unchanged = vec!["ca.crt", "ca.key", "ca-issued", "tls-names"];
    // The certificate is renewed after 60 days, by the same authority.
    let issued: Timestamp = text(before, "tls-issued").parse().unwrap();
    if Timestamp::now().duration_since(issued) < SignedDuration::from_hours(59 * 24) {
        unchanged.extend(["tls.crt", "tls.key"]);
    }
    for key in unchanged {
        assert!(
            after[key].is_string() && after[key] == before[key],
            "{key} has changed"
        );
    }
    // The release's replicas would replace tokens of any other shape.
    assert_eq!(words(&text(after, "tokens")).len(), 3);
    text(after, "tokens-issued").parse::<Timestamp>().unwrap();
    let configuration = installation
        .home
        .get("validatingwebhookconfigurations", "watchkeeper.watchkeeper")
        .await;
    assert_eq!(
        configuration["webhooks"][0]["clientConfig"]["caBundle"],
        before["ca.crt"]
    );
}

async fn assert_reservation_still_holds(installation: &Installation, stored: &Stored) {
    // Of five entries, one is stored and two are reserved.
    assert!(
        installation
            .create_map("three", "x y z")
            .await
            .unwrap_err()
            .contains("exceeded quota")
    );
    // Two more are admitted, so today's code rewrites the record. As the name is taken, nothing is
    // stored that could move a watermark.
    let refusal = installation.create_map("stored", "x y").await.unwrap_err();
    assert!(refusal.contains("already exists"), "{refusal}");

    let before = yaml(
        stored.only("configmaps")["data"]["reservations.json"]
            .as_str()
            .unwrap(),
    );
    let after = installation.reservations().await;
    assert_eq!(
        after["version"], before["version"],
        "the release's replicas could not read it"
    );
    assert_eq!(after["open"][0], before["open"][0]);
    assert_ne!(after["open"], before["open"], "nothing was reserved");
    assert!(before["watermarks"]["configmaps"].is_u64());
    assert_eq!(after["watermarks"], before["watermarks"]);
}

#[tokio::test]
async fn an_upgrade_from_each_release_takes_over_all_that_it_stored() {
    if let Some(release) = releases::being_recorded() {
        record(&release).await;
    }
    for release in releases::all() {
        let installation = Installation::of(&release).await;
        let Installation { plane, home, .. } = &installation;
        let stored = Stored::read(&release);
        stored.restore(home).await;

        // This keeps the release's defaults, so today's templates meet values that lack every newer one.
        let upgrade = format!("upgrade watchkeeper {CHART} --reuse-values");
        tokio::join!(
            installation.helm(&upgrade),
            kubelet::run_job(plane, home, "watchkeeper-crds")
        );
        let _operator = installation.start_operator().await;
        assert_token_is_taken_over(&installation, &stored).await;

        home.set_is("charted", "Synced").await;
        home.condition(RULES, "charted", "Enforced", "Enforced")
            .await;
        let holder = &home.get("leases", "watchkeeper").await["spec"]["holderIdentity"];
        assert_ne!(holder, &stored.only("leases")["spec"]["holderIdentity"]);
        assert_specs_are_whole(&installation, &stored).await;
        assert_conditions_are_the_same(&installation, &stored).await;
        assert_certificate_is_taken_over(&installation, &stored).await;
        assert_reservation_still_holds(&installation, &stored).await;
    }
}

#[tokio::test]
async fn shared_quotas_can_be_set_in_the_upgrade_that_adds_their_crd() {
    let first = releases::all()
        .into_iter()
        .find(|release| release.ends_with("979148b"));
    let installation = Installation::of(&first.unwrap()).await;
    let Installation {
        plane,
        home,
        tenant,
    } = &installation;
    assert!(home.get("crds", SHARED).await.is_null());
    let upgrade = async |flags: &str| {
        let line = format!("upgrade watchkeeper {CHART} --reuse-values {flags}");
        tokio::join!(
            installation.helm(&line),
            kubelet::run_job(plane, home, "watchkeeper-crds")
        );
    };

    let spec = "{namespaces: {include: [tenant]}, hard: {cpu: 0.5}, enforcement: Deny, exempt: {users: [$(A)]}}";
    upgrade(&format!("--set-json sharedQuotas.team={}", yaml(spec))).await;
    let _operator = kubelet::run_deployment_with_webhook(plane, home, "watchkeeper").await;
    let status = home.condition(SHARED, "team", "Ready", "Synced").await;
    assert_eq!(status["hard"], json!({"cpu": "500m"}));
    assert_eq!(status["active"]["exempt"]["users"], json!(["$(A)"]));
    eventually("it is enforced", async || {
        let outcome = tenant.dry_create("pods", "p", POD).await;
        containing(format!("{outcome:?}"), "SharedQuota team")
    })
    .await;

    upgrade("--set sharedQuotas.team.hard.cpu=2").await;
    home.comes_to_have(SHARED, "team", "/status/hard/cpu", "2")
        .await;
    installation.helm("uninstall watchkeeper").await;
    assert!(home.get(SHARED, "team").await.is_null());
}
