//! Values that look like those in a cluster, and are as hard to compress.

use std::ops::{Deref, DerefMut};

use watchkeeper::k8s_openapi::jiff::Timestamp;

const WORDS: &str = "\
    account alert archive asset audit auth batch billing broker cart catalog channel checkout claim config \
    content coupon courier customer delivery device digest document edge email event export feed fleet \
    fraud gateway graph identity image import index ingest inventory invoice ledger locale loyalty media \
    meter notify offer order partner payment policy price profile quote rating refund report review risk \
    route search session shipment stock stream survey tax tenant ticket token tracking upload vault wallet";
/// The letters of Kubernetes' generated names.
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

pub struct Random(fastrand::Rng);

impl Random {
    /// The same values every time for the same thing.
    pub fn new(kind: &str, number: usize) -> Self {
        let kind = kind.bytes().fold(0u64, |hash, byte| {
            hash.wrapping_mul(131).wrapping_add(byte.into())
        });
        Self(fastrand::Rng::with_seed(kind.rotate_left(32) ^ number as u64).fork())
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.usize(..choices.len())]
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.u8(..100) < percent
    }

    pub fn word(&mut self) -> &'static str {
        self.pick(&WORDS.split(' ').collect::<Vec<_>>())
    }

    pub fn suffix(&mut self, length: usize) -> String {
        (0..length)
            .map(|_| char::from(self.pick(SUFFIX_LETTERS)))
            .collect()
    }

    pub fn hex(&mut self, length: usize) -> String {
        (0..length).map(|_| self.digit(16)).collect()
    }

    pub fn bytes(&mut self, length: usize) -> Vec<u8> {
        (0..length).map(|_| self.u8(..)).collect()
    }

    pub fn uid(&mut self) -> String {
        [8, 4, 4, 4, 12].map(|length| self.hex(length)).join("-")
    }

    pub fn address(&mut self) -> String {
        format!("10.{}.{}.{}", self.u8(..), self.u8(..), self.u8(1..255))
    }

    pub fn version(&mut self) -> String {
        format!("{}.{}.{}", self.u8(..5), self.u8(..40), self.u8(..20))
    }

    /// A second in the first quarter of 2025.
    pub fn second(&mut self) -> i64 {
        1_735_689_600 + self.i64(0..90 * 86_400)
    }

    pub fn time(&mut self) -> String {
        time(self.second())
    }
}

pub fn time(second: i64) -> String {
    Timestamp::from_second(second)
        .expect("generated times are in 2025")
        .to_string()
}

impl Deref for Random {
    type Target = fastrand::Rng;

    fn deref(&self) -> &fastrand::Rng {
        &self.0
    }
}

impl DerefMut for Random {
    fn deref_mut(&mut self) -> &mut fastrand::Rng {
        &mut self.0
    }
}
