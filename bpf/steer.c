//go:build ignore

// Steers RoCEv2 packets for this host to AF_XDP sockets, and passes all else to the kernel.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define ROCE_PORT 4791
#define IP_FRAGMENT_BITS 0x3fff // More Fragments and the offset
#define QPN_MASK 0xffffff
#define QPN_MULTICAST 0xffffff
#define QPN_MANAGEMENT 1
#define KERNEL (-1) // In place of a worker
#define NOBODY (-2) // Likewise

struct vlan_tag {
	__be16 control;
	__be16 protocol;
};

// The Base Transport Header.
struct bth {
	__be32 opcode_flags_pkey;
	__be32 destination_qp;
	__be32 psn;
};

// An IPv6 address, or an IPv4-mapped one.
struct address {
	__be32 words[4];
};

// The version is part of the prefix, so that no network of one version holds sources of the other.
struct network {
	__u32 prefix_bits;
	__u32 version;
	struct address address;
};

#define WHOLE_PREFIX (8 * (sizeof(struct network) - sizeof(__u32)))

struct counters {
	__u64 steered;
	__u64 passed;
	__u64 failed;
	__u64 denied;
};

// Set by the loader, like the sizes of the first three maps.
const volatile __u32 workers = 1;

// Whether sources must be among the allowed networks.
volatile __u32 check_source;

// One of the IPv4 addresses below, or 0. Packets for it save the lookup, which costs more than all
// the rest of the program.
volatile __be32 usual_address;

// Indexed by queue * workers + worker, since a socket only takes frames of its own queue.
struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__type(key, __u32);
	__type(value, __u32);
} sockets SEC(".maps");

// The VLAN is not part of the key, because many NICs strip the tag before XDP runs.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, struct address);
	__type(value, __u8);
} addresses SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct network);
	__type(value, __u8);
} allowed SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct counters);
} counts SEC(".maps");

// Worker 0 takes what belongs to no one worker, and counts packets too short to tell.
static __always_inline __u32 qp_worker(struct udphdr *udp, void *end)
{
	struct bth *bth = (void *)(udp + 1);
	if ((void *)(bth + 1) > end || bpf_ntohs(udp->len) < sizeof(*udp) + sizeof(*bth))
		return 0;
	__u32 qpn = bpf_ntohl(bth->destination_qp) & QPN_MASK;
	if (qpn <= QPN_MANAGEMENT || qpn == QPN_MULTICAST)
		return 0;
	return qpn % workers;
}

// Each of the following returns the worker for a packet, or KERNEL, or NOBODY. None tests a packet
// pointer for NULL or adds a variable to one, which the verifier allows only with CAP_PERFMON. Before
// Linux 6.6 it asks for that anyway, for the comparisons with the packet's end.

static __always_inline int udp_worker(struct udphdr *udp, void *end, struct address *destination, int usual)
{
	if ((void *)(udp + 1) > end || udp->dest != bpf_htons(ROCE_PORT))
		return KERNEL;
	if (!usual && !bpf_map_lookup_elem(&addresses, destination))
		return KERNEL;
	return qp_worker(udp, end);
}

static __always_inline int ipv4_worker(struct iphdr *ip, void *end)
{
	if ((void *)(ip + 1) > end || ip->protocol != IPPROTO_UDP)
		return KERNEL;
	// RoCEv2 has neither options nor fragments.
	if (ip->ihl != sizeof(*ip) / 4 || ip->frag_off & bpf_htons(IP_FRAGMENT_BITS))
		return KERNEL;
	struct address destination = { { 0, 0, bpf_htonl(0xffff), ip->daddr } };
	int worker = udp_worker((void *)(ip + 1), end, &destination, ip->daddr && ip->daddr == usual_address);
	if (!check_source || worker == KERNEL)
		return worker;
	struct network source = { WHOLE_PREFIX, 4, { { ip->saddr } } };
	return bpf_map_lookup_elem(&allowed, &source) ? worker : NOBODY;
}

static __always_inline int ipv6_worker(struct ipv6hdr *ip, void *end)
{
	if ((void *)(ip + 1) > end || ip->nexthdr != IPPROTO_UDP)
		return KERNEL;
	struct address destination;
	__builtin_memcpy(&destination, &ip->daddr, sizeof(destination));
	int worker = udp_worker((void *)(ip + 1), end, &destination, 0);
	if (!check_source || worker == KERNEL)
		return worker;
	struct network source = { .prefix_bits = WHOLE_PREFIX, .version = 6 };
	__builtin_memcpy(&source.address, &ip->saddr, sizeof(source.address));
	return bpf_map_lookup_elem(&allowed, &source) ? worker : NOBODY;
}

static __always_inline int ethernet_worker(struct ethhdr *ethernet, void *end)
{
	void *next = ethernet + 1;
	if (next > end)
		return KERNEL;
	__be16 protocol = ethernet->h_proto;
	if (protocol == bpf_htons(ETH_P_8021Q)) {
		struct vlan_tag *tag = next;
		next = tag + 1;
		if (next > end)
			return KERNEL;
		protocol = tag->protocol;
	}
	if (protocol == bpf_htons(ETH_P_IP))
		return ipv4_worker(next, end);
	if (protocol == bpf_htons(ETH_P_IPV6))
		return ipv6_worker(next, end);
	return KERNEL;
}

SEC("xdp.frags")
int rxed_steer(struct xdp_md *frame)
{
	__u32 zero = 0;
	struct counters *count = bpf_map_lookup_elem(&counts, &zero);
	if (!count)
		return XDP_PASS;

	int worker = ethernet_worker((void *)(long)frame->data, (void *)(long)frame->data_end);
	if (worker == KERNEL) {
		count->passed++;
		return XDP_PASS;
	}
	if (worker == NOBODY) {
		count->denied++;
		return XDP_DROP;
	}
	int action = bpf_redirect_map(&sockets, frame->rx_queue_index * workers + worker, XDP_DROP);
	if (action == XDP_REDIRECT)
		count->steered++;
	else
		count->failed++;
	return action;
}
