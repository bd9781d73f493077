// libibverbs as a client of rxed.
//
// Each public structure is the first member of one of ours. Control verbs are calls on the
// context's connection; posting and polling touch only the rings that the daemon shares.
#pragma once

#include <limits.h>
#include <sys/queue.h>
#include <time.h>

#include "ring.h"
#include "shared.h"

// The only port of every device.
#define PORT 1

struct device {
	struct ibv_device verbs;
	void *vendor_data[8]; // Vendors' libraries look here to see whether the device is theirs.
	uint32_t index;
	uint64_t guid;
	struct device *next;
};

// How a client gets the attention of the workers. Each array has an element for each of them.
struct doorbells {
	uint32_t workers;
	struct rxed_worker_status *status;
	struct rxed_doorbell *bells;
	int kicks[RXED_MAX_WORKERS];
	_Atomic uint32_t cpu; // What the bells say.
};

struct mapping {
	void *start;
	size_t size;
};

// The delivery log, and the lanes behind it.
struct deliveries {
	_Atomic uint32_t lanes; // A bit for each that a QP has.
	_Atomic uint64_t done; // How far it has been carried out without a fault.
	pthread_mutex_t lock;  // Guards the rest.
	struct mapping mapping;
	void *unmapped; // A search tree of the ends of records whose buffer was not there.
};

// Where the bytes of a key are.
struct span {
	uint32_t key;
	char *start;
	uint64_t iova, length;
};

// The regions, for the sends that are copied here. A fork leaves the child's as it is.
struct regions {
	_Atomic uint64_t changes;
	pthread_mutex_t lock;
	void *spans; // A search tree of struct span.
};

struct context {
	struct verbs_context verbs;
	struct rxed_conn conn;
	struct doorbells doorbells;
	LIST_ENTRY(context) open;
	atomic_bool fatal_reported;
	atomic_int users; // The program until it closes the device, and threads that wait for events.
	uint32_t features;  // The daemon's.
	atomic_bool copies; // Small messages are copied here.
	struct deliveries deliveries;
	struct regions regions;

	pthread_mutex_t lock; // Guards the rest.
	void *sources;        // A search tree of struct event_source.
	LIST_HEAD(, mr) on_demand;
	LIST_HEAD(, qp) datagram_qps;
	bool memory_attached, sped_up;
};

// A ring that the client posts to.
struct work_queue {
	pthread_mutex_t lock;
	struct ring ring;
	uint32_t tail;
	uint32_t head; // The device's, as last seen.
	uint32_t max_sge;
};

// What a CQ, a QP or an SRQ needs for its events to find it, and to outlive them.
struct event_source {
	uint32_t handle;
	void *object;
	uint32_t unacknowledged; // The context's lock guards it.
	pthread_cond_t acknowledged;
};

// Completions that have been moved out of a CQ's ring, and are older than those in it.
struct backlog {
	uint32_t count; // Without those that were dropped.
	struct backlog_entry *entries;
	size_t first, end, capacity;
	void *owners; // A search tree, with a node for each QP.
};

struct cq {
	union {
		struct ibv_cq verbs;
		struct ibv_cq_ex extended;
	};
	struct event_source source;
	// Keeps the ring in place for a request for an event, which may come within a poll.
	// A resize takes it after the other.
	pthread_mutex_t arming;
	pthread_mutex_t lock; // Guards the rest, and is held from ibv_start_poll to ibv_end_poll.
	struct mapping mapping;
	struct ring ring;
	struct backlog backlog;
	uint32_t head;
	uint32_t tail;                // The device's, as last seen.
	int64_t next_check;           // When an idle queue asks whether the daemon is alive; 0 while it is busy.
	struct rxed_cq_entry current; // Between ibv_start_poll and ibv_end_poll.
	uint64_t wallclock;           // The stamp of the current one, or 0 until it is asked for.
};

