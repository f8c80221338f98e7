//! The context in use, checked: where to connect, whom to trust there, and how to log in.

use std::path::PathBuf;

use http::Uri;
use kube::config::{AuthInfo, AuthProviderConfig, Config};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    address::{config, http_url, tune},
    certificates::Pem,
    error::Problem,
    exec::Plugin,
    kubeconfig::{Cluster, Kubeconfig, Provider, User},
    oidc::{self, Oidc},
};

pub(super) struct Target {
    /// Everything but the client certificate and the `Authorization` header, which can change.
    pub config: Config,
    /// A client certificate and its key.
    pub certificate: Option<(Pem, Pem)>,
    pub method: Method,
    /// A digest of all this, and of the certificates in files.
    pub fingerprint: [u8; 32],
}

/// Where the `Authorization` header comes from. An exec plugin may give a certificate in its place.
pub(super) enum Method {
    None,
    Token(String),
    /// `fallback` serves if the file cannot be read at first. Later the last token stays.
    TokenFile {
        path: PathBuf,
        fallback: Option<String>,
    },
    Basic {
        username: String,
        password: String,
    },
    Oidc(Oidc),
    Exec(Plugin),
}

impl Target {
    pub fn in_cluster() -> Result<Self, Problem> {
        let mut config = Config::incluster().map_err(|error| Problem::InCluster(error.into()))?;
        let path = config
            .auth_info
            .token_file
            .take()
            .unwrap_or_default()
            .into();
        config.default_namespace = config.default_namespace.trim().into();
        tune(&mut config);
        let fingerprint = Sha256::digest(config.cluster_url.to_string()).into();
        Ok(Self {
            config,
            certificate: None,
            method: Method::TokenFile {
                path,
                fallback: None,
            },
            fingerprint,
        })
    }

    /// A context of a kubeconfig, by default the current one.
    pub fn of(kubeconfig: &Kubeconfig, context: Option<&str>) -> Result<Self, Problem> {
        let name = context
            .filter(|name| !name.is_empty())
            .or(kubeconfig.current_context.as_deref());
        let name = name.ok_or(Problem::NoCurrentContext)?;
        let context = kubeconfig
            .contexts
            .get(name)
            .ok_or_else(|| Problem::NoContext(name.into()))?;
        let cluster = kubeconfig
            .clusters
            .get(context.cluster.as_str())
            .ok_or_else(|| Problem::NoCluster {
                context: name.into(),
                cluster: context.cluster.as_str().into(),
            })?;
        // A user that is not there is anonymous.
        let user = kubeconfig
            .users
            .get(context.user.as_str())
            .cloned()
            .unwrap_or_default();

        let authority = Pem::of(
            "certificate-authority-data",
            cluster.certificate_authority_data.get(),
            cluster.certificate_authority.get(),
            &cluster.origin,
        )?;
        let authority = authority.map(|pem| pem.read()).transpose()?;
        let certificate = client_certificate(&user)?;
        let method = method(context.user.as_str(), &user, cluster, authority.as_deref())?;

        let is_plain =
            authority.is_none() && certificate.is_none() && matches!(method, Method::None);
        let mut config = config(
            server(cluster, is_plain)?,
            cluster.proxy_url.get(),
            authority.as_deref(),
        )?;
        config.default_namespace = context.namespace.get().unwrap_or("default").into();
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
        if config.accept_invalid_certs {
            // No authority will be asked, so the system need not have any.
            config.root_cert.get_or_insert_default();
        }
        config.disable_compression = cluster.disable_compression.unwrap_or(false);
        config.tls_server_name = cluster.tls_server_name.get().map(String::from);
        let method = match method {
            Method::None => login_in_url(&config.cluster_url),
            method => method,
        };
        config.auth_info = left_to_kube(&user, &method);

        let fingerprint = fingerprint(&config, user, certificate.as_ref())?;
        Ok(Self {
            config,
            certificate,
            method,
            fingerprint,
        })
    }
}

/// kubectl takes a server with no scheme for plain HTTP, and then drops the CA and the credentials.
/// That is what its user means only in a local file that has neither, as for `kubectl proxy`.
fn server(cluster: &Cluster, is_plain: bool) -> Result<Uri, Problem> {
    let server = cluster.server.get().ok_or(Problem::NoServer)?;
    if server.contains("://") {
        http_url("the server", server)
    } else if is_plain && cluster.origin.0.is_some() {
        http_url("the server", &format!("http://{server}"))
    } else {
        Err(Problem::NoScheme)
    }
}

