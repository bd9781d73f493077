// Giving an ID its addresses, and with them its device.
#include <unistd.h>

#include "internal.h"

// The selector of a path record that means "exactly".
#define EXACTLY 2

int address_from(struct rxed_cm_address *to, const struct sockaddr *from)
{
	const struct sockaddr_in *v4 = (const struct sockaddr_in *)from;
	const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)from;
	switch (from ? from->sa_family : AF_UNSPEC) {
	case AF_UNSPEC:
		*to = (struct rxed_cm_address){0};
		return 0;
	case AF_INET:
		*to = (struct rxed_cm_address){.ip = {[10] = 0xff, 0xff}, .port = ntohs(v4->sin_port), .version = 4};
		memcpy(to->ip + 12, &v4->sin_addr, sizeof v4->sin_addr);
		return 0;
	case AF_INET6:
		*to = (struct rxed_cm_address){.port = ntohs(v6->sin6_port), .version = 6};
		memcpy(to->ip, &v6->sin6_addr, sizeof v6->sin6_addr);
		return 0;
	default:
		return rxed_refuse(EAFNOSUPPORT, "RoCE has only IPv4 and IPv6 addresses");
	}
}

static void address_to(struct sockaddr_storage *to, const struct rxed_cm_address *from)
{
	struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(from->port)};
	struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(from->port)};
	memcpy(&v4.sin_addr, from->ip + 12, sizeof v4.sin_addr);
	memcpy(&v6.sin6_addr, from->ip, sizeof v6.sin6_addr);
	if (from->version == 4)
		memcpy(to, &v4, sizeof v4);
	else if (from->version == 6)
		memcpy(to, &v6, sizeof v6);
}

bool is_wildcard(const struct rxed_cm_address *address)
{
	size_t skip = address->version == 4 ? 12 : 0;
	return !memcmp(address->ip + skip, &in6addr_any, sizeof address->ip - skip);
}

static bool is_loopback(const struct rxed_cm_address *address)
{
	return address->version == 4 ? address->ip[12] == IN_LOOPBACKNET
	                             : !memcmp(address->ip, &in6addr_loopback, sizeof address->ip);
}

// Fills in the public fields of an ID.
void show_info(struct id *id, const struct rxed_cm_info *info)
{
	struct rdma_addr *addr = &id->cm.route.addr;
	struct ibv_qp_attr attr = rxed_qp_attr_to_verbs(&(struct rxed_qp_attr){.path = info->path, .mtu = info->mtu});
	address_to(&addr->src_storage, &info->local);
	address_to(&addr->dst_storage, &info->remote);
	show_zone(id, info->path.source_index);
	addr->addr.ibaddr = (struct rdma_ib_addr){.dgid = attr.ah_attr.grh.dgid, .pkey = UINT16_MAX};
	memcpy(addr->addr.ibaddr.sgid.raw, info->source, sizeof info->source);
	id->path = (struct ibv_sa_path_rec){.dgid = addr->addr.ibaddr.dgid,
	                                    .sgid = addr->addr.ibaddr.sgid,
	                                    .flow_label = htonl(info->path.flow_label),
	                                    .hop_limit = info->path.hop_limit,
	                                    .traffic_class = info->path.traffic_class,
	                                    .reversible = true,
	                                    .numb_path = 1,
	                                    .pkey = UINT16_MAX,
	                                    .sl = info->path.service_level,
	                                    .mtu_selector = EXACTLY,
	                                    .mtu = attr.path_mtu,
	                                    .rate_selector = EXACTLY,
	                                    .rate = IBV_RATE_10_GBPS,
	                                    .packet_life_time_selector = EXACTLY,
	                                    .packet_life_time = larger(info->ack_timeout, 1) - 1};
}

int refresh(struct id *id)
{
	struct leg *leg = any_leg(id);
	struct rxed_cm_info info;
	if (rxed_cm_query(leg->device->conn, &(struct rxed_object){leg->handle}, &info, NULL))
		return errno;
	show_info(id, &info);
	return 0;
}

static bool has_address(struct device *device, const struct rxed_cm_address *address)
{
	struct ibv_gid_entry table[RXED_MAX_GIDS];
	ssize_t count = ibv_query_gid_table(device->verbs, table, RXED_MAX_GIDS, 0);
	for (ssize_t i = 0; i < count; i++)
		if (!memcmp(table[i].gid.raw, address->ip, sizeof address->ip))
			return true;
	return false;
}

