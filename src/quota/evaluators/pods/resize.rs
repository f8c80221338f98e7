//! Whether a stored pod is counted by its latest resize.

use super::fields::Pod;
use crate::cache::Entry;

/// Whether it is a pod that the node has turned a resize down for. It is counted without its spec
/// until the kubelet has looked at that again, also after a later resize.
pub(in crate::quota) fn is_infeasible(object: &Entry) -> bool {
    object.served().name.as_str() == "pods"
        && object.decode::<Pod>().is_ok_and(|pod| pod.is_infeasible())
}
