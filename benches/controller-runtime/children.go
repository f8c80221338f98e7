package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	appsapply "k8s.io/client-go/applyconfigurations/apps/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	metaapply "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// Site is an owner of three children.
type Site struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas int32 `json:"replicas"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration int64              `json:"observedGeneration"`
		Conditions         []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

type SiteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Site `json:"items"`
}

func (s *Site) DeepCopyObject() runtime.Object {
	out := *s
	s.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	out.Status.Conditions = append([]metav1.Condition(nil), s.Status.Conditions...)
	return &out
}

func (l *SiteList) DeepCopyObject() runtime.Object {
	out := &SiteList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy()}
	for i := range l.Items {
		out.Items = append(out.Items, *l.Items[i].DeepCopyObject().(*Site))
	}
	return out
}

type siteReconciler struct {
	client.Client
	applies    bool
	reconciles atomic.Int64
}

// runSites answers each line of its input with the number of reconciles that have started.
func runSites(ctx context.Context, config *rest.Config, namespace string, applies bool) error {
	version := schema.GroupVersion{Group: "bench.watchkeeper.dev", Version: "v1"}
	scheme.Scheme.AddKnownTypes(version, &Site{}, &SiteList{})
	metav1.AddToGroupVersion(scheme.Scheme, version)
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Cache: cache.Options{
			DefaultNamespaces: map[string]cache.Config{namespace: {}},
			DefaultTransform:  cache.TransformStripManagedFields(),
		},
		Metrics: server.Options{BindAddress: "0"},
	})
	if err != nil {
		return err
	}
	r := &siteReconciler{Client: manager.GetClient(), applies: applies}
	err = ctrl.NewControllerManagedBy(manager).
		For(&Site{}).
		Owns(&corev1.ConfigMap{}).
		Owns(&corev1.Service{}).
		Owns(&appsv1.Deployment{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: concurrency}).
		Complete(r)
	if err != nil {
		return err
	}
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			fmt.Println(r.reconciles.Load())
		}
		os.Exit(0)
	}()
	return manager.Start(ctx)
}

func (r *siteReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	r.reconciles.Add(1)
	site := &Site{}
	if err := r.Get(ctx, request.NamespacedName, site); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	write := r.createOrUpdate
	if r.applies {
		write = r.apply
	}
	if err := write(ctx, site); err != nil {
		return ctrl.Result{}, err
	}
	// No controller manager runs, so no Deployment becomes ready.
	changed := meta.SetStatusCondition(&site.Status.Conditions, metav1.Condition{
		Type: "Ready", Status: metav1.ConditionFalse, Reason: "ChildNotReady", ObservedGeneration: site.Generation,
	})
	if !changed {
		return ctrl.Result{}, nil
	}
	site.Status.ObservedGeneration = site.Generation
	return ctrl.Result{}, r.Status().Update(ctx, site)
}

// createOrUpdate sets each field by itself, so that the server's defaults make no difference.
func (r *siteReconciler) createOrUpdate(ctx context.Context, site *Site) error {
	labels := map[string]string{"app": site.Name}
	name := metav1.ObjectMeta{Namespace: site.Namespace, Name: site.Name}
	pages := &corev1.ConfigMap{ObjectMeta: name}
	service := &corev1.Service{ObjectMeta: name}
	deployment := &appsv1.Deployment{ObjectMeta: name}
	for _, child := range []struct {
		object client.Object
		set    func()
	}{
		{pages, func() { pages.Data = map[string]string{"index.html": site.Name} }},
		{service, func() {
			service.Spec.ClusterIP = corev1.ClusterIPNone
			service.Spec.Selector = labels
			if len(service.Spec.Ports) == 0 {
				service.Spec.Ports = make([]corev1.ServicePort, 1)
			}
			service.Spec.Ports[0].Port = 80
		}},
		{deployment, func() {
			deployment.Spec.Replicas = &site.Spec.Replicas
			deployment.Spec.Selector = &metav1.LabelSelector{MatchLabels: labels}
			deployment.Spec.Template.Labels = labels
			pod := &deployment.Spec.Template.Spec
			if len(pod.Containers) == 0 {
				pod.Containers = make([]corev1.Container, 1)
			}
			pod.Containers[0].Name = "web"
			pod.Containers[0].Image = "nginx"
		}},
	} {
		_, err := ctrl.CreateOrUpdate(ctx, r.Client, child.object, func() error {
			child.set()
			return ctrl.SetControllerReference(site, child.object, r.Scheme())
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *siteReconciler) apply(ctx context.Context, site *Site) error {
	labels := map[string]string{"app": site.Name}
	owner := metaapply.OwnerReference().WithAPIVersion("bench.watchkeeper.dev/v1").WithKind("Site").
		WithName(site.Name).WithUID(site.UID).WithController(true)
	pod := coreapply.PodSpec().WithContainers(coreapply.Container().WithName("web").WithImage("nginx"))
	for _, child := range []runtime.ApplyConfiguration{
		coreapply.ConfigMap(site.Name, site.Namespace).WithOwnerReferences(owner).
			WithData(map[string]string{"index.html": site.Name}),
		coreapply.Service(site.Name, site.Namespace).WithOwnerReferences(owner).
			WithSpec(coreapply.ServiceSpec().WithClusterIP(corev1.ClusterIPNone).WithSelector(labels).
				WithPorts(coreapply.ServicePort().WithPort(80))),
		appsapply.Deployment(site.Name, site.Namespace).WithOwnerReferences(owner).
			WithSpec(appsapply.DeploymentSpec().WithReplicas(site.Spec.Replicas).
				WithSelector(metaapply.LabelSelector().WithMatchLabels(labels)).
				WithTemplate(coreapply.PodTemplateSpec().WithLabels(labels).WithSpec(pod))),
	} {
		if err := r.Apply(ctx, child, client.FieldOwner("bench"), client.ForceOwnership); err != nil {
			return err
		}
	}
	return nil
}
