// What programs have come to expect of Linux.
#include "checks.h"

#include <dlfcn.h>
#include <net/if.h>

static void vector_for_each_cpu(void)
{
	struct ibv_context *context = open_device();
	int cpus = sysconf(_SC_NPROCESSORS_ONLN);
	assert(context->num_comp_vectors == cpus && ibv_create_cq(context, 16, NULL, NULL, cpus - 1));
	assert(!ibv_create_cq(context, 16, NULL, NULL, cpus) && errno == EINVAL);
}

static void garbled_handles(void)
{
	static char bytes[8];
	struct loop l = new_loop();
	struct ibv_pd *freed = MUST(ibv_alloc_pd(l.context)), stale = *freed;
	assert(!ibv_dealloc_pd(freed) && !ibv_reg_mr(&stale, bytes, sizeof bytes, 0) && errno == ENOENT);

	struct ibv_mr *mr = MUST(ibv_reg_mr(l.pd, bytes, sizeof bytes, 0));
	uint32_t *handles[] = {&l.pd->handle, &l.cq->handle, &l.qp->handle, &mr->handle};
	for (int i = 0; i < 4; i++)
		*handles[i] ^= 0xdead0000;
	assert(ibv_dereg_mr(mr) == ENOENT && ibv_dealloc_pd(l.pd) == ENOENT);
	assert(ibv_destroy_qp(l.qp) == ENOENT && ibv_destroy_cq(l.cq) == ENOENT && ibv_resize_cq(l.cq, 256) == ENOENT);
	assert(ibv_modify_qp(l.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == ENOENT);
	assert(!ibv_alloc_mw(l.pd, IBV_MW_TYPE_1) && errno == ENOENT);
	for (int i = 0; i < 4; i++)
		*handles[i] ^= 0xdead0000;
	assert(!post_empty_write(&l, 1) && next_completion(l.cq).status == IBV_WC_SUCCESS && !ibv_dereg_mr(mr));
	free_loop(&l);
}

static struct rdma_cm_id *expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	assert(!rdma_get_cm_event(channel, &event) && event->event == type);
	struct rdma_cm_id *id = event->id;
	assert(!rdma_ack_cm_event(event));
	return id;
}

static struct rdma_cm_id *with_qp(struct rdma_cm_id *id)
{
	assert(!rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}}));
	return id;
}

static struct rdma_cm_id *new_id(void)
{
	struct rdma_cm_id *id;
	assert(!rdma_create_id(MUST(rdma_create_event_channel()), &id, NULL, RDMA_PS_TCP));
	return id;
}

static struct rdma_cm_id *listen_on(void *address, int backlog)
{
	struct rdma_cm_id *id = new_id();
	assert(!rdma_bind_addr(id, address) && !rdma_listen(id, backlog));
	return id;
}

static struct rdma_cm_id *start_connecting(void *address)
{
	struct rdma_cm_id *id = new_id();
	assert(!rdma_resolve_addr(id, NULL, address, 1000) && expect(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED));
	assert(!rdma_resolve_route(id, 1000) && expect(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED));
	assert(!rdma_connect(with_qp(id), NULL));
	return id;
}

static struct rdma_cm_id *accept_one(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id = with_qp(expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST));
	assert(!rdma_accept(id, NULL));
	return id;
}

static struct sockaddr_in localhost(int port)
{
	return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
}

// Four clients arrive at once at a listener with a backlog of two, which is slow to look. All get in.
static void burst_beyond_backlog(void)
{
	enum { CLIENTS = 4 };
	struct sockaddr_in address = localhost(7401);
	struct rdma_cm_id *listener = listen_on(&address, 2), *clients[CLIENTS];
	for (int i = 0; i < CLIENTS; i++)
		clients[i] = start_connecting(&address);
	usleep(200000);
	for (int i = 0; i < CLIENTS; i++)
		accept_one(listener);
	for (int i = 0; i < CLIENTS; i++)
		expect(clients[i]->channel, RDMA_CM_EVENT_ESTABLISHED);
}

// The server has many IDs, which take the daemon a while to free.
static void serve_until_killed(struct sockaddr_in address, int ready)
{
	alarm(60);
	struct rdma_cm_id *listener = listen_on(&address, 8), *idle;
	for (int i = 0; i < 200; i++)
		assert(!rdma_create_id(listener->channel, &idle, NULL, RDMA_PS_TCP));
	assert(write(ready, "", 1) == 1);
	accept_one(listener);
	pause();
}

