//! Which proxy the environment sets for a server, by the rules of Go's HTTP client.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

use super::error::Problem;

/// `HTTPS_PROXY` or `HTTP_PROXY`, by the server's scheme, unless `NO_PROXY` exempts the server.
pub(super) fn from_environment(server: &Uri) -> Result<Option<Uri>, Problem> {
    choose(server, |name| std::env::var(name).ok())
}

fn choose(
    server: &Uri,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, Problem> {
    let variable = |name: &str| {
        let spellings = [name.to_owned(), name.to_lowercase()];
        spellings
            .iter()
            .filter_map(|name| environment(name))
            .find(|value| !value.trim().is_empty())
    };
    let (name, default_port) = if server.scheme_str() == Some("https") {
        ("HTTPS_PROXY", 443)
    } else {
        ("HTTP_PROXY", 80)
    };
    let Some(proxy) = variable(name) else {
        return Ok(None);
    };

    let host = server
        .host()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .to_lowercase();
    let port = server.port_u16().unwrap_or(default_port);
    let is_local = host == "localhost"
        || host
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback());
    let no_proxy = variable("NO_PROXY").unwrap_or_default().to_lowercase();
    if is_local
        || no_proxy
            .split(',')
            .any(|entry| exempts(entry.trim(), &host, port))
    {
        return Ok(None);
    }
    parse(name, &proxy).map(Some)
}

/// A proxy's URL. With no scheme it is an HTTP proxy.
pub(super) fn parse(what: &'static str, text: &str) -> Result<Uri, Problem> {
    let text = text.trim();
    let url = if text.contains("://") {
        text.to_owned()
    } else {
        format!("http://{text}")
    };
    url.parse().map_err(|_| Problem::NotAUrl(what))
}

/// Whether an entry of `NO_PROXY` covers a host. One that makes no sense covers none.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    let address = host.parse::<IpAddr>();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_ok_and(|address| network.contains(&address));
    }
    // A bare IPv6 address ends in what looks like a port.
    let name = match entry.rsplit_once(':') {
        Some((name, only_port)) if entry.parse::<IpAddr>().is_err() && !entry.ends_with(']') => {
            if only_port.parse() != Ok(port) {
                return false;
            }
            name
        }
        _ => entry,
    };
    if let Ok(address) = address {
        return name.trim_matches(['[', ']']).parse() == Ok(address);
    }
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(server: &str, environment: &[(&str, &str)]) -> Option<String> {
        let lookup = |name: &str| {
            environment
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.to_string())
        };
        choose(&server.parse().unwrap(), lookup)
            .unwrap()
            .map(|proxy| proxy.to_string())
    }

    #[test]
    fn no_proxy_exempts_what_it_does_in_go() {
        for (no_proxy, server, is_exempt) in [
            ("", "api.example.com", false),
            ("", "localhost:6443", true),
            ("", "127.0.0.2", true),
            ("", "[::1]:6443", true),
            ("*", "192.0.2.1", true),
            ("example.com", "api.example.com", true),
            ("example.com", "example.com", true),
            ("example.com", "badexample.com", false),
            (".example.com", "api.example.com", true),
            (".example.com", "example.com", false),
            ("*.example.com", "api.example.com", true),
            ("a.test, API.Example.com ,", "api.example.COM", true),
            ("example.com:6443", "api.example.com:6443", true),
            ("example.com:6443", "api.example.com", false),
            ("example.com:443", "api.example.com", true),
            ("192.0.2.1", "192.0.2.1:6443", true),
            ("192.0.2.1:1", "192.0.2.1:6443", false),
            ("2.1", "192.0.2.1", false),
            ("192.0.2.0/24", "192.0.2.1", true),
            ("192.0.2.0/24", "198.51.100.1", false),
            ("2001:db8::1", "[2001:db8:0::1]:6443", true),
            ("[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("2001:db8::/32", "[2001:db8::1]", true),
            (
                "[ocalhost,:,192.0.2.0/99,http://a,192.0.2.0/24",
                "192.0.2.1",
                true,
            ),
            ("[ocalhost,:,,.", "api.example.com", false),
        ] {
            let found = proxy(
                &format!("https://{server}"),
                &[("HTTPS_PROXY", "p:1"), ("no_proxy", no_proxy)],
            );
            assert_eq!(found.is_none(), is_exempt, "{server} under {no_proxy:?}");
        }
    }

    #[test]
    fn the_scheme_picks_the_variable() {
        let environment = [
            ("HTTPS_PROXY", ""),
            ("https_proxy", "secure:1"),
            ("HTTP_PROXY", "socks5://plain:1"),
        ];
        assert_eq!(
            proxy("https://a.test", &environment).unwrap(),
            "http://secure:1/"
        );
        assert_eq!(
            proxy("http://a.test", &environment).unwrap(),
            "socks5://plain:1/"
        );
    }
}
