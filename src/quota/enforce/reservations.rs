//! The stored record of writes that were admitted and may not have reached every cache yet.
//!
//! Replicas of two releases share it during an upgrade, so format 1 stays as it is, byte for byte.
//! It has two kinds of entry that are of no object, and are told by their `uid`. To a replica that
//! does not know them they are reservations whose object never comes.
//!
//! | `uid` | holds | says |
//! | --- | --- | --- |
//! | `allowance-HOLDER` | amounts | a replica admits writes from this, and will replace it by theirs |
//! | `recall` | nothing | a write waits for the allowances to be given back, so take no new one |
//!
//! The record of a SharedQuota has three more fields, which that of a namespace never has: `marks`,
//! and each reservation's `namespace` and `sharers`.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::quota::values::Quantity;

const VERSION: u32 = 1;
/// A write ends within 34 s of its start. The rest allows for the clocks of two replicas.
const LIFE: SignedDuration = SignedDuration::from_secs(40);
const ALLOWANCE: &str = "allowance-";
const RECALL: &str = "recall";
/// An allowance is dated this long after its end. A replica that does not know it drops it without
/// raising a watermark, and may only do so once every synced cache shows its writes.
const POSTDATED: SignedDuration = SignedDuration::from_secs(30);
/// How long a mark is kept. No cache that counts as synced is a quarter as far behind.
const MARK_LIFE: SignedDuration = SignedDuration::from_secs(120);
/// A replica that is alive gives an allowance back within this time of its end, or of a recall.
const GIVE_BACK: SignedDuration = SignedDuration::from_secs(2);

/// The reservations of one account. No two of them compete.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Reservations {
    version: u32,
    pub written: Timestamp,
    pub open: Vec<Reservation>,
    /// By resource: the resourceVersion that a cache has to have reached to show every object
    /// whose reservation is no longer here.
    pub watermarks: BTreeMap<String, u64>,
    /// The same by `RESOURCE/NAMESPACE`, as a quiet namespace may have a watch of its own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    marks: BTreeMap<String, Mark>,
}

/// A resourceVersion, and the second in which it was set.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Mark(u64, i64);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Reservation {
    pub resource: String,
    pub uid: String,
    /// The resourceVersion that the write replaces, or 0 for a create. Once the object has a later
    /// one, this write has either landed or lost.
    pub after: u64,
    pub made: Timestamp,
    /// By key.
    pub charges: BTreeMap<String, Increase>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// How many calls rely on it beside the first. It can be released only by all of them.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub sharers: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Increase {
    pub amount: Quantity,
    /// Distinct values that the object did not have.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub added: BTreeSet<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FormatError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("it has format {0}, and this release knows only {VERSION}")]
    OtherVersion(u32),
}

impl Reservation {
    /// That of an allowance which is spent until `ends`.
    pub fn allowance(
        holder: &str,
        resource: String,
        ends: Timestamp,
        charges: BTreeMap<String, Increase>,
    ) -> Self {
        Self {
            resource,
            uid: format!("{ALLOWANCE}{holder}"),
            made: ends + POSTDATED,
            charges,
            ..Self::default()
        }
    }

    pub fn is_allowance(&self) -> bool {
        self.uid.starts_with(ALLOWANCE)
    }

    /// Whether it is an allowance that its holder will soon give back. One that is overdue may have
    /// been spent by a replica that has crashed, and stays like any reservation. One that ends far
    /// ahead is from a wrong clock, and is not waited for either.
    pub fn is_due_back(&self, now: Timestamp) -> bool {
        self.is_allowance() && self.age(now).abs() < GIVE_BACK
    }

    /// The time since the last write that it covers was admitted.
    fn age(&self, now: Timestamp) -> SignedDuration {
        if self.is_allowance() {
            now.duration_since(self.made) + POSTDATED
        } else {
            now.duration_since(self.made)
        }
    }

    /// Until when the write can still land. It is not positive once that is over.
    pub fn time_left(&self, now: Timestamp) -> SignedDuration {
        LIFE - self.age(now)
    }

    pub fn is_expired(&self, now: Timestamp) -> bool {
        !self.time_left(now).is_positive()
    }

    /// Whether every cache that counts as synced shows its write, if that has landed.
    pub fn has_lapsed(&self, now: Timestamp) -> bool {
        self.is_expired(now - POSTDATED)
    }

    /// Whether at most one of the two writes can land.
    pub fn competes_with(&self, other: &Self) -> bool {
        self.uid == other.uid && self.after == other.after
    }
}

impl Default for Reservations {
    fn default() -> Self {
        Self {
            version: VERSION,
            written: Timestamp::UNIX_EPOCH,
            open: Vec::new(),
            watermarks: BTreeMap::new(),
            marks: BTreeMap::new(),
        }
    }
}

