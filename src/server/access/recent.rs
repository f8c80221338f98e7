//! The answers of recent reviews.
//!
//! A cache from a library would evict, and this must not: a flood of questions may not push out
//! callers who are at work, and an answer that has expired still shows that its token once worked.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

const REMEMBER: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 4096;

/// At most [`MAX_REMEMBERED`] answers by the digest of their question, so that no token is kept.
/// Nothing else is locked while it is.
pub(super) struct RecentAnswers<T>(Mutex<HashMap<[u8; 32], Answer<T>>>);

struct Answer<T> {
    /// When the question was sent, as the answer may be that old.
    asked: Instant,
    value: T,
}

impl<T> Answer<T> {
    fn is_fresh(&self) -> bool {
        self.asked.elapsed() < REMEMBER
    }
}

impl<T: Clone> RecentAnswers<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// The answer from the last ten seconds, or else that of `ask`. A failure is not remembered.
    pub async fn get_or_ask<E>(
        &self,
        question: &str,
        ask: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let key = digest(question);
        if let Some(value) = self.fresh(&key) {
            return Ok(value);
        }
        let asked = Instant::now();
        let value = ask.await?;
        let mut answers = self.0.lock();
        if answers.len() >= MAX_REMEMBERED {
            answers.retain(|_, answer| answer.is_fresh());
        }
        if answers.len() < MAX_REMEMBERED {
            answers.insert(
                key,
                Answer {
                    asked,
                    value: value.clone(),
                },
            );
        }
        Ok(value)
    }

    /// Whether it holds an answer, of any age.
    pub fn has_answered(&self, question: &str) -> bool {
        let key = digest(question);
        self.0.lock().contains_key(&key)
    }

    fn fresh(&self, key: &[u8; 32]) -> Option<T> {
        let answers = self.0.lock();
        let answer = answers.get(key).filter(|answer| answer.is_fresh())?;
        Some(answer.value.clone())
    }
}

fn digest(question: &str) -> [u8; 32] {
    Sha256::digest(question).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn answer(recent: &RecentAnswers<u8>, question: &str, if_asked: u8) -> u8 {
        let ask = async { Ok::<_, ()>(if_asked) };
        recent.get_or_ask(question, ask).await.unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_lasts_ten_seconds() {
        let recent = RecentAnswers::new();
        answer(&recent, "q", 1).await;
        tokio::time::advance(Duration::from_millis(9999)).await;
        assert_eq!(answer(&recent, "q", 2).await, 1);
        tokio::time::advance(Duration::from_millis(1)).await;
        assert_eq!(answer(&recent, "q", 2).await, 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_pushes_out_no_fresh_answer() {
        let recent = RecentAnswers::new();
        for number in 0..=MAX_REMEMBERED {
            answer(&recent, &number.to_string(), 1).await;
        }
        assert!(recent.has_answered("0"));
        assert!(!recent.has_answered(&MAX_REMEMBERED.to_string()));
    }
}
