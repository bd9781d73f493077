package verbs

import (
	"errors"
	"math"
	"sync"

	"github.com/rxed/rxed/internal/abi"
)

// An object is anything that the device has a handle for.
type object interface {
	// free releases what the object holds in this process. The device calls it once.
	free()
}

// A ref ties an object to its device.
type ref struct {
	dev    *Device
	handle abi.Handle

	// destroying is held while the device is asked to destroy the object, so that a call which
	// fails meanwhile can wait to learn why.
	destroying sync.Mutex
	destroyed  bool
}

func (*ref) free() {}

// on returns the handle for use with a device. On another device it could name something else, so
// there it is one that names nothing.
func (r *ref) on(d *Device) abi.Handle {
	if r.dev != d {
		return math.MaxUint32
	}
	return r.handle
}

// adopt records a new object, or frees it if the device has been closed meanwhile.
func adopt[T object](d *Device, h abi.Handle, o T) (none T, _ error) {
	d.mu.Lock()
	open := d.objects != nil
	if open {
		d.objects[h] = o
	}
	d.mu.Unlock()
	if !open {
		o.free()
		return none, ErrClosed
	}
	return o, nil
}

func (d *Device) find(h abi.Handle) object {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.objects[h]
}

// explain is Device.wrap for a call on the object itself, which may have been closed.
func (r *ref) explain(operation string, err error) error {
	if err != nil && r.isClosed() {
		err = ErrClosed
	}
	return r.dev.wrap(operation, err)
}

func (r *ref) isClosed() bool {
	r.destroying.Lock()
	defer r.destroying.Unlock()
	return r.destroyed || r.dev.find(r.handle) == nil
}

// destroy is every object's Close. Closing twice, or after the daemon has gone, is no error.
func (r *ref) destroy(operation string) error {
	d := r.dev
	r.destroying.Lock()
	_, err := abi.Destroy.Do(d.conn, abi.Object{Handle: r.handle})
	r.destroyed = r.destroyed || err == nil
	r.destroying.Unlock()
	switch {
	case errors.Is(err, ErrDeviceLost):
		<-d.gone // Until then, a daemon that is ending the connection may still touch a region.
	case err != nil && !errors.Is(err, ErrInvalid):
		return d.wrap(operation, err)
	}
	d.deliverAll(0)
	d.mu.Lock()
	o := d.objects[r.handle]
	if o == nil {
		d.mu.Unlock()
		return nil
	}
	delete(d.objects, r.handle)
	d.freeing.Add(1)
	d.mu.Unlock()
	defer d.freeing.Done()
	d.events.forget(r.handle)
	o.free()
	return nil
}

// mapQueue ends a create call that returned callErr, by mapping any memory that the reply has brought.
// If that memory has not arrived or cannot be mapped, it destroys the new object.
func (d *Device) mapQueue(h abi.Handle, fds []int, size int, callErr error) (mapping []byte, err error) {
	defer abi.CloseAll(fds...)
	err = callErr
	if len(fds) > 0 {
		mapping, err = abi.Map(fds[0], size)
	}
	if err != nil && h != 0 {
		_, _ = abi.Destroy.Do(d.conn, abi.Object{Handle: h}) // The first error is the one to report.
	}
	return mapping, err
}

// count narrows a size for a request, so that one that is out of range stays so.
func count(n int) uint32 { return uint32(min(uint64(n), math.MaxUint32)) }
