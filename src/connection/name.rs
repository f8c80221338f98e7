//! The canonical name of a resource, and the spellings that lead to it.

use std::{fmt, str::FromStr, sync::Arc};

use super::builtin::{BUILTINS, Builtin, Scope};

/// A plural of 63 characters, a dot and a group of 253.
const MAX_LENGTH: usize = 317;
/// How much of a bad name an error quotes.
const MAX_QUOTED: usize = 80;

/// A resource as `plural` or `plural.group`, in lower case and without a version.
///
/// Parsing also accepts any letter case and, for built-in resources, the kind, the singular and the
/// short name. It needs no server, so installing a CRD never changes what a name means.
///
/// ```
/// use watchkeeper::connection::ResourceName;
///
/// assert_eq!("Deploy".parse::<ResourceName>()?.as_str(), "deployments.apps");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ResourceName(Arc<str>);

/// Text that cannot name a resource.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a resource name; write plural or plural.group, such as rollouts.argoproj.io")]
pub struct NameError(String);

impl ResourceName {
    /// The name of exactly this group and plural. The core group is `""`.
    pub fn new(group: &str, plural: &str) -> Self {
        Self(if group.is_empty() {
            plural.into()
        } else {
            format!("{plural}.{group}").into()
        })
    }

    /// The resource of a Rust type.
    pub fn of<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self::new(&K::group(&()), &K::plural(&()))
    }

    /// `plural` or `plural.group`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The API group, empty for the core group.
    pub fn group(&self) -> &str {
        self.0.split_once('.').map_or("", |(_, group)| group)
    }

    /// The plural, as in a URL.
    pub fn plural(&self) -> &str {
        self.0.split_once('.').map_or(&self.0, |(plural, _)| plural)
    }

    /// Whether it is in the table of resources that Kubernetes itself serves.
    pub fn is_builtin(&self) -> bool {
        self.builtin().is_some()
    }

    /// Whether the table has it as cluster-scoped. Of other resources only discovery can tell.
    pub(crate) fn is_cluster_scoped_builtin(&self) -> bool {
        self.builtin()
            .is_some_and(|row| row.scope == Scope::Cluster)
    }

    fn builtin(&self) -> Option<&'static Builtin> {
        BUILTINS
            .iter()
            .find(|row| row.plural == self.plural() && row.group == self.group())
    }

    /// Whether an owner reference, which any tenant can write, may cause this to be read: anything
    /// but Secrets and Events.
    pub fn is_safe_on_demand(&self) -> bool {
        !matches!(self.as_str(), "secrets" | "events" | "events.events.k8s.io")
    }

    /// Whether these are Secrets, whose data must not spread.
    pub fn is_secrets(&self) -> bool {
        self.as_str() == "secrets"
    }
}

impl FromStr for ResourceName {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let name = text.trim().to_ascii_lowercase();
        let is_label = |part: &str| {
            !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
        };
        if name.len() > MAX_LENGTH || !name.split('.').all(is_label) {
            return Err(NameError(text.chars().take(MAX_QUOTED).collect()));
        }
        let spelt = Self(name.into());
        let is_meant = |row: &&Builtin| {
            let is_word = row.plural == spelt.plural() || row.aliases.contains(&spelt.plural());
            is_word && (spelt.group().is_empty() || spelt.group() == row.group)
        };
        Ok(match BUILTINS.iter().find(is_meant) {
            Some(row) => Self::new(row.group, row.plural),
            None => spelt,
        })
    }
}

impl fmt::Display for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

/// Whether an object could have this name. In a URL, any other text could mean another path.
pub fn is_object_name(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(['/', '%'])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_spelling_of_a_builtin_means_the_same() {
        for (text, canonical) in [
            ("Service", "services"),
            (" SVC ", "services"),
            ("deployment.apps", "deployments.apps"),
            ("events", "events"),
            ("Event.events.k8s.io", "events.events.k8s.io"),
            (
                "services.serving.knative.dev",
                "services.serving.knative.dev",
            ),
            ("svc.example.com", "svc.example.com"),
        ] {
            assert_eq!(text.parse::<ResourceName>().unwrap().as_str(), canonical);
        }
    }

    #[test]
    fn malformed_text_is_no_name() {
        for text in [
            "",
            "*",
            "pods/log",
            "apps/v1",
            "pods.",
            "../pods",
            "a b",
            &"a".repeat(400),
        ] {
            assert!(text.parse::<ResourceName>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_canonical_name_parses_to_itself(text in "[ a-zA-Z.\\-/é]{0,8}|\\PC*") {
            if let Ok(name) = text.parse::<ResourceName>() {
                prop_assert_eq!(name.as_str().parse::<ResourceName>().unwrap(), name.clone());
                prop_assert_eq!(ResourceName::new(name.group(), name.plural()), name);
            }
        }
    }
}
