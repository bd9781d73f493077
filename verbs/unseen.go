//go:build !race

package verbs

func copyUnseen(dst, src []byte) { copy(dst, src) }
