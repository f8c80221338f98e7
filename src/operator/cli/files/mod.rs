//! The files that commands read: YAML documents of any kind, and watchkeeper's own among them.

pub(super) mod documents;
pub(super) mod manifests;