static void dead_server_frees_its_port(void)
{
	struct sockaddr_in address = localhost(7420);
	for (int round = 0; round < 20; round++) {
		struct rdma_cm_id *heir = new_id();
		int ready[2];
		assert(!pipe(ready));
		pid_t server = fork();
		if (!server)
			serve_until_killed(address, ready[1]);
		assert(!close(ready[1]) && read(ready[0], &(char){0}, 1) == 1);
		expect(start_connecting(&address)->channel, RDMA_CM_EVENT_ESTABLISHED);
		assert(rdma_bind_addr(heir, (struct sockaddr *)&address) && errno == EADDRINUSE);
		assert(!kill(server, SIGKILL) && waitpid(server, NULL, 0) == server);
		assert(!rdma_bind_addr(heir, (struct sockaddr *)&address) && !rdma_destroy_id(heir));
	}
}

// It needs a device on eth0.
static void zones(void)
{
	struct sockaddr_in6 address = {AF_INET6, htons(7440), .sin6_scope_id = if_nametoindex("lo")};
	assert(!ibv_query_gid(open_device(), 1, 0, (union ibv_gid *)&address.sin6_addr));
	assert(rdma_bind_addr(new_id(), (struct sockaddr *)&address) && errno == ENODEV);
	assert(rdma_resolve_addr(new_id(), NULL, (struct sockaddr *)&address, 1000) && errno == ENODEV);

	uint32_t zone = address.sin6_scope_id = if_nametoindex("eth0");
	struct rdma_cm_id *listener = listen_on(&address, 1), *client = start_connecting(&address);
	struct rdma_cm_id *server = accept_one(listener);
	expect(client->channel, RDMA_CM_EVENT_ESTABLISHED);
	assert(zone && listener->route.addr.src_sin6.sin6_scope_id == zone);
	assert(client->route.addr.src_sin6.sin6_scope_id == zone && client->route.addr.dst_sin6.sin6_scope_id == zone);
	assert(server->route.addr.src_sin6.sin6_scope_id == zone && server->route.addr.dst_sin6.sin6_scope_id == zone);
}

// These came after the system's headers.
static void newer_verbs(void)
{
	void *(*alloc_buf)(struct ibv_pd *, size_t, void **) = MUST(dlvsym(NULL, "ibv_alloc_buf", "IBVERBS_1.17"));
	void (*free_buf)(void *) = MUST(dlvsym(NULL, "ibv_free_buf", "IBVERBS_1.17"));
	struct ibv_mr *(*reg_buf_mr)(struct ibv_pd *, void *, void *, size_t, int) =
		MUST(dlvsym(NULL, "ibv_reg_buf_mr", "IBVERBS_1.17"));
	int (*port_speed)(struct ibv_context *, uint32_t, uint64_t *) =
		MUST(dlvsym(NULL, "ibv_query_port_speed", "IBVERBS_1.16"));
	struct loop l = new_loop();
	void *buffer;
	char *bytes = MUST(alloc_buf(l.pd, 2 * SIZE, &buffer));
	memset(bytes, 7, SIZE);
	struct ibv_mr *from = MUST(reg_buf_mr(l.pd, buffer, bytes, SIZE, 0));
	struct ibv_mr *to = MUST(reg_buf_mr(l.pd, buffer, bytes + SIZE, SIZE, WRITABLE));
	assert(copy(&l, to, from) == IBV_WC_SUCCESS && !memcmp(bytes, bytes + SIZE, SIZE));
	assert(!reg_buf_mr(l.pd, buffer, bytes + SIZE, SIZE + 1, 0) && errno == EINVAL);
	assert(!reg_buf_mr(MUST(ibv_alloc_pd(l.context)), buffer, bytes, SIZE, 0) && errno == EINVAL);
	assert(!ibv_dereg_mr(from) && !ibv_dereg_mr(to));
	free_buf(buffer);
	assert(msync(bytes, SIZE, MS_ASYNC) && errno == ENOMEM);
	uint64_t speed;
	assert(!port_speed(l.context, 1, &speed) && speed == 100 && port_speed(l.context, 2, &speed) == EINVAL);
}

// It is for Valgrind, which does not see the daemon write.
static void branch_on_received_bytes(void)
{
	struct loop l = new_loop();
	char *sent = memset(MUST(malloc(SIZE)), 7, SIZE), *received = MUST(malloc(SIZE));
	struct ibv_mr *to = MUST(ibv_reg_mr(l.pd, received, SIZE, WRITABLE));
	assert(copy(&l, to, MUST(ibv_reg_mr(l.pd, sent, SIZE, 0))) == IBV_WC_SUCCESS && !memcmp(sent, received, SIZE));
}

const struct check linux_checks[] = {
	CHECK(vector_for_each_cpu),
	CHECK(garbled_handles),
	CHECK(burst_beyond_backlog),
	CHECK(dead_server_frees_its_port),
	CHECK(zones),
	CHECK(newer_verbs),
	CHECK(branch_on_received_bytes),
	{0},
};
