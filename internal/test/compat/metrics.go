package compat

import (
	"fmt"
	"io"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// enumerated is the label whose values are names, and not facts about one host.
const enumerated = "resource"

// AddMetrics records the name, type and labels of each metric on a page in Prometheus's text format.
func (s Surface) AddMetrics(page io.Reader) error {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(page)
	if err != nil {
		return fmt.Errorf("read metrics: %w", err)
	}
	for name, family := range families {
		s["metric "+name] = family.GetType().String()
		for _, metric := range family.GetMetric() {
			for _, label := range metric.GetLabel() {
				s.Add("label of "+name+":", label.GetName())
				if label.GetName() == enumerated {
					s.Add("label of "+name+":", enumerated+"="+label.GetValue())
				}
			}
		}
	}
	return nil
}
