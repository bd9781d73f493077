// A queue of completions in private memory, from which all those of one QP can be dropped at once.
#include <search.h>

#include "internal.h"

// What the entries of one QP share. It lives as long as any of them is in the array.
struct owner {
	uint32_t qpn;
	uint32_t entries;
	bool dropped; // It has then left the tree, so a QP with the same number gets another.
};

struct backlog_entry {
	struct rxed_cq_entry completion;
	struct owner *owner;
};

static int by_qpn(const void *a, const void *b)
{
	uint32_t left = ((const struct owner *)a)->qpn, right = ((const struct owner *)b)->qpn;
	return (left > right) - (left < right);
}

static struct owner *find_owner(struct backlog *backlog, uint32_t qpn)
{
	struct owner **node = tfind(&(struct owner){.qpn = qpn}, &backlog->owners, by_qpn);
	return node ? *node : NULL;
}

static struct owner *new_owner(struct backlog *backlog, uint32_t qpn)
{
	struct owner *owner = malloc(sizeof *owner);
	if (!owner)
		return NULL;
	*owner = (struct owner){.qpn = qpn};
	return tsearch(owner, &backlog->owners, by_qpn) ? owner : fail(ENOMEM, owner);
}

// Follows the removal of an entry from the array.
static void release_owner(struct backlog *backlog, struct owner *owner)
{
	if (--owner->entries)
		return;
	if (!owner->dropped)
		tdelete(owner, &backlog->owners, by_qpn);
	free(owner);
}

// Moves the entries that were not dropped to an array of twice their number.
static bool make_room(struct backlog *backlog)
{
	size_t capacity = 2 * ((size_t)backlog->count + 1), kept = 0;
	struct backlog_entry *entries = reallocarray(NULL, capacity, sizeof *entries);
	if (!entries)
		return false;
	for (size_t i = backlog->first; i < backlog->end; i++) {
		if (backlog->entries[i].owner->dropped)
			release_owner(backlog, backlog->entries[i].owner);
		else
			entries[kept++] = backlog->entries[i];
	}
	free(backlog->entries);
	backlog->entries = entries;
	backlog->first = 0;
	backlog->end = kept;
	backlog->capacity = capacity;
	return true;
}

// Reports whether there was memory for it.
bool backlog_push(struct backlog *backlog, struct rxed_cq_entry completion)
{
	if (backlog->end == backlog->capacity && !make_room(backlog))
		return false;
	struct owner *owner = find_owner(backlog, completion.qpn);
	if (!owner)
		owner = new_owner(backlog, completion.qpn);
	if (!owner)
		return false;
	owner->entries++;
	backlog->entries[backlog->end++] = (struct backlog_entry){completion, owner};
	backlog->count++;
	return true;
}

// Takes the oldest completion. There must be one.
struct rxed_cq_entry backlog_pop(struct backlog *backlog)
{
	while (backlog->entries[backlog->first].owner->dropped)
		release_owner(backlog, backlog->entries[backlog->first++].owner);
	struct backlog_entry oldest = backlog->entries[backlog->first++];
	release_owner(backlog, oldest.owner);
	backlog->count--;
	if (!backlog->count)
		backlog_clear(backlog);
	return oldest.completion;
}

void backlog_drop(struct backlog *backlog, uint32_t qpn)
{
	struct owner *owner = find_owner(backlog, qpn);
	if (!owner)
		return;
	tdelete(owner, &backlog->owners, by_qpn);
	owner->dropped = true;
	backlog->count -= owner->entries;
	if (!backlog->count)
		backlog_clear(backlog);
}

void backlog_clear(struct backlog *backlog)
{
	for (size_t i = backlog->first; i < backlog->end; i++)
		release_owner(backlog, backlog->entries[i].owner);
	free(backlog->entries);
	*backlog = (struct backlog){0};
}
