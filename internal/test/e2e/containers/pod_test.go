package containers

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

type podContainer struct {
	Name, Image   string
	Command, Args []string
	RestartPolicy string                                    `yaml:"restartPolicy"`
	StartupProbe  struct{ Exec struct{ Command []string } } `yaml:"startupProbe"`
	VolumeMounts  []struct {
		Name      string
		MountPath string `yaml:"mountPath"`
		ReadOnly  bool   `yaml:"readOnly"`
	} `yaml:"volumeMounts"`
	SecurityContext struct {
		ReadOnly bool `yaml:"readOnlyRootFilesystem"`
	} `yaml:"securityContext"`
}

type podSpec struct {
	SecurityContext struct {
		RunAsUser int `yaml:"runAsUser"`
	} `yaml:"securityContext"`
	Volumes        []struct{ Name string }
	InitContainers []podContainer `yaml:"initContainers"`
	Containers     []podContainer
}

func manifests(t *testing.T) string {
	t.Helper()
	return testhost.ModuleRoot(t) + "/deploy/kubernetes"
}

func readPod(t *testing.T, name string) podSpec {
	t.Helper()
	file := rig.Must(os.Open(manifests(t) + "/perftest.yaml"))(t)
	defer file.Close()
	for decoder := yaml.NewDecoder(file); ; {
		var document struct {
			Metadata struct{ Name string }
			Spec     podSpec
		}
		rig.Check(t, decoder.Decode(&document))
		if document.Metadata.Name == name {
			return document.Spec
		}
	}
}

// start does what a kubelet would, and returns the sidecar and the main container.
func (p podSpec) start(t *testing.T, h testhost.Host, images map[string]image) (sidecar, main running) {
	t.Helper()
	volumes := map[string]string{}
	for _, v := range p.Volumes {
		volumes[v.Name] = t.TempDir()
		rig.Check(t, os.Chmod(volumes[v.Name], 0o777))
	}
	start := func(c podContainer) running {
		spec := container{image: images[c.Image], user: p.SecurityContext.RunAsUser, args: slices.Concat(c.Command, c.Args), readOnly: c.SecurityContext.ReadOnly}
		for _, m := range c.VolumeMounts {
			spec.mounts = append(spec.mounts, bind(volumes[m.Name], m.MountPath, m.ReadOnly))
		}
		return spec.start(t, h)
	}
	for _, c := range p.InitContainers {
		if c.RestartPolicy != "Always" {
			start(c).Success(t)
			continue
		}
		sidecar = start(c)
		testhost.Eventually(t, "the startup probe", func() bool { return sidecar.exec(t, c.StartupProbe.Exec.Command...).Wait(t) == 0 })
	}
	return sidecar, start(p.Containers[0])
}

// debian returns this machine's own programs as an image, with a file of hosts.
func debian(t *testing.T, hosts string) image {
	t.Helper()
	root := t.TempDir()
	testhost.Local.Run(t, "sh", "-ec", `cd "$0"; chmod 755 .; mkdir -m 1777 tmp; mkdir etc; echo "$1" >etc/hosts; cp /etc/ld.so.cache etc
		for dir in bin lib lib64; do ln -s usr/$dir .; done`, root, hosts)
	return image{root: root, env: []string{"PATH=/usr/bin"}, mounts: []object{bind("/usr", "/usr", true)}}
}

func TestDebiansPerftestAsTheManifestsRunIt(t *testing.T) {
	testhost.NeedTool(t, "ib_write_bw")
	a, _, b := testhost.Routed(t, netlab.Wire{})
	rxed, _ := unpack(t)
	images := map[string]image{imageName: rxed, "localhost/perftest:latest": debian(t, fmt.Sprint(a.IPv4, " perftest"))}
	sidecar, server := readPod(t, "perftest-server").start(t, a, images)
	testhost.Eventually(t, "the server to listen", func() bool { return a.Run(t, "ss", "-Hltn") != "" || server.Exited() })
	server.expectConfined(t, 1000)
	_, client := readPod(t, "perftest-client").start(t, b, images)
	rig.Mentions(t, client.Success(t), "65536")
	t.Log(client.Stdout())
	server.Success(t)

	var stats []report.Stats
	rig.Check(t, json.Unmarshal([]byte(sidecar.exec(t, "rxe", "stats", "--json").Success(t)), &stats))
	if got, want := stats[0].Counters["rcvd_bytes"], uint64(5000*65536); got < want {
		t.Errorf("the server's rxed received %d bytes, want at least %d", got, want)
	}
}
