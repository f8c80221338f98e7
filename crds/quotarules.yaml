---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: quotarules.watchkeeper.dev
spec:
  group: watchkeeper.dev
  names:
    categories:
    - watchkeeper
    kind: QuotaRule
    plural: quotarules
    singular: quotarule
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.key
      name: Key
      type: string
    - jsonPath: .spec.resource
      name: Resource
      type: string
    - jsonPath: .spec.enforcement
      name: Enforcement
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Enforced")].status
      name: Enforced
      type: string
    - jsonPath: .status.conditions[?(@.type=="AllCounted")].status
      name: AllCounted
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Gives meaning to a key that can then be used in any ResourceQuota's spec.hard.
        properties:
          spec:
            description: What a quota key counts.
            properties:
              distinct:
                description: "CEL over object: a string or a list of strings, each counted once in a namespace."
                maxLength: 2048
                nullable: true
                type: string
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
              key:
                description: >-
                  The quota key, as domain/name, in a domain of your own. Several rules may feed
                  one key.
                maxLength: 317
                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?/[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: Kubernetes itself counts this key; choose one in a domain of your own
                  rule: "!self.startsWith('count/') && !self.startsWith('requests.') && !self.contains('.storageclass.storage.k8s.io/') && !self.contains('.deviceclass.resource.k8s.io/')"
              optional:
                description: >-
                  The rule is Ready also while its resource is not served, as before its CRD is
                  installed.
                type: boolean
              resource:
                description: >-
                  The namespaced resource to count, as plural or plural.group. Secrets are
                  refused.
                maxLength: 317
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: rules may not evaluate Secrets
                  rule: "!(self.trim().lowerAscii() in ['secret', 'secrets'])"
              sum:
                description: "CEL over object: the number, quantity or quantity string to add up. With neither sum nor distinct, objects are counted."
                maxLength: 2048
                nullable: true
                type: string
              where:
                description: "CEL over object: only objects for which it is true are counted. Absent: all."
                maxLength: 2048
                nullable: true
                type: string
            required:
            - key
            - resource
            type: object
            x-kubernetes-validations:
            - message: give sum or distinct, not both
              rule: "!(has(self.sum) && has(self.distinct))"
          status:
            default:
              observedGeneration: -1
            description: How a QuotaRule is doing.
            nullable: true
            properties:
              active:
                description: The last spec that compiled, which is the one in force.
                nullable: true
                properties:
                  distinct:
                    description: "CEL over object: a string or a list of strings, each counted once in a namespace."
                    maxLength: 2048
                    nullable: true
                    type: string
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
                  key:
                    description: >-
                      The quota key, as domain/name, in a domain of your own. Several rules may feed
                      one key.
                    maxLength: 317
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?/[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$
                    type: string
                    x-kubernetes-validations:
                    - message: Kubernetes itself counts this key; choose one in a domain of your own
                      rule: "!self.startsWith('count/') && !self.startsWith('requests.') && !self.contains('.storageclass.storage.k8s.io/') && !self.contains('.deviceclass.resource.k8s.io/')"
                  optional:
                    description: >-
                      The rule is Ready also while its resource is not served, as before its CRD is
                      installed.
                    type: boolean
                  resource:
                    description: >-
                      The namespaced resource to count, as plural or plural.group. Secrets are
                      refused.
                    maxLength: 317
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: rules may not evaluate Secrets
                      rule: "!(self.trim().lowerAscii() in ['secret', 'secrets'])"
                  sum:
                    description: "CEL over object: the number, quantity or quantity string to add up. With neither sum nor distinct, objects are counted."
                    maxLength: 2048
                    nullable: true
                    type: string
                  where:
                    description: "CEL over object: only objects for which it is true are counted. Absent: all."
                    maxLength: 2048
                    nullable: true
                    type: string
                required:
                - key
                - resource
                type: object
                x-kubernetes-validations:
                - message: give sum or distinct, not both
                  rule: "!(has(self.sum) && has(self.distinct))"
              conditions:
                default: []
                description: Ready, Reconciling, Stalled, Enforced and AllCounted.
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
              invalidObjects:
                default: []
                description: >-
                  The first 20 stored objects that the rule cannot evaluate. They are not in the
                  total.
                items:
                  description: An object that a rule cannot evaluate.
                  properties:
                    cluster:
                      description: The name of its cluster.
                      type: string
                    message:
                      description: What is wrong with it.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    namespace:
                      description: Its namespace.
                      type: string
                  required:
                  - cluster
                  - message
                  - name
                  - namespace
                  type: object
                type: array
              observedGeneration:
                default: 0
                description: >-
                  The generation that this status is about; -1 until the operator has seen the
                  rule.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: QuotaRule
        type: object
    served: true
    storage: true
    subresources:
      status: {}
