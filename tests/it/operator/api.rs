//! The read API.

use http::StatusCode;
use watchkeeper::testing::free_port;

use crate::support::{api::get, *};

const FOLLOWED: &str = "presets: [Workloads], resources: [{resource: secrets}, {resource: nodes}, \
    {resource: services, labelSelector: app=web}, {resource: configmaps, cache: None}]";
const WEB_POD: &str = "
metadata: {labels: {app: web}}
spec: {nodeName: n1, containers: [{name: c, image: i}]}";

/// An operator that serves the read API.
struct Replica {
    operator: Operator,
    port: u16,
}

impl Replica {
    async fn start(home: &Admin, proxy: &Proxy, flags: &str) -> Self {
        let port = free_port().unwrap();
        let flags = format!("--api-addr=127.0.0.1:{port} {flags}");
        let operator = Operator::through(shared().await, proxy.endpoint(), home, &flags).await;
        Self { operator, port }
    }
}

/// A namespace with a Deployment, two pods and a Secret, which every replica has cached.
struct Scene {
    plane: &'static ControlPlane,
    home: Admin,
    proxy: Proxy,
    replicas: Vec<Replica>,
}

impl Scene {
    async fn new(name: &str) -> Self {
        Self::with_replicas(name, 1).await
    }

    /// They start together, and so race to create the certificate.
    async fn with_replicas(name: &str, count: usize) -> Self {
        let home = Admin::shared(name).await;
        let set = home.replica_set().await;
        home.put("pods", "web-1-a", child_of(&set, WEB_POD)).await;
        home.put("pods", "other", POD).await;
        home.put("secrets", "s", "stringData: {k: hunter2}").await;
        home.declare_here(FOLLOWED).await;
        let proxy = Proxy::shared().await;
        let starts = (0..count).map(|_| Replica::start(&home, &proxy, ""));
        let replicas = futures::future::join_all(starts).await;
        home.set_is(name, "Synced").await;
        Self {
            plane: shared().await,
            home,
            proxy,
            replicas,
        }
    }

    /// The path of something in the core group and in this namespace.
    fn core(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.home.namespace)
    }

    async fn client(&self, token: &str) -> kube::Client {
        api::client(&self.home, self.replicas[0].port, token).await
    }

    async fn admin(&self) -> kube::Client {
        self.client(self.plane.token()).await
    }

    /// Lets the namespace's account read pods and get Deployments, and returns its token.
    async fn tenant_token(&self) -> String {
        self.home
            .grant(false, &["get,list:pods", "get:deployments.apps"])
            .await;
        self.home.token(self.plane, &[]).await
    }

    /// A client of that account, once its rights are in effect.
    async fn tenant(&self) -> kube::Client {
        let client = self.client(&self.tenant_token().await).await;
        self.comes_to_answer(&client, StatusCode::OK).await;
        client
    }

    /// Waits until a request for a pod gets this status.
    async fn comes_to_answer(&self, client: &kube::Client, expected: StatusCode) {
        let pod = self.core("pods/web-1-a");
        eventually(&format!("the answer is {expected}"), async || {
            let reply = fetch(client, http::Request::get(&pod), "").await;
            equal(reply.map_err(|error| error.to_string())?.0, expected)
        })
        .await;
    }
}

#[tokio::test]
async fn kubectl_reads_the_cache() {
    let scene = Scene::new("reading").await;
    scene.home.put("configmaps", "live", "{}").await;
    let endpoint = api::endpoint(&scene.home, scene.replicas[0].port, scene.plane.token()).await;
    let kubeconfig = scene.plane.write_kubeconfig("reading", endpoint).unwrap();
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
        let line = format!("-n reading get -o name {arguments}");
        let found = run("kubectl", &kubeconfig, &words(&line)).await.ok();
        assert_eq!(words(&found), words(expected), "{arguments}");
    }
}

