// Opening and closing a device, and what becomes of it when the daemon stops or the program forks.
#include <poll.h>
#include <search.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "internal.h"

static const struct verbs_context operations = {
	.query_port = query_port,
	.query_device_ex = query_device_ex,
	.query_rt_values = query_rt_values,
	.advise_mr = advise_mr,
	.alloc_parent_domain = alloc_parent_domain,
	.alloc_td = alloc_td,
	.dealloc_td = dealloc_td,
	.create_cq_ex = create_cq_ex,
	.create_qp_ex = create_qp_ex,
	.open_qp = open_qp,
	.create_srq_ex = create_srq_ex,
	.get_srq_num = get_srq_num,
	.open_xrcd = open_xrcd,
	.close_xrcd = close_xrcd,
	.sz = sizeof(struct verbs_context),
	.context.ops.alloc_mw = alloc_mw,
	.context.ops.bind_mw = bind_mw,
	.context.ops.dealloc_mw = dealloc_mw,
	.context.ops.poll_cq = poll_cq,
	.context.ops.req_notify_cq = req_notify_cq,
	.context.ops.post_send = post_send,
	.context.ops.post_recv = post_recv,
	.context.ops.post_srq_recv = post_srq_recv,
	.context.mutex = PTHREAD_MUTEX_INITIALIZER,
	.context.abi_compat = __VERBS_ABI_IS_EXTENDED,
};

static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, context) contexts;

// A daemon that is too old to know these settings serves the connection all the same.
static void configure(struct rxed_conn *conn)
{
	struct rxed_settings settings = {.stale_is_enoent = true};
	// Built on glibc 2.38 or later, strtoull would tie the library to that.
	for (const char *digit = getenv("RXED_TALLY"); digit && *digit; digit++)
		settings.tally = settings.tally * 10 + (*digit - '0');
	rxed_configure(conn, &settings, NULL);
}

static int attach(struct context *context, uint32_t index)
{
	int fds[RXED_MAX_DESCRIPTORS];
	struct rxed_open_reply reply = {0};
	int error = rxed_open(&context->conn, &(struct rxed_device_request){index}, &reply,
	                      &(struct rxed_fds){.receive = fds, .room = RXED_MAX_DESCRIPTORS});
	if (error)
		return error;
	error = open_doorbells(&context->doorbells, reply.workers, fds + 1);
	if (error)
		close(fds[0]);
	context->features = reply.features;
	context->verbs.context.async_fd = fds[0];
	context->verbs.context.cmd_fd = context->conn.fd;
	return error;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	uint32_t devices;
	struct context *context = malloc(sizeof *context);
	if (!context)
		return NULL;
	*context = (struct context){.verbs = operations,
	                            .users = 1,
	                            .deliveries.lock = PTHREAD_MUTEX_INITIALIZER,
	                            .regions.lock = PTHREAD_MUTEX_INITIALIZER,
	                            .lock = PTHREAD_MUTEX_INITIALIZER};
	context->verbs.context.device = device;
	context->verbs.context.num_comp_vectors = sysconf(_SC_NPROCESSORS_ONLN); // They are all alike.
	if (rxed_connect(&context->conn, &devices))
		return fail(errno, context);
	configure(&context->conn);
	int error = attach(context, ibv_get_device_index(device));
	if (error) {
		rxed_disconnect(&context->conn);
		return fail(error, context);
	}
	attach_early(context);
	pthread_mutex_lock(&contexts_lock);
	LIST_INSERT_HEAD(&contexts, context, open);
	pthread_mutex_unlock(&contexts_lock);
	return &context->verbs.context;
}

static void leave_to_program(void *object)
{
	(void)object;
}

void release_context(struct context *context)
{
	if (--context->users)
		return;
	tdestroy(context->sources, leave_to_program);
	if (!context->conn.inherited)
		tdestroy(context->regions.spans, leave_to_program);
	free(context);
}

int ibv_close_device(struct ibv_context *verbs)
{
	struct context *context = context_of(verbs);
	pthread_mutex_lock(&contexts_lock);
	LIST_REMOVE(context, open);
	pthread_mutex_unlock(&contexts_lock);
	context->fatal_reported = true; // The end of the events is no news now.
	rxed_disconnect(&context->conn);
	close_deliveries(context);
	close_doorbells(&context->doorbells);
	if (verbs->async_fd >= 0)
		close(verbs->async_fd);
	release_context(context);
	return 0;
}

struct rxed_conn *rxed_conn_of(struct ibv_context *context)
{
	return conn_of(context);
}

// Asks the kernel, for a data path that has begun to wonder. The caller holds a lock, so this
// avoids the C library's poll, which is a cancellation point.
bool daemon_is_gone(struct context *context)
{
	struct pollfd socket = {.fd = context->conn.fd};
	if (syscall(SYS_ppoll, &socket, 1, &(struct timespec){0}, NULL, 0) > 0)
		context->conn.lost = true;
	return context->conn.lost;
}

// A fork locks the memory for as long as it copies the page tables. The workers keep away from it meanwhile,
// so that their other clients need not wait.
static void pause_device(struct context *context, bool paused)
{
	int error = errno;
	if (context->sped_up && context->features & RXED_FEATURE_COPIES && !context->conn.lost)
		rxed_pause(&context->conn, &(struct rxed_pause_request){.paused = paused}, NULL);
	errno = error;
}

// The child needs each context's lists whole, to take the objects that it frees out of them.
static void before_fork(void)
{
	struct context *context;
	pthread_mutex_lock(&contexts_lock);
	LIST_FOREACH (context, &contexts, open) {
		pthread_mutex_lock(&context->lock);
		pause_device(context, true);
	}
}

static void after_fork(void)
{
	struct context *context;
	LIST_FOREACH (context, &contexts, open) {
		pause_device(context, false);
		pthread_mutex_unlock(&context->lock);
	}
	pthread_mutex_unlock(&contexts_lock);
}

// The queues and the registered memory stay the parent's. To the child its contexts are as if the
// daemon had stopped: it can free them without harm to the parent, and open the device again.
static void after_fork_in_child(void)
{
	struct context *context;
	LIST_FOREACH (context, &contexts, open) {
		struct ibv_context *verbs = &context->verbs.context;
		if (context->conn.fd >= 0) {
			close(context->conn.fd);
			close(verbs->async_fd);
		}
		context->conn.fd = verbs->cmd_fd = verbs->async_fd = -1;
		context->conn.lost = context->conn.inherited = true;
	}
	after_fork();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

// The daemon reaches memory by its address and pins no page, so copy-on-write does no harm.
enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

int ibv_fork_init(void)
{
	return 0;
}

int ibv_dontfork_range(void *start, size_t size)
{
	(void)start, (void)size;
	return 0;
}

int ibv_dofork_range(void *start, size_t size)
{
	(void)start, (void)size;
	return 0;
}
