package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"
)

// assignment matches a name and its value: one in double or single quotes, or else the rest of the line.
var assignment = regexp.MustCompile(`(?m)^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"[ \t]*$|'([^']*)'[ \t]*$|((?:\\\n|.)*))`)

// readVariables reads a file as systemd reads an EnvironmentFile, so that a reload and a restart agree. The
// libraries for .env files do not: they make an empty list of $PEERS, and know no continued lines. Unlike
// systemd, it takes a line that starts with "export".
func readVariables(path string) (map[string]string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w; rxed's user must be able to read it", err)
	}
	variables := map[string]string{}
	for _, match := range assignment.FindAllStringSubmatch(strings.ReplaceAll(string(text), "\r\n", "\n"), -1) {
		value := strings.Join(match[2:], "") // Only one of them has matched.
		variables[match[1]] = strings.TrimSpace(strings.ReplaceAll(value, "\\\n", ""))
	}
	return variables, nil
}
