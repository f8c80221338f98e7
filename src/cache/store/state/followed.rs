//! What a subscriber asks of the API server, from which its rights follow.

use std::collections::BTreeSet;

use crate::{
    cache::{FieldSelector, Policy, store::subscriber::Subscriber},
    connection::ResourceName,
};

/// What one view reads.
pub(crate) struct Followed {
    pub resource: ResourceName,
    /// The one object that its field selector leaves.
    pub only_name: Option<String>,
    /// `None` unless each of them is named, as a glob or a selector may come to match any.
    pub namespaces: Option<BTreeSet<String>>,
    /// It has no namespace so far, and may be given any.
    pub is_undecided: bool,
    pub is_cached: bool,
}

impl Followed {
    /// `resource` and `fields` are those of the subscriber's store.
    pub(in crate::cache) fn by(
        subscriber: &Subscriber,
        resource: &ResourceName,
        fields: &FieldSelector,
        policy: &Policy,
    ) -> Self {
        let asked = subscriber.asked.coverage();
        let is_open = !subscriber.active
            || asked.is_open()
            || !asked.matched.is_empty()
            || subscriber.unresolved.is_some();
        let namespaces = match (policy.confined.get(resource), is_open) {
            (Some(allowed), true) => Some(allowed.clone()),
            (Some(allowed), false) => Some(allowed & &asked.named),
            (None, true) => None,
            (None, false) => Some(asked.named),
        };
        Self {
            resource: resource.clone(),
            only_name: fields.required("metadata.name").map(String::from),
            namespaces,
            is_undecided: !subscriber.active,
            is_cached: subscriber.cached,
        }
    }
}
