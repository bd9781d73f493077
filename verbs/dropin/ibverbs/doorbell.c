// Telling the workers of new work, and sharing a core with them.
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "internal.h"

// Takes over the descriptors: the status, the bells, and an eventfd for each worker.
int open_doorbells(struct doorbells *d, uint32_t workers, const int *fds)
{
	d->workers = workers;
	memcpy(d->kicks, fds + 2, workers * sizeof *fds);
	d->status = mmap(NULL, workers * sizeof *d->status, PROT_READ, MAP_SHARED, fds[0], 0);
	d->bells = mmap(NULL, workers * sizeof *d->bells, PROT_READ | PROT_WRITE, MAP_SHARED, fds[1], 0);
	int error = d->status == MAP_FAILED || d->bells == MAP_FAILED ? errno : 0;
	close(fds[0]);
	close(fds[1]);
	if (error)
		close_doorbells(d);
	return error;
}

void close_doorbells(struct doorbells *d)
{
	if (d->status != MAP_FAILED)
		munmap(d->status, d->workers * sizeof *d->status);
	if (d->bells != MAP_FAILED)
		munmap(d->bells, d->workers * sizeof *d->bells);
	for (uint32_t i = 0; i < d->workers; i++)
		close(d->kicks[i]);
}

// Tells the workers which CPU the caller is on, and returns it as they count.
static uint32_t locate(struct doorbells *d)
{
	uint32_t cpu = sched_getcpu() + 1;
	if (d->cpu != cpu) {
		d->cpu = cpu;
		for (uint32_t i = 0; i < d->workers; i++)
			d->bells[i].cpu = cpu;
	}
	return cpu;
}

// Adds a number to a doorbell's set, and reports whether it was missing.
static bool add(struct rxed_doorbell *bell, uint32_t number)
{
	uint64_t bit = 1ULL << (number & 63);
	if (bell->leaves[number >> 6] & bit)
		return false;
	atomic_fetch_or(&bell->leaves[number >> 6], bit);
	atomic_fetch_or(&bell->middle[number >> 12], 1ULL << (number >> 6 & 63));
	atomic_fetch_or(&bell->top, 1ULL << (number >> 12));
	return true;
}

// Tells a worker that a QP has new work, and wakes it if it would not see that.
void ring_doorbell(struct doorbells *d, uint32_t worker, uint32_t number)
{
	struct rxed_doorbell *bell = &d->bells[worker];
	if (!add(bell, number))
		return;
	locate(d);
	if ((d->status[worker].asleep || bell->parked) && !atomic_exchange(&bell->kicked, 1)) {
		// The caller holds a lock, and the C library's write is a cancellation point.
		syscall(SYS_write, d->kicks[worker], &(uint64_t){1}, sizeof(uint64_t));
	}
}

// Follows an empty poll. It lets a worker run that needs the caller's core, and reports whether it did.
bool give_way(struct doorbells *d)
{
	uint32_t cpu = locate(d);
	for (uint32_t i = 0; i < d->workers; i++) {
		if (d->status[i].cpu == cpu) {
			sched_yield();
			return true;
		}
	}
	return false;
}
