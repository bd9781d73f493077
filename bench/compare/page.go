package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
)

// A page is a Markdown file with generated parts. A folder of the same name holds its plots and
// the samples behind it, so that one section can be measured again without losing the others.
type page struct {
	path, folder string
}

const samplesFile = "samples.json"

// openPage checks that a page could be updated.
func openPage(path string) (*page, error) {
	p := &page{path, strings.TrimSuffix(path, filepath.Ext(path))}
	kept, err := p.load()
	if err == nil {
		_, err = p.render(kept)
	}
	return p, err
}

func (p *page) load() (results, error) {
	kept, path := results{}, filepath.Join(p.folder, samplesFile)
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &kept)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read %s: %w; remove it to start afresh", path, err)
	}
	return kept, nil
}

// update replaces the records of the sections that were measured.
func (p *page) update(measured results) error {
	kept, err := p.load()
	if err != nil {
		return err
	}
	all := results{}
	maps.Copy(all, kept)
	maps.Copy(all, measured)
	samples, err := json.Marshal(all)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(p.folder, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(p.folder, samplesFile), append(samples, '\n'), 0o644); err != nil {
		return err
	}
	if err := p.writePlots(all); err != nil {
		return err
	}
	text, err := p.render(all)
	if err != nil {
		return err
	}
	return os.WriteFile(p.path, []byte(text), 0o644)
}

func (p *page) writePlots(rs results) error {
	for _, s := range sections() {
		r, ok := rs[s.name]
		if !ok || s.chart == nil {
			continue
		}
		svg, err := s.svg(r)
		if err != nil {
			return fmt.Errorf("plot %s: %w", s.name, err)
		}
		if err := os.WriteFile(filepath.Join(p.folder, s.name+".svg"), svg, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// render returns the page as it is now, with its generated parts made from rs.
func (p *page) render(rs results) (string, error) {
	data, err := os.ReadFile(p.path)
	if err != nil {
		return "", err
	}
	parts := map[string]string{"machine": machineTable(rs), "summary": summaryTable(rs)}
	for _, s := range sections() {
		parts[s.name] = p.part(s, rs)
	}
	text := string(data)
	for name, part := range parts {
		if text, err = replacePart(text, name, part); err != nil {
			return "", fmt.Errorf("%s: %w", p.path, err)
		}
	}
	return text, nil
}

func (p *page) part(s section, rs results) string {
	r, ok := rs[s.name]
	if !ok {
		return "Not measured.\n"
	}
	text := fmt.Sprintf("%s\nRounds: %d, of %g s a sample.\n", s.table(r), r.Rounds, r.Seconds)
	if s.chart != nil {
		text = fmt.Sprintf("![%s](%s/%s.svg)\n\n%s", s.chart.title, filepath.Base(p.folder), s.name, text)
	}
	return text
}

func markers(name string) (begin, end string) {
	return "<!-- begin " + name + " -->\n", "<!-- end " + name + " -->"
}

// replacePart puts part between the markers of a name, and keeps everything else.
func replacePart(text, name, part string) (string, error) {
	begin, end := markers(name)
	before, rest, _ := strings.Cut(text, begin)
	_, after, ok := strings.Cut(rest, end)
	if !ok || strings.Count(text, begin) != 1 || strings.Count(text, end) != 1 {
		return "", fmt.Errorf("no place for %s; add one line %q and after it one line %q", name, strings.TrimSpace(begin), end)
	}
	return before + begin + "\n" + part + "\n" + end + after, nil
}
