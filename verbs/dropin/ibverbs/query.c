// What a device, its port and its GID table look like.
#include <endian.h>
#include <stdio.h>

#include "internal.h"

#undef ibv_query_port

// rxed has no vendor's number. This one is Soft-RoCE's, which no program has special cases for.
#define VENDOR_ID 0xffffff
#define DEFAULT_PKEY 0xffff
#define ON_DEMAND_OPS (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV)
#define ON_DEMAND_RELIABLE_OPS (ON_DEMAND_OPS | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC)

// The codes of a port's attributes that the header does not name.
enum { WIDTH_1X = 1, SPEED_10_GBPS = 4, PHYSICAL_DISABLED = 3, PHYSICAL_LINK_UP = 5 };

// The numbers of objects are the daemon's limits for one user.
static const struct ibv_device_attr capabilities = {
	.max_mr_size = UINT64_MAX,
	.page_size_cap = ~(uint64_t)0xfff,
	.vendor_id = VENDOR_ID,
	.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
                            IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_XRC | IBV_DEVICE_MEM_WINDOW |
                            IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS,
	.max_qp = RXED_USER_QPS,
	.max_qp_wr = RXED_MAX_QUEUE_DEPTH,
	.max_sge = RXED_MAX_SGE,
	.max_sge_rd = RXED_MAX_SGE,
	.max_cq = RXED_USER_CQS,
	.max_cqe = RXED_MAX_CQ_DEPTH,
	.max_mr = RXED_USER_MRS,
	.max_pd = RXED_USER_PDS,
	.max_qp_rd_atom = RXED_MAX_READS,
	.max_qp_init_rd_atom = RXED_MAX_READS,
	.max_res_rd_atom = RXED_MAX_READS * RXED_USER_QPS,
	.atomic_cap = IBV_ATOMIC_HCA,
	.max_mw = RXED_USER_MWS,
	.max_mcast_grp = RXED_MAX_GROUPS,
	.max_mcast_qp_attach = RXED_MAX_GROUP_MEMBERS,
	.max_total_mcast_qp_attach = RXED_MAX_GROUPS * RXED_MAX_GROUP_MEMBERS,
	.max_ah = RXED_USER_AHS,
	.max_srq = RXED_USER_SRQS,
	.max_srq_wr = RXED_MAX_QUEUE_DEPTH,
	.max_srq_sge = RXED_MAX_SGE,
	.max_pkeys = 1,
	.local_ca_ack_delay = 15,
	.phys_port_cnt = 1,
};

static int describe(struct ibv_context *context, uint32_t port, struct rxed_device_reply *reply)
{
	if (port != PORT)
		return rxed_refuse(EINVAL, "the device has only port 1");
	struct rxed_device_request request = {ibv_get_device_index(context->device)};
	return rxed_query_device(conn_of(context), &request, reply, NULL);
}

// Fills a structure of a program that may have been built with older or newer headers.
static void copy_out(void *to, size_t their_size, const void *from, size_t our_size)
{
	memset(to, 0, their_size);
	memcpy(to, from, smaller(their_size, our_size));
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	struct rxed_device_reply reply;
	int error = describe(context, PORT, &reply);
	if (error)
		return error;
	*attr = capabilities;
	attr->node_guid = attr->sys_image_guid = htobe64(reply.guid);
	snprintf(attr->fw_ver, sizeof attr->fw_ver, "%d.0.0", RXED_VERSION);
	return 0;
}

int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
                    struct ibv_device_attr_ex *attr, size_t size)
{
	if (input && input->comp_mask)
		return errno = EINVAL;
	struct ibv_device_attr_ex ours = {
		.odp_caps.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
		.odp_caps.per_transport_caps.rc_odp_caps = ON_DEMAND_RELIABLE_OPS,
		.odp_caps.per_transport_caps.uc_odp_caps = ON_DEMAND_OPS | IBV_ODP_SUPPORT_WRITE,
		.odp_caps.per_transport_caps.ud_odp_caps = ON_DEMAND_OPS,
		.xrc_odp_caps = ON_DEMAND_RELIABLE_OPS,
		.completion_timestamp_mask = UINT64_MAX,
		.hca_core_clock = 1000000, // In kHz: timestamps count nanoseconds.
		.device_cap_flags_ex = capabilities.device_cap_flags,
		.phys_port_cnt_ex = 1,
	};
	int error = ibv_query_device(context, &ours.orig_attr);
	if (!error)
		copy_out(attr, size, &ours, sizeof ours);
	return error;
}

