//! The read API.

use base64::Engine;
use watchkeeper::{
    connection::{Connection, Endpoint},
    testing::free_port,
};

use crate::{operator::owners::TEMPLATE, support::*};

pub async fn secret_part(home: &Admin, key: &str) -> String {
    let secret = home.get("secrets", "watchkeeper-tls").await;
    String::from_utf8(
        base64::engine::general_purpose::STANDARD
            .decode(secret["data"][key].as_str().unwrap())
            .unwrap(),
    )
    .unwrap()
}

async fn endpoint(home: &Admin, port: u16, token: &str) -> Endpoint {
    Endpoint::new(format!("https://127.0.0.1:{port}"))
        .certificate_authority(secret_part(home, "ca.crt").await)
        .token(token)
}

pub async fn client(home: &Admin, port: u16, token: &str) -> kube::Client {
    Connection::open(endpoint(home, port, token).await.into())
        .await
        .unwrap()
        .client()
}

pub async fn get(client: &kube::Client, path: &str) -> (u16, Value) {
    let (code, body) = fetch(client, http::Request::get(path), "").await.unwrap();
    (code, serde_json::from_slice(&body).unwrap())
}

async fn arrange(home: &Admin) {
    let deployment = home
        .put("deployments", "web", TEMPLATE.replace("NAME", "web"))
        .await;
    let set = home
        .put(
            "replicasets",
            "web-1",
            under(reference(&deployment), &TEMPLATE.replace("NAME", "web")),
        )
        .await;
    home.put(
        "pods",
        "web-1-a",
        under(
            reference(&set),
            "{metadata: {labels: {app: web}}, spec: {nodeName: n1, containers: [{name: c, image: i}]}}",
        ),
    )
    .await;
    home.put("pods", "other", POD).await;
    home.put("secrets", "s", "stringData: {k: hunter2}").await;
    let resources = "[{resource: secrets}, {resource: nodes}, {resource: services, labelSelector: app=web}, {resource: configmaps, cache: None}]";
    let spec = format!(
        "{{namespaces: {{include: [{}]}}, presets: [Workloads], resources: {resources}}}",
        home.namespace
    );
    home.declare("followsets", &home.namespace, spec).await;
    home.set_is(&home.namespace, "Synced").await;
}

#[tokio::test]
async fn kubectl_reads_the_cache_and_never_gets_a_silent_part() {
    let (plane, home, port) = (
        shared().await,
        Admin::new(shared().await, "reading").await,
        free_port().unwrap(),
    );
    let proxy = Proxy::start(plane).await;
    let _operator = Operator::through(
        plane,
        proxy.endpoint(),
        &home,
        &format!("--api-addr=127.0.0.1:{port}"),
    )
    .await;
    arrange(&home).await;
    home.put("configmaps", "live", "{}").await;
    let kubeconfig = plane
        .write_kubeconfig("reading", endpoint(&home, port, plane.token()).await)
        .unwrap();
    for (arguments, expected) in [
        ("pods", "pod/other pod/web-1-a"),
        ("po -l app=web", "pod/web-1-a"),
        (
            "pods --field-selector spec.nodeName=n1,status.phase=Pending",
            "pod/web-1-a",
        ),
        ("pods --field-selector metadata.name!=web-1-a", "pod/other"),
        ("deploy/web", "deployment.apps/web"),
        ("cm", "configmap/live"),
        ("svc -l app=web,x", ""),
    ] {
        assert_eq!(
            words(
                &run(
                    "kubectl",
                    &kubeconfig,
                    &words(&format!("-n reading get -o name {arguments}"))
                )
                .await
                .ok()
            )
            .join(" "),
            expected
        );
    }

    let client = client(&home, port, plane.token()).await;
    for (path, code, cause) in [
        ("/api/v1/namespaces/reading/pods/absent", 404, "not found"),
        ("/api/v1/pods", 400, "not followed in all namespaces"),
        (
            "/api/v1/namespaces/default/pods/x",
            400,
            "not followed in the namespace",
        ),
        (
            "/api/v1/namespaces/reading/limitranges",
            400,
            "not followed",
        ),
        (
            "/api/v1/namespaces/reading/services",
            400,
            "only under a selector",
        ),
        (
            "/api/v1/namespaces/reading/services/x",
            400,
            "only under a selector",
        ),
        ("/api/v1/namespaces/reading/secrets/s", 406, "metadata only"),
        ("/api/v1/namespaces/reading/nodes", 404, "no such path"),
        (
            "/api/v1/namespaces/reading/pods?watch=true",
            405,
            "does not watch",
        ),
        (
            "/api/v1/namespaces/reading/pods?fieldSelector=spec.x=1",
            400,
            "cannot be selected",
        ),
        (
            "/api/v1/namespaces/reading/pods?labelSelector=a,",
            400,
            "bad label selector",
        ),
        ("/clusters/nowhere/api/v1/pods", 404, "no cluster named"),
        (
            &format!("/api/v1/pods?x={}", "y".repeat(17_000)),
            414,
            "longer than",
        ),
    ] {
        let (found, status) = get(&client, path).await;
        assert!(
            found == code
                && status["kind"] == "Status"
                && status["message"].as_str().unwrap().contains(cause),
            "{path:.80}: {status}"
        );
    }
    let metadata = http::Request::get("/api/v1/namespaces/reading/secrets").header(
        "accept",
        "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
    );
    let list: Value =
        serde_json::from_slice(&fetch(&client, metadata, "").await.unwrap().1).unwrap();
    assert_eq!(
        (
            &list["items"][0]["metadata"]["name"],
            &list["items"][0]["data"]
        ),
        (&json!("s"), &Value::Null)
    );

    proxy.fail("/pods", Fault::Status(500), usize::MAX);
    proxy.strike(Blow::Cut);
    eventually("a stale list is refused", async || {
        equal(get(&client, "/api/v1/namespaces/reading/pods").await.0, 503)
    })
    .await;
}

