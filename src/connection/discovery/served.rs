//! One version of one resource.

use kube::core::ApiResource;

use crate::connection::{ResourceName, segment};

/// One version of a resource, as the server describes it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Served {
    /// Its canonical name.
    pub name: ResourceName,
    /// The version, such as `v1`.
    pub version: String,
    /// The kind of its objects.
    pub kind: String,
    /// Its singular name.
    pub singular: String,
    /// Its short names.
    pub short_names: Vec<String>,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// Whether it can be listed and watched.
    pub watchable: bool,
    /// Whether it has a scale subresource.
    pub scalable: bool,
}

impl Served {
    /// Whether a reference names it. As for the garbage collector, the kind may be all in lower case.
    pub(crate) fn is_kind(&self, group: &str, kind: &str) -> bool {
        let lowered = self.kind.bytes().map(|byte| byte.to_ascii_lowercase());
        self.name.group() == group && (self.kind == kind || lowered.eq(kind.bytes()))
    }

    /// `group/version`, or the version alone in the core group.
    pub fn api_version(&self) -> String {
        match self.name.group() {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// The description that kube's dynamic `Api` takes.
    pub fn api_resource(&self) -> ApiResource {
        ApiResource {
            group: self.name.group().into(),
            version: self.version.clone(),
            api_version: self.api_version(),
            kind: self.kind.clone(),
            plural: self.name.plural().into(),
        }
    }

    /// The path of its collection in a namespace, or everywhere for `""`.
    pub(crate) fn path(&self, namespace: &str) -> String {
        let root = if self.name.group().is_empty() {
            "api"
        } else {
            "apis"
        };
        let version = self.api_version();
        let plural = self.name.plural();
        if self.namespaced && !namespace.is_empty() {
            format!(
                "/{root}/{version}/namespaces/{}/{plural}",
                segment(namespace)
            )
        } else {
            format!("/{root}/{version}/{plural}")
        }
    }
}
