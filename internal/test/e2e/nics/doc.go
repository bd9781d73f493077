// Package nics tests rxed on emulated NICs, under several kernels. "make test" runs three of its cases,
// and "make test-nics" all.
package nics