#[tokio::test]
async fn what_cannot_be_answered_in_full_is_refused_with_its_cause() {
    let scene = Scene::new("refusing").await;
    let client = scene.admin().await;
    let here = |rest| scene.core(rest);
    let too_long = format!("/api/v1/pods?x={}", "y".repeat(17_000));
    for (path, code, cause) in [
        (here("pods/absent"), 404, "not found"),
        ("/api/v1/pods".into(), 400, "not followed in all namespaces"),
        (
            "/api/v1/namespaces/default/pods/x".into(),
            400,
            "not followed in the namespace",
        ),
        (here("limitranges"), 400, "not followed"),
        (here("services"), 400, "only under a selector"),
        (here("services/x"), 400, "only under a selector"),
        (here("secrets/s"), 406, "metadata only"),
        (here("nodes"), 404, "no such path"),
        (here("pods?watch=true"), 405, "does not watch"),
        (
            here("pods?fieldSelector=spec.x=1"),
            400,
            "cannot be selected",
        ),
        (here("pods?labelSelector=a,"), 400, "bad label selector"),
        (
            "/clusters/nowhere/api/v1/pods".into(),
            404,
            "no cluster named",
        ),
        (too_long, 414, "longer than"),
    ] {
        let (found, status) = get(&client, &path).await;
        assert_eq!(found, code, "{path:.80}: {status}");
        assert_eq!(status["kind"], "Status", "{path:.80}");
        assert_contains(status["message"].as_str().unwrap(), cause);
    }
}

#[tokio::test]
async fn secrets_are_listed_as_metadata() {
    let scene = Scene::new("secret-list").await;
    let accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
    let request = http::Request::get(scene.core("secrets")).header("accept", accept);
    let (_, body) = fetch(&scene.admin().await, request, "").await.unwrap();
    let list: Value = serde_json::from_slice(&body).unwrap();
    assert_eq!(list["items"][0]["metadata"]["name"], "s");
    assert!(list["items"][0]["data"].is_null());
    assert_lacks(list.to_string(), "aHVudGVyMg");
}

#[tokio::test]
async fn a_stale_list_is_refused() {
    let scene = Scene::new("stale-list").await;
    let client = scene.admin().await;
    let pods = scene.core("pods");
    assert_eq!(get(&client, &pods).await.0, StatusCode::OK);
    scene.proxy.fail("/pods", Fault::Status(500), usize::MAX);
    scene.proxy.strike(Blow::Cut);
    eventually("it is refused", async || {
        equal(get(&client, &pods).await.0, StatusCode::SERVICE_UNAVAILABLE)
    })
    .await;
}

#[tokio::test]
async fn every_replica_takes_only_tokens_that_are_meant_for_it() {
    let scene = Scene::with_replicas("guarded", 2).await;
    let Scene { plane, home, .. } = &scene;
    for (token, code) in [
        (scene.tenant_token().await, StatusCode::OK),
        (home.token(plane, &["watchkeeper"]).await, StatusCode::OK),
        (
            home.token(plane, &["other"]).await,
            StatusCode::UNAUTHORIZED,
        ),
        ("wrong".into(), StatusCode::UNAUTHORIZED),
        (String::new(), StatusCode::UNAUTHORIZED),
    ] {
        // Both have to present a certificate from the one authority.
        for replica in &scene.replicas {
            let client = api::client(home, replica.port, &token).await;
            scene.comes_to_answer(&client, code).await;
        }
    }
}

#[tokio::test]
async fn a_caller_is_refused_what_the_cluster_would_refuse_them() {
    let scene = Scene::new("limited").await;
    let tenant = scene.tenant().await;
    for path in [
        "/apis/apps/v1/namespaces/limited/deployments",
        "/api/v1/namespaces/default/pods",
        "/api/v1/nodes",
        "/api/v1/namespaces/limited/secrets/s/owner",
    ] {
        assert_eq!(get(&tenant, path).await.0, StatusCode::FORBIDDEN, "{path}");
    }
}

#[tokio::test]
async fn a_caller_is_allowed_just_what_the_cluster_allows_for_the_same_request() {
    let scene = Scene::new("agreeing").await;
    let followed = "presets: [Workloads], resources: [{resource: namespaces}]";
    scene.home.declare_here(followed).await;
    scene
        .home
        .grant(false, &["get,list:pods=web-1-a", "get:namespaces"])
        .await;
    let token = scene.home.token(scene.plane, &[]).await;
    let ours = scene.client(&token).await;
    let theirs = api::connect(scene.plane.endpoint().token(&token)).await;
    for (path, expected) in [
        (scene.core("pods?fieldSelector=metadata.name%3Dweb-1-a"), 200),
        (scene.core("pods?fieldSelector=spec.nodeName%3Dn1,metadata.name%3D%3Dweb-1-a&labelSelector=app"), 200),
        ("/api/v1/namespaces/agreeing".into(), 200),
        (scene.core("pods?fieldSelector=metadata.name%3Dother"), 403),
        (scene.core("pods?fieldSelector=metadata.name!%3Dweb-1-a"), 403),
        (scene.core("pods"), 403),
        ("/api/v1/namespaces/default".into(), 403),
    ] {
        for client in [&theirs, &ours] {
            eventually(&path, async || equal(get(client, &path).await.0, expected)).await;
        }
    }
    // What is reviewed is also what is listed.
    let twice = scene.core("pods?fieldSelector=&fieldSelector=metadata.name%3Dweb-1-a");
    assert_eq!(items(&get(&ours, &twice).await.1["items"]).len(), 1);
}

