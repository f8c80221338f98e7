//! Where credentials come from: the environment, a file, a Secret's text or a user's own client.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    error::{CredentialsError, Problem},
    file,
    kubeconfig::Kubeconfig,
    session::{Backend, Session},
    target::Target,
};

/// Where a server is and how to authenticate to it. `Debug` prints none of it.
#[derive(Clone)]
pub struct Credentials(Kind);

#[derive(Clone)]
enum Kind {
    Source(Source),
    Client(kube::Client),
}

#[derive(Clone)]
enum Source {
    Infer,
    InCluster,
    File {
        path: Option<PathBuf>,
        context: Option<String>,
    },
    Inline(Arc<Kubeconfig>),
    #[cfg(feature = "operator")]
    Impersonating {
        source: Box<Self>,
        user: String,
        groups: Vec<String>,
    },
}

impl Credentials {
    /// `$KUBECONFIG` or `~/.kube/config` if that has a current context, else the pod's service account.
    pub fn infer() -> Self {
        Self(Kind::Source(Source::Infer))
    }

    /// The service account of the pod that this process runs in.
    pub fn in_cluster() -> Self {
        Self(Kind::Source(Source::InCluster))
    }

    /// A context of a kubeconfig file. `None` means the default file, or its current context.
    pub fn kubeconfig(path: Option<&Path>, context: Option<&str>) -> Self {
        Self(Kind::Source(Source::File {
            path: path.map(Into::into),
            context: context.map(Into::into),
        }))
    }

    /// The current context of a kubeconfig that somebody else wrote, such as one from a Secret.
    ///
    /// # Errors
    /// When it does not parse, runs a command, uses an auth provider or refers to local files.
    pub fn untrusted_kubeconfig(yaml: &[u8]) -> Result<Self, CredentialsError> {
        let mut kubeconfig = Kubeconfig::parse(yaml)?;
        if let Some(use_of_machine) = kubeconfig.use_of_this_machine() {
            return Err(CredentialsError::Refused(use_of_machine));
        }
        kubeconfig.default_to_only_context();
        Ok(Self::inline(kubeconfig))
    }

    /// As kubectl's `--as` and `--as-group`, in place of what a kubeconfig says. A client stays as it is.
    #[cfg(feature = "operator")]
    pub(crate) fn impersonating(self, user: &str, groups: &[String]) -> Self {
        let Kind::Source(source) = self.0 else {
            return self;
        };
        Self(Kind::Source(Source::Impersonating {
            source: source.into(),
            user: user.into(),
            groups: groups.into(),
        }))
    }

    pub(super) fn inline(kubeconfig: Kubeconfig) -> Self {
        Self(Kind::Source(Source::Inline(kubeconfig.into())))
    }

    /// A digest that changes when the address or the credentials do. Files are read again for it.
    pub(crate) async fn fingerprint(&self) -> Result<[u8; 32], CredentialsError> {
        let Kind::Source(source) = self.0.clone() else {
            return Ok([0; 32]);
        };
        Ok(file::off_the_runtime(move || source.target())
            .await?
            .fingerprint)
    }

    pub(in crate::connection) async fn into_backend(self) -> Result<Backend, CredentialsError> {
        match self.0 {
            Kind::Client(client) => Ok(Backend::Client(client)),
            Kind::Source(source) => {
                let target = file::off_the_runtime(move || source.target()).await?;
                Ok(Backend::Session(Session::open(target).await?.into()))
            }
        }
    }
}

impl Source {
    fn target(&self) -> Result<Target, Problem> {
        match self {
            Self::Infer => {
                let kubeconfig = Kubeconfig::from_environment()?;
                if kubeconfig.current_context.is_none() {
                    if let Ok(target) = Target::in_cluster() {
                        return Ok(target);
                    }
                    if kubeconfig.contexts.is_empty() {
                        return Err(Problem::NothingFound);
                    }
                }
                Target::of(&kubeconfig, None)
            }
            Self::InCluster => Target::in_cluster(),
            Self::File {
                path: Some(path),
                context,
            } => Target::of(&Kubeconfig::read(path)?, context.as_deref()),
            Self::File {
                path: None,
                context,
            } => Target::of(&Kubeconfig::from_environment()?, context.as_deref()),
            Self::Inline(kubeconfig) => Target::of(kubeconfig, None),
            #[cfg(feature = "operator")]
            Self::Impersonating {
                source,
                user,
                groups,
            } => {
                let mut target = source.target()?;
                let login = &mut target.config.auth_info;
                login.impersonate = Some(user.clone());
                login.impersonate_groups = Some(groups.clone());
                login.impersonate_uid = None;
                login.impersonate_user_extra = None;
                Ok(target)
            }
        }
    }
}

