# An object of each kind that the control plane does not make by itself. Kinds that a server lacks are passed over.
pods:
  metadata:
    annotations: {text: "<é>\t\"quoted\"", empty: ""}
    finalizers: [example.com/keep]
    ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: a, uid: a, controller: false}]
  spec: &pod
    automountServiceAccountToken: false
    terminationGracePeriodSeconds: 0
    tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: -1}]
    securityContext: {supplementalGroups: [0, 2000000000]}
    volumes:
      - {name: a, emptyDir: {}}
      - {name: b, configMap: {name: a, items: [{key: k, path: p}]}}
      - {name: c, projected: {sources: [{downwardAPI: {items: [{path: p, resourceFieldRef: {containerName: c, resource: limits.cpu}}]}}]}}
      - {name: d, projected: {}}
    containers:
      - name: c
        image: i
        args: ["", a]
        env: [{name: A}, {name: B, valueFrom: {secretKeyRef: {name: s, key: k, optional: false}}}]
        ports: [{name: http, containerPort: 80}]
        resources: {limits: {cpu: 1500m, memory: 1Gi}, requests: {cpu: "0"}}
        livenessProbe: {httpGet: {port: http}}
        readinessProbe: {tcpSocket: {port: 80}}
podtemplates:
  template: &template {metadata: {labels: {a: b}}, spec: *pod}
replicationcontrollers:
  spec: {replicas: 0, template: *template}
deployments.apps:
  spec: &workload {selector: {matchLabels: {a: b}}, template: *template}
replicasets.apps: {spec: *workload}
daemonsets.apps: {spec: *workload}
statefulsets.apps:
  spec:
    selector: {matchExpressions: [{key: a, operator: Exists}]}
    template: *template
    volumeClaimTemplates:
      - metadata: {name: data}
        spec: &claim {accessModes: [ReadWriteOnce], storageClassName: "", resources: {requests: {storage: 1Gi}}}
controllerrevisions.apps: {revision: 0, data: {any: [1.5, null, {}]}}
jobs.batch:
  spec: &job {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}
cronjobs.batch:
  spec: {schedule: "@daily", jobTemplate: {spec: *job}}
configmaps: {data: {a: "", b: x}, binaryData: {c: /wA=, d: ""}, immutable: false}
secrets: {data: {a: /wA=, b: ""}}
serviceaccounts: {imagePullSecrets: [{name: a}]}
services:
  spec: {ports: [{name: a, port: 80, targetPort: http}, {name: b, port: 81}]}
endpoints:
  subsets: [{addresses: [{ip: 10.0.0.1}], ports: [{port: 80}]}]
endpointslices.discovery.k8s.io: {addressType: IPv4, endpoints: []}
events.events.k8s.io:
  {eventTime: "2026-01-02T03:04:05.000600Z", reportingController: a.io/b, reportingInstance: a, action: A, reason: R, type: Normal, regarding: {namespace: kinds}}
limitranges:
  spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 1e12}}]}
resourcequotas:
  spec: {hard: {example.com/things: 1k}, scopes: []}
nodes:
  spec: {taints: [{key: a, effect: NoExecute, timeAdded: "9999-12-31T23:59:59Z"}, {key: b, effect: NoExecute, timeAdded: "1960-01-01T00:00:00Z"}]}
persistentvolumeclaims: {spec: *claim}
persistentvolumes:
  spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: a.io, volumeHandle: h}}
leases.coordination.k8s.io:
  spec: {holderIdentity: "", renewTime: "2026-01-02T03:04:05.000000Z"}
horizontalpodautoscalers.autoscaling:
  spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}
poddisruptionbudgets.policy:
  spec: {maxUnavailable: 0, selector: {}}
ingresses.networking.k8s.io:
  spec: {rules: [{host: a.io}, {http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: a, port: {number: 80}}}}]}}]}
ingressclasses.networking.k8s.io:
  spec: {controller: a.io/b}
networkpolicies.networking.k8s.io:
  spec: {podSelector: {}, ingress: [{}], egress: [{ports: [{port: 53}]}]}
roles.rbac.authorization.k8s.io: {}
rolebindings.rbac.authorization.k8s.io:
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: a}
runtimeclasses.node.k8s.io: {handler: a, overhead: {podFixed: {cpu: 1m}}}
storageclasses.storage.k8s.io: {provisioner: a.io/b}
csidrivers.storage.k8s.io: {spec: {}}
csinodes.storage.k8s.io: {spec: {drivers: [{name: a.io, nodeID: a}]}}
csistoragecapacities.storage.k8s.io: {storageClassName: a, capacity: 1Ti}
volumeattachments.storage.k8s.io:
  spec: {attacher: a.io, nodeName: a, source: {persistentVolumeName: a}}
volumeattributesclasses.storage.k8s.io: {driverName: a.io, parameters: {a: b}}
validatingwebhookconfigurations.admissionregistration.k8s.io: &webhooks
  webhooks: [{name: a.b.io, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: kinds, name: none}}}]
mutatingwebhookconfigurations.admissionregistration.k8s.io: *webhooks
validatingadmissionpolicies.admissionregistration.k8s.io:
  spec:
    matchConstraints: &constraints {resourceRules: [{apiGroups: [none.io], apiVersions: [v1], operations: [CREATE], resources: [none]}]}
    validations: [{expression: "true"}]
validatingadmissionpolicybindings.admissionregistration.k8s.io:
  spec: {policyName: none, validationActions: [Warn]}
mutatingadmissionpolicies.admissionregistration.k8s.io:
  spec: {matchConstraints: *constraints, reinvocationPolicy: Never, mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'remove', path: '/a'}]"}}]}
mutatingadmissionpolicybindings.admissionregistration.k8s.io:
  spec: {policyName: none}
deviceclasses.resource.k8s.io:
  spec: {config: [{opaque: {driver: a.io, parameters: {any: [1, "x"]}}}]}
resourceclaims.resource.k8s.io:
  spec: &devices {devices: {requests: [{name: a, exactly: {deviceClassName: a}}]}}
resourceclaimtemplates.resource.k8s.io:
  spec: {spec: *devices}
resourceslices.resource.k8s.io:
  spec: {driver: a.io, allNodes: true, pool: {name: a, generation: 0, resourceSliceCount: 1}}
devicetaintrules.resource.k8s.io:
  spec: {taint: {key: a, effect: NoSchedule}}
customresourcedefinitions.apiextensions.k8s.io:
  metadata: {name: things.example.com}
  spec:
    group: example.com
    scope: Namespaced
    names: {plural: things, kind: Thing}
    versions:
      - name: v1
        served: true
        storage: true
        subresources: {status: {}}
        schema:
          openAPIV3Schema:
            type: object
            properties:
              number: {type: number, minimum: -0.5, maximum: 10, default: 1.5, enum: [1, 1.5]}
              large: {type: number, minimum: -9007199254740991, maximum: 9223372036854775807}
              list: {type: array, items: {type: string, nullable: true}, default: []}
              map: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
              open: {type: object, additionalProperties: true}
              any: {x-kubernetes-preserve-unknown-fields: true, example: {a: null}}
