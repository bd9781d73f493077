// Package loss tests recovery from loss and congestion control on real daemons, across a bridge
// that drops, marks or shapes their frames.
package loss
