package top

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/transport/ib"
)

func TestRatesOfNewResetAndVanishedQPs(t *testing.T) {
	self := os.Getpid()
	qp := func(device string, n ib.QPN, pid int, count uint64) report.QP {
		const gigabit = 1e9 / 8
		return report.QP{Device: device, QPN: n, PID: pid, Resent: count, Traffic: report.Traffic{
			SentPackets: 2 * count, ReceivedPackets: 3 * count, SentBytes: 4 * count * gigabit, ReceivedBytes: 5 * count * gigabit,
		}}
	}
	perSecond := func(n float64) Rates {
		return Rates{Resent: n, SentPackets: 2 * n, ReceivedPackets: 3 * n, SentGbps: 4 * n, ReceivedGbps: 5 * n}
	}
	v := Between(
		[]report.QP{qp("a", 2, self, 10), qp("a", 3, self, 100), qp("a", 4, self, 50)},
		[]report.QP{qp("a", 2, self, 14), qp("a", 3, self, 6), qp("b", 2, 0, 8)},
		2*time.Second)

	wantQPs := []QP{
		{Device: "b", QPN: 2, Rates: perSecond(4)},
		{Device: "a", QPN: 3, PID: self, Rates: perSecond(3)},
		{Device: "a", QPN: 2, PID: self, Rates: perSecond(2)},
	}
	if !slices.Equal(v.QPs, wantQPs) {
		t.Errorf("\ngot  %+v\nwant %+v", v.QPs, wantQPs)
	}
	if want := []Process{{self, "top.test", 2, perSecond(5)}, {0, "", 1, perSecond(4)}}; !slices.Equal(v.Processes, want) {
		t.Errorf("\ngot  %+v\nwant %+v", v.Processes, want)
	}
}
