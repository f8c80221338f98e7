# The operator's table of built-in resources, in its order: where two rows share a spelling, the first wins.
builtins:
  - {plural: configmaps, group: "", aliases: [configmap, cm]}
  - {plural: endpoints, group: "", aliases: [endpoints, ep]}
  - {plural: events, group: "", aliases: [event, ev]}
  - {plural: limitranges, group: "", aliases: [limitrange, limits]}
  - {plural: namespaces, group: "", aliases: [namespace, ns], clusterScoped: true}
  - {plural: nodes, group: "", aliases: [node, "no"], clusterScoped: true}
  - {plural: persistentvolumeclaims, group: "", aliases: [persistentvolumeclaim, pvc]}
  - {plural: persistentvolumes, group: "", aliases: [persistentvolume, pv], clusterScoped: true}
  - {plural: pods, group: "", aliases: [pod, po]}
  - {plural: podtemplates, group: "", aliases: [podtemplate]}
  - {plural: replicationcontrollers, group: "", aliases: [replicationcontroller, rc]}
  - {plural: resourcequotas, group: "", aliases: [resourcequota, quota]}
  - {plural: secrets, group: "", aliases: [secret]}
  - {plural: serviceaccounts, group: "", aliases: [serviceaccount, sa]}
  - {plural: services, group: "", aliases: [service, svc]}
  - {plural: mutatingwebhookconfigurations, group: admissionregistration.k8s.io, aliases: [mutatingwebhookconfiguration], clusterScoped: true}
  - {plural: validatingadmissionpolicies, group: admissionregistration.k8s.io, aliases: [validatingadmissionpolicy], clusterScoped: true}
  - {plural: validatingadmissionpolicybindings, group: admissionregistration.k8s.io, aliases: [validatingadmissionpolicybinding], clusterScoped: true}
  - {plural: validatingwebhookconfigurations, group: admissionregistration.k8s.io, aliases: [validatingwebhookconfiguration], clusterScoped: true}
  - {plural: customresourcedefinitions, group: apiextensions.k8s.io, aliases: [customresourcedefinition, crd, crds], clusterScoped: true}
  - {plural: apiservices, group: apiregistration.k8s.io, aliases: [apiservice], clusterScoped: true}
  - {plural: controllerrevisions, group: apps, aliases: [controllerrevision]}
  - {plural: daemonsets, group: apps, aliases: [daemonset, ds]}
  - {plural: deployments, group: apps, aliases: [deployment, deploy]}
  - {plural: replicasets, group: apps, aliases: [replicaset, rs]}
  - {plural: statefulsets, group: apps, aliases: [statefulset, sts]}
  - {plural: horizontalpodautoscalers, group: autoscaling, aliases: [horizontalpodautoscaler, hpa]}
  - {plural: cronjobs, group: batch, aliases: [cronjob, cj]}
  - {plural: jobs, group: batch, aliases: [job]}
  - {plural: certificatesigningrequests, group: certificates.k8s.io, aliases: [certificatesigningrequest, csr], clusterScoped: true}
  - {plural: leases, group: coordination.k8s.io, aliases: [lease]}
  - {plural: endpointslices, group: discovery.k8s.io, aliases: [endpointslice]}
  - {plural: events, group: events.k8s.io, aliases: [event, ev]}
  - {plural: flowschemas, group: flowcontrol.apiserver.k8s.io, aliases: [flowschema], clusterScoped: true}
  - {plural: prioritylevelconfigurations, group: flowcontrol.apiserver.k8s.io, aliases: [prioritylevelconfiguration], clusterScoped: true}
  - {plural: ingressclasses, group: networking.k8s.io, aliases: [ingressclass], clusterScoped: true}
  - {plural: ingresses, group: networking.k8s.io, aliases: [ingress, ing]}
  - {plural: ipaddresses, group: networking.k8s.io, aliases: [ipaddress, ip], clusterScoped: true}
  - {plural: networkpolicies, group: networking.k8s.io, aliases: [networkpolicy, netpol]}
  - {plural: servicecidrs, group: networking.k8s.io, aliases: [servicecidr], clusterScoped: true}
  - {plural: runtimeclasses, group: node.k8s.io, aliases: [runtimeclass], clusterScoped: true}
  - {plural: poddisruptionbudgets, group: policy, aliases: [poddisruptionbudget, pdb]}
  - {plural: clusterrolebindings, group: rbac.authorization.k8s.io, aliases: [clusterrolebinding], clusterScoped: true}
  - {plural: clusterroles, group: rbac.authorization.k8s.io, aliases: [clusterrole], clusterScoped: true}
  - {plural: rolebindings, group: rbac.authorization.k8s.io, aliases: [rolebinding]}
  - {plural: roles, group: rbac.authorization.k8s.io, aliases: [role]}
  - {plural: deviceclasses, group: resource.k8s.io, aliases: [deviceclass], clusterScoped: true}
  - {plural: resourceclaims, group: resource.k8s.io, aliases: [resourceclaim]}
  - {plural: resourceclaimtemplates, group: resource.k8s.io, aliases: [resourceclaimtemplate]}
  - {plural: resourceslices, group: resource.k8s.io, aliases: [resourceslice], clusterScoped: true}
  - {plural: priorityclasses, group: scheduling.k8s.io, aliases: [priorityclass, pc], clusterScoped: true}
  - {plural: csidrivers, group: storage.k8s.io, aliases: [csidriver], clusterScoped: true}
  - {plural: csinodes, group: storage.k8s.io, aliases: [csinode], clusterScoped: true}
  - {plural: csistoragecapacities, group: storage.k8s.io, aliases: [csistoragecapacity]}
  - {plural: storageclasses, group: storage.k8s.io, aliases: [storageclass, sc], clusterScoped: true}
  - {plural: volumeattachments, group: storage.k8s.io, aliases: [volumeattachment], clusterScoped: true}
  - {plural: volumeattributesclasses, group: storage.k8s.io, aliases: [volumeattributesclass, vac], clusterScoped: true}

workloads:
  - cronjobs.batch
  - daemonsets.apps
  - deployments.apps
  - jobs.batch
  - pods
  - replicasets.apps
  - replicationcontrollers
  - statefulsets.apps

# What the Standard preset adds to workloads.
standard:
  - configmaps
  - endpoints
  - endpointslices.discovery.k8s.io
  - events
  - horizontalpodautoscalers.autoscaling
  - ingresses.networking.k8s.io
  - namespaces
  - nodes
  - secrets
  - services

# What quota reads besides workloads.
quota:
  - deviceclasses.resource.k8s.io
  - limitranges
  - persistentvolumeclaims
  - resourceclaims.resource.k8s.io
  - resourcequotas
  - services
