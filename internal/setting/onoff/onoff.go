// Package onoff knows the words that people write for a switch. The drop-in libraries know the same.
package onoff

import (
	"slices"
	"strings"
)

// On reports whether a text turns a switch on.
func On(text string) bool { return among(text, "1", "t", "true", "y", "yes", "on") }

// Off reports whether a text turns a switch off. An empty one does neither.
func Off(text string) bool { return among(text, "0", "f", "false", "n", "no", "off") }

func among(text string, words ...string) bool {
	return slices.Contains(words, strings.ToLower(strings.TrimSpace(text)))
}
