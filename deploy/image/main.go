// Image packs a folder as an OCI image with one layer and no base, and writes that as an archive.
// "make image" runs it.
package main

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	reference "github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/spf13/pflag"
)

// config runs rxed on a container's usual interface. Any other user will do as well.
var config = v1.Config{
	Cmd:          []string{"rxed", "--iface", "eth0", "--link", "udp"},
	Env:          []string{"PATH=/usr/bin"},
	User:         "65532:65532",
	ExposedPorts: map[string]struct{}{"4791/udp": {}},
}

// shared are the folders in which any user may write: for the socket, and for rxe run.
var shared = []string{"run/rxed/", "tmp/"}

func main() {
	root := pflag.String("root", "", "the `FOLDER` that becomes /")
	name := pflag.String("name", "localhost/rxed:latest", "the image's `NAME:TAG`")
	arch := pflag.String("arch", "amd64", "the programs' `GOARCH`")
	output := pflag.String("output", "", "the archive's `PATH`")
	pflag.Parse()
	if err := build(*root, *name, *arch, *output); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func build(root, name, arch, output string) error {
	if root == "" || output == "" {
		return errors.New("--root and --output are both needed; run make image")
	}
	if tag, err := reference.NewTag(name); err != nil || !strings.HasSuffix(name, ":"+tag.TagStr()) {
		return fmt.Errorf("%q is no name and tag of an image; write them in lower case, such as localhost/rxed:latest", name)
	}
	var files bytes.Buffer
	if err := pack(&files, root, shared...); err != nil {
		return err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return err
	}
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{OS: "linux", Architecture: arch, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return err
	}
	return writeArchive(output, name, image)
}

func writeArchive(output, name string, image v1.Image) error {
	dir, err := os.MkdirTemp("", "rxed-image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	folder, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	names := map[string]string{"org.opencontainers.image.ref.name": name, "io.containerd.image.name": name}
	if err := errors.Join(folder.AppendImage(image, layout.WithAnnotations(names)), writeDockerManifest(dir, name, image)); err != nil {
		return err
	}
	file, err := os.Create(output)
	if err != nil {
		return err
	}
	return errors.Join(pack(file, dir), file.Close())
}

// writeDockerManifest adds what "docker load" looks for.
func writeDockerManifest(dir, name string, image v1.Image) error {
	manifest, err := image.Manifest()
	if err != nil {
		return err
	}
	blob := func(d v1.Descriptor) string { return path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex) }
	text, err := json.Marshal(tarball.Manifest{{Config: blob(manifest.Config), RepoTags: []string{name}, Layers: []string{blob(manifest.Layers[0])}}})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "manifest.json"), text, 0o644)
}

// pack writes a folder as a tar file that does not depend on the time, the user or the umask. It adds
// the folders that anyone may write in.
func pack(out io.Writer, root string, shared ...string) error {
	w := tar.NewWriter(out)
	tree := os.DirFS(root)
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		header, content := tar.Header{Name: name, Mode: 0o755}, []byte(nil)
		switch entry.Type() {
		case fs.ModeDir:
			header.Typeflag, header.Name = tar.TypeDir, name+"/"
		case fs.ModeSymlink:
			header.Typeflag = tar.TypeSymlink
			header.Linkname, err = fs.ReadLink(tree, name)
		default:
			content, err = fs.ReadFile(tree, name)
			header.Typeflag, header.Size = tar.TypeReg, int64(len(content))
		}
		if err = errors.Join(err, w.WriteHeader(&header)); err == nil {
			_, err = w.Write(content)
		}
		return err
	})
	for _, name := range shared {
		err = errors.Join(err, w.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o1777}))
	}
	return errors.Join(err, w.Close())
}
