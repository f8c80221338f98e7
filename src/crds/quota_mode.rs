//! The one field of a FollowSet that the library has too, as `quota::Mode`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What to do about a drift. Where zones overlap, `Replenish` wins.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[non_exhaustive]
pub enum Mode {
    /// Raise an Event, and change no key that Kubernetes counts.
    #[default]
    Report,
    /// Correct the quota's status.
    Replenish,
}
