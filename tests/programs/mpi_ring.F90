! Two ranks, through the binding that -DF08 or -DMODULE chooses, or else mpif.h. mpi_ring.py makes the same calls.
program ring
#if defined(F08)
  use mpi_f08
  implicit none
  type(MPI_Comm) :: copy
  type(MPI_Request) :: requests(2)
#else
#if defined(MODULE)
  use mpi
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer :: copy, requests(2)
#endif
  integer :: rank, error, round, given(8), got(8)

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, error)
  given = rank + 1
  do round = 1, 3
    call MPI_Irecv(got, 8, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, copy, requests(1), error)
    call MPI_Isend(given, round, MPI_INTEGER, 1 - rank, round, copy, requests(2), error)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
  end do
  if (rank == 0) call MPI_Send(given, 5, MPI_INTEGER, 1, 0, MPI_COMM_WORLD, error)
  if (rank == 1) call MPI_Recv(got, 8, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
  call MPI_Allreduce(MPI_IN_PLACE, given, 2, MPI_INTEGER, MPI_SUM, copy, error)
  call MPI_Comm_free(copy, error)
  if (rank == 0) print '(i0)', given(1)
  call MPI_Finalize(error)
end program
