package daemon

import (
	"context"
	"errors"
	"slices"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/control"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/privilege"
)

// Run makes the process a daemon until the context ends. Before it answers anyone, it drops the
// capabilities that it no longer needs.
func Run(ctx context.Context, c Config) error {
	d, err := open(c)
	if err != nil {
		return err
	}
	var needed privilege.Set
	if slices.ContainsFunc(d.server.Devices(), func(device *control.Device) bool { return device.Describe().Link == string(link.XDP) }) {
		needed = privilege.ToRun()
	}
	kept, err := needed.KeepOnly()
	if err != nil {
		return errors.Join(err, d.Close())
	}
	c.Log.Info("dropped capabilities", zap.Stringer("kept", kept))
	d.serve()
	notify(c.Log, systemd.SdNotifyReady)

	<-ctx.Done()
	c.Log.Info("stopping")
	notify(c.Log, systemd.SdNotifyStopping)
	return d.Close()
}

// notify tells the service manager, if there is one.
func notify(log *zap.Logger, state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		log.Warn("cannot notify the service manager; check NOTIFY_SOCKET", zap.Error(err))
	}
}
