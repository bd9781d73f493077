package cm

type counter uint8

const (
	countEstablished counter = iota
	countSentRejects
	countReceivedRejects
	countRetries
	countTimeouts
	countDuplicates
	countStale
	countBacklogFull
	countEvicted
	dropMalformed
	dropUnexpected
	numCounters
)

var counterNames = [numCounters]string{
	countEstablished:     "cm_established",
	countSentRejects:     "cm_sent_rejects",
	countReceivedRejects: "cm_rcvd_rejects",
	countRetries:         "cm_retries",
	countTimeouts:        "cm_timeouts",
	countDuplicates:      "cm_duplicates",
	countStale:           "cm_stale_connections",
	countBacklogFull:     "cm_backlog_full",
	countEvicted:         "cm_evicted",
	dropMalformed:        "drop_cm_malformed",
	dropUnexpected:       "drop_cm_unexpected",
}

// Counters adds the manager's counters to a set.
func (m *Manager) Counters(add func(name string, value uint64)) {
	for c, name := range counterNames {
		add(name, m.counters[c])
	}
}
