//! A connection outlives its credentials.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use k8s_openapi::jiff::Timestamp;
use tempfile::TempDir;
use watchkeeper::connection::{Connection, Credentials, Health};

use super::scene::{self, Scene};
use crate::support::*;

/// Prints the file `reply` after as many seconds as `delay` says, and counts its runs in `runs`.
const PLUGIN: &str = r#"exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: sh,
    args: [-c, 'cd "$0"; echo >>runs; sleep "$(cat delay)"; cat reply', '$DIRECTORY']}"#;

/// A kubeconfig in a directory of its own.
struct Home {
    scene: &'static Scene,
    directory: TempDir,
}

impl Home {
    async fn with_user(user: &str) -> Self {
        let home = Self {
            scene: Scene::shared().await,
            directory: tempfile::tempdir().unwrap(),
        };
        home.write(
            "config",
            &scene::kubeconfig(scene::CLUSTER, user, scene::CONTEXT),
        );
        home.write("delay", "0");
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        let text = self.scene.fill(
            text,
            &[("DIRECTORY", self.directory.path().to_str().unwrap())],
        );
        scene::write(&self.path("new"), text);
        fs::rename(self.path("new"), self.path(name)).unwrap();
    }

    fn plugin_gives(&self, status: Value) {
        let reply = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status": status});
        self.write("reply", &reply.to_string());
    }

    fn plugin_gives_certificate(&self, user: &str, life: Duration, tells_expiry: bool) {
        let until = SystemTime::now() + life;
        let pair = self.scene.certificate(user, until);
        let expiry = tells_expiry.then(|| Timestamp::try_from(until).unwrap());
        self.plugin_gives(json!({"clientCertificateData": pair.certificate, "clientKeyData": pair.key, "expirationTimestamp": expiry}));
    }

    fn plugin_runs(&self) -> usize {
        fs::read(self.path("runs")).unwrap().len()
    }

    async fn connect(&self) -> Connection {
        Connection::open(Credentials::kubeconfig(Some(&self.path("config")), None))
            .await
            .unwrap()
    }
}

/// The last part of the name that the server knows a connection by, or the status of its refusal.
async fn who_is(connection: &Connection) -> String {
    let request = http::Request::post("/apis/authentication.k8s.io/v1/selfsubjectreviews");
    let (code, body) = fetch(&connection.client(), request, "{}").await.unwrap();
    let review: Value = serde_json::from_slice(&body).unwrap();
    let name = review["status"]["userInfo"]["username"].as_str();
    name.map_or(code.to_string(), |name| {
        name.rsplit(':').next().unwrap().into()
    })
}

async fn becomes(connection: &Connection, user: &str) {
    eventually(&format!("the user is {user}"), async || {
        equal(who_is(connection).await, user)
    })
    .await;
}

#[tokio::test]
async fn a_plugin_is_run_once_while_its_credentials_are_good() {
    let home = Home::with_user(PLUGIN).await;
    home.plugin_gives(json!({"token": "$ALICE", "expirationTimestamp": "0001-01-01T00:00:00Z"}));
    let connection = home.connect().await;
    steadily(seconds(2), "the user is alice", async || {
        who_is(&connection).await == "alice"
    })
    .await;
    assert_eq!(home.plugin_runs(), 1);
}

#[tokio::test]
async fn a_plugin_is_run_again_when_its_certificate_expires() {
    let home = Home::with_user(PLUGIN).await;
    home.plugin_gives_certificate("first", seconds(5), true);
    let connection = home.connect().await;
    home.plugin_gives_certificate("second", 10 * MINUTE, true);
    becomes(&connection, "second").await;
    assert_eq!(home.plugin_runs(), 2);
}

#[tokio::test]
async fn a_plugin_is_run_again_when_it_says_that_a_valid_token_expires() {
    let home = Home::with_user(PLUGIN).await;
    home.plugin_gives(
        json!({"token": "$ALICE", "expirationTimestamp": Timestamp::now() + seconds(2)}),
    );
    let connection = home.connect().await;
    home.plugin_gives(json!({"token": "$BOB"}));
    becomes(&connection, "bob").await;
}

#[tokio::test]
async fn no_request_fails_when_a_certificate_expires_unannounced() {
    let home = Home::with_user(PLUGIN).await;
    home.plugin_gives_certificate("first", seconds(5), false);
    let connection = home.connect().await;
    home.plugin_gives_certificate("second", 10 * MINUTE, false);
    eventually("the user is second", async || {
        let user = who_is(&connection).await;
        assert_ne!(user, "401");
        user == "second"
    })
    .await;
}

#[tokio::test]
async fn a_plugin_that_is_slower_than_the_probe_still_ends_a_refusal() {
    let home = Home::with_user(PLUGIN).await;
    home.plugin_gives(json!({"token": "revoked"}));
    let connection = home.connect().await;
    assert!(matches!(connection.check().await, Health::Unauthorized(_)));
    home.write("delay", "6");
    home.plugin_gives(json!({"token": "$BOB"}));
    eventually("the probe passes", async || {
        equal(connection.health(), Health::Up)
    })
    .await;
}