int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	(void)context;
	if (values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK)
		return errno = EINVAL;
	values->raw_clock = (struct timespec){.tv_nsec = nanoseconds(CLOCK_MONOTONIC)}; // In ticks, as timestamps are.
	return 0;
}

enum ibv_mtu mtu_from_bytes(uint32_t bytes)
{
	return bytes ? IBV_MTU_256 + __builtin_ctz(bytes / 256) : 0;
}

int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size)
{
	struct rxed_device_reply reply;
	int error = describe(context, port, &reply);
	if (error)
		return error;
	struct ibv_port_attr ours = {
		.state = reply.up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.phys_state = reply.up ? PHYSICAL_LINK_UP : PHYSICAL_DISABLED,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = mtu_from_bytes(reply.mtu),
		.gid_tbl_len = RXED_MAX_GIDS,
		.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = RXED_IB_MAX_MESSAGE,
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.active_width = WIDTH_1X,
		.active_speed = SPEED_10_GBPS,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.flags = IBV_QPF_GRH_REQUIRED,
	};
	copy_out(attr, size, &ours, sizeof ours);
	return 0;
}

// Programs reach this name only if their structure ends before port_cap_flags2.
int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
	return query_port(context, port, (struct ibv_port_attr *)attr, offsetof(struct ibv_port_attr, port_cap_flags2));
}

// The speed is in units of 100 Mb/s.
int ibv_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
	struct rxed_device_reply reply;
	int error = describe(context, port, &reply);
	if (!error)
		*speed = reply.up ? ibv_rate_to_mbps(IBV_RATE_10_GBPS) / 100 : 0;
	return error;
}

// Fills in an entry of the GID table, and reports whether it is in use.
static bool gid_entry(const struct rxed_device_reply *device, uint32_t index, struct ibv_gid_entry *entry, size_t size)
{
	struct ibv_gid_entry ours = {.gid_index = index,
	                             .port_num = PORT,
	                             .gid_type = IBV_GID_TYPE_ROCE_V2,
	                             .ndev_ifindex = device->gids[index].interface};
	memcpy(ours.gid.raw, device->gids[index].gid, sizeof ours.gid);
	copy_out(entry, size, &ours, sizeof ours);
	return ours.gid.global.subnet_prefix || ours.gid.global.interface_id;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
                      uint32_t flags, size_t size)
{
	struct rxed_device_reply reply;
	if (flags || index >= RXED_MAX_GIDS || size < sizeof *entry)
		return errno = EINVAL;
	if (describe(context, port, &reply))
		return errno;
	return gid_entry(&reply, index, entry, size) ? 0 : (errno = ENODATA);
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t room, uint32_t flags,
                             size_t size)
{
	struct rxed_device_reply reply;
	if (flags || size < sizeof *entries)
		return -(errno = EINVAL);
	if (describe(context, PORT, &reply))
		return -errno;
	size_t count = 0;
	for (uint32_t i = 0; i < RXED_MAX_GIDS; i++) {
		struct ibv_gid_entry entry;
		if (!gid_entry(&reply, i, &entry, sizeof entry))
			continue;
		if (count == room)
			return -rxed_refuse(EINVAL, "the GID table has more entries than there is room for");
		copy_out((char *)entries + count++ * size, size, &entry, sizeof entry);
	}
	return count;
}

// An empty slot gives a GID of zeros.
int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	struct ibv_gid_entry entry;
	int error = ibv_query_gid_ex(context, port, index, &entry, 0);
	if (error && error != ENODATA)
		return -1;
	*gid = entry.gid;
	return 0;
}

// This is private to rdma-core, whose programs use it all the same.
int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index, int *type)
{
	enum { ROCE_V1, ROCE_V2 };
	struct ibv_gid_entry entry;
	int error = ibv_query_gid_ex(context, port, index, &entry, 0);
	if (error && error != ENODATA)
		return -1;
	*type = error ? ROCE_V1 : ROCE_V2;
	return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	(void)context;
	if (port != PORT || index != 0) {
		rxed_refuse(EINVAL, "the device has only port 1 and partition key 0");
		return -1;
	}
	*pkey = htobe16(DEFAULT_PKEY);
	return 0;
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
	(void)context;
	if (port == PORT && pkey == htobe16(DEFAULT_PKEY))
		return 0;
	errno = port == PORT ? ENOENT : EINVAL;
	return -1;
}
