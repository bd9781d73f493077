// Cgen writes the C header of the client ABI from its definition in Go: the constants, the
// structures with assertions of their layout, and a typed function for each call.
package main

//go:generate go run . ../../../verbs/dropin/abi/abi.h

import (
	"bytes"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"log"
	"os"
	"os/exec"

	"github.com/rxed/rxed/internal/abi"
)

const module = "github.com/rxed/rxed"

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: cgen HEADER")
	}
	text, err := generate()
	if err == nil {
		err = os.WriteFile(os.Args[1], text, 0o644)
	}
	if err != nil {
		log.Fatal("cgen: ", err)
	}
}

func generate() ([]byte, error) {
	packages := importer.ForCompiler(token.NewFileSet(), "gc", exportData)
	vocabulary, err := packages.Import(module + "/transport/ib")
	if err != nil {
		return nil, err
	}
	definition, err := packages.Import(module + "/internal/abi")
	if err != nil {
		return nil, err
	}
	h := &header{written: map[*types.Named]bool{}}
	h.WriteString(preamble)
	h.constants("RXED_IB_", vocabulary)
	h.constants("RXED_", definition)
	h.structures(vocabulary)
	h.structures(definition)
	for _, d := range abi.Definitions {
		h.call(d)
	}
	return h.Bytes(), nil
}

// exportData returns the compiler's description of a package.
func exportData(path string) (io.ReadCloser, error) {
	list := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path)
	list.Stderr = os.Stderr
	file, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("compile %s: %w", path, err)
	}
	return os.Open(string(bytes.TrimSpace(file)))
}
