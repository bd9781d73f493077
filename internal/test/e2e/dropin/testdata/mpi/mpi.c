// An MPI job that checks point-to-point, collective and one-sided operations between neighbours.
#include <assert.h>
#include <mpi.h>
#include <stdio.h>

enum { COUNT = (1 << 20) / sizeof(long) };

static long mine[COUNT], got[COUNT], exposed[COUNT];

static long value(int rank, int i)
{
	return 1000003L * (rank + 1) + i;
}

static void expect_from(const long *data, int rank)
{
	for (int i = 0; i < COUNT; i++)
		assert(data[i] == value(rank, i));
}

int main(int argc, char **argv)
{
	int rank, size;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	int next = (rank + 1) % size, previous = (rank + size - 1) % size;
	for (int i = 0; i < COUNT; i++)
		mine[i] = value(rank, i);

	MPI_Sendrecv(mine, COUNT, MPI_LONG, next, 0, got, COUNT, MPI_LONG, previous, 0, MPI_COMM_WORLD,
	             MPI_STATUS_IGNORE);
	expect_from(got, previous);

	MPI_Allreduce(mine, got, COUNT, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < COUNT; i++)
		assert(2 * got[i] == size * (value(0, i) + value(size - 1, i)));

	MPI_Win window;
	MPI_Win_create(exposed, sizeof exposed, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_fence(0, window);
	MPI_Put(mine, COUNT, MPI_LONG, next, 0, COUNT, MPI_LONG, window);
	MPI_Win_fence(0, window);
	expect_from(exposed, previous);
	MPI_Get(got, COUNT, MPI_LONG, next, 0, COUNT, MPI_LONG, window);
	MPI_Win_fence(0, window);
	expect_from(got, rank);
	long added = 7, before;
	MPI_Fetch_and_op(&added, &before, MPI_LONG, next, 0, MPI_SUM, window);
	MPI_Win_fence(0, window);
	assert(before == value(rank, 0) && exposed[0] == value(previous, 0) + added);
	MPI_Win_free(&window);

	MPI_Finalize();
	printf("rank %d of %d passed\n", rank, size);
}
