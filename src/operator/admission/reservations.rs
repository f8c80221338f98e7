//! The stored record of writes that were admitted and may not have reached every cache yet.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::quota::Quantity;

const VERSION: u32 = 1;
/// A write ends within 34 s of its start. The rest allows for the clocks of two replicas.
const LIFE_SECONDS: i64 = 40;

/// The reservations of one namespace.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Reservations {
    version: u32,
    pub written: Timestamp,
    pub open: Vec<Reservation>,
    /// By resource: the resourceVersion that a cache has to have reached to show every object
    /// whose reservation is no longer here.
    pub watermarks: BTreeMap<String, u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Reservation {
    pub resource: String,
    pub uid: String,
    /// The resourceVersion that the write replaces, or 0 for a create. Once the object has a later
    /// one, this write has either landed or lost.
    pub after: u64,
    pub made: Timestamp,
    pub charges: BTreeMap<String, Increase>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Increase {
    pub amount: Quantity,
    /// Distinct values that the object did not have.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub added: BTreeSet<String>,
}

impl Reservation {
    pub fn is_expired(&self, now: Timestamp) -> bool {
        now.duration_since(self.made).as_secs() >= LIFE_SECONDS
    }

    /// Whether at most one of the two writes can land.
    pub fn competes_with(&self, other: &Self) -> bool {
        (&self.uid, self.after) == (&other.uid, other.after)
    }
}

impl Reservations {
    pub fn parse(text: Option<&str>) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Some(text) = text else {
            return Ok(Self {
                version: VERSION,
                written: Timestamp::UNIX_EPOCH,
                open: Vec::new(),
                watermarks: BTreeMap::new(),
            });
        };
        match serde_json::from_str(text).map_err(|error| error.to_string())? {
            Versioned { version: VERSION } => {
                serde_json::from_str(text).map_err(|error| error.to_string())
            }
            Versioned { version } => Err(format!(
                "it has format {version}, and this release knows only {VERSION}"
            )),
        }
    }

    /// Adds a reservation. With a competing one it holds the larger of each charge.
    pub fn add(&mut self, new: Reservation) {
        let Some(known) = self.open.iter_mut().find(|known| known.competes_with(&new)) else {
            return self.open.push(new);
        };
        known.made = new.made;
        for (key, increase) in new.charges {
            let held = known.charges.entry(key).or_default();
            held.amount = held.amount.max(increase.amount);
            held.added.extend(increase.added);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"version":1,"written":"2026-01-01T00:00:01Z","open":[{"resource":"buckets.example.com","uid":"u","after":7,"made":"2026-01-01T00:00:00Z","charges":{"example.com/k":{"amount":"5Gi","added":["a"]}}}],"watermarks":{"buckets.example.com":6}}"#;

    #[test]
    fn format_1_opens_whole() {
        assert_eq!(
            serde_json::to_string(&Reservations::parse(Some(FORMAT_1)).unwrap()).unwrap(),
            FORMAT_1
        );
    }

    #[test]
    fn a_later_format_is_refused_and_not_overwritten() {
        assert!(
            Reservations::parse(Some(r#"{"version":2}"#))
                .unwrap_err()
                .contains("format 2")
        );
    }

    #[test]
    fn a_retried_write_is_reserved_once() {
        let mut reservations = Reservations::parse(Some(FORMAT_1)).unwrap();
        let before = reservations.clone();
        reservations.add(before.open[0].clone());
        assert_eq!(reservations, before);
    }
}
