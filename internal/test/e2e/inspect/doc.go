// Package inspect holds the tests of rxe capture and rxe fault.
package inspect
