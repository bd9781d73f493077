// The zones of link-local IPv6 addresses. A GID has none, but it belongs to an interface.
#include "internal.h"

static bool needs_zone(const struct sockaddr *address)
{
	if (!address || address->sa_family != AF_INET6)
		return false;
	const struct in6_addr *ip = &((const struct sockaddr_in6 *)address)->sin6_addr;
	return IN6_IS_ADDR_LINKLOCAL(ip) || IN6_IS_ADDR_MC_LINKLOCAL(ip);
}

// Returns the index of the interface that an address names, or 0.
uint32_t zone_of(const struct sockaddr *address)
{
	return needs_zone(address) ? ((const struct sockaddr_in6 *)address)->sin6_scope_id : 0;
}

// Gives an ID's addresses the zone of the GID that it uses.
void show_zone(struct id *id, uint32_t gid_index)
{
	struct rdma_addr *addr = &id->cm.route.addr;
	struct ibv_gid_entry entry;
	bool source = needs_zone(&addr->src_addr), dest = needs_zone(&addr->dst_addr);
	if (!(source || dest) || ibv_query_gid_ex(any_leg(id)->device->verbs, 1, gid_index, &entry, 0))
		return;
	if (source)
		addr->src_sin6.sin6_scope_id = entry.ndev_ifindex;
	if (dest)
		addr->dst_sin6.sin6_scope_id = entry.ndev_ifindex;
}

// The daemon takes an address to mean the first slot that has it.
static bool is_first(const struct ibv_gid_entry *table, ssize_t i)
{
	for (ssize_t earlier = 0; earlier < i; earlier++)
		if (!memcmp(&table[earlier].gid, &table[i].gid, sizeof table->gid))
			return false;
	return true;
}

// Returns the leg whose device has a local address in a zone, or NULL. If the address is a wildcard,
// it becomes the link-local one there.
struct leg *leg_in_zone(struct id *id, uint32_t zone, struct rxed_cm_address *local)
{
	bool any = is_wildcard(local);
	FOR_EACH_LEG (leg, id) {
		struct ibv_gid_entry table[RXED_MAX_GIDS];
		ssize_t count = ibv_query_gid_table(leg->device->verbs, table, RXED_MAX_GIDS, 0);
		for (ssize_t i = 0; i < count; i++) {
			const union ibv_gid *gid = &table[i].gid;
			bool suits = any ? IN6_IS_ADDR_LINKLOCAL(gid) : !memcmp(gid, local->ip, sizeof *gid);
			if (suits && table[i].ndev_ifindex == zone && is_first(table, i)) {
				memcpy(local->ip, gid, sizeof *gid);
				local->version = 6;
				return leg;
			}
		}
	}
	rxed_refuse(ENODEV, "no device has an address of its own in that zone; name an interface that rxed serves");
	return NULL;
}
