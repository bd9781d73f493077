// The list of devices.
#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "internal.h"

// Every device ever listed. None is freed, because a context outlives the list that it came from.
// The list only grows at its head, so it needs no lock, which a fork could leave held.
static struct device *_Atomic known;

static struct device *intern(uint32_t index, const struct rxed_device_reply *reply)
{
	for (struct device *device = known; device; device = device->next)
		if (device->index == index && device->guid == reply->guid)
			return device;

	struct device *device = calloc(1, sizeof *device);
	if (!device)
		return NULL;
	struct ibv_device *verbs = &device->verbs;
	verbs->node_type = IBV_NODE_CA;
	verbs->transport_type = IBV_TRANSPORT_IB;
	memcpy(verbs->name, reply->name, sizeof reply->name);
	snprintf(verbs->dev_name, sizeof verbs->dev_name, "uverbs%u", index);
	snprintf(verbs->dev_path, sizeof verbs->dev_path, "/sys/class/infiniband_verbs/uverbs%u", index);
	snprintf(verbs->ibdev_path, sizeof verbs->ibdev_path, "/sys/class/infiniband/%s", verbs->name);
	device->index = index;
	device->guid = reply->guid;
	while (!atomic_compare_exchange_weak(&known, &device->next, device))
		;
	return device;
}

static struct ibv_device **list_devices(struct rxed_conn *conn, uint32_t count)
{
	struct ibv_device **list = calloc(count + 1, sizeof *list);
	for (uint32_t i = 0; list && i < count; i++) {
		struct rxed_device_reply reply;
		if (rxed_query_device(conn, &(struct rxed_device_request){i}, &reply, NULL))
			return fail(errno, list);
		list[i] = (struct ibv_device *)intern(i, &reply);
		if (!list[i])
			return fail(ENOMEM, list);
	}
	return list;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct rxed_conn conn;
	uint32_t count;
	if (num_devices)
		*num_devices = 0;
	if (rxed_connect(&conn, &count))
		return NULL;
	struct ibv_device **list = list_devices(&conn, count);
	close(conn.fd);
	if (list && num_devices)
		*num_devices = count;
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

int ibv_get_device_index(struct ibv_device *device)
{
	return ((struct device *)device)->index;
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
	return htobe64(((struct device *)device)->guid);
}

const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

// Reads a file as a string without its newline, and returns the length or -1.
int ibv_read_sysfs_file(const char *dir, const char *file, char *text, size_t size)
{
	char path[PATH_MAX];
	snprintf(path, sizeof path, "%s/%s", dir, file);
	int fd = size ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	if (fd < 0)
		return -1;
	ssize_t length = read(fd, text, size - 1);
	close(fd);
	if (length > 0 && text[length - 1] == '\n')
		length--;
	if (length >= 0)
		text[length] = '\0';
	return length;
}
