package cm

import (
	"testing"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

func TestAClientCanWaitALittleForAListener(t *testing.T) {
	for _, comes := range []bool{true, false} {
		n, a, b := twoHosts(t)
		client := a.dial(ib.RC, serverAddress)
		check(t, client.SetOption(abi.CMOptionNoListenerRetries, 1))
		n.pass(kindREQ, kindREJ)
		client.expect()
		n.tick()
		if comes {
			l := b.listen(serverAddress, 1)
			n.pass(kindREQ)
			l.expect(abi.CMConnectRequest)
		} else {
			n.pass(kindREQ, kindREJ)
			equal(t, client.expect(abi.CMRejected).Status, int32(reasonNoListener))
		}
	}
}
