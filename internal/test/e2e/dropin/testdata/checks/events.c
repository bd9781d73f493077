// Completion channels and asynchronous events.
#include "checks.h"

static void ignore(int signal)
{
	(void)signal;
}

static void channel_waits(void)
{
	struct loop l = new_loop();
	pthread_t thread;
	void *result;
	assert(!pthread_create(&thread, NULL, await_cq_event, l.channel) && !pthread_cancel(thread));
	assert(!pthread_join(thread, &result) && result == PTHREAD_CANCELED);

	sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
	assert(!await_cq_event(l.channel) && errno == EINTR);
	setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);

	fcntl(l.channel->fd, F_SETFL, O_NONBLOCK);
	assert(!await_cq_event(l.channel) && errno == EAGAIN);
	assert(!ibv_req_notify_cq(l.cq, 0) && !post_empty_write(&l, 0));
	assert(poll(&(struct pollfd){l.channel->fd, POLLIN, 0}, 1, -1) == 1 && await_cq_event(l.channel) == l.cq);
	ibv_ack_cq_events(l.cq, 1);
	assert(ibv_destroy_comp_channel(l.channel) == EBUSY);
	free_loop(&l);
}

static void async_events(void)
{
	struct loop l = new_loop();
	struct ibv_async_event event;
	assert(!ibv_resize_cq(l.cq, 1) && !post_empty_write(&l, 1) && !post_empty_write(&l, 2));
	assert(!ibv_get_async_event(l.context, &event) && event.event_type == IBV_EVENT_CQ_ERR &&
	       event.element.cq == l.cq);
	ibv_ack_async_event(&event);
	assert(!ibv_get_async_event(l.context, &event) && event.event_type == IBV_EVENT_QP_FATAL &&
	       event.element.qp == l.qp);
	ibv_ack_async_event(&event);
	assert(next_completion(l.cq).wr_id == 1 && ibv_poll_cq(l.cq, 1, &(struct ibv_wc){0}) < 0);
	free_loop(&l);
}

static void arm_within_poll(void)
{
	struct loop l = new_loop();
	struct ibv_cq_ex *cq = enter_poll(&l);
	assert(!ibv_req_notify_cq(l.cq, 0));
	ibv_end_poll(cq);
	assert(!post_empty_write(&l, 1) && await_cq_event(l.channel) == l.cq);
}

const struct check events_checks[] = {
	CHECK(channel_waits),
	CHECK(async_events),
	CHECK(arm_within_poll),
	{0},
};
