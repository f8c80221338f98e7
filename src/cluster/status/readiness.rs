//! Whether an object works, in the terms of kstatus.

/// Later variants are worse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Standing {
    /// It is as its spec says.
    Ready,
    /// It may come right by itself.
    Reconciling,
    /// Somebody has to act.
    Stalled,
}

/// A [`Standing`] with its cause. Of two, the greater is the worse.
///
/// ```
/// use watchkeeper::cluster::Readiness;
///
/// let claim = serde_json::json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "status": {"phase": "Bound"}});
/// assert!(Readiness::of(&claim).is_ready());
/// ```
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Readiness {
    /// How well it does.
    pub standing: Standing,
    /// One word in UpperCamelCase.
    pub reason: String,
    /// The same for people.
    pub message: String,
}

impl Readiness {
    /// It is as its spec says.
    pub fn ready(reason: &str, message: impl ToString) -> Self {
        Self::new(Standing::Ready, reason, message)
    }

    /// It may come right by itself.
    pub fn reconciling(reason: &str, message: impl ToString) -> Self {
        Self::new(Standing::Reconciling, reason, message)
    }

    /// Somebody has to act.
    pub fn stalled(reason: &str, message: impl ToString) -> Self {
        Self::new(Standing::Stalled, reason, message)
    }

    /// Whether its standing is [`Ready`](Standing::Ready).
    pub fn is_ready(&self) -> bool {
        self.standing == Standing::Ready
    }

    pub(crate) fn new(standing: Standing, reason: &str, message: impl ToString) -> Self {
        Self {
            standing,
            reason: reason.into(),
            message: message.to_string(),
        }
    }
}
