"""The calls of mpi_ring.F90, through mpi4py."""

from array import array

import mpi4py

mpi4py.rc.threads = False


def main() -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    rank, copy = world.rank, world.Dup()
    given, got = array("i", [rank + 1] * 8), array("i", [0] * 8)
    for turn in range(1, 4):
        MPI.Request.Waitall([copy.Irecv(got), copy.Isend([given, turn, MPI.INT], 1 - rank, turn)])
    if rank == 0:
        world.Send([given, 5, MPI.INT], 1, 0)
    else:
        world.Recv(got, 0, 0)
    copy.Allreduce(MPI.IN_PLACE, [given, 2, MPI.INT])
    copy.Free()
    if rank == 0:
        print(given[0])


main()
