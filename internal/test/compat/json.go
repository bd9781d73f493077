package compat

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// AddJSON records the path and the type of every value in a command's output, which is one JSON
// value or more. The elements of an array share a path, so a field counts if any of them has it.
func (s Surface) AddJSON(command, output string) error {
	for decoder := json.NewDecoder(strings.NewReader(output)); ; {
		var value any
		if err := decoder.Decode(&value); err != nil {
			return fmt.Errorf("read the JSON of %s: %w", command, err)
		}
		s.addValue("JSON of "+command+": $", value)
		if strings.TrimSpace(output[decoder.InputOffset():]) == "" {
			return nil
		}
	}
}

func (s Surface) addValue(path string, value any) {
	switch v := value.(type) {
	case map[string]any:
		s[path] = "object"
		for name, field := range v {
			s.addValue(path+"."+name, field)
		}
	case []any:
		s[path] = "array"
		for _, element := range v {
			s.addValue(path+"[]", element)
		}
	case string:
		s[path] = "string"
	case float64:
		s[path] = "number"
	case bool:
		s[path] = "boolean"
	} // A null says nothing about its field's type.
}

var optionalTag = regexp.MustCompile(`json:"(\w+),omit(?:empty|zero)"`)

// AddOptionalFields records the JSON fields that a Go program leaves out when they are empty,
// from the struct tags in its file. Some of them, such as a GID's VLAN, show only on some hosts.
func (s Surface) AddOptionalFields(file []byte) {
	for _, at := range optionalTag.FindAllSubmatchIndex(file, -1) {
		// Go stores a tag behind its length. This leaves out the longer tags of generated libraries.
		if start, end := at[0], at[1]; start > 0 && int(file[start-1]) == end-start {
			s.Add("optional JSON field", string(file[at[2]:at[3]]))
		}
	}
}
