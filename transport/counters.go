package transport

import "iter"

type counter uint8

const (
	sentMessages counter = iota
	receivedMessages
	sentACKs
	ackedMessages
	resentPackets
	duplicateRequests
	outOfSequenceRequests
	droppedAfterNAK
	unanswerableDuplicates
	sentSequenceNAKs
	receivedSequenceNAKs
	impliedNAKs
	sentRNRs
	receivedRNRs
	ackTimeouts
	ignoredResponses
	retriesExceeded
	rnrRetriesExceeded
	failedSends
	failedReceives
	flushedSends
	flushedReceives
	refusedRequests
	refusedAccesses
	xrcDomainViolations
	xrcInvalidSRQs
	wrongState
	wrongService
	wrongPKey
	wrongQKey
	droppedUnreliable
	keptPackets
	evictedPackets
	sentProbes
	fallbacks
	markedPackets
	sentCNPs
	receivedCNPs
	numCounters
)

// Where Soft-RoCE or mlx5 counts the same thing, the name is theirs.
var counterNames = [numCounters]string{
	sentMessages:           "sent_messages",
	receivedMessages:       "rcvd_messages",
	sentACKs:               "sent_acks",
	ackedMessages:          "acked_messages",
	resentPackets:          "resent_pkts",
	duplicateRequests:      "duplicate_request",
	outOfSequenceRequests:  "out_of_seq_request",
	droppedAfterNAK:        "drop_after_nak",
	unanswerableDuplicates: "drop_stale_duplicate",
	sentSequenceNAKs:       "out_of_sequence",
	receivedSequenceNAKs:   "rcvd_seq_err",
	impliedNAKs:            "implied_nak_seq_err",
	sentRNRs:               "send_rnr_err",
	receivedRNRs:           "rcvd_rnr_err",
	ackTimeouts:            "local_ack_timeout_err",
	ignoredResponses:       "drop_unexpected_response",
	retriesExceeded:        "retry_exceeded_err",
	rnrRetriesExceeded:     "retry_rnr_exceeded_err",
	failedSends:            "req_cqe_error",
	failedReceives:         "resp_cqe_error",
	flushedSends:           "req_cqe_flush_error",
	flushedReceives:        "resp_cqe_flush_error",
	refusedRequests:        "resp_invalid_request",
	refusedAccesses:        "resp_remote_access_errors",
	xrcDomainViolations:    "xrc_domain_violation",
	xrcInvalidSRQs:         "xrc_invalid_srq",
	wrongState:             "drop_qp_state",
	wrongService:           "drop_qp_type",
	wrongPKey:              "drop_pkey",
	wrongQKey:              "drop_qkey",
	droppedUnreliable:      "drop_unreliable",
	keptPackets:            "kept_out_of_order",
	evictedPackets:         "drop_kept_evicted",
	sentProbes:             "sent_probes",
	fallbacks:              "go_back_n_fallbacks",
	markedPackets:          "np_ecn_marked_roce_packets",
	sentCNPs:               "np_cnp_sent",
	receivedCNPs:           "rp_cnp_handled",
}

// Counters count what QPs do and drop. They are read and written by the QPs' owner only.
type Counters struct{ n [numCounters]uint64 }

// All yields every counter with its name.
func (c *Counters) All() iter.Seq2[string, uint64] {
	return func(yield func(string, uint64) bool) {
		for i, name := range counterNames {
			if !yield(name, c.n[i]) {
				return
			}
		}
	}
}

func (qp *QP) count(c counter) { qp.cfg.Counters.n[c]++ }
