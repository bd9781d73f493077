// Package copies tests what a Go program may rely on, on every way in which its memory is copied.
// The same for C is in package dropin.
package copies
