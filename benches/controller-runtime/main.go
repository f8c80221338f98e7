// Command bench-controller-runtime is controller-runtime as its experts set it up: protobuf, no
// managedFields, no compression, no client-side rate limit, and an index by owner.
//
// It speaks the protocol that ../src/lib.rs describes.
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"os"
	"strconv"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

const (
	ownerIndex  = "owner"
	concurrency = 4
)

func main() {
	flags := flag.NewFlagSet(os.Args[0], flag.ExitOnError)
	kubeconfig := flags.String("kubeconfig", "", "the cluster to follow")
	resource := flags.String("resource", "pods", "pods, configmaps or machines")
	streaming := flags.Bool("streaming", false, "ask for a streaming list")
	sitesIn := flags.String("sites-in", "", "give the Sites of this namespace their children instead")
	applies := flags.Bool("apply", false, "do that by server-side apply")
	_ = flags.Parse(os.Args[1:])

	// client-go reads its feature gates from the environment, when it first needs one.
	if err := os.Setenv("KUBE_FEATURE_WatchListClient", strconv.FormatBool(*streaming)); err != nil {
		log.Fatal(err)
	}
	ctrl.SetLogger(logr.Discard())
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		log.Fatal(err)
	}
	config.QPS = -1
	config.DisableCompression = true
	if *sitesIn != "" {
		err = runSites(context.Background(), config, *sitesIn, *applies)
	} else {
		err = run(context.Background(), config, *resource)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, config *rest.Config, resource string) error {
	c := &contender{
		newObject: func() client.Object { return &corev1.Pod{} },
		newList:   func() client.ObjectList { return &corev1.PodList{} },
	}
	if resource == "configmaps" {
		c.newObject = func() client.Object { return &corev1.ConfigMap{} }
		c.newList = func() client.ObjectList { return &corev1.ConfigMapList{} }
	}
	if resource == "machines" {
		addMachines(scheme.Scheme)
		c.newObject = func() client.Object { return &Machine{} }
		c.newList = func() client.ObjectList { return &MachineList{} }
	}

	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return expiring{next, &c.watch} })

	manager, err := ctrl.NewManager(config, ctrl.Options{
		Cache:   cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		Metrics: server.Options{BindAddress: "0"},
	})
	if err != nil {
		return err
	}
	c.cache = manager.GetCache()
	if err := c.cache.IndexField(ctx, c.newObject(), ownerIndex, ownerOf); err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(manager).
		For(c.newObject()).
		// Without this, a relist would reconcile every object again.
		WithEventFilter(predicate.ResourceVersionChangedPredicate{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: concurrency}).
		Complete(c)
	if err != nil {
		return err
	}

	ended := make(chan error)
	go func() { ended <- manager.Start(ctx) }()
	go func() { ended <- c.serve(ctx, os.Stdin, os.Stdout) }()
	return <-ended
}

func ownerOf(object client.Object) []string {
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
		return []string{string(owner.UID)}
	}
	return nil
}
