//! The validating webhook that enforces QuotaRules and SharedQuotas. The reserving itself is in `quota::enforce`,
//! and what any webhook does is in `webhook::serving`.
//!
//! | file | holds |
//! | --- | --- |
//! | `webhook.rs` | the routes, and the parts put together |
//! | `check.rs` | from one request to its decision |
//! | `metrics.rs`, `denials.rs` | what a decision leaves behind: series, and Events |
//! | `measuring.rs`, `shared.rs` | what a write asks of each account, and the SharedQuotas that it falls under |
//! | `measure.rs`, `scale.rs` | what the rules make of a write, and the object behind a scale request |
//! | `revision.rs` | whether this replica has the rules that a call was registered for |
//! | `spec_check.rs` | the check of a QuotaRule itself |
//! | `registration/` | which writes the API server sends, and keeping that stored |

mod check;
mod denials;
mod measure;
mod measuring;
mod metrics;
mod registration;
mod revision;
mod scale;
mod shared;
mod spec_check;
mod webhook;

pub(super) use self::{registration::Registration, webhook::Webhook};
