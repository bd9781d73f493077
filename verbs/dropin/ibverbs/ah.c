// Paths and address handles.
#include <netinet/ip.h>

#include "internal.h"

int path_from_attr(struct rxed_path *path, const struct ibv_ah_attr *attr)
{
	if (!attr->is_global)
		return rxed_refuse(EINVAL, "RoCE needs a global route; give the program a GID index, such as -g 1");
	if (attr->port_num != PORT)
		return rxed_refuse(EINVAL, "the device has only port 1");
	*path = (struct rxed_path){.flow_label = attr->grh.flow_label & IB_GRH_FLOWLABEL_MASK,
	                           .source_index = attr->grh.sgid_index,
	                           .hop_limit = attr->grh.hop_limit,
	                           .traffic_class = attr->grh.traffic_class,
	                           .service_level = attr->sl};
	memcpy(path->dest, attr->grh.dgid.raw, sizeof path->dest);
	return 0;
}

struct ibv_ah_attr attr_from_path(const struct rxed_path *path)
{
	struct ibv_ah_attr attr = {.grh.flow_label = path->flow_label,
	                           .grh.sgid_index = path->source_index,
	                           .grh.hop_limit = path->hop_limit,
	                           .grh.traffic_class = path->traffic_class,
	                           .sl = path->service_level,
	                           .is_global = true,
	                           .port_num = PORT};
	memcpy(attr.grh.dgid.raw, path->dest, sizeof path->dest);
	return attr;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct rxed_ah_request request = {.pd = pd->handle};
	struct rxed_object reply;
	struct ibv_ah *ah = malloc(sizeof *ah);
	if (!ah || path_from_attr(&request.path, attr) || rxed_create_ah(conn_of(pd->context), &request, &reply, NULL))
		return fail(errno, ah);
	*ah = (struct ibv_ah){pd->context, pd, reply.handle};
	return ah;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	linger_on_datagrams(ah->context);
	if (rxed_release(conn_of(ah->context), ah->handle))
		return errno;
	free(ah);
	return 0;
}

static union ibv_gid gid_from_ipv4(in_addr_t address)
{
	union ibv_gid gid = {.raw = {[10] = 0xff, 0xff}};
	memcpy(gid.raw + 12, &address, sizeof address);
	return gid;
}

static bool is_ipv4(const union ibv_gid *gid)
{
	return !memcmp(gid, (uint8_t[12]){[10] = 0xff, 0xff}, 12);
}

// Reads the header area of a datagram: an IPv6 header, or an IPv4 header in its last 20 bytes.
// It returns the route back, and the address that the datagram was sent to.
static struct ibv_global_route route_back(const void *area, union ibv_gid *ours)
{
	struct ibv_grh v6;
	struct iphdr v4;
	memcpy(&v6, area, sizeof v6);
	memcpy(&v4, (const char *)area + sizeof v6 - sizeof v4, sizeof v4);
	uint32_t word = ntohl(v6.version_tclass_flow);
	if (word >> 28 == 6) {
		*ours = v6.dgid;
		return (struct ibv_global_route){
			.dgid = v6.sgid, .flow_label = word & IB_GRH_FLOWLABEL_MASK, .traffic_class = word >> 20};
	}
	*ours = gid_from_ipv4(v4.daddr);
	return (struct ibv_global_route){.dgid = gid_from_ipv4(v4.saddr), .traffic_class = v4.tos};
}

// Returns the index of a GID. For a group that is the first one of the same IP version.
static int source_index(struct ibv_context *context, const union ibv_gid *gid)
{
	struct ibv_gid_entry table[RXED_MAX_GIDS];
	ssize_t count = ibv_query_gid_table(context, table, RXED_MAX_GIDS, 0);
	bool group = is_ipv4(gid) ? gid->raw[12] >> 4 == 0xe : gid->raw[0] == 0xff;
	for (ssize_t i = 0; i < count; i++)
		if (group ? is_ipv4(&table[i].gid) == is_ipv4(gid) : !memcmp(&table[i].gid, gid, sizeof *gid))
			return table[i].gid_index;
	if (count >= 0)
		rxed_refuse(ENOENT, "the datagram's destination is not in the GID table");
	return -1;
}

int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc, struct ibv_grh *grh,
                        struct ibv_ah_attr *attr)
{
	if (!(wc->wc_flags & IBV_WC_GRH)) {
		rxed_refuse(EINVAL, "the completion is not that of a datagram");
		return -1;
	}
	union ibv_gid ours;
	*attr = (struct ibv_ah_attr){.grh = route_back(grh, &ours), .is_global = true, .port_num = port};
	int index = source_index(context, &ours);
	attr->grh.sgid_index = index;
	attr->grh.hop_limit = UINT8_MAX;
	return index < 0 ? -1 : 0;
}

struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh, uint8_t port)
{
	struct ibv_ah_attr attr;
	return ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr) ? NULL : ibv_create_ah(pd, &attr);
}
