package verbs_test

import (
	"os"
	"regexp"
	"testing"
)

func TestEveryCauseHasItsConstant(t *testing.T) {
	ours, causes := must(os.ReadFile("names.go")), 0
	for _, file := range must(os.ReadDir("../transport/ib")) {
		if file.IsDir() {
			continue
		}
		source := must(os.ReadFile("../transport/ib/" + file.Name()))
		for _, match := range regexp.MustCompile(`(?m)^\t(Cause\w+): +"`).FindAllSubmatch(source, -1) {
			causes++
			if name := string(match[1]); !regexp.MustCompile(name + ` += ib\.` + name + `\b`).Match(ours) {
				t.Errorf("names.go lacks %s", name)
			}
		}
	}
	if causes == 0 {
		t.Error("package ib has no table of causes")
	}
}
