package main

import (
	"bytes"
	"image/color"
	"math"
	"slices"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

const (
	chartWidth, chartHeight = 560, 280 // Points.
	legendWidth             = 155
)

// palette is Okabe and Ito's, which stays distinct with colour blindness.
var palette = []color.RGBA{
	{0, 114, 178, 255}, {86, 180, 233, 255}, {0, 0, 0, 255}, {213, 94, 0, 255}, {230, 159, 0, 255}, {0, 158, 115, 255},
}

// A chart plots a section's medians, with a line for each peer.
type chart struct {
	title, x   string
	y          metric
	logX, logY bool
}

func (s section) svg(r record) ([]byte, error) {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	p, legend := plot.New(), plot.NewLegend()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = s.chart.title, s.chart.x, string(s.chart.y)
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = color.Gray{Y: 225}, color.Gray{Y: 225}
	p.Add(grid)
	for i, peer := range s.peers() {
		points := s.points(r, peer)
		if len(points) == 0 {
			continue
		}
		line, marks, err := plotter.NewLinePoints(points)
		if err != nil {
			return nil, err
		}
		line.Color, line.Width = palette[i%len(palette)], 1.5
		marks.Color, marks.Shape, marks.Radius = line.Color, plotutil.Shape(i), 3
		p.Add(line, marks)
		legend.Add(peer, line, marks)
	}
	s.scaleX(&p.X)
	s.chart.scaleY(&p.Y)

	canvas := vgsvg.New(chartWidth, chartHeight)
	whole := draw.New(canvas)
	whole.SetColor(color.White) // Or a dark page would show through.
	whole.Fill(whole.Path())
	const margin vg.Length = 8
	p.Draw(draw.Crop(whole, margin, -legendWidth-2*margin, margin, -margin))
	legend.Top, legend.Left, legend.Padding, legend.TextStyle.Font.Size = true, true, 4, 11
	legend.Draw(draw.Crop(whole, chartWidth-legendWidth, 0, 0, -4*margin))
	var out bytes.Buffer
	_, err := canvas.WriteTo(&out)
	// A browser that lacks the font would fall back on one with serifs.
	return bytes.ReplaceAll(out.Bytes(), []byte("Liberation Sans;"), []byte("Liberation Sans,Arial,sans-serif;")), err
}

func (s section) points(r record, peer string) (points plotter.XYs) {
	for _, t := range s.trials {
		if y, ok := r.median(t.key, s.chart.y); ok && t.Peer == peer && (y > 0 || !s.chart.logY) {
			points = append(points, plotter.XY{X: t.x, Y: y})
		}
	}
	return points
}

// scaleX marks the values that were measured, by the names that the table has for them.
func (s section) scaleX(axis *plot.Axis) {
	var ticks plot.ConstantTicks
	for _, t := range s.trials {
		if tick := (plot.Tick{Value: t.x, Label: t.Work}); !slices.Contains(ticks, tick) {
			ticks = append(ticks, tick)
		}
	}
	axis.Tick.Marker, axis.Min, axis.Max = ticks, ticks[0].Value, ticks[len(ticks)-1].Value
	if s.chart.logX {
		axis.Scale = plot.LogScale{}
	}
}

// scaleY starts a linear axis at 0, and marks a logarithmic one at 1, 2, 5, 10 and so on.
func (c *chart) scaleY(axis *plot.Axis) {
	if !c.logY || axis.Min > axis.Max { // The latter if there is no point.
		axis.Min, axis.Max = 0, max(0, 1.05*axis.Max)
		return
	}
	axis.Scale, axis.Min, axis.Max = plot.LogScale{}, axis.Min/1.2, axis.Max*1.2
	var ticks plot.ConstantTicks
	for decade := math.Pow(10, math.Floor(math.Log10(axis.Min))); decade <= axis.Max; decade *= 10 {
		for _, step := range []float64{1, 2, 5} {
			if y := step * decade; axis.Min <= y && y <= axis.Max {
				ticks = append(ticks, plot.Tick{Value: y, Label: strconv.FormatFloat(y, 'f', -1, 32)})
			}
		}
	}
	axis.Tick.Marker = ticks
}
