//! What a path of the read API asks for.

use percent_encoding::percent_decode_str;

use super::Failure;
use crate::connection::ResourceName;

#[derive(Debug, PartialEq)]
pub(super) enum Route {
    Discovery(String),
    Objects(Target),
}

#[derive(Debug, PartialEq)]
pub(super) struct Target {
    pub resource: ResourceName,
    pub version: String,
    /// Empty for all namespaces, or for a cluster-scoped resource.
    pub namespace: String,
    pub name: Option<String>,
    pub relation: Option<String>,
}

/// The cluster that a path names, if any, and the rest.
pub(super) fn parse(path: &str) -> Result<(Option<String>, Route), Failure> {
    let unknown = || Failure::new(404, "the read API has no such path");
    let decoded: Vec<_> = path
        .trim_matches('/')
        .split('/')
        .map(|segment| percent_decode_str(segment).decode_utf8_lossy())
        .collect();
    let segments: Vec<&str> = decoded.iter().map(|segment| &**segment).collect();
    if !segments
        .iter()
        .copied()
        .all(crate::connection::is_object_name)
    {
        return Err(unknown());
    }
    let (cluster, segments) = match &segments[..] {
        ["clusters", name, rest @ ..] => (Some(name.to_string()), rest),
        all => (None, all),
    };
    let is_plain = |segment: &&str| {
        segment
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
    };
    let (group, version, rest) = match segments {
        ["version" | "api" | "apis"] | ["api" | "apis", _] | ["apis", _, _]
            if segments.iter().all(is_plain) =>
        {
            return Ok((
                cluster,
                Route::Discovery(format!("/{}", segments.join("/"))),
            ));
        }
        ["api", version, rest @ ..] => ("", version, rest),
        ["apis", group, version, rest @ ..] => (*group, version, rest),
        _ => return Err(unknown()),
    };
    let (namespace, rest) = match rest {
        ["namespaces", _, "owner" | "dependents"] if group.is_empty() => ("", rest),
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
        _ => ("", rest),
    };
    // A dot in the plural would smuggle in another group.
    let Some(plural) = rest
        .first()
        .filter(|plural| rest.len() <= 3 && !plural.contains('.'))
    else {
        return Err(unknown());
    };
    let [name, relation] = [1, 2].map(|position| rest.get(position).map(ToString::to_string));
    let target = Target {
        resource: ResourceName::new(group, plural),
        version: version.to_string(),
        namespace: namespace.into(),
        name,
        relation,
    };
    Ok((cluster, Route::Objects(target)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn brief(path: &str) -> String {
        match parse(path) {
            Ok((cluster, Route::Discovery(path))) => {
                format!("{}|{path}", cluster.unwrap_or_default())
            }
            Ok((
                cluster,
                Route::Objects(Target {
                    resource,
                    namespace,
                    name,
                    relation,
                    ..
                }),
            )) => [
                cluster,
                Some(resource.to_string()),
                Some(namespace),
                name,
                relation,
            ]
            .map(Option::unwrap_or_default)
            .join("|"),
            Err(failure) => failure.code.to_string(),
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
