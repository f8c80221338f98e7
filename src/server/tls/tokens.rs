//! The tokens of the webhook's path in the shared Secret, and when each is retired. Nothing here
//! does I/O.
//!
//! The API server quotes a webhook's URL to the user when a call fails. So no token lasts, and one
//! that may have been quoted goes as soon as that breaks no call:
//!
//! | step | previous | current | next | exposed |
//! | --- | --- | --- | --- | --- |
//! | any replica notes an outage | a | b | c | a b |
//! | the leader, having registered b, moves on | b | c | d | b |
//! | the leader, having registered c, drops b | e | c | d | |
//!
//! Every release reads `tokens` as exactly three words. One that does not know `tokens-exposed`
//! only leaves those tokens to their usual end.

use k8s_openapi::jiff::Timestamp;

use super::{
    error::Error,
    issue::{Data, is_due, provider, words},
};

const RENEWAL: i64 = 300;
/// Every replica has read the Secret a few times by then, and so knows the next token.
const SHARING: i64 = 15;
const EXPOSED: &str = "tokens-exposed";

/// The tokens that the webhook accepts. The next one is shared before it is used, and is never
/// registered until then.
#[derive(Clone, PartialEq)]
pub(super) struct Tokens {
    previous: String,
    pub current: String,
    next: String,
}

/// What one replica knows about the use of the tokens.
#[derive(Default)]
pub(super) struct Observed {
    /// The token that the API servers use.
    pub registered: Option<String>,
    /// Whether a call may have failed since this replica last read the Secret.
    pub has_outage: bool,
}

impl Tokens {
    fn stored(data: &Data) -> Option<Self> {
        let [previous, current, next] = words(data, "tokens").try_into().ok()?;
        Some(Self {
            previous,
            current,
            next,
        })
    }

    pub fn all(&self) -> [&str; 3] {
        [&self.previous, &self.current, &self.next]
    }
}

/// Takes the step that is due. Tokens change only while the API servers use the current one.
pub(super) fn renew(data: &mut Data, observed: &Observed, now: Timestamp) -> Result<Tokens, Error> {
    let Some(mut tokens) = Tokens::stored(data) else {
        let tokens = Tokens {
            previous: random_token()?,
            current: random_token()?,
            next: random_token()?,
        };
        data.insert("tokens".into(), tokens.all().join(" "));
        data.insert("tokens-issued".into(), now.to_string());
        return Ok(tokens);
    };
    let mut exposed = words(data, EXPOSED);
    if observed.has_outage {
        exposed = vec![tokens.previous.clone(), tokens.current.clone()];
    }
    if observed.registered.as_ref() == Some(&tokens.current) {
        let is_exposed = exposed.contains(&tokens.current);
        let life = if is_exposed { SHARING } else { RENEWAL };
        if is_due(data, "tokens-issued", life, now) {
            tokens = Tokens {
                previous: tokens.current,
                current: tokens.next,
                next: random_token()?,
            };
            data.insert("tokens-issued".into(), now.to_string());
        } else if exposed.contains(&tokens.previous) {
            tokens.previous = random_token()?;
        }
        data.insert("tokens".into(), tokens.all().join(" "));
    }
    exposed.retain(|token| tokens.all().contains(&token.as_str()));
    if exposed.is_empty() {
        data.remove(EXPOSED);
    } else {
        data.insert(EXPOSED.into(), exposed.join(" "));
    }
    Ok(tokens)
}

fn random_token() -> Result<String, Error> {
    let mut random = [0; 16];
    provider()
        .secure_random
        .fill(&mut random)
        .map_err(|_| Error::NoRandomness)?;
    Ok(format!("{:032x}", u128::from_le_bytes(random)))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::SignedDuration;

    use super::*;

    struct Secret {
        data: Data,
        first: Tokens,
    }

    impl Secret {
        fn new() -> Self {
            let mut data = Data::new();
            let first = renew(&mut data, &Observed::default(), Timestamp::UNIX_EPOCH).unwrap();
            Self { data, first }
        }

        /// The stored tokens after a reading, this many seconds after the first were issued.
        fn read(&mut self, seconds: i64, registered: Option<&str>, has_outage: bool) -> Tokens {
            let observed = Observed {
                registered: registered.map(String::from),
                has_outage,
            };
            let now = Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds);
            renew(&mut self.data, &observed, now).unwrap();
            Tokens::stored(&self.data).unwrap()
        }

        fn read_as_leader(&mut self, seconds: i64) -> Tokens {
            let current = Tokens::stored(&self.data).unwrap().current;
            self.read(seconds, Some(&current), false)
        }
    }

    #[test]
    fn tokens_stay_until_they_are_due() {
        let mut secret = Secret::new();
        let before = secret.data.clone();
        secret.read_as_leader(RENEWAL - 1);
        assert!(secret.data == before);
    }

    #[test]
    fn tokens_stay_until_the_current_one_is_registered() {
        let mut secret = Secret::new();
        assert!(secret.read(RENEWAL, None, true) == secret.first);
    }

    #[test]
    fn tokens_move_on_by_one() {
        let mut secret = Secret::new();
        let after = secret.read_as_leader(RENEWAL);
        assert_eq!(after.all()[..2], secret.first.all()[1..]);
    }

    #[test]
    fn an_outage_that_a_standby_notes_has_the_leader_retire_both_used_tokens() {
        let mut secret = Secret::new();
        secret.read(SHARING, None, true);
        secret.read_as_leader(SHARING + 5);
        let after = secret.read_as_leader(SHARING + 10);
        for used in &secret.first.all()[..2] {
            assert!(!after.all().contains(used));
        }
        assert_eq!(after.current, secret.first.next);
        assert!(!secret.data.contains_key(EXPOSED));
    }

    #[test]
    fn an_exposed_token_is_accepted_until_its_successor_is_registered() {
        let mut secret = Secret::new();
        let exposed = secret.first.current.clone();
        secret.read(SHARING, Some(&exposed), true);
        let after = secret.read(2 * SHARING, Some(&exposed), false);
        assert_eq!(after.previous, exposed);
    }

    #[test]
    fn no_outage_brings_in_a_token_that_replicas_may_not_know_yet() {
        let mut secret = Secret::new();
        let exposed = secret.first.current.clone();
        let after = secret.read(SHARING - 1, Some(&exposed), true);
        assert_eq!(after.current, exposed);
    }
}
