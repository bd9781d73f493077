package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

const (
	// clientVariable makes the test program a client. Its arguments are a seed and two sockets.
	clientVariable = "RXED_SOAK_CLIENT"
	failure        = "client failed:"

	lanes      = 3 // Connections of one client at a time.
	maxBatches = 24
	ackTimeout = 17 // Seven retries then last for 3.7 s, which outlasts a flap.
)

// clientMain holds both ends of its connections, one on each daemon. So it knows what every byte
// must be, and no killed peer excuses an error.
func clientMain(args []string) int {
	stop, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer cancel()
	if err := runClient(stop, args); err != nil {
		fmt.Fprintln(os.Stderr, failure, err)
		return 1
	}
	return 0
}

func runClient(stop context.Context, args []string) error {
	seed, err := strconv.ParseUint(args[0], 10, 64)
	a, errA := verbs.Open(verbs.WithSocket(args[1]))
	b, errB := verbs.Open(verbs.WithSocket(args[2]))
	if err := errors.Join(err, errA, errB); err != nil {
		return err
	}
	fmt.Println("running")
	results := make(chan error, lanes)
	for lane := range uint64(lanes) {
		go func() {
			random := rand.New(rand.NewPCG(seed, lane))
			err := runConnection(random, a, b)
			for err == nil && stop.Err() == nil {
				err = runConnection(random, a, b)
			}
			results <- err
		}()
	}
	for range lanes {
		if err := <-results; err != nil {
			return err
		}
	}
	return errors.Join(a.Close(), b.Close())
}

// runConnection is the whole life of a connection and of all its objects.
func runConnection(random *rand.Rand, devA, devB *verbs.Device) error {
	ctx, cancel := context.WithTimeout(context.Background(), testhost.Patience)
	defer cancel()
	a, errA := newEnd(random, devA)
	b, errB := newEnd(random, devB)
	if err := errors.Join(errA, errB); err != nil {
		return err
	}
	connect := connectDirectly
	if random.IntN(2) == 0 {
		connect = connectByAddress
	}
	err := connect(ctx, a, b)
	if errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH) || errors.Is(err, syscall.ENETDOWN) {
		time.Sleep(10 * time.Millisecond) // A link is down.
		return errors.Join(a.close(), b.close())
	}
	var total tally
	for n := 1 + random.IntN(maxBatches); n > 0 && err == nil; n-- {
		if random.IntN(2) == 0 {
			a, b = b, a
		}
		err = runBatch(ctx, random, a, b, &total)
	}
	if err != nil {
		return fmt.Errorf("from %v to %v: %w", a, b, err)
	}
	fmt.Printf(tallyFormat, total.requests, total.bytes)
	return errors.Join(a.expectNone(), b.expectNone(), a.close(), b.close())
}

// An end is one side of a connection.
type end struct {
	dev      *verbs.Device
	cq       *verbs.CQ
	mr       *verbs.MR
	qp       *verbs.QP
	postRecv func(...verbs.RecvWR) error
	objects  []io.Closer

	registered, shared bool
	lastID             uint64
	counter            uint64 // What the word that atomics work on must hold.
}

func newEnd(random *rand.Rand, dev *verbs.Device) (*end, error) {
	e := &end{dev: dev, registered: random.IntN(2) == 0, shared: random.IntN(2) == 0}
	pd, err := dev.AllocPD()
	if err != nil {
		return nil, err
	}
	if e.cq, err = dev.CreateCQ(2 * batchSize); err != nil {
		return nil, err
	}
	if e.registered {
		e.mr, err = pd.RegisterMR(make([]byte, regionSize), rig.AllAccess)
	} else {
		e.mr, err = pd.AllocMR(regionSize, rig.AllAccess)
	}
	if err != nil {
		return nil, err
	}
	e.objects = []io.Closer{pd, e.cq, e.mr}
	config := verbs.QPConfig{SendCQ: e.cq, SendSGE: 2, RecvSGE: 2}
	if e.shared {
		if config.SRQ, err = pd.CreateSRQ(verbs.SRQConfig{SGE: 2}); err != nil {
			return nil, err
		}
		e.objects = append(e.objects, config.SRQ)
	}
	e.qp, err = pd.CreateQP(config)
	e.objects, e.postRecv = append(e.objects, e.qp), e.qp.PostRecv
	if e.shared {
		e.postRecv = config.SRQ.PostRecv
	}
	return e, err
}

func (e *end) String() string {
	attr, _ := e.qp.Query() // Without it the description is only shorter.
	return fmt.Sprintf("QP %d (registered %v, SRQ %v, %+v)", e.qp.QPN(), e.registered, e.shared, attr)
}

func (e *end) close() (err error) {
	for _, o := range slices.Backward(e.objects) {
		err = errors.Join(err, o.Close())
	}
	return err
}

func connectDirectly(_ context.Context, a, b *end) error {
	here, errA := a.qp.Endpoint()
	there, errB := b.qp.Endpoint()
	if err := errors.Join(errA, errB); err != nil {
		return err
	}
	here.MTU = 256 << (here.QPN % 5)
	if err := errors.Join(a.qp.Connect(here, there), b.qp.Connect(there, here)); err != nil {
		return err
	}
	var err error
	for _, qp := range []*verbs.QP{a.qp, b.qp} {
		err = errors.Join(err, qp.Modify(verbs.QPAttr{State: verbs.StateSQD}, verbs.AttrState),
			qp.Modify(verbs.QPAttr{Timeout: ackTimeout}, verbs.AttrTimeout), qp.Modify(verbs.QPAttr{State: verbs.StateRTS}, verbs.AttrState))
	}
	return err
}

func connectByAddress(ctx context.Context, a, b *end) error {
	there, err := b.qp.Endpoint()
	if err != nil {
		return err
	}
	listener, err := b.dev.Listen(verbs.RC, ":0")
	if err != nil {
		return err
	}
	defer listener.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	config, accepted := verbs.ConnConfig{Timeout: ackTimeout}, make(chan error)
	go func() {
		request, err := listener.Next(ctx)
		if err == nil {
			err = b.hold(request.Accept(ctx, b.qp, config))
		}
		accepted <- err
	}()
	if err = a.hold(a.qp.Dial(ctx, netip.AddrPortFrom(there.GID, listener.Addr().Port()).String(), config)); err != nil {
		cancel()
	}
	return errors.Join(err, <-accepted)
}

func (e *end) hold(c *verbs.Conn, err error) error {
	if err == nil {
		e.objects = append(e.objects, c)
	}
	return err
}
