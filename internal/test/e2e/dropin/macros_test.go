package dropin

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
)

var (
	functionMacro = regexp.MustCompile(`(?m)^#define (\w+)\((.*?)\)((?:.*\\\n)*.*)`)
	unevaluated   = regexp.MustCompile(`#\w+|sizeof[ *]*\(\w+\)`)
	identifier    = regexp.MustCompile(`\w+`)
)

// An argument may be a read of shared memory, which can give another value the second time.
// Parameters called name or type are no expressions, and may be repeated.
func TestMacrosEvaluateEachArgumentOnce(t *testing.T) {
	macros := 0
	for _, file := range rig.Must(filepath.Glob(filepath.Join(librarySources(t), "*", "*.[ch]")))(t) {
		for _, macro := range functionMacro.FindAllStringSubmatch(string(rig.Must(os.ReadFile(file))(t)), -1) {
			macros++
			uses := map[string]int{}
			for _, word := range identifier.FindAllString(unevaluated.ReplaceAllString(macro[3], ""), -1) {
				uses[word]++
			}
			for _, parameter := range identifier.FindAllString(strings.ReplaceAll(macro[2], "...", "__VA_ARGS__"), -1) {
				if parameter != "name" && parameter != "type" && uses[parameter] > 1 {
					t.Errorf("%s: %s evaluates %s %d times; write a function", file, macro[1], parameter, uses[parameter])
				}
			}
		}
	}
	if macros == 0 {
		t.Error("found no macro to check")
	}
}
