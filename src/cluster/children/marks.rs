//! What a child says of its owner. That is stored in users' clusters, so its keys and forms never change.

use serde_json::Value;

use crate::cluster::json::text;

/// An annotation of every child: its owner's UID, a slash, and a digest of what was declared.
pub(super) const DECLARED: &str = "watchkeeper.dev/declared";
/// A label of a distant child: one that is in another namespace or cluster, and so can have no
/// owner reference.
pub(super) const OWNER_UID: &str = "watchkeeper.dev/owner-uid";
/// An annotation of a distant child, as `RESOURCE/NAMESPACE/NAME`.
pub(super) const OWNER: &str = "watchkeeper.dev/owner";

/// Whether an object with this metadata was last declared by the owner with this UID.
pub(super) fn is_declared_by(metadata: &Value, uid: &str) -> bool {
    let mark = text(&metadata["annotations"][DECLARED]).split_once('/');
    mark.is_some_and(|(owner, _)| owner == uid)
}
