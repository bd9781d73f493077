// The client's end of the control socket.
//
// Here and throughout the libraries, a function that returns an errno also leaves it in errno,
// since programs look in either place.
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

// The macros of <sys/param.h> evaluate an argument twice, which may be a read of shared memory.
#pragma GCC poison MIN MAX

static inline size_t smaller(size_t a, size_t b)
{
	return a < b ? a : b;
}

static inline size_t larger(size_t a, size_t b)
{
	return a > b ? a : b;
}

// A connection to the daemon. Any thread may call through it.
struct rxed_conn {
	int fd;
	pthread_mutex_t lock; // Held for the length of a call.
	// The daemon has stopped, or the connection is that of the process before a fork.
	// Calls then fail with EIO.
	atomic_bool lost;
	// It is lost by a fork. The shared memory is then the parent's, and so are the threads that
	// would release a lock or acknowledge an event.
	bool inherited;
};

// The descriptors of a call: one to send, which stays the caller's, or those that the reply
// brings, which become the caller's. A call with neither takes NULL.
struct rxed_fds {
	const int *send;
	int *receive;
	size_t room; // Of receive.
};

#define SEND_FD(fd) (&(struct rxed_fds){.send = (fd)})
#define RECEIVE_FD(fd) (&(struct rxed_fds){.receive = (fd), .room = 1})

// Connects, greets the daemon and counts its devices.
int rxed_connect(struct rxed_conn *conn, uint32_t *devices);

// Returns once the daemon has freed all that the connection owned.
void rxed_disconnect(struct rxed_conn *conn);

// Makes a call. Use the typed functions of abi.h. It is not a cancellation point.
int rxed_call(struct rxed_conn *conn, uint32_t code, const void *request, size_t request_size, void *reply,
              size_t reply_size, struct rxed_fds *fds);

// Destroys an object. That succeeds on a lost connection too, so that programs can clean up.
int rxed_release(struct rxed_conn *conn, uint32_t handle);

// Waits for a message on an event channel, unless the program has set O_NONBLOCK. A signal or
// a cancellation ends the wait. The flags are recv's. The error is EIO if the daemon has stopped.
int rxed_read_event(int channel, void *event, size_t size, int flags);

// Returns error. Under RXED_VERBOSE it prints why, which an errno cannot say.
int rxed_refuse(int error, const char *why);
