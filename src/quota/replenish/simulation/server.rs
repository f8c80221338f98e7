//! The model's API server: admission, writes in flight, and etcd.

use std::collections::BTreeMap;

/// Time moves in tenths of a second.
pub(super) const SECOND: u64 = 10;
pub(super) const QUOTAS: usize = 3;
const HARD: [i64; QUOTAS] = [14, 9, 9];

/// The first quota has no scope. Each of the others has half of the objects.
pub(super) fn covers(quota: usize, uid: u64) -> bool {
    quota == 0 || uid % 2 + 1 == quota as u64
}

/// An object as its watch first shows it.
#[derive(Clone)]
pub(super) struct Created {
    pub uid: u64,
    /// Its creationTimestamp: whole seconds, by the server's clock.
    pub stamp: u64,
    pub size: i64,
}

/// A write that admission has charged. An update lands only on the size that it was made against.
struct Write {
    ends: u64,
    began: u64,
    uid: u64,
    from: Option<i64>,
    size: i64,
    fails: bool,
}

/// What a backup holds.
#[derive(Clone)]
pub(super) struct Etcd {
    /// For each quota, every value that `status.used` has had. Their number is its resourceVersion,
    /// so after a restore every version is used again.
    pub used: [Vec<i64>; QUOTAS],
    sizes: BTreeMap<u64, i64>,
    /// In the order of the watch.
    pub created: Vec<Created>,
}

impl Etcd {
    pub fn version(&self, quota: usize) -> usize {
        self.used[quota].len()
    }

    pub fn recorded(&self) -> [i64; QUOTAS] {
        self.used.each_ref().map(|used| used[used.len() - 1])
    }

    pub fn actual(&self) -> [i64; QUOTAS] {
        let mut actual = [0; QUOTAS];
        for (uid, size) in &self.sizes {
            for quota in (0..QUOTAS).filter(|quota| covers(*quota, *uid)) {
                actual[quota] += size;
            }
        }
        actual
    }
}

pub(super) struct Server {
    pub etcd: Etcd,
    writes: Vec<Write>,
    /// Whether a quota has ever recorded less than was stored. Admission would then let its limit
    /// be passed.
    pub has_overshot: bool,
}

impl Server {
    pub fn new() -> Self {
        Self {
            etcd: Etcd {
                used: [(); QUOTAS].map(|()| vec![0]),
                sizes: BTreeMap::new(),
                created: Vec::new(),
            },
            writes: Vec::new(),
            has_overshot: false,
        }
    }

    /// The writes in flight end with the API server that is stopped for it.
    pub fn restore(&mut self, backup: Etcd) {
        self.etcd = backup;
        self.writes.clear();
    }

    /// A user deletes, updates or creates an object.
    pub fn act(&mut self, tick: u64, rng: &mut fastrand::Rng) {
        let existing = rng.choice(self.etcd.sizes.clone());
        let (uid, from) = match (rng.u8(..4), existing) {
            (0, Some((uid, _))) => return self.etcd.sizes.retain(|other, _| *other != uid),
            (1, Some((uid, size))) => (uid, Some(size)),
            _ => (tick, None),
        };
        let size = rng.i64(1..4);
        if !self.admit(uid, (size - from.unwrap_or(0)).max(0)) {
            return;
        }
        let takes = if rng.u8(..4) == 0 {
            rng.u64(..34 * SECOND)
        } else {
            rng.u64(..3)
        };
        self.writes.push(Write {
            ends: tick + takes,
            began: tick,
            uid,
            from,
            size,
            fails: rng.u8(..4) == 0,
        });
    }

    fn admit(&mut self, uid: u64, charge: i64) -> bool {
        let recorded = self.etcd.recorded();
        let quotas = (0..QUOTAS).filter(|quota| covers(*quota, uid));
        if quotas
            .clone()
            .any(|quota| recorded[quota] + charge > HARD[quota])
        {
            return false;
        }
        if charge > 0 {
            for quota in quotas {
                self.etcd.used[quota].push(recorded[quota] + charge);
            }
        }
        true
    }

    pub fn land(&mut self, tick: u64, clock_lead: u64) {
        let ended: Vec<Write> = self
            .writes
            .extract_if(.., |write| write.ends <= tick)
            .collect();
        for write in ended {
            if write.fails || self.etcd.sizes.get(&write.uid).copied() != write.from {
                continue;
            }
            self.etcd.sizes.insert(write.uid, write.size);
            if write.from.is_none() {
                self.etcd.created.push(Created {
                    uid: write.uid,
                    stamp: (write.began + clock_lead) / SECOND * SECOND,
                    size: write.size,
                });
            }
            self.check();
        }
    }

    /// Writes `status.used`, on condition of a resourceVersion.
    pub fn replace_status(&mut self, quota: usize, version: usize, used: i64) {
        if version == self.etcd.version(quota) {
            self.etcd.used[quota].push(used);
            self.check();
        }
    }

    fn check(&mut self) {
        let recorded = self.etcd.recorded();
        let actual = self.etcd.actual();
        self.has_overshot |= (0..QUOTAS).any(|quota| actual[quota] > recorded[quota]);
    }
}