#[tokio::test]
async fn a_caller_sees_only_what_the_cluster_would_show_them() {
    let (plane, home, ports) = (
        shared().await,
        Admin::new(shared().await, "guarded").await,
        [(); 2].map(|()| free_port().unwrap()),
    );
    let flags = ports.map(|port| format!("--api-addr=127.0.0.1:{port}"));
    let operators = tokio::join!(
        Operator::start(plane, &home, &flags[0]),
        Operator::start(plane, &home, &flags[1])
    );
    arrange(&home).await;
    home.grant(false, &["get,list:pods", "get:deployments.apps"])
        .await;
    let (pod, deployment) = (
        "/api/v1/namespaces/guarded/pods/web-1-a",
        "/apis/apps/v1/namespaces/guarded/deployments/web",
    );
    let token = home.token(plane, &[]).await;
    for (token, code) in [
        ("", 401),
        ("wrong", 401),
        (&home.token(plane, &["other"]).await, 401),
        (&home.token(plane, &["watchkeeper"]).await, 200),
        (&token, 200),
    ] {
        // Both replicas have to present a certificate from the one authority.
        for port in ports {
            let client = client(&home, port, token).await;
            eventually("the answer is right", async || {
                equal(get(&client, pod).await.0, code)
            })
            .await;
        }
    }

    let (tenant, admin) = (
        client(&home, ports[0], &token).await,
        client(&home, ports[0], plane.token()).await,
    );
    for path in [
        "/apis/apps/v1/namespaces/guarded/deployments",
        "/api/v1/namespaces/default/pods",
        "/api/v1/nodes",
        "/api/v1/namespaces/guarded/secrets/s/owner",
    ] {
        assert_eq!(get(&tenant, path).await.0, 403, "{path}");
    }
    let kinds = |list: &Value| {
        list.as_array()
            .unwrap()
            .iter()
            .map(|id| id["kind"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    for (client, state, chain, dependents) in [
        (
            &admin,
            "resolved",
            "Pod ReplicaSet Deployment",
            "ReplicaSet Pod",
        ),
        (&tenant, "forbidden", "Pod ReplicaSet", ""),
    ] {
        let answer = get(client, &format!("{pod}/owner")).await.1;
        assert_eq!(
            (answer["state"].as_str().unwrap(), &*kinds(&answer["chain"])),
            (state, chain)
        );
        assert_eq!(
            kinds(&get(client, &format!("{deployment}/dependents")).await.1["items"]),
            dependents
        );
    }
    assert!(!operators.0.process.log().contains(&token));

    home.grant(false, &[]).await;
    eventually("a right that was taken away is gone", async || {
        equal(get(&tenant, pod).await.0, 403)
    })
    .await;
    let authority = secret_part(&home, "ca.crt").await;
    home.delete("secrets", "watchkeeper-tls").await;
    eventually("the Secret is back", async || {
        home.get("secrets", "watchkeeper-tls").await.is_object()
    })
    .await;
    assert_ne!(secret_part(&home, "ca.crt").await, authority);
    for port in ports {
        let client = client(&home, port, plane.token()).await;
        eventually("the new certificate is served", async || {
            fetch(&client, http::Request::get(pod), "").await
        })
        .await;
    }
}

#[tokio::test]
async fn a_certificate_of_the_users_own_is_served() {
    let (plane, home, port) = (
        shared().await,
        Admin::new(shared().await, "own-certificate").await,
        free_port().unwrap(),
    );
    let _operator = Operator::start(
        plane,
        &home,
        &format!(
            "--api-addr=127.0.0.1:{port} --tls-cert-dir={}",
            plane.directory().display()
        ),
    )
    .await;
    let endpoint = Endpoint::new(format!("https://127.0.0.1:{port}"))
        .certificate_authority(std::fs::read(plane.directory().join("tls.crt")).unwrap());
    let client = Connection::open(endpoint.token(plane.token()).into())
        .await
        .unwrap()
        .client();
    assert_eq!(get(&client, "/version").await.1["major"], "1");
    assert_eq!(text(&plain(port), "/version").await, "");
}
