// Package e2e holds the end-to-end tests: the real programs, in network namespaces, against each
// other and against Linux's Soft-RoCE. It has no code of its own.
package e2e
