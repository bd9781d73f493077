package abi

// The calls that need no open device, and that a daemon may be too old to have.
var (
	// Configure changes how the rest of the connection is served.
	Configure = define[Settings, Empty](48, "Configure")
	// ReadTally returns the connection's own tally, which the first call makes, and which ends with it.
	ReadTally = define[Empty, Tally](49, "ReadTally")
)

// A TallyID names a tally. It is hard to guess, and never 0.
type TallyID uint64

// Settings are a connection's. The zero value is how each one starts.
type Settings struct {
	// Tally counts the packets of the QPs that are made from now on. One that does not exist is ignored.
	Tally TallyID
	// StaleIsENOENT refuses a handle that names no such object as Linux does, and not with EINVAL.
	StaleIsENOENT bool
	_             [7]byte
}

// A Tally counts what the QPs of some connections have sent, also those that are gone.
type Tally struct {
	ID          TallyID
	SentPackets uint64
}