fn kinds(list: &Value) -> Vec<&str> {
    let ids = list.as_array().unwrap();
    ids.iter().map(|id| id["kind"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_chain_of_owners_ends_where_the_callers_rights_do() {
    let scene = Scene::new("chained").await;
    let path = scene.core("pods/web-1-a/owner");
    let (_, whole) = get(&scene.admin().await, &path).await;
    assert_eq!(whole["state"], "resolved");
    assert_eq!(kinds(&whole["chain"]), ["Pod", "ReplicaSet", "Deployment"]);
    let (_, part) = get(&scene.tenant().await, &path).await;
    assert_eq!(part["state"], "forbidden");
    assert_eq!(kinds(&part["chain"]), ["Pod", "ReplicaSet"]);
}

#[tokio::test]
async fn dependents_end_where_the_callers_rights_do() {
    let scene = Scene::new("depended").await;
    let path = "/apis/apps/v1/namespaces/depended/deployments/web/dependents";
    let (_, all) = get(&scene.admin().await, path).await;
    assert_eq!(kinds(&all["items"]), ["ReplicaSet", "Pod"]);
    let (_, none) = get(&scene.tenant().await, path).await;
    assert_eq!(none["items"], json!([]));
}

#[tokio::test]
async fn a_callers_token_is_never_logged() {
    let scene = Scene::new("discreet").await;
    let token = scene.tenant_token().await;
    let client = scene.client(&token).await;
    scene.comes_to_answer(&client, StatusCode::OK).await;
    assert_eq!(get(&client, "/api/v1/nodes").await.0, StatusCode::FORBIDDEN);
    get(&client, &scene.core("pods/web-1-a/owner")).await;
    assert_lacks(scene.replicas[0].operator.process.log(), &token);
}

#[tokio::test]
async fn a_right_that_is_taken_away_is_gone() {
    let scene = Scene::new("revoked").await;
    let tenant = scene.tenant().await;
    scene.home.grant(false, &[]).await;
    scene.comes_to_answer(&tenant, StatusCode::FORBIDDEN).await;
}

#[tokio::test]
async fn every_replica_serves_a_new_certificate_when_the_secret_is_deleted() {
    let scene = Scene::with_replicas("reissued", 2).await;
    let home = &scene.home;
    let authority = api::secret_part(home, "ca.crt").await;
    home.delete("secrets", "watchkeeper-tls").await;
    eventually("the Secret is back", async || {
        home.get("secrets", "watchkeeper-tls").await.is_object()
    })
    .await;
    assert_ne!(api::secret_part(home, "ca.crt").await, authority);
    for replica in &scene.replicas {
        let client = api::client(home, replica.port, scene.plane.token()).await;
        scene.comes_to_answer(&client, StatusCode::OK).await;
    }
}

#[tokio::test]
async fn a_certificate_of_the_users_own_is_served() {
    let plane = shared().await;
    let home = Admin::shared("own-certificate").await;
    let proxy = Proxy::shared().await;
    let flags = format!("--tls-cert-dir={}", plane.directory().display());
    let replica = Replica::start(&home, &proxy, &flags).await;
    let endpoint = loopback(replica.port).certificate_authority(certificate_of(plane));
    let client = api::connect(endpoint.token(plane.token())).await;
    assert_eq!(get(&client, "/version").await.1["major"], "1");
}

#[tokio::test]
async fn plain_http_gets_no_answer() {
    let scene = Scene::new("plain-http").await;
    assert_eq!(
        get(&scene.admin().await, "/version").await.0,
        StatusCode::OK
    );
    let request = http::Request::get("/version");
    let reply = fetch(&plain(scene.replicas[0].port), request, "").await;
    assert!(reply.is_err(), "{reply:?}");
}
