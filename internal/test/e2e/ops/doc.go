// Package ops tests rxed as an operator meets it: installed, confined, watched, and hit by faults.
package ops
