// Package cm tests the connection manager end to end: between daemons, against Linux, and through
// the calls that a librdmacm is built on.
package cm
