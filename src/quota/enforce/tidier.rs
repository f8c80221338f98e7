//! Settles the reservations of quiet accounts, and removes unused records. A busy account needs
//! neither, as each of its batches settles what it can.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::ConfigMap,
    jiff::{SignedDuration, Timestamp},
};

use super::{
    error::Error,
    records::{account_of, reservations_in},
    reservations::Reservations,
    reserver::{DEADLINE, Reserver},
};
use crate::{
    cache::InvalidScope,
    controller::{Action, Controller, Runnable},
};

/// A record that has not been written for this long is quiet, and most of its writes have landed.
const QUIET: Duration = Duration::from_secs(4);
/// No cache that counts as synced is this far behind, so watermarks this old can go.
const UNUSED: SignedDuration = SignedDuration::from_hours(1);

#[derive(Debug, PartialEq)]
enum Step {
    Wait(Duration),
    /// If nothing can be settled, the record stays as it is and no event brings another look.
    Settle {
        again_in: Duration,
    },
    Delete,
}

impl Reserver {
    /// The controller that tidies, which is named `reservations`.
    pub fn tidier(self: &Arc<Self>) -> Result<Runnable, InvalidScope> {
        Ok(Controller::new("reservations", &self.records.follow()?)
            .timeout(2 * DEADLINE)
            .backoff(QUIET, 8 * QUIET)
            .reconcile(tidy, self.clone()))
    }
}

async fn tidy(record: Arc<ConfigMap>, reserver: Arc<Reserver>) -> Result<Action, Arc<Error>> {
    let Some(account) = account_of(&record) else {
        return Ok(Action::await_change());
    };
    match next_step(&reservations_in(&record)?, Timestamp::now()) {
        Step::Wait(wait) => Ok(Action::requeue(wait)),
        Step::Settle { again_in } => {
            reserver.settle(account).await?;
            Ok(Action::requeue(again_in))
        }
        Step::Delete => {
            reserver.records.delete(&record).await?;
            Ok(Action::await_change())
        }
    }
}

fn next_step(reservations: &Reservations, now: Timestamp) -> Step {
    let age = now.duration_since(reservations.written);
    let times_left = reservations.open.iter().map(|open| open.time_left(now));
    let Some(first_expiry) = times_left.min() else {
        return if age >= UNUSED {
            Step::Delete
        } else {
            Step::Wait((UNUSED - age).unsigned_abs())
        };
    };
    // Either way round, as the clock of the replica that wrote it may be ahead.
    let age = age.unsigned_abs();
    if age < QUIET {
        return Step::Wait(QUIET - age);
    }
    // One that has expired and stays could not be checked against the server.
    let again_in = if first_expiry.is_positive() {
        first_expiry.unsigned_abs()
    } else {
        QUIET
    };
    Step::Settle { again_in }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::enforce::reservations::Reservation;

    /// The step for a record that was written at 100, with reservations made at these seconds.
    fn step(made: &[i64], now: i64) -> Step {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut reservations = Reservations::default();
        reservations.written = at(100);
        for second in made {
            reservations.open.push(Reservation {
                resource: "things".into(),
                uid: second.to_string(),
                made: at(*second),
                ..Reservation::default()
            });
        }
        next_step(&reservations, at(now))
    }

    #[test]
    fn a_busy_record_is_left_alone() {
        assert_eq!(step(&[100], 101), Step::Wait(Duration::from_secs(3)));
    }

    #[test]
    fn a_quiet_record_is_next_looked_at_when_its_first_reservation_expires() {
        assert_eq!(
            step(&[100, 90], 104),
            Step::Settle {
                again_in: Duration::from_secs(26)
            }
        );
    }

    #[test]
    fn an_expired_reservation_is_tried_again_after_a_pause() {
        assert_eq!(step(&[100], 140), Step::Settle { again_in: QUIET });
    }

    #[test]
    fn an_empty_record_is_deleted_after_an_hour() {
        assert_eq!(step(&[], 700), Step::Wait(Duration::from_secs(3000)));
        assert_eq!(step(&[], 3700), Step::Delete);
    }
}
