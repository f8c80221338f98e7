openshift-imagestreams:
  key: openshift.io/imagestreams
  resource: imagestreams.image.openshift.io

openshift-images:
  key: openshift.io/images
  resource: imagestreams.image.openshift.io
  enforcement: Report
  # A tag whose import failed has `items: null`.
  distinct: >-
    has(object.status) && has(object.status.tags) && object.status.tags != null
    ? object.status.tags.filter(t, has(t.items) && t.items != null).map(t, t.items.map(i, i.image)).flatten()
    : []

openshift-image-tags:
  key: openshift.io/image-tags
  resource: imagestreams.image.openshift.io
  # `namespace` is a reserved word in CEL, so it is read by index.
  distinct: >-
    has(object.spec) && has(object.spec.tags) && object.spec.tags != null
    ? object.spec.tags.filter(t, has(t.from) && t.from != null).map(t,
    t.from.kind + ' ' + ('namespace' in t.from ? t.from['namespace'] + '/' : '') + t.from.name)
    : []