// The requests between ibv_wr_start and ibv_wr_complete.
struct batch {
	uint32_t count;
	struct rxed_send_entry *last;
	int error;
};

// A send queue's part in copying messages.
struct send_copier {
	uint32_t limit; // What a slot has room for.
	// A fenced request, and so every one behind it, must see what earlier READs bring.
	bool fenced;
	uint32_t fence_end;
	struct span recent; // The last that was looked up,
	uint64_t changes;   // and when.
	struct lane *lane;
};

struct qp {
	union {
		struct ibv_qp verbs;
		struct ibv_qp_ex extended;
		struct later_qp_ex later;
	};
	struct event_source source;
	struct ibv_qp_cap cap;
	bool signal_all, is_extended;
	uint32_t worker, doorbell;
	struct mapping mapping;
	struct work_queue send, recv;
	LIST_ENTRY(qp) datagram_qps;
	struct batch batch; // The send queue's lock guards it, and the copier.
	struct send_copier copier;
};

struct srq {
	struct ibv_srq verbs;
	struct event_source source;
	uint32_t number; // 0 unless it is for XRC.
	struct mapping mapping;
	struct work_queue queue;
};

struct mw {
	struct ibv_mw verbs;
	uint32_t index; // The bits that all its keys share. The program may overwrite the public key.
};

// The bits of a window's key that a bind chooses.
#define KEY_TAG 0xffu

struct channel {
	struct ibv_comp_channel verbs;
	uint32_t handle;
};

struct xrcd {
	struct ibv_xrcd verbs;
	uint32_t handle;
};

static inline struct context *context_of(struct ibv_context *context)
{
	return container_of(context, struct context, verbs.context);
}

static inline struct rxed_conn *conn_of(struct ibv_context *context)
{
	return &context_of(context)->conn;
}

// These take and release the lock of a queue. One that came through a fork may be held for good,
// and guards nothing, since all use of the queue fails.
static inline void lock_queue(struct ibv_context *context, pthread_mutex_t *lock)
{
	if (!conn_of(context)->inherited)
		pthread_mutex_lock(lock);
}

static inline void unlock_queue(struct ibv_context *context, pthread_mutex_t *lock)
{
	if (!conn_of(context)->inherited)
		pthread_mutex_unlock(lock);
}

// Returns the handle of an object that may be NULL. On another context the number could name
// something else, so there it is one that names nothing.
#define HANDLE_ON(owner, object)                                                                                       \
	({                                                                                                             \
		__auto_type named = (object);                                                                          \
		!named ? 0 : named->context == (owner) ? named->handle : UINT32_MAX;                                   \
	})

static inline uint32_t xrcd_handle_on(struct ibv_context *context, struct ibv_xrcd *xrcd)
{
	return !xrcd ? 0 : xrcd->context == context ? ((struct xrcd *)xrcd)->handle : UINT32_MAX;
}

static inline int64_t nanoseconds(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

// ah.c
int path_from_attr(struct rxed_path *path, const struct ibv_ah_attr *attr);
struct ibv_ah_attr attr_from_path(const struct rxed_path *path);

// attach.c
int attach_memory(struct context *context);
void attach_early(struct context *context);

// backlog.c
bool backlog_push(struct backlog *backlog, struct rxed_cq_entry completion);
struct rxed_cq_entry backlog_pop(struct backlog *backlog);
void backlog_drop(struct backlog *backlog, uint32_t qpn);
void backlog_clear(struct backlog *backlog);

// context.c
void release_context(struct context *context);
bool daemon_is_gone(struct context *context);

// copy.c
bool is_fenced(struct qp *qp);
const void *locate_source(struct qp *qp, struct ibv_sge sge);
void copy_sends(struct qp *qp, uint32_t count);

// cq.c
struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);

// deliver.c
void open_deliveries(struct context *context);
void close_deliveries(struct context *context);
void deliver_all(struct context *context);
void deliver(struct context *context, struct rxed_cq_entry *entry);

