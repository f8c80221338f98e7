//! Which shard a namespace belongs to.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

/// The shard of a namespace, from 0 to `count - 1`: the first four bytes of the SHA-256 of its name,
/// as a big-endian number, modulo `count`. Cluster-scoped objects, whose namespace is `""`, are in
/// shard 0.
///
/// Replicas of two releases have to agree on this, so it never changes.
///
/// ```
/// use watchkeeper::cache::shard_of;
///
/// assert_eq!(shard_of("shop", 8), 0x8d90_01d3 % 8);
/// assert_eq!(shard_of("", 8), 0);
/// ```
pub fn shard_of(namespace: &str, count: u32) -> u32 {
    if namespace.is_empty() {
        return 0;
    }
    let digest = Sha256::digest(namespace);
    u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]) % count.max(1)
}

/// Some of `count` shards.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ShardSet {
    pub count: u32,
    pub shards: BTreeSet<u32>,
}

impl ShardSet {
    pub fn contains(&self, namespace: &str) -> bool {
        self.shards.contains(&shard_of(namespace, self.count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(names: impl Iterator<Item = String>, count: u32) -> Vec<usize> {
        let mut sizes = vec![0; count as usize];
        for name in names {
            sizes[shard_of(&name, count) as usize] += 1;
        }
        sizes
    }

    /// The figures are those of Python's `hashlib`.
    #[test]
    fn sixty_teams_spread_as_they_always_have() {
        let teams = || (0..60).map(|number| format!("team-{number}"));
        assert_eq!(spread(teams(), 2), [33, 27]);
        assert_eq!(spread(teams(), 4), [16, 14, 17, 13]);
        assert_eq!(spread(teams(), 8), [7, 7, 6, 4, 9, 7, 11, 9]);
    }

    #[test]
    fn many_similar_names_fill_every_shard_alike() {
        for count in [3, 8, 10] {
            let names = (0..count * 1000).map(|number| format!("ci-{number:05}"));
            let sizes = spread(names, count);
            assert!(
                sizes.iter().all(|size| (900..1100).contains(size)),
                "{sizes:?}"
            );
        }
    }
}