fn client_certificate(user: &User) -> Result<Option<(Pem, Pem)>, Problem> {
    let origin = &user.origin;
    let certificate = Pem::of(
        "client-certificate-data",
        user.client_certificate_data.get(),
        user.client_certificate.get(),
        origin,
    )?;
    let Some(certificate) = certificate else {
        return Ok(None);
    };
    let key = Pem::of(
        "client-key-data",
        user.client_key_data.get(),
        user.client_key.get(),
        origin,
    )?;
    Ok(Some((certificate, key.ok_or(Problem::NoClientKey)?)))
}

/// Of several ways to log in, the one that kubectl takes.
fn method(
    name: &str,
    user: &User,
    cluster: &Cluster,
    authority: Option<&[u8]>,
) -> Result<Method, Problem> {
    let token = user.token.get().map(String::from);
    if let Some(path) = user.token_file.get() {
        return Ok(Method::TokenFile {
            path: user.origin.locate(path),
            fallback: token,
        });
    }
    if let Some(token) = token {
        return Ok(Method::Token(token));
    }
    if let Some(username) = user.username.get() {
        return Ok(Method::Basic {
            username: username.into(),
            password: user.password.as_str().into(),
        });
    }
    if let Some(provider) = &user.auth_provider {
        return match provider.name.as_str() {
            "oidc" => Ok(Method::Oidc(Oidc::new(
                name,
                provider.clone(),
                user.origin.clone(),
            ))),
            "gcp" => Ok(Method::None),
            other => Err(Problem::UnknownProvider(other.into())),
        };
    }
    let has_certificate = user.client_certificate.is_set() || user.client_certificate_data.is_set();
    match &user.exec {
        Some(exec) if !has_certificate => Ok(Method::Exec(Plugin::new(
            exec,
            &user.origin,
            cluster,
            authority,
        )?)),
        _ => Ok(Method::None),
    }
}

/// The user and password in `https://USER:PASSWORD@HOST`.
fn login_in_url(server: &Uri) -> Method {
    let Some((login, _)) = server
        .authority()
        .and_then(|authority| authority.as_str().rsplit_once('@'))
    else {
        return Method::None;
    };
    let (username, password) = login.split_once(':').unwrap_or((login, ""));
    let decode = |text| {
        percent_encoding::percent_decode_str(text)
            .decode_utf8_lossy()
            .into()
    };
    Method::Basic {
        username: decode(username),
        password: decode(password),
    }
}

/// Impersonation, and the `gcp` provider, which kube has and kubectl no longer does.
fn left_to_kube(user: &User, method: &Method) -> AuthInfo {
    let for_kube = |provider: &Provider| AuthProviderConfig {
        name: provider.name.as_str().into(),
        config: provider
            .config
            .iter()
            .flatten()
            .map(|(name, value)| (name.clone(), value.as_str().into()))
            .collect(),
        other: Default::default(),
    };
    AuthInfo {
        impersonate: user.r#as.get().map(String::from),
        impersonate_uid: user.as_uid.get().map(String::from),
        impersonate_groups: user.as_groups.clone(),
        impersonate_user_extra: user
            .as_user_extra
            .clone()
            .map(|extra| extra.into_iter().collect()),
        auth_provider: if matches!(method, Method::None) {
            user.auth_provider.as_ref().map(for_kube)
        } else {
            None
        },
        ..AuthInfo::default()
    }
}

fn fingerprint(
    config: &Config,
    mut user: User,
    certificate: Option<&(Pem, Pem)>,
) -> Result<[u8; 32], Problem> {
    // A session follows these by itself, and writes them too.
    if let Some(Provider {
        config: Some(settings),
        ..
    }) = &mut user.auth_provider
    {
        settings.retain(|name, _| name != oidc::ID_TOKEN && name != oidc::REFRESH_TOKEN);
    }
    let proxy = config.proxy_url.as_ref().map(Uri::to_string);
    let tls = (
        &config.root_cert,
        config.accept_invalid_certs,
        &config.tls_server_name,
    );
    let mut digest = Sha256::new_with_prefix(
        json!([config.cluster_url.to_string(), proxy, tls, user]).to_string(),
    );
    if let Some((certificate, key)) = certificate {
        digest.update(certificate.read()?);
        digest.update(key.read()?);
    }
    Ok(digest.finalize().into())
}
