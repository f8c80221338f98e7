ingress-hosts:
  key: watchkeeper.dev/ingress-hosts
  resource: ingresses.networking.k8s.io
  # A rule with no host takes any host, and so does an Ingress with only a default backend.
  distinct: |-
    size(object.spec.?rules.orValue([])) == 0
    ? ['*']
    : object.spec.rules.map(rule, rule.?host.orValue('') == '' ? '*' : rule.host)
