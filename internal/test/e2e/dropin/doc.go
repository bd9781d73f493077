// Package dropin tests rxe run and the drop-in libraries with the distribution's own programs.
// It has no code of its own.
package dropin
