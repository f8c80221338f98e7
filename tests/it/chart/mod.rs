//! The Helm chart.

mod first_day;
mod installs;
mod shipped_rules;
mod values;

/// The flags that turn on everything that needs no other project's CRDs.
const EVERYTHING: &str = "--set webhook.enabled=true,api.enabled=true,networkPolicy.enabled=true \
    --set dashboard.enabled=true,quota.mode=Replenish";
