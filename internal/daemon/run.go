package daemon

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"os/signal"
	"slices"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/privilege"
)

// Run makes the process a daemon until the context ends. Before it answers anyone, it drops the
// capabilities that it no longer needs. At each SIGHUP it calls reload for the networks to allow.
func Run(ctx context.Context, c Config, reload func() ([]netip.Prefix, error)) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	d, err := open(c)
	if err != nil {
		return err
	}
	var needed privilege.Set
	if slices.ContainsFunc(d.keepers, (*keeper).usesXDP) {
		needed = privilege.ToRun()
	}
	kept, err := needed.KeepOnly()
	if err != nil {
		return errors.Join(err, d.Close())
	}
	c.Log.Info("dropped capabilities", zap.Stringer("kept", kept))
	d.serve()
	notify(c.Log, systemd.SdNotifyReady)

	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-hangups:
			d.reload(reload)
		}
	}
	c.Log.Info("stopping")
	notify(c.Log, systemd.SdNotifyStopping)
	return d.Close()
}

func (d *Daemon) reload(read func() ([]netip.Prefix, error)) {
	networks, err := read()
	if err == nil {
		err = d.setAllow(networks)
	}
	if err != nil {
		d.config.Log.Error("cannot reload; rxe devices shows the sources that stay allowed", zap.Error(err))
	}
}

// notify tells the service manager, if there is one.
func notify(log *zap.Logger, state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		log.Warn("cannot notify the service manager; check NOTIFY_SOCKET", zap.Error(err))
	}
}
