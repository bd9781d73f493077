// Giving the daemon its ways into this process's memory.
#include <fcntl.h>
#include <stdio.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "internal.h"

static const char *const on[] = {"1", "t", "true", "y", "yes", "on", NULL};
static const char *const off[] = {"0", "f", "false", "n", "no", "off", NULL};

static bool is_set_to(const char *variable, const char *const *words)
{
	const char *set = secure_getenv(variable);
	for (; set && *words; words++)
		if (!strcasecmp(set, *words))
			return true;
	return false;
}

// The file is the calling thread's, since that of the process is empty once its main thread has ended.
// It serves for as long as any thread is left.
static int open_memory(void)
{
	const char *path = "/proc/thread-self/mem";
	int fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0 && errno == EACCES && is_set_to("RXED_DUMPABLE", on) && !prctl(PR_SET_DUMPABLE, 1)) {
		fd = open(path, O_RDWR | O_CLOEXEC);
		prctl(PR_SET_DUMPABLE, 0);
	}
	if (fd >= 0)
		return fd;
	static atomic_bool said; // No errno would lead anybody to the remedy.
	int error = errno;
	if (error == EACCES && !atomic_exchange(&said, true))
		dprintf(STDERR_FILENO, "rxed: cannot register memory, since the process is not dumpable, as after a change of "
		                       "user; open the device before that, or set RXED_DUMPABLE=1\n");
	rxed_refuse(error, "cannot open /proc/thread-self/mem; mount /proc, or set RXED_DUMPABLE=1");
	return -1;
}

static struct rxed_guard_request guard;

// The page is in the second quarter of the address space, where the kernel puts nothing by itself.
static void map_guard(void)
{
	uint64_t random[2];
	if (getrandom(random, sizeof random, GRND_NONBLOCK) != sizeof random)
		return;
	uintptr_t quarter = (uintptr_t)__builtin_frame_address(0) / 4, size = getpagesize();
	uint64_t *hint = (uint64_t *)((quarter + random[0] % quarter) & -size);
	void *page = mmap(hint, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (page == hint) {
		*hint = random[1];
		guard = (struct rxed_guard_request){(uintptr_t)hint, random[1]};
	} else if (page != MAP_FAILED) {
		munmap(page, size);
	}
}

// Lets the daemon copy by this process's pid. Yama admits only ancestors, unless the process names one other.
// That replaces any that it has named, as MPI does for its own copies, so it is done only where nothing else helps.
static void offer_guard(struct rxed_conn *conn)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, map_guard);
	struct ucred daemon;
	if (guard.addr && rxed_offer_guard(conn, &guard, NULL) == EPERM &&
	    !getsockopt(conn->fd, SOL_SOCKET, SO_PEERCRED, &daemon, &(socklen_t){sizeof daemon}) && daemon.pid &&
	    !prctl(PR_SET_PTRACER, daemon.pid))
		rxed_offer_guard(conn, &guard, NULL);
}

static int attach(struct context *context)
{
	int fd = open_memory();
	if (fd < 0)
		return errno;
	int error = rxed_attach_memory(&context->conn, SEND_FD(&fd));
	close(fd);
	context->memory_attached = !error;
	return errno = error;
}

// Without these, all works, only slower.
static void speed_up(struct context *context)
{
	context->sped_up = true;
	if (!(context->features & RXED_FEATURE_COPIES))
		return;
	offer_guard(&context->conn);
	if (!is_set_to("RXED_CLIENT_COPY", off) && !catch_faults())
		open_deliveries(context);
}

// Comes before each registration.
int attach_memory(struct context *context)
{
	int cancellation;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	pthread_mutex_lock(&context->lock);
	int error = context->memory_attached ? 0 : attach(context);
	if (!error && !context->sped_up)
		speed_up(context);
	pthread_mutex_unlock(&context->lock);
	pthread_setcancelstate(cancellation, NULL);
	return errno = error;
}

// Follows the opening of a device. A server that goes on to drop root could not open its memory later.
void attach_early(struct context *context)
{
	if (geteuid() == 0)
		attach(context);
}
