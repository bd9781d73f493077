// Has the keeper of the view answer RDMA netlink in the kernel's stead, over a Unix socket.
//
// Sending and receiving work on that as they are, so no other socket pays for a wrapper. Only libmnl,
// which iproute2's rdma uses, looks at the addresses, and it has wrappers of its own.
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/socket.h>

#include "paths.h"

FINDS(socket)
FINDS(bind)

struct mnl_socket;
int mnl_socket_get_fd(const struct mnl_socket *socket);

// RTLD_NEXT would miss a libmnl that came with a plug-in.
static void *in_libmnl(const char *name)
{
	void *library = dlopen("libmnl.so.0", RTLD_LAZY | RTLD_NOLOAD);
	void *function = dlsym(library ? library : RTLD_NEXT, name);
	if (library)
		dlclose(library);
	return function;
}

#define LIBMNL(name)                                                                                                   \
	({                                                                                                             \
		static void *_Atomic function;                                                                         \
		if (!function)                                                                                         \
			function = in_libmnl(#name);                                                                   \
		(__typeof__(name) *)function;                                                                          \
	})

static bool is_unix(int fd)
{
	int domain;
	socklen_t size = sizeof domain;
	return !getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size) && domain == AF_UNIX;
}

static bool is_ours(const struct mnl_socket *socket)
{
	return is_unix(LIBMNL(mnl_socket_get_fd)(socket));
}

int socket(int domain, int type, int protocol)
{
	int fd = domain == AF_NETLINK && protocol == NETLINK_RDMA ? connect_to_keeper() : -1;
	if (fd < 0)
		return NEXT(socket)(domain, type, protocol);
	if (type & SOCK_NONBLOCK)
		fcntl(fd, F_SETFL, O_NONBLOCK);
	return fd;
}

int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	int failed = NEXT(bind)(fd, address, size);
	bool to_netlink = failed && errno == EINVAL && size == sizeof(struct sockaddr_nl);
	return to_netlink && address.__sockaddr__->sa_family == AF_NETLINK && is_unix(fd) ? 0 : failed;
}

int mnl_socket_bind(struct mnl_socket *socket, unsigned int groups, pid_t pid)
{
	return is_ours(socket) ? 0 : LIBMNL(mnl_socket_bind)(socket, groups, pid);
}

ssize_t mnl_socket_recvfrom(const struct mnl_socket *socket, void *buffer, size_t size)
{
	if (!is_ours(socket))
		return LIBMNL(mnl_socket_recvfrom)(socket, buffer, size);
	return recv(LIBMNL(mnl_socket_get_fd)(socket), buffer, size, 0);
}
