// Package monitor serves a daemon's metrics, health and profiles over HTTP.
package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"
	"golang.org/x/net/netutil"

	"github.com/rxed/rxed/internal/control"
)

const (
	// maxConnections keeps HTTP clients from using up the descriptors that RDMA clients need.
	maxConnections = 64
	// patience is how long a request may take to arrive, and the workers to answer it.
	patience = 5 * time.Second
)

// Config describes a [Server].
type Config struct {
	Address   string
	Profiling bool
	Devices   func() []*control.Device
	Log       *zap.Logger
}

// A Server answers /metrics, /healthz and, if asked to, /debug/pprof/.
type Server struct {
	listener net.Listener
	http     http.Server
	log      *zap.Logger
}

// Listen takes the address. Requests wait until Serve is called.
func Listen(c Config) (*Server, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", c.Address)
	if err != nil {
		return nil, fmt.Errorf("serve metrics: %w; give --metrics a free address of this host, such as localhost:9479", err)
	}
	return &Server{
		listener: netutil.LimitListener(listener, maxConnections),
		http:     http.Server{Handler: routes(c), ReadTimeout: patience, WriteTimeout: 2 * patience, ErrorLog: zap.NewStdLog(c.Log)},
		log:      c.Log,
	}, nil
}

func routes(c Config) http.Handler {
	sampler := &sampler{read: func() []sample { return readAll(c.Devices()) }, patience: patience}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{sampler}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /healthz", health{sampler})
	if c.Profiling {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	return mux
}

// Addr returns the address that the server listens at.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Serve answers requests until the server is closed.
func (s *Server) Serve() {
	if err := s.http.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		s.log.Error("metrics are no longer served", zap.Error(err))
	}
}

// Close ends all connections, whether or not Serve was called.
func (s *Server) Close() error {
	if err := cmp.Or(s.http.Close(), s.listener.Close()); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// health answers 200 if every worker responds and every port is up, and else 503 with the reason.
type health struct{ *sampler }

func (h health) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	samples, err := h.take()
	for _, s := range samples {
		if !s.Up {
			err = errors.Join(err, fmt.Errorf("%s: the link of %s is down", s.Name, s.Interface))
		}
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
