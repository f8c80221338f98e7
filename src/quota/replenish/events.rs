//! The Events that tell a quota's users about a drift.

use super::state::Proposal;
use crate::{
    cache,
    cluster::Writer,
    connection::explain,
    crds::Mode,
    quota::{
        census::Balance,
        values::{Amounts, Quantity},
    },
};

/// Says which keys have been corrected, or under [`Mode::Report`] would have been. An Event that
/// cannot be raised is only logged, as trying again would repeat the correction.
pub(super) async fn announce(
    writer: &Writer,
    proposal: &Proposal,
    balances: &[Balance],
    mode: Mode,
    corrections: &Amounts,
) -> Result<(), cache::Error> {
    let changes: Vec<_> = balances
        .iter()
        .filter_map(|balance| Some(describe(mode, balance, *corrections.get(&balance.key)?)))
        .collect();
    let changes = changes.join(", ");
    let quota = proposal.quota.object()?;
    let raised = match mode {
        Mode::Replenish => {
            let note = format!("Corrected {changes}");
            writer.event(&*quota, "Replenished", &note).await
        }
        Mode::Report => {
            let note = format!("Usage has drifted: {changes}");
            writer.warning(&*quota, "QuotaDrift", &note).await
        }
    };
    tracing::info!(?mode, changes, "recorded usage was wrong");
    if let Err(error) = raised {
        tracing::warn!(error = explain(&error), "cannot raise an Event");
    }
    Ok(())
}

fn describe(mode: Mode, balance: &Balance, corrected: Quantity) -> String {
    let key = &balance.key;
    let old = balance
        .recorded
        .map_or("nothing".into(), |old| old.to_string());
    match mode {
        Mode::Replenish => format!("{key} from {old} to {corrected}"),
        Mode::Report => {
            let actual = balance.actual.as_ref().unwrap_or(&corrected);
            format!("{key} has {old} recorded and {actual} in use")
        }
    }
}