impl From<kube::Client> for Credentials {
    fn from(client: kube::Client) -> Self {
        Self(Kind::Client(client))
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::connection::Connection;

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "clusters:\n- name: c\n  cluster: {{server: 'https://127.0.0.1:1', {cluster}}}\n\
             users:\n- name: u\n  user: {{{user}}}\ncontexts:\n- name: x\n  context: {{cluster: c, user: u}}\n"
        )
    }

    async fn fingerprint(yaml: &str) -> [u8; 32] {
        Credentials::untrusted_kubeconfig(yaml.as_bytes())
            .unwrap()
            .fingerprint()
            .await
            .unwrap()
    }

    #[test]
    fn an_untrusted_kubeconfig_may_not_touch_this_machine() {
        for (cluster, user, cause) in [
            ("", "exec: {command: id}", "runs a command"),
            ("", "auth-provider: {name: gcp}", "auth provider"),
            ("", "auth-provider: {name: oidc}", "auth provider"),
            ("", "tokenFile: token", "local files"),
            ("", "<<: {tokenFile: token}", "local files"),
            ("", "client-key: key", "local files"),
            ("", "client-certificate: crt", "local files"),
            ("certificate-authority: ca", "token: t", "local files"),
        ] {
            let error = Credentials::untrusted_kubeconfig(kubeconfig(cluster, user).as_bytes())
                .unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[test]
    fn a_blank_field_of_an_untrusted_kubeconfig_touches_nothing() {
        let yaml = kubeconfig(
            "certificate-authority: ''",
            "token: t, exec: null, tokenFile: '', client-key: ~",
        );
        Credentials::untrusted_kubeconfig(yaml.as_bytes()).unwrap();
    }

    #[test]
    fn a_parse_error_gives_the_place_and_not_the_text() {
        let error = Credentials::untrusted_kubeconfig(b"users:\n- name: u\n  user: s3cr3t\n")
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("line 3") && !error.contains("s3cr3t"),
            "{error}"
        );
    }

    #[tokio::test]
    async fn the_fingerprint_follows_the_credentials_and_not_their_spelling() {
        let clean = kubeconfig("", "token: one");
        let windows = format!("\u{feff}---\r\n{}", clean.replace('\n', "\r\n"));
        assert_eq!(fingerprint(&clean).await, fingerprint(&windows).await);
        assert_ne!(
            fingerprint(&clean).await,
            fingerprint(&kubeconfig("", "token: two")).await
        );
        assert_ne!(
            fingerprint(&clean).await,
            fingerprint(&kubeconfig("tls-server-name: a", "token: one")).await
        );
    }

    #[tokio::test]
    async fn a_url_that_is_too_long_for_kube_is_an_error() {
        let open = async |path: usize| {
            let server = format!("http://127.0.0.1:1/{}", "a".repeat(path));
            Connection::open(crate::connection::Endpoint::new(server).into()).await
        };
        assert!(
            open(65_000)
                .await
                .unwrap_err()
                .to_string()
                .contains("longer than")
        );
        let request = http::Request::get(format!("/{}", "b".repeat(65_000))).body(Vec::new());
        let sent = open(1000)
            .await
            .unwrap()
            .client()
            .request_text(request.unwrap())
            .await;
        assert!(crate::connection::explain(&sent.unwrap_err()).contains("too long"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// kube panics on some addresses and header values, as it builds the client or the first request.
        #[test]
        fn no_text_in_any_field_causes_a_panic(
            field in prop::sample::select(vec![
                "/clusters/0/cluster/server", "/clusters/0/cluster/proxy-url", "/clusters/0/cluster/tls-server-name",
                "/clusters/0/cluster/certificate-authority-data", "/users/0/user/token", "/users/0/user/username",
                "/users/0/user/as", "/users/0/user/client-certificate-data", "/contexts/0/context/namespace",
            ]),
            // Whatever is an address here is a closed port on loopback.
            text in "(|https://|http://|socks5://|ftp://|//|/|:)(|127\\.0\\.0\\.1:1)(|[/?# \n\t\u{0}\u{e9}][-/?#%:\n \u{e9}]{0,4})",
        ) {
            let mut document = serde_json::json!({
                "clusters": [{"name": "c", "cluster": {"server": "http://127.0.0.1:1"}}],
                "users": [{"name": "u", "user": {}}],
                "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            });
            let (parent, name) = field.rsplit_once('/').unwrap();
            document.pointer_mut(parent).unwrap()[name] = text.into();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let failure = runtime.block_on(async {
                let credentials = Credentials::untrusted_kubeconfig(document.to_string().as_bytes()).unwrap();
                match Connection::open(credentials).await {
                    Ok(connection) => crate::connection::explain(&connection.client().apiserver_version().await.unwrap_err()),
                    Err(error) => error.to_string(),
                }
            });
            // A panic in a task shows as one of these.
            prop_assert!(!failure.contains("worker closed") && !failure.contains("cannot build a client"), "{failure}");
        }
    }
}
