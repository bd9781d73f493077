// Package transport implements the InfiniBand transport services (RC, XRC, UC and UD) as a
// state machine.
//
// It opens no socket, starts no goroutine and reads no clock, so the same calls give the same
// packets. The owner of a [QP] gives it queues and memory in a [Config], and then
//
//   - passes each arriving packet to [QP.Handle],
//   - calls [QP.Posted] when work has been added to a queue,
//   - calls [QP.Expire] at [QP.Deadline], and [QP.ReleaseACK] no later than [QP.ACKDeadline],
//   - and after any of these calls [QP.Transmit], whenever it has room, until that returns 0.
//
// [QP.HandleRun] and [QP.TransmitRun] do the same for several packets at once, at less cost.
//
// One goroutine at a time may use a QP. Buffers are borrowed for the length of a call. A bad
// packet is counted and never causes a panic. Once its queues have grown to the depth in use,
// a QP allocates nothing.
package transport