// discard.c
void discard_completions(const struct ibv_qp *qp);

// doorbell.c
int open_doorbells(struct doorbells *doorbells, uint32_t workers, const int *fds);
void close_doorbells(struct doorbells *doorbells);
void ring_doorbell(struct doorbells *doorbells, uint32_t worker, uint32_t number);
bool give_way(struct doorbells *doorbells);

// event.c
int add_source(struct ibv_context *context, struct event_source *source, uint32_t handle, void *object);
int destroy_source(struct ibv_context *context, struct event_source *source, uint32_t handle);

// fault.c
int catch_faults(void);
bool try_copy(void *to, const void *from, size_t size, const void *theirs);

// linger.c
void watch_datagrams(struct qp *qp);
void unwatch_datagrams(struct qp *qp);
void linger_on_qp(struct qp *qp);
void linger_on_datagrams(struct ibv_context *context);

// mr.c
struct span find_span(struct context *context, uint32_t key);
int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags, struct ibv_sge *list,
              uint32_t count);

// mw.c
struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);
int dealloc_mw(struct ibv_mw *mw);

// pd.c
struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr);
int dealloc_td(struct ibv_td *td);
struct ibv_pd *alloc_parent_domain(struct ibv_context *context, struct ibv_parent_domain_init_attr *attr);

// poll.c
int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc);
int req_notify_cq(struct ibv_cq *cq, int solicited_only);
bool refresh_tail(struct cq *cq);
void free_slots(struct cq *cq);
void add_extended_polling(struct ibv_cq_ex *cq);

// post.c
int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int begin_send(struct qp *qp, uint32_t earlier, struct rxed_send_entry **entry);
int put_sges(struct qp *qp, struct rxed_send_entry *entry, const struct ibv_sge *list, size_t count);
int append_inline(struct qp *qp, struct rxed_send_entry *entry, const void *data, size_t size);
int put_bind(struct qp *qp, struct rxed_send_entry *entry, const struct ibv_mw *mw, uint32_t rkey,
             const struct ibv_mw_bind_info *info);
void publish_sends(struct qp *qp, uint32_t count);

// The flags of a request that the device takes as they are.
#define PLAIN_SEND_FLAGS (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED)

// qp.c
struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr);

// query.c
int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
                    struct ibv_device_attr_ex *attr, size_t size);
int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size);
int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values);
enum ibv_mtu mtu_from_bytes(uint32_t bytes);

// ring.c
size_t ring_end(const struct rxed_ring_layout *layout);
struct ring ring_in(const struct mapping *mapping, const struct rxed_ring_layout *layout);
int map_shared(struct mapping *mapping, int fd, size_t size);
int make_shared(struct mapping *mapping, int *fd, size_t size);
void unmap_shared(struct mapping *mapping);
int map_ring(struct mapping *mapping, struct ring *ring, int fd, const struct rxed_ring_layout *layout);
typedef int resize_call(struct rxed_conn *, const struct rxed_resize_request *, struct rxed_queue_reply *,
                        struct rxed_fds *);
int resize_ring(struct rxed_conn *conn, resize_call *call, struct rxed_resize_request request, uint32_t max_depth,
                struct mapping *mapping, struct ring *ring);
void *abandon(struct ibv_context *context, uint32_t handle, struct mapping *mapping, void *object);

// srq.c
struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr);
int get_srq_num(struct ibv_srq *srq, uint32_t *number);

// stage.c
void plan_staging(struct qp *qp, struct rxed_send_entry *entry);
void stage_sends(struct qp *qp);
void release_lane(struct qp *qp);

// wr.c
int check_send_ops(enum ibv_qp_type type, uint64_t ops);
void add_extended_posting(struct ibv_qp_ex *qp);

// xrcd.c
struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr);
int close_xrcd(struct ibv_xrcd *xrcd);