#[tokio::test]
async fn a_plugin_that_fails_for_a_while_is_tried_again() {
    let home = Home::with_user(PLUGIN).await;
    home.plugin_gives(json!({"token": "revoked"}));
    let connection = home.connect().await;
    fs::remove_file(home.path("reply")).unwrap();
    let before = home.plugin_runs();
    eventually("it has failed twice", async || {
        who_is(&connection).await == "401" && home.plugin_runs() > before + 1
    })
    .await;
    home.plugin_gives(json!({"token": "$BOB"}));
    becomes(&connection, "bob").await;
}

#[tokio::test]
async fn a_burst_of_refusals_does_not_run_the_plugin_for_each() {
    let home = Home::with_user(PLUGIN).await;
    home.plugin_gives(json!({"token": "revoked"}));
    let connection = home.connect().await;
    let answers = futures::future::join_all((0..50).map(|_| who_is(&connection))).await;
    assert_eq!(answers, ["401"; 50]);
    assert!(home.plugin_runs() < 25, "{} runs", home.plugin_runs());
}

#[tokio::test]
async fn a_token_file_is_read_again_after_a_refusal() {
    let home = Home::with_user("tokenFile: token").await;
    home.write("token", "revoked");
    let connection = home.connect().await;
    home.write("token", "$BOB\n");
    // Sooner than the minute after which it is read anyway.
    within(seconds(30), "the user is bob", async || {
        equal(who_is(&connection).await, "bob")
    })
    .await;
}

#[tokio::test]
async fn certificate_files_are_read_again_after_a_refusal() {
    let home = Home::with_user("client-certificate: both.pem, client-key: both.pem").await;
    let write = |user: &str, until: SystemTime| {
        let pair = home.scene.certificate(user, until);
        home.write("both.pem", &(pair.certificate + &pair.key));
    };
    write("expired", SystemTime::now() - MINUTE);
    let connection = home.connect().await;
    write("renewed", SystemTime::now() + 10 * MINUTE);
    within(seconds(30), "the user is renewed", async || {
        equal(who_is(&connection).await, "renewed")
    })
    .await;
}

fn oidc_user(issuer: &str, id_token: &str) -> String {
    format!(
        "auth-provider: {{name: oidc, config: {{idp-issuer-url: 'https://{issuer}/realm', client-id: public, \
         idp-certificate-authority-data: $AUTHORITY_DATA, id-token: {id_token}, refresh-token: refresh-0}}}}"
    )
}

#[tokio::test]
async fn kubectl_can_still_log_in_after_we_have_used_up_its_refresh_token() {
    let issuer = Scene::shared().await.issuer(true).await;
    let home = Home::with_user(&oidc_user(&issuer.address, "$EXPIRED")).await;
    fs::set_permissions(home.path("config"), fs::Permissions::from_mode(0o640)).unwrap();
    let mut expected = yaml(&fs::read_to_string(home.path("config")).unwrap());
    assert_eq!(who_is(&home.connect().await).await, "bob");

    let settings = &mut expected["users"][0]["user"]["auth-provider"]["config"];
    settings["id-token"] = home.scene.fill("$BOB", &[]).into();
    settings["refresh-token"] = "refresh-1".into();
    let written = fs::read_to_string(home.path("config")).unwrap();
    assert_eq!(yaml(&written), expected);
    assert_eq!(
        fs::metadata(home.path("config"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o640
    );

    home.write(
        "config",
        &written.replace(&home.scene.fill("$BOB", &[]), "$EXPIRED"),
    );
    assert!(
        run("kubectl", home.path("config"), &words("auth whoami"))
            .await
            .ok()
            .contains("bob")
    );
}

#[tokio::test]
async fn tokens_that_kubectl_has_refreshed_are_taken_over() {
    let issuer = Scene::shared().await.issuer(true).await;
    // It does not expire, and the server does not know it.
    let home = Home::with_user(&oidc_user(
        &issuer.address,
        "e30.eyJleHAiOjk5OTk5OTk5OTl9.e30",
    ))
    .await;
    let connection = home.connect().await;
    assert_eq!(who_is(&connection).await, "401");
    home.write(
        "config",
        &scene::kubeconfig(
            scene::CLUSTER,
            &oidc_user(&issuer.address, "$ALICE"),
            scene::CONTEXT,
        ),
    );
    becomes(&connection, "alice").await;
}

#[tokio::test]
async fn a_kubeconfig_that_cannot_be_written_still_connects() {
    let issuer = Scene::shared().await.issuer(true).await;
    let home = Home::with_user(&oidc_user(&issuer.address, "$EXPIRED")).await;
    home.write("config.lock", "");
    let before = fs::read(home.path("config")).unwrap();
    assert_eq!(who_is(&home.connect().await).await, "bob");
    assert!(fs::read(home.path("config")).unwrap() == before && home.path("config.lock").exists());
}
