package monitor

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestStalledWorkerIsUnhealthyAndHoldsUpOneReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var readings atomic.Int32
		stall := make(chan struct{})
		h := health{&sampler{patience: patience, read: func() []sample {
			readings.Add(1)
			<-stall
			return nil
		}}}
		expect := func(status int, text string) {
			t.Helper()
			w := httptest.NewRecorder()
			if h.ServeHTTP(w, nil); w.Code != status || !strings.Contains(w.Body.String(), text) {
				t.Errorf("got %d %q, want %d with %q", w.Code, w.Body, status, text)
			}
		}
		for range 3 {
			expect(http.StatusServiceUnavailable, "has not answered")
		}
		if n := readings.Load(); n != 1 {
			t.Errorf("%d readings wait for the worker, want 1", n)
		}
		close(stall)
		expect(http.StatusOK, "ok")
	})
}
