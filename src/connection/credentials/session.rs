//! Sends requests with credentials that are current. It logs in again when they expire, and after a 401.

use std::{env::consts, path::Path, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderValue, Request, Response, StatusCode, header, request::Parts};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{client::Body, config::Config};
use tokio::{sync::Mutex, time::Instant};

use super::{
    certificates::{ClientCertificate, Pem, ServerCertificateError},
    error::{MAX_URL_BYTES, Problem},
    file,
    target::{Method, Target},
};

/// How often a token or a certificate in a file is read again. The kubelet replaces a pod's token
/// minutes before it expires.
const REREAD: SignedDuration = SignedDuration::from_secs(60);
/// Credentials that stay bad must not have a plugin run for every request.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

/// kube panics when a request's path and the server's own do not fit into one `Uri`.
const MAX_PATH_BYTES: usize = u16::MAX as usize - 1 - MAX_URL_BYTES;

/// What sends a connection's requests.
#[derive(Clone)]
pub(in crate::connection) enum Backend {
    Session(Arc<Session>),
    /// A user's own, which is used as it is.
    Client(kube::Client),
}

impl Backend {
    /// Empty for a user's client, which does not tell.
    pub fn host(&self) -> &str {
        match self {
            Self::Session(session) => &session.host,
            Self::Client(_) => "",
        }
    }

    pub fn namespace(&self) -> &str {
        match self {
            Self::Session(session) => &session.namespace,
            Self::Client(client) => client.default_namespace(),
        }
    }

    pub async fn send(&self, request: Request<Body>) -> kube::Result<Response<Body>> {
        match self {
            Self::Session(session) => session.send(request).await,
            Self::Client(client) => client.send(request).await,
        }
    }
}

pub(in crate::connection) struct Session {
    /// The server's host and port.
    pub host: String,
    pub namespace: String,
    authorities: Vec<Vec<u8>>,
    user_agent: HeaderValue,
    /// Held for the whole of a renewal, so that requests wait for one and do not start their own.
    state: Arc<Mutex<State>>,
}

struct State {
    target: Target,
    /// A renewal replaces this only with other credentials, so its address tells whether they changed.
    login: Arc<Login>,
    expires: Option<Timestamp>,
    last_renewal: Option<Instant>,
    /// Why the last renewal failed, so that one cause is logged once.
    last_failure: Option<String>,
}

/// What proves who we are.
#[derive(Default, PartialEq)]
struct Proof {
    authorization: Option<HeaderValue>,
    certificate: Option<ClientCertificate>,
}

/// A proof, and a client whose connections present its certificate.
struct Login {
    proof: Proof,
    client: kube::Client,
}

impl Session {
    pub(super) async fn open(mut target: Target) -> Result<Self, Problem> {
        // A login that is given up halfway could lose a refresh token that has been spent.
        let login = tokio::spawn(async move { (obtain(&mut target).await, target) });
        let (obtained, target) = login.await.map_err(Problem::Panicked)?;
        let (proof, expires) = obtained?;
        let client = build_client(target.config.clone(), proof.certificate.clone()).await?;
        let url = &target.config.cluster_url;
        let host = url.host().unwrap_or_default();
        Ok(Self {
            host: url
                .port_u16()
                .map_or_else(|| host.to_owned(), |port| format!("{host}:{port}")),
            namespace: target.config.default_namespace.clone(),
            authorities: target.config.root_cert.clone().unwrap_or_default(),
            user_agent: user_agent(),
            state: Arc::new(Mutex::new(State {
                target,
                login: Arc::new(Login { proof, client }),
                expires,
                last_renewal: None,
                last_failure: None,
            })),
        })
    }

    /// A 401 means that the request was not carried out, so it is repeated if there are new credentials.
    pub async fn send(&self, request: Request<Body>) -> kube::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        if head
            .uri
            .path_and_query()
            .is_some_and(|path| path.as_str().len() > MAX_PATH_BYTES)
        {
            return Err(kube::Error::Service("the request's URL is too long".into()));
        }
        let spare_body = body.try_clone();
        let login = self.login(None).await;
        let response = self.send_as(&login, head.clone(), body).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let renewed = self.login(Some(&login)).await;
        match spare_body {
            Some(body) if !Arc::ptr_eq(&renewed, &login) => {
                self.send_as(&renewed, head, body).await
            }
            _ => Ok(response),
        }
    }

    async fn send_as(
        &self,
        login: &Login,
        mut head: Parts,
        body: Body,
    ) -> kube::Result<Response<Body>> {
        head.headers
            .entry(header::USER_AGENT)
            .or_insert_with(|| self.user_agent.clone());
        if let Some(authorization) = &login.proof.authorization {
            head.headers
                .insert(header::AUTHORIZATION, authorization.clone());
        }
        login
            .client
            .send(Request::from_parts(head, body))
            .await
            .map_err(
                |error| match ServerCertificateError::behind(&error, &self.authorities) {
                    Some(cause) => kube::Error::Service(cause.into()),
                    None => error,
                },
            )
    }

    /// The login to use, renewed first if it has expired or is the one that the server `refused`.
    async fn login(&self, refused: Option<&Arc<Login>>) -> Arc<Login> {
        let mut state = self.state.clone().lock_owned().await;
        let current = state.login.clone();
        let is_refused = refused.is_some_and(|refused| Arc::ptr_eq(refused, &current));
        let is_expired = state
            .expires
            .is_some_and(|expires| expires <= Timestamp::now());
        let is_too_soon = state
            .last_renewal
            .is_some_and(|last| last.elapsed() < MIN_RENEWAL_INTERVAL);
        if is_too_soon || !(is_refused || is_expired) {
            return current;
        }
        // A task of its own finishes the renewal when this request is given up, as a probe is after 4 s.
        let renewal = tokio::spawn(async move {
            state.renew().await;
            state.login.clone()
        });
        renewal.await.unwrap_or(current)
    }
}

