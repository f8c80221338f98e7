//! Admits writes against limits that Kubernetes does not enforce, exactly, from any number of replicas.
//!
//! A write that is admitted is not stored yet, so no count shows it. The [`Reserver`] therefore
//! keeps a *reservation* for it until a count does, or until it can no longer land. The
//! reservations of one [`Account`] are in one record, which replicas change by compare-and-swap.
//!
//! | file | holds |
//! | --- | --- |
//! | `request.rs` | what one write asks for, and whether it fits |
//! | `reservations.rs`, `records.rs` | the stored format, and the ConfigMaps that hold it |
//! | `snapshot/` | what an account holds, and which reserved writes that includes |
//! | `allowance.rs` | room that is reserved ahead for a busy account |
//! | `batch.rs` | one decision: settle what is over, then judge each request |
//! | `reserver.rs` | the queue of each account, and the I/O around a decision |
//! | `deletes.rs`, `tidier.rs` | what ends reservations that no later write would |

mod account;
mod allowance;
mod batch;
mod decision;
mod deletes;
mod error;
mod records;
mod request;
mod reservations;
mod reserver;
mod snapshot;
mod tidier;

pub(crate) use self::{
    account::Account,
    decision::{Decision, Ground},
    request::{ChargeRequest, Measurement, Write},
    reserver::{DEADLINE, Reserver, Settings},
};

/// Requests for the unit tests of this folder.
#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::{ChargeRequest, Measurement, Write};
    use crate::{
        connection::ResourceName,
        crds::Enforcement,
        quota::{Usage, tests::limits},
    };

    pub const KEY: &str = "x.io/k";

    /// The create of a ConfigMap that uses an amount of [`KEY`], under `Deny` and a limit.
    pub fn create(uid: &str, amount: i64, hard: i64) -> ChargeRequest {
        let write = Write {
            resource: ResourceName::of::<ConfigMap>(),
            uid: uid.into(),
            replaces: 0,
            dry_run: false,
        };
        let mut after = Usage::default();
        after.add(KEY, amount);
        let measurement = Measurement {
            key: KEY.into(),
            enforcement: Enforcement::Deny,
            before: Usage::default(),
            after,
        };
        let quota = limits(&format!("spec: {{hard: {{{KEY}: '{hard}'}}}}"));
        ChargeRequest::new(write, &[measurement], vec![quota])
    }
}
