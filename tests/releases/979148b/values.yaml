webhook: {enabled: true}
api: {enabled: true}
followSets:
  charted:
    namespaces: {include: [tenant]}
    presets: [Workloads]
    owners: {}
    quota: {mode: Replenish}
quotaRules:
  charted: {key: x.test/entries, resource: configmaps, sum: size(object.data), enforcement: Deny}
