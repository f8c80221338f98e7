//! Why credentials cannot be used, and the limits that they can be past.
//!
//! No message quotes a token, a key or an address with a password.

use std::{io, path::PathBuf, process::ExitStatus, time::Duration};

use http::StatusCode;

use crate::{BoxError, connection::explain};

/// Room for a merged kubeconfig of some thousand clusters.
pub(super) const MAX_MIB: u64 = 16;
pub(super) const MAX_URL_BYTES: usize = 2048;
/// Long enough for a login in a browser.
pub(super) const PLUGIN_TIME_LIMIT: Duration = Duration::from_secs(180);
pub(super) const MAX_PLUGIN_OUTPUT_BYTES: u64 = 1 << 20;
pub(super) const OIDC_TIME_LIMIT: Duration = Duration::from_secs(30);

/// Why credentials could not be used. No message quotes their content.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum CredentialsError {
    /// There is neither a kubeconfig nor a service account.
    #[error(
        "no kubeconfig found and not running in a pod; set KUBECONFIG or name a kubeconfig file"
    )]
    NotFound,
    /// The configuration cannot be read or makes no sense.
    #[error("unusable kubeconfig: {0}")]
    Invalid(String),
    /// An untrusted kubeconfig asks for something on this machine.
    #[error(
        "kubeconfig refused: it {0}; embed a token or a client certificate, and the CA, as data"
    )]
    Refused(&'static str),
}

/// The causes behind a [`CredentialsError`].
#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("there is none")]
    NothingFound,
    #[error("cannot read {}: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{} is larger than {MAX_MIB} MiB", .0.display())]
    TooLarge(PathBuf),
    /// The parser's own error is not kept, as it quotes the offending lines.
    #[error("the YAML at line {line}, column {column} does not fit a kubeconfig")]
    Syntax { line: u64, column: u64 },
    #[error("{}: {source}", path.display())]
    InFile { path: PathBuf, source: Box<Problem> },

    #[error("it has no current context; choose one with `kubectl config use-context`")]
    NoCurrentContext,
    #[error("it has no context named {0:?}")]
    NoContext(String),
    #[error("the context {context:?} names the cluster {cluster:?}, which it does not have")]
    NoCluster { context: String, cluster: String },
    #[error("the cluster has no server")]
    NoServer,
    #[error("the server has no scheme; write https://HOST:PORT")]
    NoScheme,
    #[error("{0} is not a URL such as https://HOST:PORT")]
    NotAUrl(&'static str),
    #[error("{0} is not base64")]
    NotBase64(&'static str),
    #[error("{0} holds no PEM certificate")]
    NoCertificate(&'static str),
    #[error("the client key holds no PEM private key that is not encrypted; check its line breaks")]
    NoPrivateKey,
    #[error("{0} is longer than {MAX_URL_BYTES} bytes")]
    UrlTooLong(&'static str),
    #[error("the client certificate has no client-key or client-key-data")]
    NoClientKey,
    #[error(
        "the client certificate is X.509 version 1, and the TLS library takes only version 3; have it signed \
         again with an extension, such as extendedKeyUsage=clientAuth in openssl's -extfile"
    )]
    Version1Certificate,
    #[error(
        "the token has a line break or another control character; write it on one line, without `|`"
    )]
    TokenIsNoHeader,
    #[error("the token file {} is empty", .0.display())]
    EmptyTokenFile(PathBuf),
    #[error("the auth provider {0:?} is not supported; use its exec plugin")]
    UnknownProvider(String),

    #[error(transparent)]
    Exec(#[from] ExecError),
    #[error(transparent)]
    Oidc(#[from] OidcError),
    #[error("{}", explain(&**.0))]
    InCluster(#[source] Box<kube::config::InClusterError>),
    #[error("{}", explain(&**.0))]
    Client(#[source] Box<kube::Error>),
    /// What kube's TLS library does when it has no provider, or two.
    #[error("kube cannot build a client; is exactly one TLS provider enabled?")]
    Panicked(#[source] tokio::task::JoinError),
}

impl From<Problem> for CredentialsError {
    fn from(problem: Problem) -> Self {
        match problem {
            Problem::NothingFound => Self::NotFound,
            other => Self::Invalid(other.to_string()),
        }
    }
}

/// None of these holds what the plugin printed.
#[derive(Debug, thiserror::Error)]
pub(super) enum ExecError {
    #[error("the credential plugin has no command")]
    NoCommand,
    #[error("the credential plugin needs a terminal, and standard input is none")]
    NoTerminal,
    #[error("cannot run the credential plugin {command:?}: {source}{hint}")]
    Start {
        command: PathBuf,
        source: io::Error,
        hint: String,
    },
    #[error("the credential plugin failed with {0}; run it by hand to see why")]
    Failed(ExitStatus),
    #[error("the credential plugin did not finish in {} s", PLUGIN_TIME_LIMIT.as_secs())]
    TimedOut,
    #[error("the credential plugin printed more than {} MiB", MAX_PLUGIN_OUTPUT_BYTES >> 20)]
    TooMuchOutput,
    #[error("the credential plugin's output does not parse as an ExecCredential")]
    Unreadable,
    #[error("the credential plugin gave neither a token nor a certificate with its key")]
    Empty,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum OidcError {
    #[error(
        "the OIDC id-token is missing or has expired, and there is no {0} to get another; log in again"
    )]
    Missing(&'static str),
    #[error("cannot reach the OIDC issuer: {}", explain(&**.0))]
    Unreachable(#[source] BoxError),
    #[error("the OIDC issuer did not answer in {} s", OIDC_TIME_LIMIT.as_secs())]
    TimedOut,
    #[error("the OIDC issuer refuses the refresh token; log in again")]
    Refused,
    #[error("the OIDC issuer answers {0}")]
    Failed(StatusCode),
    #[error("the OIDC issuer's reply has no usable {0}")]
    Lacks(&'static str),
}
