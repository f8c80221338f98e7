//! The `oidc` auth provider: an ID token in the kubeconfig, and a refresh token to get the next.
//!
//! Many issuers take each refresh token only once. So, like kubectl, this writes new tokens back to
//! the kubeconfig, and before it refreshes it looks whether kubectl has done so first.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use bytes::Bytes;
use http::{Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    address,
    certificates::Pem,
    error::{OIDC_TIME_LIMIT, OidcError, Problem},
    file,
    kubeconfig::{self, Kubeconfig, Origin, Provider, Text},
};
use crate::BoxError;

pub(super) const ID_TOKEN: &str = "id-token";
pub(super) const REFRESH_TOKEN: &str = "refresh-token";

/// A token counts as expired this much early, so that it does not expire on its way.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);
const MAX_REDIRECTS: usize = 5;
const MAX_REPLY_BYTES: usize = 1 << 20;

pub(super) struct Oidc {
    user: String,
    origin: Origin,
    /// The settings with the newest tokens that we know.
    provider: Provider,
    /// The tokens that the file had when we last read or wrote it. Any others are newer than ours.
    in_file: [Option<String>; 2],
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tokens {
    id_token: Text,
    refresh_token: Text,
}

fn tokens_of(provider: &Provider) -> [Option<String>; 2] {
    [ID_TOKEN, REFRESH_TOKEN].map(|name| provider.setting(name).map(String::from))
}

impl Oidc {
    pub fn new(user: &str, provider: Provider, origin: Origin) -> Self {
        Self {
            user: user.into(),
            origin,
            in_file: tokens_of(&provider),
            provider,
        }
    }

    /// An ID token, and when to ask again.
    pub async fn token(&mut self) -> Result<(String, Timestamp), Problem> {
        self.adopt_newer_tokens().await;
        if let Some(current) = self
            .id_token()
            .filter(|(_, expires)| Timestamp::now() < *expires)
        {
            return Ok(current);
        }
        let tokens = tokio::time::timeout(OIDC_TIME_LIMIT, self.refresh())
            .await
            .map_err(|_| OidcError::TimedOut)??;
        let settings = self.provider.config.get_or_insert_default();
        for (name, token) in [
            (ID_TOKEN, tokens.id_token),
            (REFRESH_TOKEN, tokens.refresh_token),
        ] {
            if token.is_set() {
                settings.insert(name.into(), token);
            }
        }
        self.write_back().await;
        Ok(self.id_token().ok_or(OidcError::Lacks("id_token"))?)
    }

    fn id_token(&self) -> Option<(String, Timestamp)> {
        #[derive(Deserialize)]
        struct Claims {
            exp: f64,
        }
        let token = self.provider.setting(ID_TOKEN)?;
        let claims: Claims =
            serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
        let expires = Timestamp::from_second(claims.exp as i64).ok()?;
        Some((token.into(), expires.checked_sub(MARGIN).ok()?))
    }

    /// A file that can no longer be read, such as a pipe, has nothing newer.
    async fn adopt_newer_tokens(&mut self) {
        let Some(path) = self.origin.0.clone().filter(|path| path.is_file()) else {
            return;
        };
        let Ok(mut kubeconfig) = file::off_the_runtime(move || Kubeconfig::read(&path)).await
        else {
            return;
        };
        let Some(provider) = kubeconfig
            .users
            .remove(&self.user)
            .and_then(|user| user.auth_provider)
        else {
            return;
        };
        if tokens_of(&provider) != self.in_file {
            self.in_file = tokens_of(&provider);
            self.provider = provider;
        }
    }

    async fn refresh(&self) -> Result<Tokens, Problem> {
        let required = |name| self.provider.setting(name).ok_or(OidcError::Missing(name));
        let refresh_token = required(REFRESH_TOKEN)?;
        let client_id = required("client-id")?;
        let client_secret = self.provider.setting("client-secret").unwrap_or_default();
        let issuer = required("idp-issuer-url")?.trim_end_matches('/');

        let url = self.token_endpoint(issuer).await?;

        // Some issuers want the client's credentials in a header, and others in the form.
        let post = || {
            Request::builder()
                .method("POST")
                .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
        };
        let form = |fields: &[(&str, &str)]| {
            form_urlencoded::Serializer::new(String::new())
                .extend_pairs(fields)
                .finish()
        };
        let escape =
            |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let basic = STANDARD.encode(format!("{}:{}", escape(client_id), escape(client_secret)));
        let mut fields = vec![
            ("grant_type", "refresh_token"),
            ("refresh_token", refresh_token),
        ];
        let with_header = post().header(header::AUTHORIZATION, format!("Basic {basic}"));
        let mut reply = self.ask(&url, with_header, form(&fields)).await?;
        if !reply.status().is_success() {
            fields.push(("client_id", client_id));
            if !client_secret.is_empty() {
                fields.push(("client_secret", client_secret));
            }
            reply = self.ask(&url, post(), form(&fields)).await?;
        }
        Ok(parse(&reply, "id_token")?)
    }

