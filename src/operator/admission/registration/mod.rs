//! Which writes the API server sends to the webhook.
//!
//! | file | holds |
//! | --- | --- |
//! | `targets.rs` | the resources and namespaces that the rules and quotas come to |
//! | `configuration.rs` | those as a ValidatingWebhookConfiguration, and back |
//! | `shared.rs` | the webhooks of SharedQuotas |
//! | `keeper.rs` | the leader's task that keeps that stored |

mod configuration;
mod keeper;
mod shared;
mod targets;

pub(in crate::operator) use self::keeper::Registration;
pub(super) use self::{
    configuration::{FIRST_ROUTE, Installation, RULES_ROUTE, WRITES_ROUTE},
    shared::SHARED_ROUTE,
};
