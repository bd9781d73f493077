package compat

import (
	"debug/elf"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

var variableName = regexp.MustCompile(`^RXED_[A-Z0-9_]+$`)

// AddLibrary records the symbols that a shared library exports, and the variables that its string
// constants name.
func (s Surface) AddLibrary(path string) error {
	file, err := elf.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	symbols, err := file.DynamicSymbols()
	if err != nil {
		return fmt.Errorf("read the symbols of %s: %w", path, err)
	}
	for _, symbol := range symbols {
		if symbol.Section != elf.SHN_UNDEF {
			s.Add("symbol of "+filepath.Base(path)+":", symbol.Name+"@"+symbol.Version)
		}
	}
	section := file.Section(".rodata")
	if section == nil {
		return nil
	}
	constants, err := section.Data()
	if err != nil {
		return fmt.Errorf("read the constants of %s: %w", path, err)
	}
	for text := range strings.SplitSeq(string(constants), "\x00") {
		if variableName.MatchString(text) {
			s.Add("variable of the drop-in libraries:", text)
		}
	}
	return nil
}
