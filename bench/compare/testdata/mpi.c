// mpi pingpong|allreduce BYTES SECONDS runs on two ranks, and prints the median time of a message or of
// a reduction. It fails if the data that arrives last is wrong.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 16, MAX_SAMPLES = 1 << 20 };

static int by_value(const void *a, const void *b)
{
	double x = *(const double *)a, y = *(const double *)b;
	return (x > y) - (x < y);
}

static void ping_pong(int rank, const int *out, int *in, int count)
{
	if (rank == 0)
		MPI_Send(out, count, MPI_INT, 1, 0, MPI_COMM_WORLD);
	MPI_Recv(in, count, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (rank == 1)
		MPI_Send(out, count, MPI_INT, 0, 0, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
	static double samples[MAX_SAMPLES];
	int rank, taken = 0;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	if (argc != 4)
		MPI_Abort(MPI_COMM_WORLD, 2);
	int reduces = !strcmp(argv[1], "allreduce"), count = atoi(argv[2]) / sizeof(int);
	int *out = calloc(count, sizeof *out), *in = calloc(count, sizeof *in);
	for (int i = 0; i < count; i++)
		out[i] = i + rank;

	MPI_Barrier(MPI_COMM_WORLD);
	double end = MPI_Wtime() + atof(argv[3]);
	for (int more = 1; more; MPI_Bcast(&more, 1, MPI_INT, 0, MPI_COMM_WORLD)) {
		for (int i = 0; i < BATCH; i++) {
			double start = MPI_Wtime();
			if (reduces)
				MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
			else
				ping_pong(rank, out, in, count);
			samples[taken++] = (MPI_Wtime() - start) / (reduces ? 1 : 2);
		}
		more = MPI_Wtime() < end && taken < MAX_SAMPLES;
	}

	for (int i = 0; i < count; i++) {
		if (in[i] != (reduces ? 2 * i + 1 : i + 1 - rank)) {
			fprintf(stderr, "element %d is wrong\n", i);
			MPI_Abort(MPI_COMM_WORLD, 1);
		}
	}
	qsort(samples, taken, sizeof *samples, by_value);
	if (rank == 0)
		printf("{\"p50_us\": %g}\n", samples[taken / 2] * 1e6);
	return MPI_Finalize();
}
