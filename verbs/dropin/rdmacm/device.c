// The devices that all IDs of a process share.
#include "internal.h"

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct devices *current;

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void release_lock(void)
{
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(take_lock, release_lock, release_lock);
}

static struct devices *close_all(struct devices *devices)
{
	int error = errno;
	for (int i = 0; i < devices->count && devices->at[i].verbs; i++) {
		if (devices->at[i].pd)
			ibv_dealloc_pd(devices->at[i].pd);
		ibv_close_device(devices->at[i].verbs);
	}
	return fail(error, devices);
}

static struct devices *open_all(struct ibv_device **list, int count)
{
	struct devices *devices = calloc(1, sizeof *devices + count * sizeof *devices->at);
	if (!devices)
		return NULL;
	devices->count = count;
	for (int i = 0; i < count; i++) {
		struct device *device = &devices->at[i];
		if (!(device->verbs = ibv_open_device(list[i])) || !(device->pd = ibv_alloc_pd(device->verbs)))
			return close_all(devices);
		device->conn = rxed_conn_of(device->verbs);
	}
	return devices;
}

// Opens the devices on first use, and again after a fork or after the daemon has stopped.
// The old ones stay for the IDs that have them.
struct devices *open_devices(void)
{
	int cancellation, count;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	take_lock();
	if (!current || current->at[0].conn->lost) {
		struct ibv_device **list = ibv_get_device_list(&count);
		current = count ? open_all(list, count) : fail(ENODEV, NULL);
		ibv_free_device_list(list);
	}
	struct devices *devices = current;
	release_lock();
	pthread_setcancelstate(cancellation, NULL);
	return devices;
}

struct ibv_context **rdma_get_devices(int *num_devices)
{
	struct devices *devices = open_devices();
	struct ibv_context **list = devices ? calloc(devices->count + 1, sizeof *list) : NULL;
	for (int i = 0; list && i < devices->count; i++)
		list[i] = devices->at[i].verbs;
	if (num_devices)
		*num_devices = list ? devices->count : 0;
	return list;
}

void rdma_free_devices(struct ibv_context **list)
{
	free(list);
}
