//! How to reach a URL, be it the API server or an OIDC issuer: through which proxy, trusting whom.

use std::time::Duration;

use http::Uri;
use kube::Config;

use super::{
    certificates::certificates,
    error::{MAX_URL_BYTES, Problem},
    proxy,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How to reach a server, with no credentials. A `proxy_url` wins over the environment.
pub(super) fn config(
    server: Uri,
    proxy_url: Option<&str>,
    authority: Option<&[u8]>,
) -> Result<Config, Problem> {
    let proxy = match proxy_url {
        Some(url) => Some(proxy::parse("proxy-url", url)?),
        None => proxy::from_environment(&server)?,
    };
    let uses_tls = proxy
        .iter()
        .chain([&server])
        .any(|url| url.scheme_str() == Some("https"));
    let mut config = Config::new(server);
    config.proxy_url = proxy;
    config.root_cert = match authority {
        // `None` would load the system's authorities, which may not exist.
        _ if !uses_tls => Some(Vec::new()),
        Some(pem) => Some(certificates("the certificate authority", pem)?),
        None => None,
    };
    tune(&mut config);
    Ok(config)
}

pub(super) fn tune(config: &mut Config) {
    // kube would repeat a create after a 504, and hide the failures that our loops back off on.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
}

/// An absolute HTTP or HTTPS URL. kube panics on any other.
pub(super) fn http_url(what: &'static str, text: &str) -> Result<Uri, Problem> {
    if text.len() > MAX_URL_BYTES {
        return Err(Problem::UrlTooLong(what));
    }
    let url: Uri = text.trim().parse().map_err(|_| Problem::NotAUrl(what))?;
    let has_host = url.host().is_some_and(|host| !host.is_empty());
    if has_host && matches!(url.scheme_str(), Some("http" | "https")) {
        Ok(url)
    } else {
        Err(Problem::NotAUrl(what))
    }
}
