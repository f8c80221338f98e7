//! What a path of the read API asks for.

use percent_encoding::percent_decode_str;

use super::failure::Failure;
use crate::connection::{ResourceName, is_object_name};

#[derive(Debug, PartialEq)]
pub(super) enum Route {
    /// The path in the cluster.
    Discovery(String),
    Objects(Target),
}

#[derive(Debug, PartialEq)]
pub(super) struct Target {
    pub resource: ResourceName,
    pub version: String,
    /// Empty for all namespaces, or for a cluster-scoped resource.
    pub namespace: String,
    /// `None` for a list.
    pub name: Option<String>,
    /// What follows the name, such as `owner`.
    pub relation: Option<String>,
}

/// The cluster that a path names, if any, and the rest.
pub(super) fn parse(path: &str) -> Result<(Option<String>, Route), Failure> {
    let unknown = || Failure::not_found("the read API has no such path");
    let decoded: Vec<_> = path
        .trim_matches('/')
        .split('/')
        .map(|segment| percent_decode_str(segment).decode_utf8_lossy())
        .collect();
    let segments: Vec<&str> = decoded.iter().map(|segment| &**segment).collect();
    if !segments.iter().copied().all(is_object_name) {
        return Err(unknown());
    }
    let (cluster, segments) = match &segments[..] {
        ["clusters", name, rest @ ..] => (Some(name.to_string()), rest),
        all => (None, all),
    };
    Ok((cluster, route(segments).ok_or_else(unknown)?))
}

fn route(segments: &[&str]) -> Option<Route> {
    match segments {
        ["version" | "api" | "apis"] | ["api" | "apis", _] | ["apis", _, _]
            if segments.iter().copied().all(is_plain) =>
        {
            Some(Route::Discovery(format!("/{}", segments.join("/"))))
        }
        ["api", version, rest @ ..] => target("", version, rest).map(Route::Objects),
        ["apis", group, version, rest @ ..] => target(group, version, rest).map(Route::Objects),
        _ => None,
    }
}

/// Whether it means the same in the URL that is passed on to the cluster.
fn is_plain(segment: &str) -> bool {
    segment
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
}

fn target(group: &str, version: &str, segments: &[&str]) -> Option<Target> {
    let (namespace, rest) = match segments {
        // These are about the Namespace itself.
        ["namespaces", _, "owner" | "dependents"] if group.is_empty() => ("", segments),
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
        _ => ("", segments),
    };
    let plural = rest.first()?;
    // A dot in the plural would smuggle in another group.
    if rest.len() > 3 || plural.contains('.') {
        return None;
    }
    Some(Target {
        resource: ResourceName::new(group, plural),
        version: version.into(),
        namespace: namespace.into(),
        name: rest.get(1).map(ToString::to_string),
        relation: rest.get(2).map(ToString::to_string),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn brief(path: &str) -> String {
        let (cluster, route) = match parse(path) {
            Ok(parsed) => parsed,
            Err(failure) => return failure.code.as_str().into(),
        };
        let cluster = cluster.unwrap_or_default();
        match route {
            Route::Discovery(path) => format!("{cluster}|{path}"),
            Route::Objects(target) => format!(
                "{cluster}|{}|{}|{}|{}",
                target.resource,
                target.namespace,
                target.name.unwrap_or_default(),
                target.relation.unwrap_or_default()
            ),
        }
    }

    #[test]
    fn paths_mean_what_they_do_in_kubernetes() {
        for (path, expected) in [
            ("/clusters/eu/apis/apps/v1", "eu|/apis/apps/v1"),
            ("/api/v1/pods", "|pods|||"),
            ("/api/v1/namespaces/a", "|namespaces||a|"),
            (
                "/api/v1/namespaces/a/dependents",
                "|namespaces||a|dependents",
            ),
            (
                "/clusters/eu/apis/apps/v1/namespaces/a/deployments/b%3Ac/owner",
                "eu|deployments.apps|a|b:c|owner",
            ),
            ("/api/v1/namespaces/a/pods/..", "404"),
            ("/api/v1/namespaces/a%2Fb/pods", "404"),
            ("/api/v1/deployments.apps", "404"),
            ("/apis/a%3Fb", "404"),
            ("/", "404"),
        ] {
            assert_eq!(brief(path), expected, "{path}");
        }
    }
}