// Binds an address on the first device that has it. A wildcard, or a loopback address that is not a
// device's own, is bound on all and leaves the ID without a device, which libfabric relies on.
static int bind_legs(struct id *id, struct rxed_cm_address address, uint32_t zone)
{
	struct leg *only = zone ? leg_in_zone(id, zone, &address) : NULL;
	if (zone && !only)
		return errno;
	int error = 0;
	FOR_EACH_LEG (leg, id) {
		struct rxed_cm_info info;
		if (only && leg != only)
			continue;
		error = rxed_cm_bind(leg->device->conn, &(struct rxed_cm_bind_request){leg->handle, address}, &info,
		                     NULL);
		if (error == EADDRNOTAVAIL)
			continue;
		if (error)
			break;
		address.port = info.local.port;
		bool is_own = is_loopback(&address) ? has_address(leg->device, &address) : !is_wildcard(&address);
		if (is_own)
			settle(id, leg);
		show_info(id, &info);
		if (is_own)
			break;
	}
	return error;
}

int rdma_bind_addr(struct rdma_cm_id *cm, struct sockaddr *addr)
{
	struct rxed_cm_address address;
	return address_from(&address, addr) ? -1 : result(bind_legs((struct id *)cm, address, zone_of(addr)));
}

int rdma_listen(struct rdma_cm_id *cm, int backlog)
{
	struct id *id = (struct id *)cm;
	if (cm->route.addr.src_addr.sa_family == AF_UNSPEC &&
	    rdma_bind_addr(cm, &(struct sockaddr){.sa_family = AF_INET}))
		return -1;
	FOR_EACH_LEG (leg, id) {
		struct rxed_cm_info info;
		if (rxed_cm_listen(leg->device->conn, &(struct rxed_cm_listen_request){leg->handle, backlog}, &info,
		                   NULL))
			return -1;
	}
	return 0;
}

// Asks the kernel which address it would send from. That sends nothing.
static void route_source(struct rxed_cm_address *source, const struct sockaddr *dest)
{
	struct sockaddr_storage local;
	socklen_t size = sizeof local;
	socklen_t dest_size = dest->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
	int fd = socket(dest->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return;
	if (!connect(fd, dest, dest_size) && !getsockname(fd, (struct sockaddr *)&local, &size))
		address_from(source, (struct sockaddr *)&local);
	close(fd);
}

// Picks the device that leads from a source, which may be none, to a destination.
static struct leg *choose_leg(struct id *id, struct rxed_cm_address source, const struct sockaddr *dest)
{
	if (id->settled || id->devices->count == 1)
		return any_leg(id);
	if (is_wildcard(&source))
		route_source(&source, dest);
	FOR_EACH_LEG (leg, id)
		if (has_address(leg->device, &source))
			return leg;
	return any_leg(id);
}

// The daemon has its own time limits, for this and for the route.
int rdma_resolve_addr(struct rdma_cm_id *cm, struct sockaddr *source, struct sockaddr *dest, int timeout_ms)
{
	(void)timeout_ms;
	struct id *id = (struct id *)cm;
	struct rxed_cm_resolve_request request;
	if (address_from(&request.source, source) || address_from(&request.dest, dest))
		return -1;
	if (!request.dest.version)
		return result(EINVAL);
	uint32_t zone = zone_of(dest), source_zone = zone_of(id->settled ? &cm->route.addr.src_addr : source);
	if (zone && source_zone && zone != source_zone)
		return result(rxed_refuse(EINVAL, "the source and the destination are in different zones; use one"));
	struct leg *leg = zone || source_zone ? leg_in_zone(id, zone ? zone : source_zone, &request.source)
	                                      : choose_leg(id, request.source, dest);
	if (!leg)
		return -1;
	settle(id, leg);
	address_to(&cm->route.addr.dst_storage, &request.dest);
	if (zone)
		cm->route.addr.dst_sin6.sin6_scope_id = zone;
	request.id = id->settled->handle;
	return finish(id, rxed_cm_resolve_addr(id->settled->device->conn, &request, NULL));
}

int rdma_resolve_route(struct rdma_cm_id *cm, int timeout_ms)
{
	(void)timeout_ms;
	struct id *id = (struct id *)cm;
	struct leg *leg = any_leg(id);
	return finish(id, rxed_cm_resolve_route(leg->device->conn, &(struct rxed_object){leg->handle}, NULL));
}

// The port is in the same place for both IP versions.
__be16 rdma_get_src_port(struct rdma_cm_id *cm)
{
	return cm->route.addr.src_sin.sin_port;
}

__be16 rdma_get_dst_port(struct rdma_cm_id *cm)
{
	return cm->route.addr.dst_sin.sin_port;
}
