// The daemon's death, which the test causes once a check is waiting.
#include "checks.h"

static void await_death(void)
{
	puts("waiting");
	fflush(stdout);
}

static void expect_death(struct loop *l)
{
	struct ibv_async_event event;
	assert(!ibv_get_async_event(l->context, &event) && event.event_type == IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&event);
	assert(ibv_get_async_event(l->context, &event) && errno == EIO);
	assert(post_empty_write(l, 0) == EIO && !ibv_alloc_pd(l->context) && errno == EIO);
	free_loop(l);
}

static void death_while_polling(void)
{
	struct loop l = new_loop();
	int count;
	await_death();
	while (!(count = ibv_poll_cq(l.cq, 1, &(struct ibv_wc){0})))
		;
	assert(count < 0);
	expect_death(&l);
}

static void death_within_poll(void)
{
	struct loop l = new_loop();
	struct ibv_cq_ex *cq = enter_poll(&l);
	int error;
	await_death();
	while ((error = ibv_next_poll(cq)) == ENOENT)
		;
	assert(error == EIO);
	ibv_end_poll(cq);
}

static void death_while_sleeping(void)
{
	struct loop l = new_loop();
	await_death();
	assert(!await_cq_event(l.channel) && errno == EIO);
	expect_death(&l);
}

static void death_while_listening(void)
{
	struct rdma_cm_id *id = new_listener();
	struct rdma_cm_event *event;
	await_death();
	assert(rdma_get_cm_event(id->channel, &event) && errno == EIO && !rdma_destroy_id(id));
}

const struct check death_checks[] = {
	CHECK(death_while_polling),
	CHECK(death_within_poll),
	CHECK(death_while_sleeping),
	CHECK(death_while_listening),
	{0},
};
