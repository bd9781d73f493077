//go:build kubernetes

package containers

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

// A cluster has one namespace, which enforces the restricted Pod Security level.
type cluster struct {
	testhost.Host
	dir string
}

func needPrograms(t *testing.T, names string) {
	t.Helper()
	for name := range strings.FieldsSeq(names) {
		if _, err := exec.LookPath(name); err != nil {
			t.Fatalf("needs %s; docs/containers.md says what to install", name)
		}
	}
}

// startCluster starts a node too if there are images for it.
func startCluster(t *testing.T, images ...string) cluster {
	t.Helper()
	needPrograms(t, "etcd kube-apiserver kubectl openssl")
	c := cluster{testhost.NewHost(t), t.TempDir()}
	script := rig.Must(filepath.Abs("testdata/cluster"))(t)
	p := c.Start(t, "unshare", append([]string{"--pid", "--mount-proc", "--kill-child", script, c.dir}, images...)...)
	p.Timeout = 5 * time.Minute
	p.WaitFor(t, "the cluster is up")
	return c
}

func (c cluster) kubectl(t *testing.T, words string, more ...string) *testhost.Process {
	t.Helper()
	cmd := exec.Command("kubectl", append(strings.Fields(words), more...)...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.dir+"/kubeconfig", "HOME="+c.dir)
	p := c.StartCmd(t, cmd)
	p.Timeout = 5 * time.Minute
	return p
}

func TestKubeAPIServerAdmitsTheManifests(t *testing.T) {
	c := startCluster(t)
	// A Job is only warned about, since it is its pods that are refused.
	const apply = "apply --validate=strict --warnings-as-errors -f"
	for _, name := range []string{"perftest.yaml", "mpi.yaml"} {
		text := string(rig.Must(os.ReadFile(manifests(t) + "/" + name))(t))
		lax := filepath.Join(c.dir, name)
		rig.Check(t, os.WriteFile(lax, []byte(strings.ReplaceAll(text, "drop: [ALL]", "add: [NET_ADMIN]")), 0o644))
		p := c.kubectl(t, apply, lax, "--dry-run=server")
		if p.Wait(t) == 0 {
			t.Errorf("%s is admitted even with a capability", name)
		}
		rig.Mentions(t, p.Output(), `PodSecurity "restricted`)
	}
	rig.Mentions(t, c.kubectl(t, apply, manifests(t)).Success(t),
		"pod/perftest-server created", "pod/perftest-client created", "job.batch/mpi created", "networkpolicy.networking.k8s.io/rxed created")
}

// makeImages is a script that makes the images which the manifests leave to their user, from a root of Debian.
const makeImages = `cd "$1"
root=${RXED_CACHE:-$HOME/.cache/rxed}/debian-pods
if ! grep -qs ^mpi: "$root/etc/passwd"; then
	rm -rf --one-file-system "$root"
	mmdebstrap --quiet --variant essential --include perftest,openmpi-bin,openssh-client,openssh-server,passwd \
		"$(. /etc/os-release; echo "$VERSION_CODENAME")" "$root" "$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)"
	chroot "$root" useradd --uid 1000 --create-home mpi
fi
mpicc -o "$root/usr/local/bin/program" "$2"
umoci init --layout layout
umoci new --image layout:localhost/mpi:latest
umoci insert --image layout:localhost/mpi:latest "$root" /
umoci config --image layout:localhost/mpi:latest --config.env PATH=/usr/local/bin:/usr/bin
umoci tag --image layout:localhost/mpi:latest localhost/perftest:latest
umoci config --image layout:localhost/mpi:latest --tag localhost/pause:latest --config.cmd sleep --config.cmd infinity
tar -C layout -cf images.tar .
ssh-keygen -q -t ed25519 -N '' -f key`

func TestKubeletRunsTheManifests(t *testing.T) {
	needPrograms(t, "kubelet kube-controller-manager kube-scheduler coredns containerd runc /usr/lib/cni/ptp mmdebstrap umoci mpicc ssh-keygen")
	dir := t.TempDir()
	making := testhost.Local.Start(t, "sh", "-ec", makeImages, "sh", dir, rig.Must(filepath.Abs("../dropin/testdata/mpi/mpi.c"))(t))
	making.Timeout = 10 * time.Minute
	making.Success(t)
	c := startCluster(t, archive(t), dir+"/images.tar")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.kubectl(t, "get pods,events").Success(t))
			logs := c.kubectl(t, "logs --selector rdma=rxed --all-containers --prefix --tail 20 --ignore-errors")
			logs.Wait(t)
			t.Log(logs.Output())
		}
		c.kubectl(t, "delete jobs,pods --all --timeout 1m").Wait(t) // That removes their cgroups, but not the parent.
		for _, pattern := range []string{"/sys/fs/cgroup/k8s.io", "/sys/fs/cgroup/*/k8s.io"} {
			for _, parent := range rig.Must(filepath.Glob(pattern))(t) {
				_ = os.Remove(parent) // It stays if another containerd uses it.
			}
		}
	})

	c.kubectl(t, "apply -f", manifests(t)+"/network-policy.yaml", "-f", manifests(t)+"/perftest.yaml").Success(t)
	c.kubectl(t, "wait --timeout 3m --for jsonpath={.status.phase}=Succeeded pod/perftest-server pod/perftest-client").Success(t)
	result := c.kubectl(t, "logs perftest-client -c perftest").Success(t)
	rig.Mentions(t, result, "rxed0", "65536")
	t.Log(result)

	c.kubectl(t, "create secret generic mpi-ssh --from-file", dir+"/key", "--from-file", dir+"/key.pub").Success(t)
	c.kubectl(t, "apply -f", manifests(t)+"/mpi.yaml").Success(t)
	c.kubectl(t, "wait --timeout 3m --for condition=Complete job/mpi").Success(t)
	result = c.kubectl(t, "logs --selector batch.kubernetes.io/job-completion-index=0 -c mpi").Success(t)
	rig.Mentions(t, result, "rank 0 of 3 passed", "rank 1 of 3 passed", "rank 2 of 3 passed")
	t.Log(result)
}
