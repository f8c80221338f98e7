//! Pod templates, no two alike.

use serde_json::{Value, json};

use super::random::Random;

pub fn template(random: &mut Random, app: &str) -> Value {
    let team = random.word();
    let version = random.version();
    let port = random.pick(&[3000, 8000, 8080, 8443, 9000]);
    let labels = json!({
        "app": app, "team": team, "app.kubernetes.io/version": version,
        "app.kubernetes.io/managed-by": random.pick(&["Helm", "argocd", "kustomize"]),
    });
    let mut annotations = json!({"checksum/config": random.hex(64)});
    if random.chance(50) {
        annotations["prometheus.io/port"] = port.to_string().into();
        annotations["prometheus.io/scrape"] = "true".into();
    }

    let image = format!("registry.example.com/{team}/{app}:{version}");
    let mut server = server(random, app, &image, port);
    let mut volumes = Vec::new();
    if random.chance(60) {
        let source = json!({"name": format!("{app}-{}", random.suffix(10)), "defaultMode": 420});
        volumes.push(json!({"name": "config", "configMap": source}));
        server["volumeMounts"] =
            json!([{"name": "config", "mountPath": format!("/etc/{app}"), "readOnly": true}]);
    }
    let mut containers = vec![server];
    if random.chance(25) {
        containers.push(sidecar(random));
    }

    let spread = json!([{
        "maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": app}},
    }]);

    json!({
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": {
            "containers": containers, "volumes": volumes, "serviceAccount": app, "serviceAccountName": app,
            "dnsPolicy": "ClusterFirst", "restartPolicy": "Always", "schedulerName": "default-scheduler",
            "topologySpreadConstraints": spread, "nodeSelector": {"pool": random.word()},
            "securityContext": {}, "terminationGracePeriodSeconds": random.pick(&[30, 30, 60, 120]),
        },
    })
}

/// The application's own container.
fn server(random: &mut Random, app: &str, image: &str, port: u16) -> Value {
    let mut server = container(random, app, image, port);
    server["env"] = (0..random.usize(4..16))
        .map(|n| variable(random, app, n))
        .collect();
    server["readinessProbe"] = probe(random, "/ready", port);
    if random.chance(60) {
        server["livenessProbe"] = probe(random, "/healthz", port);
    }
    if random.chance(50) {
        server["securityContext"] = json!({"allowPrivilegeEscalation": false, "runAsUser": random.u16(1000..), "runAsNonRoot": true});
    }
    server
}

fn sidecar(random: &mut Random) -> Value {
    let name = random.pick(&["proxy", "log-shipper", "exporter"]);
    let image = format!(
        "registry.example.com/platform/{name}:1.{}.0",
        random.u8(..6)
    );
    container(random, name, &image, 15090)
}

fn container(random: &mut Random, name: &str, image: &str, port: u16) -> Value {
    let cpu = 25 * random.u32(1..40);
    let memory = 32 * random.u32(1..16);
    json!({
        "name": name, "image": image, "imagePullPolicy": "IfNotPresent",
        "ports": [{"name": "http", "containerPort": port, "protocol": "TCP"}],
        "resources": {
            "requests": {"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")},
            "limits": {"memory": format!("{}Mi", 2 * memory)},
        },
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
    })
}

fn variable(random: &mut Random, app: &str, number: usize) -> Value {
    let ending = [
        "URL", "TIMEOUT", "KEY", "HOST", "ID", "MODE", "LIMIT", "TOKEN", "REGION",
    ][number % 9];
    let name = format!("{}_{ending}", random.word().to_uppercase());
    let value = match ending {
        "URL" | "HOST" => format!(
            "{}-{}.{}.svc.cluster.local",
            random.word(),
            random.word(),
            random.word()
        ),
        "TIMEOUT" | "LIMIT" => random.u16(1..5000).to_string(),
        "ID" => random.uid(),
        "KEY" | "TOKEN" => {
            return json!({"name": name, "valueFrom": {"secretKeyRef": {"name": app, "key": random.word()}}});
        }
        _ => random.word().into(),
    };
    json!({"name": name, "value": value})
}

fn probe(random: &mut Random, path: &str, port: u16) -> Value {
    json!({
        "httpGet": {"path": path, "port": port, "scheme": "HTTP"}, "periodSeconds": random.pick(&[5, 10, 30]),
        "timeoutSeconds": random.u8(1..6), "successThreshold": 1, "failureThreshold": random.u8(3..7),
    })
}
