package monitor

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/rxed/rxed/internal/version"
)

var (
	buildInfo  = prometheus.NewDesc("rxed_build_info", "The daemon's version.", nil, prometheus.Labels{"version": version.String()})
	deviceInfo = describe("device_info", "What the device runs on.", "interface", "mode", "guid")
	portUp     = describe("port_up", "Whether the device's link is up.")
	pathMTU    = describe("path_mtu_bytes", "The largest path MTU that the link carries.")
	workers    = describe("workers", "The device's worker threads.")
	inUse      = describe("in_use", "What the device's clients have now.", "resource")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("rxed_"+name, help, append([]string{"device"}, labels...), nil)
}

// A collector turns whatever counters the devices have into metrics.
type collector struct{ *sampler }

// Describe announces nothing, since only the devices know their counters.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	out <- prometheus.MustNewConstMetric(buildInfo, prometheus.GaugeValue, 1)
	samples, err := c.take()
	if err != nil {
		out <- prometheus.NewInvalidMetric(deviceInfo, err)
	}
	for _, s := range samples {
		s.collect(out)
	}
}

func (s sample) collect(out chan<- prometheus.Metric) {
	emit := func(d *prometheus.Desc, t prometheus.ValueType, value float64, labels ...string) {
		m, err := prometheus.NewConstMetric(d, t, value, append([]string{s.Name}, labels...)...)
		if err != nil {
			m = prometheus.NewInvalidMetric(d, err)
		}
		out <- m
	}
	up := 0.0
	if s.Up {
		up = 1
	}
	emit(deviceInfo, prometheus.GaugeValue, 1, s.Interface, s.Mode, s.GUID)
	emit(portUp, prometheus.GaugeValue, up)
	emit(pathMTU, prometheus.GaugeValue, float64(s.MTU))
	emit(workers, prometheus.GaugeValue, float64(s.Workers))
	for resource, n := range s.stats.Objects {
		emit(inUse, prometheus.GaugeValue, float64(n), resource)
	}
	for name, n := range s.stats.Counters {
		emit(describe(name+"_total", "The counter "+name+" of rxe stats."), prometheus.CounterValue, float64(n))
	}
}
