//! An API server that knows several users, with a proxy and an OIDC issuer beside it.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::SystemTime,
};

use axum::{Router, http::StatusCode, response::Redirect, routing};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SigningKey,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::OnceCell,
};
use tokio_util::task::AbortOnDropHandle;
use watchkeeper::testing::free_port;
use x509_cert::der::{Any, Decode, Encode, asn1::BitString};

use crate::support::*;

/// A certificate and its key, as PEM.
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

/// The ServiceAccounts `alice` and `bob` are in the namespace `users`. Nobody has any rights.
pub struct Scene {
    pub plane: ControlPlane,
    authority: CertifiedIssuer<'static, KeyPair>,
    /// What `$NAME` stands for in the files of a test.
    texts: BTreeMap<String, String>,
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn authority_named(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = named(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn sign(params: CertificateParams, authority: &CertifiedIssuer<'static, KeyPair>) -> Pair {
    let key = KeyPair::generate().unwrap();
    Pair {
        certificate: params.signed_by(&key, authority).unwrap().pem(),
        key: key.serialize_pem(),
    }
}

/// The same certificate without a version and extensions, as `openssl x509 -req` has long made them.
fn as_version_1(certificate: &str, authority: &CertifiedIssuer<'static, KeyPair>) -> String {
    let mut parts = Vec::<Any>::from_der(pem::parse(certificate).unwrap().contents()).unwrap();
    let fields = Vec::<Any>::from_der(&parts[0].to_der().unwrap()).unwrap();
    let content = fields[1..7].to_vec().to_der().unwrap();
    let signature = BitString::from_bytes(&authority.key().sign(&content).unwrap()).unwrap();
    parts[0] = Any::from_der(&content).unwrap();
    parts[2] = Any::from_der(&signature.to_der().unwrap()).unwrap();
    pem::encode(&pem::Pem::new("CERTIFICATE", parts.to_der().unwrap()))
}

impl Scene {
    pub async fn shared() -> &'static Self {
        static SCENE: OnceCell<Scene> = OnceCell::const_new();
        SCENE.get_or_init(Self::start).await
    }

    async fn start() -> Self {
        let authority = authority_named("test authority");
        let signed = sign(named("signed.test"), &authority);
        let flagged = authority_named("flagged.test");
        let scratch = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            fs::write(scratch.path().join(name), text).unwrap();
            scratch.path().join(name).display().to_string()
        };
        let for_name = |name: &str, certificate: &str, key: &str| {
            let certificate = write(&format!("{name}.crt"), certificate);
            format!(
                "--tls-sni-cert-key={certificate},{}:{name}",
                write(&format!("{name}.key"), key)
            )
        };
        let plane = ControlPlane::builder()
            .etcd("etcd-3.5")
            .api_server_flag(format!(
                "--client-ca-file={}",
                write("ca.crt", &authority.pem())
            ))
            .api_server_flag(for_name("signed.test", &signed.certificate, &signed.key))
            .api_server_flag(for_name(
                "flagged.test",
                &flagged.pem(),
                &flagged.key().serialize_pem(),
            ))
            .start()
            .await
            .unwrap();

        let carol = sign(named("carol"), &authority);
        let mut texts = BTreeMap::new();
        for (name, pem) in [
            (
                "CA",
                fs::read_to_string(plane.directory().join("tls.crt")).unwrap(),
            ),
            ("AUTHORITY", authority.pem()),
            ("SIGNED", signed.certificate),
            ("FLAGGED", flagged.pem()),
            ("CAROL_V1", as_version_1(&carol.certificate, &authority)),
            ("CAROL_CRT", carol.certificate),
            ("CAROL_KEY", carol.key),
        ] {
            texts.insert(format!("{name}_DATA"), STANDARD.encode(&pem));
            texts.insert(format!("{name}_PEM"), pem);
        }
        let wrapped = |width: usize, separator: &str| {
            let lines: Vec<_> = texts["CA_DATA"]
                .as_bytes()
                .chunks(width)
                .map(String::from_utf8_lossy)
                .collect();
            lines.join(separator)
        };
        let variants = [
            ("CA_WRAPPED", wrapped(76, "\n      ")),
            ("CA_ESCAPED", wrapped(64, "\\r\\n")),
            ("CA_TWICE", STANDARD.encode(&texts["CA_DATA"])),
            (
                "CA_WINDOWS",
                STANDARD.encode(texts["CA_PEM"].replace('\n', "\r\n").trim_end()),
            ),
            ("PORT", plane.port().to_string()),
            ("SERVER", format!("https://127.0.0.1:{}", plane.port())),
            ("ADMIN", plane.token().into()),
            (
                "EXPIRED",
                format!("e30.{}.e30", URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#)),
            ),
            ("CLOSED", format!("127.0.0.1:{}", free_port().unwrap())),
        ];
        texts.extend(variants.map(|(name, text)| (name.to_owned(), text)));
        let users = Admin::new(&plane, "users").await;
        for account in ["alice", "bob"] {
            users.put("serviceaccounts", account, "{}").await;
            texts.insert(
                account.to_uppercase(),
                plane.token_of("users", account, &[]).await.unwrap(),
            );
        }
        Self {
            plane,
            authority,
            texts,
        }
    }

    /// Replaces each `$NAME`, by `more` or by the scene's own texts.
    pub fn fill(&self, text: &str, more: &[(&str, &str)]) -> String {
        // In reverse order a name comes before any that it starts with.
        let own = self
            .texts
            .iter()
            .rev()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        more.iter()
            .copied()
            .chain(own)
            .fold(text.into(), |text, (name, value)| {
                text.replace(&format!("${name}"), value)
            })
    }

    /// A client certificate for a user, which is valid until then.
    pub fn certificate(&self, user: &str, until: SystemTime) -> Pair {
        let mut params = named(user);
        params.not_after = until.into();
        sign(params, &self.authority)
    }

    /// An HTTP proxy that leads to the API server whatever host it is asked for. It wants the user
    /// `me` with the password `p@ss`.
    pub async fn tunnel(&self) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let port = self.plane.port();
        let serve = move |caller: TcpStream| async move {
            let mut caller = BufReader::new(caller);
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") && caller.read_line(&mut head).await? > 0 {}
            if !head.contains(&STANDARD.encode("me:p@ss")) {
                return caller
                    .write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
                    .await;
            }
            caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
            tokio::io::copy_bidirectional(&mut caller, &mut server)
                .await
                .map(drop)
        };
        let task = tokio::spawn(async move {
            loop {
                tokio::spawn(serve(listener.accept().await.unwrap().0));
            }
        });
        Server {
            address,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// An OIDC issuer under `$AUTHORITY`, which gives Bob's token for the refresh token `refresh-N`.
    /// With `rotates`, N starts at 0 and each is good once; without, it stays 0. It takes the
    /// client `public` only in the form, and any other only in a header with the secret `s3cr3t`.
    pub async fn issuer(&self, rotates: bool) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let metadata =
            json!({"token_endpoint": format!("https://{address}/realm/token")}).to_string();
        let id_token = self.texts["BOB"].clone();
        let generation = Arc::new(AtomicUsize::new(0));
        let exchange = move |headers: http::HeaderMap, form: String| async move {
            let basic = format!("Basic {}", STANDARD.encode("private:s3cr3t"));
            let is_known = form.contains("client_id=public")
                || headers
                    .get("authorization")
                    .is_some_and(|given| *given == basic);
            if !is_known
                || !form.contains(&format!(
                    "refresh_token=refresh-{}",
                    generation.load(Ordering::SeqCst)
                ))
            {
                return Err(StatusCode::BAD_REQUEST);
            }
            generation.fetch_add(rotates.into(), Ordering::SeqCst);
            let next = format!("refresh-{}", generation.load(Ordering::SeqCst));
            let reply =
                json!({"access_token": "unused", "id_token": id_token, "refresh_token": next});
            Ok(([("content-type", "application/json")], reply.to_string()))
        };
        let routes = Router::new()
            .route(
                "/realm/.well-known/openid-configuration",
                routing::get(metadata),
            )
            .route(
                "/moved/.well-known/openid-configuration",
                routing::get(Redirect::permanent(
                    "/realm/.well-known/openid-configuration",
                )),
            )
            .route("/realm/token", routing::post(exchange));

        let key = KeyPair::generate().unwrap();
        let certificate = named("127.0.0.1").signed_by(&key, &self.authority).unwrap();
        #[allow(deprecated, reason = "ring is the only provider here")]
        let config = rustls::ServerConfig::builder().with_no_client_auth();
        let config = config.with_single_cert(
            vec![certificate.der().clone()],
            key.serialize_der().try_into().unwrap(),
        );
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
        let task = tokio::spawn(async move {
            loop {
                let handshake = acceptor.accept(listener.accept().await.unwrap().0);
                let service = TowerToHyperService::new(routes.clone());
                tokio::spawn(async move {
                    let stream = TokioIo::new(handshake.await.ok()?);
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(stream, service)
                        .await
                        .ok()
                });
            }
        });
        Server {
            address,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

/// A server on loopback, which ends when this is dropped.
pub struct Server {
    pub address: String,
    _task: AbortOnDropHandle<()>,
}

/// A kubeconfig with one context. Each argument is the inside of a YAML flow mapping.
pub fn kubeconfig(cluster: &str, user: &str, context: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Config\ncurrent-context: x\n\
         clusters:\n- name: c\n  cluster: {{{cluster}}}\n\
         users:\n- name: u\n  user: {{{user}}}\n\
         contexts:\n- name: x\n  context: {{{context}}}\n"
    )
}

pub const CLUSTER: &str = "server: '$SERVER', certificate-authority-data: $CA_DATA";
pub const CONTEXT: &str = "cluster: c, user: u";

/// Writes a file and its directory. Anyone may run it, as it may be a plugin.
pub fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}
