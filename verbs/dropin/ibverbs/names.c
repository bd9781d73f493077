// The names and numbers behind enumerations.
#include "internal.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const char *name_of(size_t value, const char *const *names, size_t count)
{
	return value < count && names[value] ? names[value] : "unknown";
}

const char *ibv_wc_status_str(enum ibv_wc_status status)
{
	static const char *const names[] = {
		[IBV_WC_SUCCESS] = "success",
		[IBV_WC_LOC_LEN_ERR] = "local length error",
		[IBV_WC_LOC_QP_OP_ERR] = "local QP operation error",
		[IBV_WC_LOC_PROT_ERR] = "local protection error",
		[IBV_WC_WR_FLUSH_ERR] = "Work Request Flushed Error",
		[IBV_WC_MW_BIND_ERR] = "memory window bind error",
		[IBV_WC_BAD_RESP_ERR] = "bad response error",
		[IBV_WC_LOC_ACCESS_ERR] = "local access error",
		[IBV_WC_REM_INV_REQ_ERR] = "remote invalid request error",
		[IBV_WC_REM_ACCESS_ERR] = "remote access error",
		[IBV_WC_REM_OP_ERR] = "remote operation error",
		[IBV_WC_RETRY_EXC_ERR] = "transport retry counter exceeded",
		[IBV_WC_RNR_RETRY_EXC_ERR] = "RNR retry counter exceeded",
		[IBV_WC_REM_ABORT_ERR] = "remote aborted error",
		[IBV_WC_FATAL_ERR] = "fatal error",
		[IBV_WC_RESP_TIMEOUT_ERR] = "response timeout error",
		[IBV_WC_GENERAL_ERR] = "general error",
	};
	return name_of(status, names, COUNT(names));
}

const char *ibv_wr_opcode_str(enum ibv_wr_opcode op)
{
	static const char *const names[] = {
		[IBV_WR_RDMA_WRITE] = "rdma-write",
		[IBV_WR_RDMA_WRITE_WITH_IMM] = "rdma-write-with-imm",
		[IBV_WR_SEND] = "send",
		[IBV_WR_SEND_WITH_IMM] = "send-with-imm",
		[IBV_WR_RDMA_READ] = "rdma-read",
		[IBV_WR_ATOMIC_CMP_AND_SWP] = "atomic-cmp-and-swp",
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = "atomic-fetch-and-add",
		[IBV_WR_LOCAL_INV] = "local-inv",
		[IBV_WR_BIND_MW] = "bind-mw",
		[IBV_WR_SEND_WITH_INV] = "send-with-inv",
		[IBV_WR_ATOMIC_WRITE] = "atomic-write",
	};
	return name_of(op, names, COUNT(names));
}

#define EVENT(name) [IBV_EVENT_##name] = #name

const char *ibv_event_type_str(enum ibv_event_type type)
{
	static const char *const names[] = {
		EVENT(CQ_ERR),     EVENT(QP_FATAL),   EVENT(QP_REQ_ERR),        EVENT(QP_ACCESS_ERR),
		EVENT(COMM_EST),   EVENT(SQ_DRAINED), EVENT(DEVICE_FATAL),      EVENT(PORT_ACTIVE),
		EVENT(PORT_ERR),   EVENT(SRQ_ERR),    EVENT(SRQ_LIMIT_REACHED), EVENT(QP_LAST_WQE_REACHED),
		EVENT(GID_CHANGE),
	};
	return name_of(type, names, COUNT(names));
}

const char *ibv_port_state_str(enum ibv_port_state state)
{
	static const char *const names[] = {[IBV_PORT_DOWN] = "down",
	                                    [IBV_PORT_INIT] = "init",
	                                    [IBV_PORT_ARMED] = "armed",
	                                    [IBV_PORT_ACTIVE] = "active"};
	return name_of(state, names, COUNT(names));
}

const char *ibv_node_type_str(enum ibv_node_type type)
{
	return type == IBV_NODE_CA ? "InfiniBand channel adapter" : "unknown";
}

// The rates by the speed of their signalling. Only some count as multiples of 2.5 Gb/s.
static const struct {
	enum ibv_rate rate;
	int mbps, multiple;
} rates[] = {
	{IBV_RATE_2_5_GBPS, 2500, 1},     {IBV_RATE_5_GBPS, 5000, 2},         {IBV_RATE_10_GBPS, 10000, 4},
	{IBV_RATE_14_GBPS, 14062, -1},    {IBV_RATE_20_GBPS, 20000, 8},       {IBV_RATE_25_GBPS, 25781, -1},
	{IBV_RATE_28_GBPS, 28125, 11},    {IBV_RATE_30_GBPS, 30000, 12},      {IBV_RATE_40_GBPS, 40000, 16},
	{IBV_RATE_50_GBPS, 53125, 20},    {IBV_RATE_56_GBPS, 56250, -1},      {IBV_RATE_60_GBPS, 60000, 24},
	{IBV_RATE_80_GBPS, 80000, 32},    {IBV_RATE_100_GBPS, 103125, -1},    {IBV_RATE_112_GBPS, 112500, -1},
	{IBV_RATE_120_GBPS, 120000, 48},  {IBV_RATE_168_GBPS, 168750, -1},    {IBV_RATE_200_GBPS, 206250, -1},
	{IBV_RATE_300_GBPS, 309375, -1},  {IBV_RATE_400_GBPS, 425000, 160},   {IBV_RATE_600_GBPS, 637500, 240},
	{IBV_RATE_800_GBPS, 850000, 320}, {IBV_RATE_1200_GBPS, 1275000, 480},
};

int ibv_rate_to_mbps(enum ibv_rate rate)
{
	for (size_t i = 0; i < COUNT(rates); i++)
		if (rates[i].rate == rate)
			return rates[i].mbps;
	return -1;
}

int ibv_rate_to_mult(enum ibv_rate rate)
{
	for (size_t i = 0; i < COUNT(rates); i++)
		if (rates[i].rate == rate)
			return rates[i].multiple;
	return -1;
}

enum ibv_rate mbps_to_ibv_rate(int mbps)
{
	for (size_t i = 0; i < COUNT(rates); i++)
		if (rates[i].mbps == mbps)
			return rates[i].rate;
	return IBV_RATE_MAX;
}

enum ibv_rate mult_to_ibv_rate(int multiple)
{
	for (size_t i = 0; multiple > 0 && i < COUNT(rates); i++)
		if (rates[i].multiple == multiple)
			return rates[i].rate;
	return IBV_RATE_MAX;
}