impl Reservations {
    pub fn parse(text: &str) -> Result<Self, FormatError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Versioned { version } = serde_json::from_str(text)?;
        if version != VERSION {
            return Err(FormatError::OtherVersion(version));
        }
        Ok(serde_json::from_str(text)?)
    }

    /// Adds a reservation. With a competing one it holds the larger of each charge.
    pub fn add(&mut self, new: Reservation) {
        let Some(known) = self.open.iter_mut().find(|known| known.competes_with(&new)) else {
            self.open.push(new);
            return;
        };
        known.made = new.made.max(known.made);
        if !known.namespace.is_empty() {
            known.sharers = known.sharers.saturating_add(1);
        }
        for (key, increase) in new.charges {
            let held = known.charges.entry(key).or_default();
            held.amount = held.amount.max(increase.amount);
            held.added.extend(increase.added);
        }
    }

    /// Undoes one [`add`](Self::add) to the record of a SharedQuota, for a write that is refused after all.
    pub fn release(&mut self, refused: &Reservation) {
        self.open.retain_mut(|open| {
            if !open.competes_with(refused) {
                return true;
            }
            let is_shared = open.sharers > 0;
            open.sharers = open.sharers.saturating_sub(1);
            is_shared
        });
    }

    /// Replaces a holder's allowance by the writes that were admitted from it.
    pub fn give_back<'a>(&mut self, holder: &str, spent: impl Iterator<Item = &'a Reservation>) {
        self.open
            .retain(|open| open.uid.strip_prefix(ALLOWANCE) != Some(holder));
        for reservation in spent {
            self.add(reservation.clone());
        }
    }

    /// Asks every replica to take no allowance for a while, unless that has been done.
    pub fn recall(&mut self, now: Timestamp) {
        if !self.is_recalled() {
            self.open.push(Reservation {
                uid: RECALL.into(),
                made: now,
                ..Reservation::default()
            });
        }
    }

    pub fn is_recalled(&self) -> bool {
        self.open.iter().any(|open| open.uid == RECALL)
    }

    /// Drops a recall that has had its time.
    pub fn end_recall(&mut self, now: Timestamp) {
        self.open
            .retain(|open| open.uid != RECALL || open.age(now).abs() < GIVE_BACK);
    }

    /// Notes that a reservation was dropped because a count showed its object in this version.
    pub fn raise_watermark(&mut self, resource: String, version: u64) {
        let watermark = self.watermarks.entry(resource).or_default();
        *watermark = version.max(*watermark);
    }

    /// The version that a cache has to have reached in one namespace.
    pub fn mark(&self, resource: &str, namespace: &str) -> Option<u64> {
        let Mark(version, _) = self.marks.get(&format!("{resource}/{namespace}"))?;
        Some(*version)
    }

    pub fn raise_mark(&mut self, resource: &str, namespace: &str, version: u64, now: Timestamp) {
        if self.mark(resource, namespace) < Some(version) {
            let mark = Mark(version, now.as_second());
            self.marks.insert(format!("{resource}/{namespace}"), mark);
        }
    }

    pub fn drop_old_marks(&mut self, now: Timestamp) {
        let oldest = (now - MARK_LIFE).as_second();
        self.marks.retain(|_, Mark(_, set_at)| *set_at >= oldest);
    }

    /// Notes that the server has no object of this resource in a later version.
    pub fn lower_watermark(&mut self, resource: &str, version: u64) {
        if let Some(watermark) = self.watermarks.get_mut(resource) {
            *watermark = version.min(*watermark);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"version":1,"written":"2026-01-01T00:00:01Z","open":[{"resource":"buckets.example.com","uid":"u","after":7,"made":"2026-01-01T00:00:00Z","charges":{"example.com/k":{"amount":"5Gi","added":["a"]}}}],"watermarks":{"buckets.example.com":6}}"#;

    fn stored() -> Reservations {
        Reservations::parse(FORMAT_1).unwrap()
    }

    /// The stored reservation, with some of its text replaced.
    fn variant(replacements: &[(&str, &str)]) -> Reservation {
        let replace = |text: String, (from, to): &(&str, &str)| text.replace(from, to);
        let text = replacements.iter().fold(FORMAT_1.into(), replace);
        Reservations::parse(&text).unwrap().open.remove(0)
    }

    #[test]
    fn format_1_opens_whole() {
        assert_eq!(serde_json::to_string(&stored()).unwrap(), FORMAT_1);
    }

    #[test]
    fn a_new_record_has_format_1() {
        assert_eq!(
            serde_json::to_string(&Reservations::default()).unwrap(),
            r#"{"version":1,"written":"1970-01-01T00:00:00Z","open":[],"watermarks":{}}"#
        );
    }

    #[test]
    fn an_increase_without_distinct_values_leaves_their_field_out() {
        let text = FORMAT_1.replace(r#","added":["a"]"#, "");
        assert_eq!(
            serde_json::to_string(&Reservations::parse(&text).unwrap()).unwrap(),
            text
        );
    }

    #[test]
    fn a_later_format_is_refused() {
        let error = Reservations::parse(r#"{"version":2}"#).unwrap_err();
        assert!(error.to_string().contains("format 2"));
    }

    #[test]
    fn a_damaged_record_is_not_taken_for_an_empty_one() {
        assert!(Reservations::parse("").is_err());
        assert!(Reservations::parse(r#"{"version":1}"#).is_err());
    }

    #[test]
    fn a_reservation_expires_after_40_s() {
        let reservation = variant(&[]);
        let is_expired =
            |millis| reservation.is_expired(reservation.made + SignedDuration::from_millis(millis));
        assert_eq!(
            [-50_000, 39_999, 40_000, 40_001].map(is_expired),
            [false, false, true, true]
        );
    }

    #[test]
    fn a_retried_write_is_reserved_once() {
        let mut reservations = stored();
        reservations.add(variant(&[]));
        assert_eq!(reservations, stored());
    }

    #[test]
    fn a_write_of_another_object_or_version_is_reserved_apart() {
        for change in [
            (r#""uid":"u""#, r#""uid":"v""#),
            (r#""after":7"#, r#""after":8"#),
        ] {
            let mut reservations = stored();
            reservations.add(variant(&[change]));
            assert_eq!(reservations.open, [variant(&[]), variant(&[change])]);
        }
    }

    #[test]
    fn competing_writes_hold_the_larger_of_each_charge_from_the_later_time() {
        let later = ("00:00:00Z", "00:00:09Z");
        for (amount, larger) in [("1Gi", "5Gi"), ("9Gi", "9Gi")] {
            let mut reservations = stored();
            reservations.add(variant(&[later, ("5Gi", amount), (r#"["a"]"#, r#"["b"]"#)]));
            let expected = variant(&[later, ("5Gi", larger), (r#"["a"]"#, r#"["a","b"]"#)]);
            assert_eq!(reservations.open, [expected]);
        }
    }

    #[test]
    fn a_watermark_never_falls() {
        let mut reservations = stored();
        reservations.raise_watermark("buckets.example.com".into(), 9);
        reservations.raise_watermark("buckets.example.com".into(), 8);
        assert_eq!(reservations.watermarks["buckets.example.com"], 9);
    }

    fn allowance(holder: &str) -> Reservation {
        let Reservation {
            resource,
            made,
            charges,
            ..
        } = variant(&[]);
        Reservation::allowance(holder, resource, made, charges)
    }

    #[test]
    fn an_allowance_is_a_reservation_of_format_1_that_is_dated_30_s_after_its_end() {
        let expected = variant(&[
            (r#""u","after":7"#, r#""allowance-a","after":0"#),
            ("00:00:00Z", "00:00:30Z"),
        ]);
        assert_eq!(allowance("a"), expected);
    }

    #[test]
    fn an_allowance_is_awaited_for_2_s_after_its_end_and_held_for_40() {
        let after = |seconds| variant(&[]).made + SignedDuration::from_secs(seconds);
        let allowance = allowance("a");
        assert_eq!(
            [1, 2].map(|age| allowance.is_due_back(after(age))),
            [true, false]
        );
        assert_eq!(
            [39, 40].map(|age| allowance.is_expired(after(age))),
            [false, true]
        );
    }

    #[test]
    fn only_the_holders_allowance_is_replaced_by_its_writes() {
        let mut reservations = Reservations::default();
        reservations.add(allowance("a"));
        reservations.add(allowance("b"));
        reservations.give_back("a", [&variant(&[])].into_iter());
        assert_eq!(reservations.open, [allowance("b"), variant(&[])]);
    }

    #[test]
    fn a_write_that_is_recorded_late_does_not_shorten_a_competing_reservation() {
        let later = variant(&[("00:00:00Z", "00:00:09Z")]);
        let mut reservations = Reservations::default();
        reservations.add(later.clone());
        reservations.add(variant(&[]));
        assert_eq!(reservations.open, [later]);
    }

    #[test]
    fn a_recall_lasts_2_s() {
        let mut reservations = stored();
        let now = reservations.written;
        reservations.recall(now);
        let is_recalled = [1, 2].map(|age| {
            reservations.end_recall(now + SignedDuration::from_secs(age));
            reservations.is_recalled()
        });
        assert_eq!(is_recalled, [true, false]);
        assert_eq!(reservations, stored());
    }
}
