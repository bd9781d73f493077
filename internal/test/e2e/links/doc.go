// Package links tests what is particular to the UDP link, the choice of a link, and path MTU on both.
// The other end-to-end tests run once on each link.
package links
