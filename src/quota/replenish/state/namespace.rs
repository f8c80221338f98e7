//! The quotas of one namespace, which are looked at together in turns.

use std::{sync::Arc, time::Duration};

use litemap::LiteMap;
use tokio::time::Instant;

use super::quota::QuotaState;
use crate::quota::values::Limits;

/// Other namespaces get their turns before more are looked at.
const MOST_QUOTAS_A_TURN: usize = 256;
/// A namespace rests for as long as its turn took, within these bounds. What comes meanwhile shares
/// the next turn, and one that is never at peace does not keep the server listing.
const SHORTEST_REST: Duration = Duration::from_millis(100);
const LONGEST_REST: Duration = Duration::from_secs(2);

pub(in crate::quota::replenish) struct NamespaceState {
    /// By name. Most namespaces have one, for which a tree would take the room of eleven.
    pub quotas: LiteMap<String, Box<QuotaState>>,
    rests_until: Option<Instant>,
    /// Whether the controller is sure to come back as soon as the rest allows.
    is_queued: bool,
}

impl Default for NamespaceState {
    fn default() -> Self {
        Self {
            quotas: LiteMap::with_capacity(1),
            rests_until: None,
            is_queued: false,
        }
    }
}

impl NamespaceState {
    /// Asks for a look at the quotas that `pick` says yes to. Returns whether the controller has to
    /// be told.
    #[must_use]
    pub fn ask(&mut self, now: Instant, mut pick: impl FnMut(&mut QuotaState) -> bool) -> bool {
        let mut is_asked = false;
        for quota in self.each_quota() {
            if pick(quota) {
                quota.schedule.ask(now);
                is_asked = true;
            }
        }
        is_asked && self.queue()
    }

    pub fn each_quota(&mut self) -> impl Iterator<Item = &mut QuotaState> {
        self.quotas.iter_mut().map(|(_, quota)| &mut **quota)
    }

    /// Like [`ask`](Self::ask), for one quota.
    #[must_use]
    pub fn ask_for(&mut self, name: &str, now: Instant) -> bool {
        let Some(quota) = self.quotas.get_mut(name) else {
            return false;
        };
        quota.schedule.ask(now);
        self.queue()
    }

    /// The present versions of the quotas to look at now, those that have waited longest first.
    pub fn begin_turn(&mut self, now: Instant) -> Vec<Arc<Limits>> {
        let is_due =
            |quota: &&mut QuotaState| quota.schedule.next_look().is_some_and(|at| at <= now);
        if self.rests_until.is_some_and(|until| now < until) {
            // With a quota due, `next_turn` is the end of the rest.
            let is_any_due = self.each_quota().any(|quota| is_due(&quota));
            self.is_queued = is_any_due;
            return Vec::new();
        }
        self.is_queued = false;
        let mut due: Vec<_> = self.each_quota().filter(is_due).collect();
        due.sort_by_key(|quota| quota.schedule.next_look());
        due.truncate(MOST_QUOTAS_A_TURN);
        due.into_iter().map(|quota| quota.begin_look(now)).collect()
    }

    pub fn end_turn(&mut self, began: Instant, now: Instant) {
        self.rests_until = Some(now + (now - began).clamp(SHORTEST_REST, LONGEST_REST));
    }

    /// When [`begin_turn`](Self::begin_turn) will next have quotas, if nothing changes.
    pub fn next_turn(&self) -> Option<Instant> {
        let looks = self.quotas.values();
        let first = looks.filter_map(|quota| quota.schedule.next_look()).min()?;
        Some(self.rests_until.map_or(first, |until| until.max(first)))
    }

    fn queue(&mut self) -> bool {
        !std::mem::replace(&mut self.is_queued, true)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ResourceQuota;

    use super::*;
    use crate::quota::{
        replenish::state::schedule::Ended,
        tests::{entry, limits},
    };

    /// Quotas that are named by their numbers.
    fn namespace(quotas: usize, now: Instant) -> NamespaceState {
        let entry = entry::<ResourceQuota>("{}");
        let mut namespace = NamespaceState::default();
        for number in 0..quotas {
            let mut limits = limits("{}");
            limits.name = format!("{number:03}");
            let name = limits.name.clone();
            let quota = QuotaState::new(entry.cast(), limits, now);
            namespace.quotas.insert(name, quota.into());
        }
        namespace
    }

    /// The names in a turn that takes no time and leaves nothing to do.
    fn turn(namespace: &mut NamespaceState, now: Instant) -> Vec<String> {
        let quotas = namespace.begin_turn(now);
        let names: Vec<_> = quotas.iter().map(|quota| quota.name.clone()).collect();
        for name in &names {
            let quota = namespace.quotas.get_mut(name).unwrap();
            quota.end_look(Ended::Done { again_at: None }, now);
        }
        if !names.is_empty() {
            namespace.end_turn(now, now);
        }
        names
    }

    #[test]
    fn a_turn_has_only_the_quotas_that_were_asked_for() {
        let now = Instant::now();
        let mut namespace = namespace(3, now);
        assert!(namespace.ask(now, |quota| quota.limits().name != "001"));
        assert_eq!(turn(&mut namespace, now), ["000", "002"]);
        assert_eq!(namespace.next_turn(), None);
    }

    #[test]
    fn the_controller_is_told_once_for_each_turn() {
        let now = Instant::now();
        let mut namespace = namespace(2, now);
        assert!(namespace.ask_for("000", now));
        assert!(!namespace.ask_for("001", now));
        turn(&mut namespace, now);
        assert!(namespace.ask_for("001", now));
    }

    #[test]
    fn what_comes_during_a_rest_shares_the_next_turn() {
        let now = Instant::now();
        let mut namespace = namespace(2, now);
        namespace.end_turn(now, now);
        assert!(namespace.ask_for("001", now));
        assert!(turn(&mut namespace, now).is_empty());
        assert!(!namespace.ask_for("000", now + SHORTEST_REST / 2));

        let next = namespace.next_turn().unwrap();
        assert_eq!(next, now + SHORTEST_REST);
        assert_eq!(turn(&mut namespace, next), ["001", "000"]);
    }

    #[test]
    fn a_visit_that_finds_nothing_due_leaves_the_controller_to_be_told() {
        let now = Instant::now();
        let mut namespace = namespace(2, now);
        namespace.end_turn(now, now);
        assert!(namespace.ask_for("001", now));
        namespace.quotas.remove("001");
        assert!(turn(&mut namespace, now).is_empty());
        assert!(namespace.ask_for("000", now));
    }

    #[test]
    fn a_namespace_rests_for_as_long_as_its_turn_took_up_to_2_s() {
        let began = Instant::now();
        let mut namespace = namespace(1, began);
        assert!(namespace.ask_for("000", began));
        for (took, rest) in [(1, 1), (30, 2)] {
            let now = began + Duration::from_secs(took);
            namespace.end_turn(began, now);
            assert_eq!(namespace.next_turn(), Some(now + Duration::from_secs(rest)));
        }
    }

    #[test]
    fn quotas_that_a_full_turn_left_out_come_first_in_the_next() {
        let now = Instant::now();
        let mut namespace = namespace(MOST_QUOTAS_A_TURN + 1, now);
        assert!(namespace.ask(now, |_| true));
        assert_eq!(turn(&mut namespace, now).len(), MOST_QUOTAS_A_TURN);

        let later = now + SHORTEST_REST;
        assert!(namespace.ask(later, |_| true));
        assert_eq!(
            turn(&mut namespace, later)[0],
            MOST_QUOTAS_A_TURN.to_string()
        );
    }
}
