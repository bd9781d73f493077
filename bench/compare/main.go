// Compare measures rxed beside bare AF_XDP, UCX, TCP and Soft-RoCE, and rewrites the generated
// parts of docs/performance.md. "make bench" builds what it needs and runs it as root.
//
// A [section] is a set of trials that take turns, so that a change in the machine's speed touches
// them alike. Every ratio has both its terms in one section, which can therefore be rerun alone.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

type options struct {
	rounds     int
	seconds    float64
	names      string
	bin, guest string
	page       string
	baseline   string
}

func main() {
	var o options
	flag.IntVar(&o.rounds, "rounds", 5, "samples of each figure")
	flag.Float64Var(&o.seconds, "seconds", 0.4, "length of a sample")
	flag.StringVar(&o.names, "sections", strings.Join(sectionNames(), ","), "what to measure")
	flag.StringVar(&o.bin, "bin", "bin", "`folder` of rxed, rxe, rxeperf, wirelimit, streambench and embedded.test")
	flag.StringVar(&o.guest, "guest", "scripts/nic-vm", "`script` that boots the Soft-RoCE guest")
	flag.StringVar(&o.page, "page", "docs/performance.md", "`file` to rewrite; if empty, the results are only printed")
	flag.StringVar(&o.baseline, "baseline", "", "`folder` like -bin with another build: compare rxed with that alone, and write no page")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, o, flag.Args())
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func (o *options) check(args []string) (err error) {
	for name := range strings.SplitSeq(o.names, ",") {
		if !slices.Contains(sectionNames(), name) {
			return fmt.Errorf("there is no section %q; choose from %s", name, strings.Join(sectionNames(), ", "))
		}
	}
	switch {
	case len(args) > 0:
		return fmt.Errorf("%q is not a flag; name sections with -sections", args[0])
	case o.rounds < 1 || o.rounds > 1000:
		return fmt.Errorf("-rounds is %d; use 1 to 1000", o.rounds)
	case !(o.seconds >= 0.01 && o.seconds <= 60):
		return fmt.Errorf("-seconds is %v; use 0.01 to 60", o.seconds)
	case os.Geteuid() != 0:
		return errors.New("network namespaces and XDP need root; run make bench, which uses sudo")
	}
	o.bin, err = filepath.Abs(o.bin)
	return err
}

func run(ctx context.Context, o options, args []string) error {
	if err := o.check(args); err != nil {
		return err
	}
	if o.baseline != "" {
		return compareBuilds(ctx, o)
	}
	var p *page
	if o.page != "" {
		var err error
		if p, err = openPage(o.page); err != nil { // Before minutes are spent on measuring.
			return err
		}
	}
	measured := results{}
	for _, s := range sections() {
		if !slices.Contains(strings.Split(o.names, ","), s.name) {
			continue
		}
		start := time.Now()
		r, err := s.measure(ctx, o)
		if err != nil {
			return err
		}
		measured[s.name] = r
		fmt.Printf("%s (%v)\n\n%s\n", s.name, time.Since(start).Round(time.Second), s.table(r))
	}
	fmt.Print(goalTable(measured))
	if p != nil {
		if err := p.update(measured); err != nil {
			return err
		}
	}
	return measured.missing()
}
