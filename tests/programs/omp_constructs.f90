! A loop, tasks and a lock in a module's procedure, on three threads.
module field
  use omp_lib
contains
  subroutine relax(total)
    integer :: total, i
    integer(omp_lock_kind) :: lock
    call omp_init_lock(lock)
    !$omp parallel num_threads(3)
    !$omp do schedule(dynamic)
    do i = 1, 30
      !$omp atomic
      total = total + i
    end do
    !$omp task
    call omp_set_lock(lock)
    total = total + 1
    call omp_unset_lock(lock)
    !$omp end task
    !$omp end parallel
    call omp_destroy_lock(lock)
  end subroutine
end module

program constructs
  use field
  integer :: total = 0
  call relax(total)
  call relax(total)
  print '(i0)', total
end program
