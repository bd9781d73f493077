// Package soak tests two daemons under verified traffic, loss, link flaps and killed clients.
// It runs for seconds as a test, and for minutes with "make soak".
package soak
