//! The validating webhook that enforces QuotaRules. The reserving itself is in `quota::enforce`.
//!
//! | file | holds |
//! | --- | --- |
//! | `webhook.rs` | the route, and the parts put together |
//! | `review.rs` | the AdmissionReview on the wire |
//! | `check.rs` | from one request to its decision |
//! | `measure.rs`, `scale.rs` | what the rules make of a write, and the object behind a scale request |
//! | `configuration.rs`, `registration.rs` | which writes the API server sends, and keeping that stored |

mod check;
mod configuration;
mod measure;
mod registration;
mod review;
mod scale;
mod webhook;

pub(super) use self::{configuration::Address, registration::Registration, webhook::Webhook};
