//! What reservations are kept against.

/// The objects that share their limits, and so one record of reservations. A write is reserved in
/// its accounts in this order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Account {
    /// Those of the namespaces that the SharedQuota of this name selects.
    Shared(String),
    /// Those of one namespace, limited by its ResourceQuotas.
    Namespace(String),
}
