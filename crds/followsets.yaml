---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: followsets.watchkeeper.dev
spec:
  group: watchkeeper.dev
  names:
    categories:
    - watchkeeper
    kind: FollowSet
    plural: followsets
    singular: followset
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster.name
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.quota.mode
      name: Quota
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Resources and namespaces for watchkeeper to follow. Sets that overlap only ever
          add to each other.
        properties:
          spec:
            description: What to follow, in which cluster, and what to do with it.
            properties:
              cluster:
                description: "Another cluster to follow. Absent: the one that the operator runs in."
                nullable: true
                properties:
                  kubeconfigSecretRef:
                    description: >-
                      A kubeconfig in a Secret in the operator's namespace. It may not run commands
                      or refer to files.
                    properties:
                      key:
                        default: kubeconfig
                        description: The key in its data.
                        maxLength: 253
                        minLength: 1
                        type: string
                      name:
                        description: The name of the Secret.
                        maxLength: 253
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  name:
                    description: Its cluster label in metrics, and its path under /clusters/ in the read API.
                    maxLength: 253
                    pattern: ^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$
                    type: string
                required:
                - kubeconfigSecretRef
                - name
                type: object
              excludeResources:
                description: >-
                  Resources never to follow for this set. Wins over presets, resources, owners
                  and quota.
                items:
                  maxLength: 317
                  type: string
                maxItems: 256
                type: array
              namespaces:
                description: "The namespaces to follow. Absent: all of them."
                minProperties: 1
                nullable: true
                properties:
                  exclude:
                    description: Names or globs to leave out.
                    items:
                      maxLength: 128
                      minLength: 1
                      type: string
                    maxItems: 5000
                    type: array
                  include:
                    description: "Names, or globs with * and ?. Absent: any name."
                    items:
                      maxLength: 128
                      minLength: 1
                      type: string
                    maxItems: 5000
                    minItems: 1
                    nullable: true
                    type: array
                  selector:
                    description: "Labels that a namespace has to have. Absent: any labels."
                    nullable: true
                    properties:
                      matchExpressions:
                        description: >-
                          matchExpressions is a list of label selector requirements. The requirements are
                          ANDed.
                        items:
                          description: >-
                            A label selector requirement is a selector that contains values, a key, and an
                            operator that relates the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector applies to.
                              type: string
                            operator:
                              description: >-
                                operator represents a key's relationship to a set of values. Valid operators
                                are In, NotIn, Exists and DoesNotExist.
                              type: string
                            values:
                              description: >-
                                values is an array of string values. If the operator is In or NotIn, the values
                                array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                array must be empty. This array is replaced during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: >-
                          matchLabels is a map of {key,value} pairs. A single {key,value} in the
                          matchLabels map is equivalent to an element of matchExpressions, whose key field is
                          "key", the operator is "In", and the values array contains only "value". The
                          requirements are ANDed.
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: an empty selector would select every namespace; give it a label or leave it out
                      rule: >-
                        (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                        (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                type: object
              owners:
                description: "Names each pod's top-level owner. Absent: off."
                nullable: true
                properties:
                  enabled:
                    default: true
                    description: Whether owners are resolved.
                    type: boolean
                  followSoleOwner:
                    default: false
                    description: >-
                      Also follow an object's only owner when it is no controller. Holds for the
                      whole cluster if any set asks for it.
                    type: boolean
                type: object
              presets:
                description: "Groups of built-in resources to follow: Workloads, or Standard, which includes it."
                items:
                  description: A named group of built-in resources.
                  enum:
                  - Workloads
                  - Standard
                  type: string
                maxItems: 16
                type: array
              quota:
                description: "Compares recorded quota usage with actual usage, and applies QuotaRules. Absent: off."
                nullable: true
                properties:
                  grace:
                    default: 2s
                    description: >-
                      How long a drift has to last first, such as 2s or 1m30s, and at most 24h. The
                      longest wins where sets overlap.
                    maxLength: 32
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                  mode:
                    default: Report
                    description: >-
                      Report raises an Event when recorded usage is wrong. Replenish corrects it, and
                      wins where sets overlap.
                    enum:
                    - Report
                    - Replenish
                    type: string
                  replenishOnNewerKubernetes:
                    description: "In Replenish mode, correct every key also on a Kubernetes that is newer than this release knows. Absent: there only counts of objects are corrected."
                    type: boolean
                type: object
              resources:
                description: >-
                  Further resources to follow. An entry replaces what a preset says about its
                  resource.
                items:
                  description: One resource to follow.
                  properties:
                    cache:
                      description: "How much to cache: Full, Metadata, or None to read live. Default: Full, and Metadata for Secrets."
                      enum:
                      - None
                      - Metadata
                      - Full
                      nullable: true
                      type: string
                    fieldSelector:
                      description: Follows only objects with these fields, written as for kubectl --field-selector.
                      maxLength: 4096
                      nullable: true
                      type: string
                    labelSelector:
                      description: Follows only objects with these labels, written as for kubectl --selector.
                      maxLength: 4096
                      nullable: true
                      type: string
                    namespaces:
                      description: Replaces the set's namespaces for this resource.
                      minProperties: 1
                      nullable: true
                      properties:
                        exclude:
                          description: Names or globs to leave out.
                          items:
                            maxLength: 128
                            minLength: 1
                            type: string
                          maxItems: 5000
                          type: array
                        include:
                          description: "Names, or globs with * and ?. Absent: any name."
                          items:
                            maxLength: 128
                            minLength: 1
                            type: string
                          maxItems: 5000
                          minItems: 1
                          nullable: true
                          type: array
                        selector:
                          description: "Labels that a namespace has to have. Absent: any labels."
                          nullable: true
                          properties:
                            matchExpressions:
                              description: >-
                                matchExpressions is a list of label selector requirements. The requirements are
                                ANDed.
                              items:
                                description: >-
                                  A label selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      operator represents a key's relationship to a set of values. Valid operators
                                      are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: >-
                                      values is an array of string values. If the operator is In or NotIn, the values
                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                      array must be empty. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: >-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                "key", the operator is "In", and the values array contains only "value". The
                                requirements are ANDed.
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: an empty selector would select every namespace; give it a label or leave it out
                            rule: >-
                              (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                              (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                      type: object
                    optional:
                      description: >-
                        A FollowSet is Ready also while this resource is not served, as before its CRD
                        is installed.
                      type: boolean
                    resource:
                      description: >-
                        plural or plural.group, such as rollouts.argoproj.io. A built-in resource may
                        also be given by kind, singular or short name.
                      maxLength: 317
                      minLength: 1
                      type: string
                  required:
                  - resource
                  type: object
                maxItems: 256
                type: array
            type: object
          status:
            default:
              observedGeneration: -1
            description: How a FollowSet is doing.
            nullable: true
            properties:
              conditions:
                default: []
                description: Ready, Reconciling and Stalled; and KnownVersion, while that is false.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                default: 0
                description: >-
                  The generation that this status is about; -1 until the operator has seen the
                  set.
                format: int64
                type: integer
              resources:
                default: []
                description: Each resource that the set follows.
                items:
                  description: How one resource of a set is doing.
                  properties:
                    message:
                      description: The cause of a state other than Synced and Uncached.
                      type: string
                    objects:
                      description: How many objects are cached for this set.
                      format: int64
                      type: integer
                    resource:
                      description: The canonical name of the resource.
                      type: string
                    state:
                      description: Syncing, Synced, Stale, Forbidden, NotFound, Invalid or Uncached.
                      type: string
                  required:
                  - message
                  - objects
                  - resource
                  - state
                  type: object
                type: array
            type: object
        required:
        - spec
        title: FollowSet
        type: object
    served: true
    storage: true
    subresources:
      status: {}
