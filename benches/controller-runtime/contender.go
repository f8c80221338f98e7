package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const writtenAtAnnotation = "bench.watchkeeper.dev/written-at"

type request struct {
	Ask    string
	Key    client.ObjectKey
	Read   read
	Passes int
	Hits   int
}

type read struct {
	By                  string
	Keys                []client.ObjectKey
	Namespace, App, UID string
	Shared              bool
}

type contender struct {
	cache     cache.Cache
	newObject func() client.Object
	newList   func() client.ObjectList
	watch     atomic.Pointer[http.Response]

	reconciles atomic.Int64
	mutex      sync.Mutex
	delays     []int64
}

func (c *contender) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	if written := c.writtenAt(ctx, request.NamespacedName); written != nil {
		delay := time.Now().UnixMicro() - *written
		c.mutex.Lock()
		c.delays = append(c.delays, delay)
		c.mutex.Unlock()
	}
	c.reconciles.Add(1)
	return ctrl.Result{}, nil
}

func (c *contender) writtenAt(ctx context.Context, key client.ObjectKey) *int64 {
	object := c.newObject()
	if c.cache.Get(ctx, key, object) != nil {
		return nil
	}
	written, err := strconv.ParseInt(object.GetAnnotations()[writtenAtAnnotation], 10, 64)
	if err != nil {
		return nil
	}
	return &written
}

// serve answers requests until its input ends.
func (c *contender) serve(ctx context.Context, in io.Reader, out io.Writer) error {
	requests, answers := json.NewDecoder(in), json.NewEncoder(out)
	for requests.More() {
		var r request
		if err := requests.Decode(&r); err != nil {
			return err
		}
		answer, err := c.answer(ctx, r)
		if err := errors.Join(err, answers.Encode(answer)); err != nil {
			return err
		}
	}
	return nil
}

func (c *contender) answer(ctx context.Context, r request) (any, error) {
	switch r.Ask {
	case "synced":
		// WaitForCacheSync may poll, and so be late.
		informer, err := c.cache.GetInformer(ctx, c.newObject(), cache.BlockUntilSynced(false))
		for err == nil && !informer.HasSynced() {
			time.Sleep(10 * time.Millisecond)
		}
		return nil, err
	case "reconciles":
		return c.reconciles.Load(), nil
	case "delays":
		c.mutex.Lock()
		defer c.mutex.Unlock()
		delays := append([]int64{}, c.delays...)
		c.delays = nil
		return delays, nil
	case "expire":
		// client-go lists again after a watch that broke, as it does after a 410.
		return nil, c.watch.Load().Body.Close()
	case "writtenAt":
		return c.writtenAt(ctx, r.Key), nil
	case "time":
		start := time.Now()
		for range r.Passes {
			found, err := c.read(ctx, r.Read)
			if err != nil {
				return nil, err
			}
			if found != r.Hits {
				return nil, fmt.Errorf("a read found %d objects instead of %d", found, r.Hits)
			}
		}
		return time.Since(start).Seconds() * 1e6 / float64(r.Passes), nil
	}
	return nil, fmt.Errorf("unknown request %q", r.Ask)
}

// read returns how many objects it found.
func (c *contender) read(ctx context.Context, r read) (int, error) {
	noCopy := client.UnsafeDisableDeepCopyOption(r.Shared)
	switch r.By {
	case "keys":
		for _, key := range r.Keys {
			if err := c.cache.Get(ctx, key, c.newObject(), noCopy); err != nil {
				return 0, err
			}
		}
		return len(r.Keys), nil
	// Whoever wants only metadata has no need of a copy.
	case "label":
		return c.count(ctx, r.Namespace, client.MatchingLabels{"app": r.App}, client.UnsafeDisableDeepCopy)
	case "owner":
		return c.count(ctx, r.Namespace, client.MatchingFields{ownerIndex: r.UID}, client.UnsafeDisableDeepCopy)
	case "namespace":
		return c.count(ctx, r.Namespace, noCopy)
	}
	return 0, fmt.Errorf("unknown read %q", r.By)
}

func (c *contender) count(ctx context.Context, namespace string, options ...client.ListOption) (int, error) {
	list := c.newList()
	err := c.cache.List(ctx, list, append(options, client.InNamespace(namespace))...)
	return meta.LenList(list), err
}

// expiring remembers the open watch, so that it can be broken on request.
type expiring struct {
	next  http.RoundTripper
	watch *atomic.Pointer[http.Response]
}

func (e expiring) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := e.next.RoundTrip(request)
	if err == nil && request.URL.Query().Get("watch") == "true" {
		e.watch.Store(response)
	}
	return response, err
}
