//! Some verbs on one resource.

use std::collections::BTreeSet;

use kube::Resource;

use super::grants::{Grants, Permissions, Target};
use crate::{
    cache::{Cache, View},
    connection::ResourceName,
};

/// Some verbs on one resource: by default on all of its objects, in every namespace.
///
/// ```
/// use watchkeeper::{cluster::Right, k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret}};
///
/// let scale = Right::to::<Deployment>(&["patch"]).subresource("scale");
/// let password = Right::to::<Secret>(&["get"]).named("database").in_namespaces(["shop"]);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Right {
    pub(super) resource: ResourceName,
    pub(super) subresource: Option<String>,
    pub(super) verbs: Vec<&'static str>,
    pub(super) name: Option<String>,
    /// `None` is all of them, and outside them.
    pub(super) namespaces: Option<BTreeSet<String>>,
    /// Whether the program may well work without it, so that its lack is not reported.
    pub(super) is_optional: bool,
}

impl Right {
    /// These verbs on the resource of a Rust type.
    pub fn to<K: Resource<DynamicType = ()>>(verbs: &[&'static str]) -> Self {
        Self::to_resource(ResourceName::of::<K>(), verbs)
    }

    /// These verbs on a resource by name.
    pub fn to_resource(resource: ResourceName, verbs: &[&'static str]) -> Self {
        Self {
            resource,
            subresource: None,
            verbs: verbs.into(),
            name: None,
            namespaces: None,
            is_optional: false,
        }
    }

    /// What [`Writer::event`](crate::cluster::Writer::event) and `warning` take.
    pub fn events() -> Self {
        let events = ResourceName::new("events.k8s.io", "events");
        Self::to_resource(events, &["create", "patch"])
    }

    /// On a subresource such as `status`, in place of the objects themselves.
    pub fn subresource(mut self, subresource: impl Into<String>) -> Self {
        self.subresource = Some(subresource.into());
        self
    }

    /// Only on the object of this name. A plain `create` cannot be limited so, but an apply can.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Only in these namespaces, which makes it a rule of a Role in each.
    pub fn in_namespaces(
        mut self,
        namespaces: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.namespaces = Some(namespaces.into_iter().map(Into::into).collect());
        self
    }

    pub(crate) fn optional(mut self) -> Self {
        self.is_optional = true;
        self
    }

    /// These verbs wherever a view follows its resource.
    pub(crate) fn within(view: &View, verbs: &[&'static str]) -> Self {
        let followed = view.followed();
        Self {
            namespaces: followed.namespaces,
            is_optional: followed.is_undecided,
            ..Self::to_resource(followed.resource, verbs)
        }
    }

    /// What the views of a cache need to be read.
    pub(crate) fn of_views(cache: &Cache) -> Vec<Self> {
        let mut rights = Vec::new();
        for followed in cache.followed() {
            let verbs = if followed.is_cached {
                ["list", "watch"]
            } else {
                ["get", "list"]
            };
            rights.push(Self {
                name: followed.only_name,
                namespaces: followed.namespaces,
                is_optional: followed.is_undecided,
                ..Self::to_resource(followed.resource, &verbs)
            });
        }
        rights
    }

    /// No Role can give anything on a resource that has no namespaces.
    pub(crate) fn widen_if(&mut self, is_cluster_scoped: impl Fn(&ResourceName) -> bool) {
        if is_cluster_scoped(&self.resource) {
            self.namespaces = None;
        }
    }

    /// The namespaces that it names.
    #[cfg(feature = "testing")]
    pub(crate) fn namespaces(&self) -> impl Iterator<Item = &String> {
        self.namespaces.iter().flatten()
    }

    /// All of these together.
    pub(crate) fn grants(rights: &[Self]) -> Grants {
        let mut grants = Grants::default();
        for right in rights {
            let target = Target::new(
                &right.resource,
                right.subresource.as_deref(),
                right.name.as_deref(),
            );
            let mut permissions = Permissions::default();
            permissions.add(target, &right.verbs);
            let namespaces = right.namespaces.as_ref();
            let namespaces = namespaces.map(|names| names.iter().map(String::as_str).collect());
            grants.add_in(namespaces, permissions);
        }
        grants
    }
}
