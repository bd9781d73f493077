// An MPI job that adds up its ranks over and over, so that a fault can hit it.
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { ROUNDS = 10000 };

int main(int argc, char **argv)
{
	int rank, size;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	for (int round = 0; round < ROUNDS; round++) {
		int mine = rank + round, sum;
		MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
		if (sum != size * round + size * (size - 1) / 2) {
			puts("wrong sum");
			MPI_Abort(MPI_COMM_WORLD, 1);
		}
		if (rank == 0 && round < 10) {
			printf("round %d is right\n", round);
			fflush(stdout);
		}
		usleep(50000);
	}
	MPI_Finalize();
}
