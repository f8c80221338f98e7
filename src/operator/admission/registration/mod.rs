//! Which writes the API server sends to the webhook.
//!
//! | file | holds |
//! | --- | --- |
//! | `targets.rs` | the resources and namespaces that the rules and quotas come to |
//! | `configuration.rs` | those as a ValidatingWebhookConfiguration, and back |
//! | `keeper.rs` | the leader's task that keeps that stored |

mod configuration;
mod keeper;
mod targets;

pub(super) use self::configuration::{FIRST_ROUTE, Installation, RULES_ROUTE, WRITES_ROUTE};
pub(in crate::operator) use self::keeper::Registration;
