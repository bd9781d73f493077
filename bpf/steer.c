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

struct counters {
	__u64 steered;
	__u64 passed;
	__u64 failed;
};

// Set by the loader, like the sizes of the first two maps.
const volatile __u32 workers = 1;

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
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct counters);
} counts SEC(".maps");

// Each find_udp function returns where the UDP header starts, or NULL if there is none.

static __always_inline struct udphdr *find_udp_ipv4(struct iphdr *ip, void *end,
						    struct address *destination)
{
	if ((void *)(ip + 1) > end || ip->protocol != IPPROTO_UDP)
		return NULL;
	if (ip->frag_off & bpf_htons(IP_FRAGMENT_BITS))
		return NULL;
	__u32 length = ip->ihl * 4;
	if (length < sizeof(*ip))
		return NULL;
	destination->words[2] = bpf_htonl(0xffff);
	destination->words[3] = ip->daddr;
	return (void *)ip + length;
}

static __always_inline struct udphdr *find_udp_ipv6(struct ipv6hdr *ip, void *end,
						    struct address *destination)
{
	if ((void *)(ip + 1) > end || ip->nexthdr != IPPROTO_UDP)
		return NULL;
	__builtin_memcpy(destination, &ip->daddr, sizeof(*destination));
	return (void *)(ip + 1);
}

static __always_inline struct udphdr *find_udp(struct ethhdr *ethernet, void *end,
					       struct address *destination)
{
	void *next = ethernet + 1;
	if (next > end)
		return NULL;
	__be16 protocol = ethernet->h_proto;
	if (protocol == bpf_htons(ETH_P_8021Q)) {
		struct vlan_tag *tag = next;
		next = tag + 1;
		if (next > end)
			return NULL;
		protocol = tag->protocol;
	}
	if (protocol == bpf_htons(ETH_P_IP))
		return find_udp_ipv4(next, end, destination);
	if (protocol == bpf_htons(ETH_P_IPV6))
		return find_udp_ipv6(next, end, destination);
	return NULL;
}

// Worker 0 takes what belongs to no one worker, and counts packets too short to tell.
static __always_inline __u32 pick_worker(struct udphdr *udp, void *end)
{
	struct bth *bth = (void *)(udp + 1);
	if ((void *)(bth + 1) > end || bpf_ntohs(udp->len) < sizeof(*udp) + sizeof(*bth))
		return 0;
	__u32 qpn = bpf_ntohl(bth->destination_qp) & QPN_MASK;
	if (qpn <= QPN_MANAGEMENT || qpn == QPN_MULTICAST)
		return 0;
	return qpn % workers;
}

SEC("xdp.frags")
int rxed_steer(struct xdp_md *frame)
{
	__u32 zero = 0;
	struct counters *count = bpf_map_lookup_elem(&counts, &zero);
	if (!count)
		return XDP_PASS;

	void *end = (void *)(long)frame->data_end;
	struct address destination = {};
	struct udphdr *udp = find_udp((void *)(long)frame->data, end, &destination);
	if (!udp || (void *)(udp + 1) > end || udp->dest != bpf_htons(ROCE_PORT) ||
	    !bpf_map_lookup_elem(&addresses, &destination)) {
		count->passed++;
		return XDP_PASS;
	}

	__u32 socket = frame->rx_queue_index * workers + pick_worker(udp, end);
	int action = bpf_redirect_map(&sockets, socket, XDP_DROP);
	if (action == XDP_REDIRECT)
		count->steered++;
	else
		count->failed++;
	return action;
}
