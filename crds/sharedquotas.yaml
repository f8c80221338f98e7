---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sharedquotas.watchkeeper.dev
spec:
  group: watchkeeper.dev
  names:
    categories:
    - watchkeeper
    kind: SharedQuota
    plural: sharedquotas
    singular: sharedquota
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.namespaceCount
      name: Namespaces
      type: integer
    - jsonPath: .spec.enforcement
      name: Enforcement
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Enforced")].status
      name: Enforced
      type: string
    - jsonPath: .status.used
      name: Used
      type: string
    - jsonPath: .status.hard
      name: Hard
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          One limit over many namespaces, on Kubernetes' own quota keys and on
          QuotaRules' keys.
        properties:
          spec:
            description: Limits on what the objects of several namespaces use together.
            properties:
              enforcement:
                default: Report
                description: >-
                  Report only publishes usage. Warn admits a write over the limit with a warning,
                  and Deny refuses it. Both need the webhook.
                enum:
                - Report
                - Warn
                - Deny
                type: string
              exempt:
                description: Writers who are counted, and get a warning where others are denied.
                nullable: true
                properties:
                  groups:
                    description: Whole group names, such as system:masters.
                    items:
                      maxLength: 512
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                  users:
                    description: Whole user names, such as system:serviceaccount:velero:velero.
                    items:
                      maxLength: 512
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                type: object
              failurePolicy:
                description: What happens to a write that no replica can check. Later variants are stricter.
                enum:
                - Ignore
                - Fail
                nullable: true
                type: string
              hard:
                additionalProperties:
                  maxLength: 64
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The limit of each key, as in a ResourceQuota.
                maxProperties: 64
                minProperties: 1
                type: object
              namespaces:
                description: >-
                  The namespaces that share the limits. A FollowSet with quota has to cover each
                  of them.
                minProperties: 1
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
              scopeSelector:
                description: Further scopes, as in a ResourceQuota.
                nullable: true
                properties:
                  matchExpressions:
                    description: A list of scope selector requirements by scope of the resources.
                    items:
                      description: >-
                        A scoped-resource selector requirement is a selector that contains values, a
                        scope name, and an operator that relates the scope name and values.
                      properties:
                        operator:
                          description: >-
                            Represents a scope's relationship to a set of values. Valid operators are In,
                            NotIn, Exists, DoesNotExist.
                          type: string
                        scopeName:
                          description: The name of the scope that the selector applies to.
                          type: string
                        values:
                          description: >-
                            An array of string values. If the operator is In or NotIn, the values array
                            must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                            be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - operator
                      - scopeName
                      type: object
                    type: array
                type: object
              scopes:
                description: >-
                  Only pods within all of these scopes count, as in a ResourceQuota. Other kinds
                  and the keys of QuotaRules count in full.
                items:
                  maxLength: 64
                  type: string
                maxItems: 16
                type: array
            required:
            - hard
            - namespaces
            type: object
          status:
            default:
              observedGeneration: -1
            description: How a SharedQuota is doing.
            nullable: true
            properties:
              active:
                description: The last spec that was valid, which is the one in force.
                nullable: true
                properties:
                  enforcement:
                    default: Report
                    description: >-
                      Report only publishes usage. Warn admits a write over the limit with a warning,
                      and Deny refuses it. Both need the webhook.
                    enum:
                    - Report
                    - Warn
                    - Deny
                    type: string
                  exempt:
                    description: Writers who are counted, and get a warning where others are denied.
                    nullable: true
                    properties:
                      groups:
                        description: Whole group names, such as system:masters.
                        items:
                          maxLength: 512
                          minLength: 1
                          type: string
                        maxItems: 64
                        type: array
                      users:
                        description: Whole user names, such as system:serviceaccount:velero:velero.
                        items:
                          maxLength: 512
                          minLength: 1
                          type: string
                        maxItems: 64
                        type: array
                    type: object
                  failurePolicy:
                    description: What happens to a write that no replica can check. Later variants are stricter.
                    enum:
                    - Ignore
                    - Fail
                    nullable: true
                    type: string
                  hard:
                    additionalProperties:
                      maxLength: 64
                      minimum: 0.0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: The limit of each key, as in a ResourceQuota.
                    maxProperties: 64
                    minProperties: 1
                    type: object
                  namespaces:
                    description: >-
                      The namespaces that share the limits. A FollowSet with quota has to cover each
                      of them.
                    minProperties: 1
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
                  scopeSelector:
                    description: Further scopes, as in a ResourceQuota.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: A list of scope selector requirements by scope of the resources.
                        items:
                          description: >-
                            A scoped-resource selector requirement is a selector that contains values, a
                            scope name, and an operator that relates the scope name and values.
                          properties:
                            operator:
                              description: >-
                                Represents a scope's relationship to a set of values. Valid operators are In,
                                NotIn, Exists, DoesNotExist.
                              type: string
                            scopeName:
                              description: The name of the scope that the selector applies to.
                              type: string
                            values:
                              description: >-
                                An array of string values. If the operator is In or NotIn, the values array
                                must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                be empty. This array is replaced during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - operator
                          - scopeName
                          type: object
                        type: array
                    type: object
                  scopes:
                    description: >-
                      Only pods within all of these scopes count, as in a ResourceQuota. Other kinds
                      and the keys of QuotaRules count in full.
                    items:
                      maxLength: 64
                      type: string
                    maxItems: 16
                    type: array
                required:
                - hard
                - namespaces
                type: object
              conditions:
                default: []
                description: Ready, Reconciling, Stalled and Enforced.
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
              hard:
                additionalProperties:
                  type: string
                default: {}
                description: The limits that are in force.
                type: object
              namespaceCount:
                default: 0
                description: How many namespaces it selects.
                format: int64
                type: integer
              namespaces:
                default: []
                description: "Up to 50 of them: those that cannot be counted, and then those with the largest share of a limit."
                items:
                  description: What one namespace uses of a SharedQuota.
                  properties:
                    namespace:
                      default: ""
                      description: Its name.
                      type: string
                    unknown:
                      description: Why some key is not.
                      nullable: true
                      type: string
                    used:
                      additionalProperties:
                        type: string
                      default: {}
                      description: Its usage of each key that is known.
                      type: object
                  type: object
                type: array
              observedGeneration:
                default: 0
                description: >-
                  The generation that this status is about; -1 until the operator has seen the
                  quota.
                format: int64
                type: integer
              used:
                additionalProperties:
                  type: string
                default: {}
                description: >-
                  What the stored objects of all its namespaces add up to. A key is absent while
                  that is unknown.
                type: object
            type: object
        required:
        - spec
        title: SharedQuota
        type: object
        x-kubernetes-validations:
        - message: the name may have at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
