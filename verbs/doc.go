// Package verbs is the Go client of rxed: RDMA verbs without cgo.
//
// The objects are those of libibverbs. [Open] a [Device], allocate a [PD], make an [MR] for the
// data and a [CQ] for the completions, create a [QP], and [QP.Connect] it to its peer. Then post
// work with [QP.PostSend] and [QP.PostRecv], and collect it with [CQ.Poll] or [CQ.Wait].
//
// Posting and polling go through shared memory. They take batches and allocate nothing, and while
// the caller has a core to itself and the device's worker is awake, they make no system call.
//
// All methods may be called from any goroutine. A buffer belongs to the device from the post of a
// request until its completion. Every object is closed with Close, which fails with [ErrBusy]
// while another object uses it; closing the device closes them all, and so does the process's exit.
package verbs
