// Package isolation tests that a client of rxed that misbehaves harms only itself.
package isolation
