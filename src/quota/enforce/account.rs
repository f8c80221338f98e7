//! What reservations are kept against.

/// The objects that share their limits, and so one record of reservations.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Account {
    /// Those of one namespace, limited by its ResourceQuotas.
    Namespace(String),
}