    /// The issuer's metadata, from wherever it redirects to.
    async fn token_endpoint(&self, issuer: &str) -> Result<Uri, Problem> {
        #[derive(Deserialize)]
        struct Metadata {
            token_endpoint: String,
        }
        let mut url = format!("{issuer}/.well-known/openid-configuration");
        for _ in 0..MAX_REDIRECTS {
            let asked = address::http_url("idp-issuer-url", &url)?;
            let reply = self.ask(&asked, Request::builder(), String::new()).await?;
            let location = reply
                .headers()
                .get(header::LOCATION)
                .and_then(|value| value.to_str().ok());
            url = match location {
                Some(path) if path.starts_with('/') => format!("{}{path}", root_of(&asked)),
                Some(url) if url.starts_with("https://") => url.into(),
                _ => {
                    let metadata: Metadata = parse(&reply, "token_endpoint")?;
                    return address::http_url(
                        "the OIDC issuer's token_endpoint",
                        &metadata.token_endpoint,
                    );
                }
            };
        }
        Err(OidcError::Lacks("token_endpoint").into())
    }

    async fn ask(
        &self,
        url: &Uri,
        request: http::request::Builder,
        body: String,
    ) -> Result<Response<Bytes>, Problem> {
        let client = self.client_for(url).await?;
        let path = url.path_and_query().map_or("/", |path| path.as_str());
        let exchange = async {
            let request = request.uri(path).header(header::ACCEPT, "application/json");
            let (head, body) = client
                .send(request.body(body.into_bytes().into())?)
                .await?
                .into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        Ok(exchange.await.map_err(OidcError::Unreachable)?)
    }

    async fn client_for(&self, url: &Uri) -> Result<kube::Client, Problem> {
        let authority = Pem::of(
            "idp-certificate-authority-data",
            self.provider.setting("idp-certificate-authority-data"),
            self.provider.setting("idp-certificate-authority"),
            // kubectl takes this one path relative to the working directory.
            &Origin(None),
        )?;
        let root = address::http_url("the OIDC issuer", &root_of(url))?;
        file::off_the_runtime(move || {
            let authority = authority.map(|pem| pem.read()).transpose()?;
            let config = address::config(root, None, authority.as_deref())?;
            kube::Client::try_from(config).map_err(|error| Problem::Client(error.into()))
        })
        .await
    }

    /// The new tokens serve this process also when the file cannot take them.
    async fn write_back(&mut self) {
        let Some(path) = self.origin.0.clone() else {
            return;
        };
        let user = self.user.clone();
        let tokens = tokens_of(&self.provider);
        let writing = tokio::task::spawn_blocking(move || store_tokens(&path, &user, &tokens));
        match writing.await.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(()) => self.in_file = tokens_of(&self.provider),
            Err(error) => {
                tracing::warn!(%error, "cannot write the new OIDC tokens to the kubeconfig")
            }
        }
    }
}

/// `SCHEME://HOST:PORT`.
fn root_of(url: &Uri) -> String {
    let authority = url.authority().map_or("", |authority| authority.as_str());
    format!("{}://{authority}", url.scheme_str().unwrap_or("https"))
}

/// `wanted` names what the reply is for.
fn parse<T: DeserializeOwned>(
    reply: &Response<Bytes>,
    wanted: &'static str,
) -> Result<T, OidcError> {
    match reply.status() {
        StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED => Err(OidcError::Refused),
        status if !status.is_success() => Err(OidcError::Failed(status)),
        _ => serde_json::from_slice(reply.body()).map_err(|_| OidcError::Lacks(wanted)),
    }
}

/// Rewrites the file under the lock file that kubectl takes too. It does so in place, as kubectl
/// does, which keeps the file's owner and works on a bind mount.
fn store_tokens(path: &Path, user: &str, tokens: &[Option<String>; 2]) -> Result<(), BoxError> {
    let _lock = LockFile::take(path)?;
    let mut documents = kubeconfig::documents::<Value>(&file::read(path)?)?;
    let mut users = documents
        .iter_mut()
        .filter_map(|document| document.get_mut("users")?.as_array_mut())
        .flatten();
    let entry = users.find(|entry| entry["name"] == user);
    let settings = entry.and_then(|entry| {
        entry
            .pointer_mut("/user/auth-provider/config")?
            .as_object_mut()
    });
    let settings = settings.ok_or("its user is gone")?;
    for (name, token) in [ID_TOKEN, REFRESH_TOKEN].into_iter().zip(tokens) {
        settings.extend(token.as_deref().map(|token| (name.into(), token.into())));
    }
    let text = serde_saphyr::to_string_multiple(&documents)?;
    // Cutting it only afterwards means that a full disk cannot leave it empty.
    let mut file = fs::File::options().write(true).open(path)?;
    file.write_all(text.as_bytes())?;
    file.set_len(text.len() as u64)?;
    Ok(())
}

/// `PATH.lock`, which exists while someone writes `PATH`.
struct LockFile(PathBuf);

impl LockFile {
    fn take(path: &Path) -> io::Result<Self> {
        let lock = path.with_added_extension("lock");
        fs::File::create_new(&lock)?;
        Ok(Self(lock))
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
