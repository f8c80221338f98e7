//! Which shards a replica should have. Each works that out from the same Leases, so they agree.
//!
//! With 8 shards, two replicas have 4 each. A third is due 2, so each of the two gives up its
//! highest, and the third claims those once they are free. No other shard moves.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

/// The claims of each live replica, by the name of its Lease.
pub(super) type Claims<'a> = BTreeMap<&'a str, &'a BTreeSet<u32>>;

/// The shards that `replica` should claim: its own as far as they are its due, and free ones up to that.
pub(super) fn wanted(replica: &str, claims: &Claims<'_>, count: u32) -> BTreeSet<u32> {
    let claimed = BTreeSet::from_iter(claims.values().copied().flatten());
    let mut free = (0..count).filter(|shard| !claimed.contains(shard));
    for (name, due) in dues(claims, count as usize) {
        let own = claims[name];
        // The lowest are kept, so that shard 0 and the leadership stay where they are.
        let kept = own.iter().copied().take(due);
        let gained = free.by_ref().take(due.saturating_sub(own.len()));
        let wanted = kept.chain(gained).collect();
        if name == replica {
            return wanted;
        }
    }
    BTreeSet::new()
}

/// How many shards each replica is due. Those that have the most get the remainder.
fn dues<'a>(claims: &Claims<'a>, count: usize) -> BTreeMap<&'a str, usize> {
    let replicas = claims.len().max(1);
    let least = count / replicas;
    let mut ranked = Vec::from_iter(claims.keys().copied());
    // All that have enough rank the same, so that giving up a surplus changes nobody's due.
    ranked.sort_by_key(|name| Reverse(claims[name].len().min(least + 1)));
    let due = |(rank, name)| (name, least + usize::from(rank < count % replicas));
    ranked.into_iter().enumerate().map(due).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    type Replicas = BTreeMap<String, BTreeSet<u32>>;

    /// Lets the replicas act in a random order until none would. Returns how many shards were claimed.
    fn settle(replicas: &mut Replicas, count: u32, random: &mut fastrand::Rng) -> usize {
        let mut claimed = 0;
        loop {
            let mut names = Vec::from_iter(replicas.keys().cloned());
            random.shuffle(&mut names);
            let before = replicas.clone();
            for name in names {
                let claims = replicas
                    .iter()
                    .map(|(name, own)| (name.as_str(), own))
                    .collect();
                let next = wanted(&name, &claims, count);
                claimed += next.difference(&replicas[&name]).count();
                replicas.insert(name, next);
            }
            if *replicas == before {
                return claimed;
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn joins_and_leaves_keep_the_shares_even_and_move_the_fewest(count in 1..40_u32, seed: u64) {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut replicas = Replicas::from([("first".into(), (0..count).collect())]);
            for _ in 0..20 {
                let fewest = if replicas.len() > 1 && random.u8(..3) == 0 {
                    let name = random.choice(replicas.keys()).unwrap().clone();
                    replicas.remove(&name).unwrap().len()
                } else {
                    replicas.insert(format!("{:x}", random.u64(..)), BTreeSet::new());
                    count as usize / replicas.len()
                };
                prop_assert_eq!(settle(&mut replicas, count, &mut random), fewest);

                let mut all = Vec::from_iter(replicas.values().flatten().copied());
                all.sort_unstable();
                prop_assert_eq!(all, Vec::from_iter(0..count));
                let sizes = || replicas.values().map(BTreeSet::len);
                prop_assert!(sizes().max().unwrap() - sizes().min().unwrap() <= 1);
            }
        }
    }
}
