cert-manager-certificates:
  key: watchkeeper.dev/certificates
  resource: certificates.cert-manager.io
  optional: true

cert-manager-names:
  key: watchkeeper.dev/certificate-names
  resource: certificates.cert-manager.io
  optional: true
  distinct: |-
    (object.?spec.?dnsNames.orValue([]) + [?object.?spec.?commonName])
      .filter(name, name != '')
      .map(name, name.lowerAscii())