impl State {
    /// After a failure the old login stays, and it is for the server to refuse it.
    async fn renew(&mut self) {
        let failure = self
            .try_renew()
            .await
            .err()
            .map(|problem| problem.to_string());
        if let Some(cause) = &failure
            && failure != self.last_failure
        {
            tracing::warn!(cause, "cannot renew the credentials");
        }
        self.last_failure = failure;
        self.last_renewal = Some(Instant::now());
    }

    async fn try_renew(&mut self) -> Result<(), Problem> {
        let (proof, expires) = obtain(&mut self.target).await?;
        if proof != self.login.proof {
            let client = if proof.certificate == self.login.proof.certificate {
                self.login.client.clone()
            } else {
                build_client(self.target.config.clone(), proof.certificate.clone()).await?
            };
            self.login = Arc::new(Login { proof, client });
        }
        self.expires = expires;
        Ok(())
    }
}

/// The credentials as they are now, and when to ask again.
async fn obtain(target: &mut Target) -> Result<(Proof, Option<Timestamp>), Problem> {
    let mut proof = Proof::default();
    let mut deadlines = Vec::new();
    if let Some((certificate, key)) = target.certificate.clone() {
        if matches!(certificate, Pem::File(_)) {
            deadlines.push(Timestamp::now() + REREAD);
        }
        let read = move || {
            Ok(ClientCertificate {
                certificate: certificate.read()?,
                key: key.read()?,
            })
        };
        proof.certificate = Some(file::off_the_runtime(read).await?);
    }
    let bearer = |token: &str| format!("Bearer {token}");
    let authorization = match &mut target.method {
        Method::None => None,
        Method::Token(token) => Some(bearer(token)),
        Method::Basic { username, password } => Some(format!(
            "Basic {}",
            STANDARD.encode(format!("{username}:{password}"))
        )),
        Method::TokenFile { path, fallback } => {
            deadlines.push(Timestamp::now() + REREAD);
            let path = path.clone();
            let token = file::off_the_runtime(move || read_token(&path)).await;
            let fallback = fallback.take();
            Some(bearer(&token.or_else(|problem| fallback.ok_or(problem))?))
        }
        Method::Oidc(oidc) => {
            let (token, expires) = oidc.token().await?;
            deadlines.push(expires);
            Some(bearer(&token))
        }
        Method::Exec(plugin) => {
            let issued = plugin.run().await?;
            deadlines.extend(issued.expires);
            proof.certificate = issued.certificate;
            issued.token.as_deref().map(bearer)
        }
    };
    if let Some(text) = authorization {
        let mut value = HeaderValue::try_from(text).map_err(|_| Problem::TokenIsNoHeader)?;
        value.set_sensitive(true);
        proof.authorization = Some(value);
    }
    Ok((proof, deadlines.into_iter().min()))
}

fn read_token(path: &Path) -> Result<String, Problem> {
    let token = file::text(&file::read(path)?).trim().to_owned();
    if token.is_empty() {
        Err(Problem::EmptyTokenFile(path.into()))
    } else {
        Ok(token)
    }
}

async fn build_client(
    mut config: Config,
    certificate: Option<ClientCertificate>,
) -> Result<kube::Client, Problem> {
    if let Some(given) = &certificate {
        let ClientCertificate { certificate, key } = given.cleaned()?;
        config.auth_info.client_certificate_data = Some(STANDARD.encode(certificate));
        config.auth_info.client_key_data = Some(STANDARD.encode(key).into());
    }
    // This may load the system's authorities.
    file::off_the_runtime(move || {
        kube::Client::try_from(config).map_err(|error| match certificate {
            Some(certificate) if certificate.is_version_1() => Problem::Version1Certificate,
            _ => Problem::Client(error.into()),
        })
    })
    .await
}

/// It starts with the program's name, which the server takes for the field manager of a write that
/// names none: `website/unknown (linux/x86_64) watchkeeper/0.1.0`.
fn user_agent() -> HeaderValue {
    const LIBRARY: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
    let platform = format!("({}/{})", consts::OS, consts::ARCH);
    let invoked_as = std::env::args_os().next().unwrap_or_default();
    let text = match Path::new(&invoked_as)
        .file_stem()
        .and_then(|name| name.to_str())
    {
        None | Some(env!("CARGO_PKG_NAME")) => format!("{LIBRARY} {platform}"),
        Some(program) => format!("{program}/unknown {platform} {LIBRARY}"),
    };
    HeaderValue::try_from(text).unwrap_or(HeaderValue::from_static(LIBRARY))
}
