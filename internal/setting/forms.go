package setting

import (
	"errors"
	"fmt"
	"math/big"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/rxed/rxed/internal/setting/onoff"
)

var (
	decimal    = regexp.MustCompile(`^[-+]?\d+(_\d+)*([eE]\+?\d\d?)?$`)
	prefixed   = regexp.MustCompile(`^[-+]?0[xXoObB][[:xdigit:]_]+$`)
	withSuffix = regexp.MustCompile(`^(?i)(\d+(\.\d\d?)?[kmgt](i?b)?|\d+b)$`)
)

func withoutSpace(text string) string { return strings.Join(strings.Fields(text), "") }

// count reads a leading zero as people mean it, and not as the mark of an octal number.
func count(text string) (string, error) {
	if prefixed.MatchString(text) {
		return text, nil
	}
	if decimal.MatchString(text) {
		n, _ := new(big.Rat).SetString(strings.ReplaceAll(text, "_", "")) // The pattern admits only what it takes.
		return n.Num().String(), nil
	}
	return "", errors.New("write a whole number, with no unit and no separator, such as 1000")
}

func size(text string) (string, error) {
	if n, err := count(text); err == nil {
		return n, nil
	}
	text = withoutSpace(text)
	bytes, err := units.RAMInBytes(text)
	if err != nil || !withSuffix.MatchString(text) {
		return "", errors.New("write a size such as 65536, 64K or 1.5M, where K is 1024")
	}
	return strconv.FormatInt(bytes, 10), nil
}

func duration(text string) (string, error) {
	d, err := time.ParseDuration(strings.ToLower(withoutSpace(text)))
	if err != nil {
		return "", errors.New("write a time with its unit (us, ms, s, m or h), such as 200ms or 1.5s")
	}
	return d.String(), nil
}

func seconds(text string) (string, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		return text, nil
	}
	d, err := time.ParseDuration(strings.ToLower(withoutSpace(text)))
	if err != nil {
		return "", errors.New("write seconds, such as 1.5, or a time with its unit (ms, s, m or h)")
	}
	return fmt.Sprint(d.Seconds()), nil
}

func boolean(text string) (string, error) {
	switch {
	case onoff.On(text):
		return "true", nil
	case onoff.Off(text):
		return "false", nil
	}
	return "", errors.New("write true or false")
}

// homePath does what a shell does not after "--flag=", nor a service manager in a variable.
func homePath(text string) (string, error) {
	if !strings.HasPrefix(text, "~/") {
		return text, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w; write the path without ~", err)
	}
	return home + text[1:], nil
}

func names(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	items, err := List(text)
	return strings.Join(items, ","), err
}

// List returns the items of a list that is parted by commas, spaces or both.
func List(text string) (items []string, err error) {
	if strings.ContainsAny(text, `#;"'`) {
		return nil, errors.New("part the items by commas, with no quotes and no comment after them")
	}
	for part := range strings.SplitSeq(text, ",") {
		words := strings.Fields(part)
		if len(words) == 0 {
			return nil, errors.New("an item of the list is empty; write one on each side of every comma")
		}
		items = append(items, words...)
	}
	return items, nil
}
