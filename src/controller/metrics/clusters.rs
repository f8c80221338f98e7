//! The series about clusters: their health, their caches and the requests made to them.

use std::collections::BTreeMap;

use super::exposition::Exposition;
use crate::{
    cache::Stats,
    cluster::Cluster,
    connection::{Health, ResourceName},
};

/// Writes every family about `clusters`, no two of which may have the same name.
pub(super) fn write(clusters: &[Cluster], out: &mut Exposition<'_>) {
    write_health(clusters, out);
    write_caches(clusters, out);
    write_requests(clusters, out);
}

fn write_health(clusters: &[Cluster], out: &mut Exposition<'_>) {
    out.gauge(
        "watchkeeper_cluster_up",
        "Whether the cluster's API server answers.",
    );
    for cluster in clusters {
        let is_up = cluster.connection().health() == Health::Up;
        out.sample(&[("cluster", cluster.name())], u8::from(is_up));
    }
}

/// The figures of one resource in one cluster.
struct CacheRow<'a> {
    cluster: &'a str,
    resource: ResourceName,
    stats: Stats,
}

fn write_caches(clusters: &[Cluster], out: &mut Exposition<'_>) {
    let mut rows = Vec::new();
    for cluster in clusters {
        for (resource, stats) in cluster.cache().stats() {
            rows.push(CacheRow {
                cluster: cluster.name(),
                resource,
                stats,
            });
        }
    }
    let samples = |out: &mut Exposition<'_>, value: fn(&Stats) -> u64| {
        for row in &rows {
            let labels = [
                ("cluster", row.cluster),
                ("resource", row.resource.as_str()),
            ];
            out.sample(&labels, value(&row.stats));
        }
    };

    out.gauge("watchkeeper_cache_objects", "Objects in the cache.");
    samples(out, |stats| stats.objects as u64);
    out.gauge(
        "watchkeeper_cache_bytes",
        "Packed size of the objects in the cache.",
    );
    samples(out, |stats| stats.bytes as u64);
    out.gauge(
        "watchkeeper_cache_synced",
        "Whether every view of the resource can be read.",
    );
    samples(out, |stats| stats.synced.into());
    out.gauge(
        "watchkeeper_cache_watches",
        "Watches that are open or being retried.",
    );
    samples(out, |stats| stats.watches as u64);
    out.counter("watchkeeper_cache_relists_total", "Lists after the first.");
    samples(out, |stats| stats.relists);
    out.counter(
        "watchkeeper_cache_errors_total",
        "Lists and watches that failed.",
    );
    samples(out, |stats| stats.errors);
    out.counter(
        "watchkeeper_cache_json_fallbacks_total",
        "Times that an object could not be read as protobuf, so that its resource is now read as JSON.",
    );
    samples(out, |stats| stats.json_fallbacks);
}

fn write_requests(clusters: &[Cluster], out: &mut Exposition<'_>) {
    // The family has no `cluster` label, so clusters on the same host share their series.
    let mut requests = BTreeMap::<_, u64>::new();
    for cluster in clusters {
        for (labels, count) in cluster.connection().transport().requests() {
            *requests.entry(labels).or_default() += count;
        }
    }
    out.counter("rest_client_requests_total", "Requests to API servers.");
    for ([code, method, host], count) in &requests {
        out.sample(&[("code", code), ("method", method), ("host", host)], count);
    }
}
