package containers

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

func TestMain(m *testing.M) {
	defer func() { _ = os.RemoveAll(built.dir) }() // It is only a temporary folder.
	testhost.Main(m)
}

const imageName = "localhost/rxed:latest"

var built struct {
	sync.Once
	dir string
}

// archive returns the result of make image.
func archive(t *testing.T) string {
	t.Helper()
	testhost.NeedTool(t, "make", "cc", "go")
	built.Do(func() {
		built.dir = rig.Must(os.MkdirTemp("", "rxed-image-"))(t)
		build := testhost.Local.Start(t, "make", "-C", testhost.ModuleRoot(t), "image", "IMAGE_FILE="+built.dir+"/image.tar")
		build.Timeout = 10 * testhost.Patience
		build.Success(t)
	})
	return built.dir + "/image.tar"
}

// unpack has umoci unpack rxed's image, which checks its digests. It also returns what the image runs by default.
func unpack(t *testing.T) (image, container) {
	t.Helper()
	testhost.NeedRoot(t)
	testhost.NeedTool(t, "umoci")
	layout, bundle := t.TempDir(), filepath.Join(t.TempDir(), "bundle")
	testhost.Local.Run(t, "tar", "-C", layout, "-xf", archive(t))
	testhost.Local.Run(t, "umoci", "unpack", "--image", layout+":"+imageName, bundle)
	var config struct {
		Process struct {
			User      struct{ UID int }
			Args, Env []string
		}
	}
	rig.Check(t, json.Unmarshal(rig.Must(os.ReadFile(bundle+"/config.json"))(t), &config))
	i := image{root: bundle + "/rootfs", env: config.Process.Env}
	return i, container{image: i, user: config.Process.User.UID, args: config.Process.Args}
}

func TestTwoContainersAcrossARouter(t *testing.T) {
	a, _, b := testhost.Routed(t, netlab.Wire{})
	_, usual := unpack(t)
	daemon := usual.start(t, a)
	daemon.WaitFor(t, `\bready\b`)
	daemon.expectConfined(t, 65532)

	// The other has no daemon running, and a user whom the image has never heard of.
	other, _ := unpack(t)
	for _, test := range []string{"write-bw", "read-bw --registered", "send-bw --rdma_cm"} {
		args := strings.Fields("rxeperf " + test + " --verify --iters 200")
		server := container{image: other, user: 4711, args: append(strings.Fields("rxe run --iface eth0 --"), args...)}.start(t, b)
		server.WaitFor(t, "Waiting")
		server.expectConfined(t, 4711)
		t.Log(daemon.exec(t, append(args, b.IPv4.String())...).Success(t))
		server.Success(t)
		if strings.Contains(server.Output(), "rxe:") {
			t.Error("rxe run warned about a program that works")
		}
	}
	if status := daemon.Stop(t); status != 0 {
		t.Errorf("rxed stopped with status %d", status)
	}
}
